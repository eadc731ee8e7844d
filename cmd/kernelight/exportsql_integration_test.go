//go:build integration

package main

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// clickHouse runs some statements in a directory, and returns the rows of the last.
func clickHouse(t *testing.T, directory string, statements ...string) string {
	t.Helper()
	python := filepath.Join(os.Getenv("KERNELIGHT_TEST_CLICKHOUSE"), "python3")
	if exec.Command(python, "-c", "import chdb").Run() != nil {
		testenv.SkipWithout(t, "python3 with chdb")
	}
	command := exec.Command(python, append([]string{testenv.Fixture("readers/query_clickhouse.py")}, statements...)...)
	command.Dir = directory
	return strings.TrimSpace(startCommand(t, command).wantExit(0).stdout.String())
}

// normalizeRows sorts the rows of a query's result, and writes nulls and numbers in one way.
func normalizeRows(text, separator, null string) []string {
	var rows []string
	for line := range strings.Lines(text) {
		cells := strings.Split(strings.TrimSuffix(line, "\n"), separator)
		for i, cell := range cells {
			if number, err := strconv.ParseFloat(cell, 64); err == nil {
				cells[i] = strconv.FormatFloat(number, 'g', 9, 64)
			} else if cell == null {
				cells[i] = "null"
			}
		}
		rows = append(rows, strings.Join(cells, "|"))
	}
	slices.Sort(rows)
	return rows
}

// duckDB runs some statements in a directory, and returns the rows of the last.
func duckDB(t *testing.T, directory, statements string) string {
	t.Helper()
	program, err := exec.LookPath(filepath.Join(os.Getenv("KERNELIGHT_TEST_DUCKDB"), "duckdb"))
	if err != nil {
		testenv.SkipWithout(t, "duckdb")
	}
	command := exec.Command(program, "-no-init", "-list", "-noheader",
		"-cmd", "SET autoinstall_known_extensions = false", "-c", statements)
	command.Dir = directory
	return strings.TrimSpace(startCommand(t, command).wantExit(0).stdout.String())
}

// documentedSQL returns the statements in docs/export.md. In each list, the first creates the view for the others.
func documentedSQL(t *testing.T) (forDuckDB, forClickHouse []string) {
	t.Helper()
	page, err := os.ReadFile(testenv.Fixture("../docs/export.md"))
	testenv.Must(t, err)
	blocks := regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	return strings.Split(blocks[0][1], "\n\n"), strings.Split(blocks[1][1], "\n\n")
}

// totalsByKind returns a line of "kind|count|total duration" for each kind of event in a trace, sorted.
func totalsByKind(t *testing.T, path string) string {
	t.Helper()
	counts, durations := map[string]int64{}, map[string]int64{}
	for _, e := range testenv.AllEvents(t, testenv.Open(t, path)) {
		counts[e.Kind.String()]++
		durations[e.Kind.String()] += e.Duration
	}
	var lines []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		lines = append(lines, fmt.Sprintf("%s|%d|%d", kind, counts[kind], durations[kind]))
	}
	return strings.Join(lines, "\n")
}

func TestDuckDBAndPyarrowAgreeWithOurTotals(t *testing.T) {
	t.Parallel()
	input := writePipelineTrace(t, 100_000)
	directory := t.TempDir()
	fleet := filepath.Join(directory, "fleet")
	start(t, "export", input, "--format", "parquet", "-o", fleet).wantExit(0)
	start(t, "export", input, "--format", "parquet", "-o", fleet).wantExit(1, "--name", "--force")

	want := totalsByKind(t, input)
	for _, table := range []string{"'fleet/**/*.parquet'", "read_csv('" + exportToFile(t, input, "csv") + "')"} {
		query := "SELECT kind, count(*), sum(duration_ns) FROM " + table + " GROUP BY ALL ORDER BY ALL"
		if got := duckDB(t, directory, query); got != want {
			t.Errorf("DuckDB finds in %s\n%s\nwant\n%s", table, got, want)
		}
	}
	var rows [][]any
	pyarrow := exec.Command(testenv.Python(t, "pyarrow"), testenv.Fixture("readers/read_parquet.py"), fleet)
	startCommand(t, pyarrow).wantExit(0).decodeStdout(&rows)
	var lines []string
	for _, row := range rows {
		lines = append(lines, fmt.Sprintf("%v|%v|%v", row...))
	}
	if got := strings.Join(lines, "\n"); got != want {
		t.Errorf("pyarrow finds\n%s\nwant\n%s", got, want)
	}

	start(t, "export", modern, "--format", "parquet", "-o", fleet, "--name", "a/b").wantExit(0)
	const deviceTimeByTrace = "SELECT trace, sum(duration_ns) FROM 'fleet/**/*.parquet' " +
		"WHERE family IS NOT NULL GROUP BY ALL ORDER BY ALL"
	want = fmt.Sprintf("a/b|%d\nrun|%d", analyzeCompleteness(t, modern).DeviceNS,
		analyzeCompleteness(t, input).DeviceNS)
	if got := duckDB(t, directory, deviceTimeByTrace); got != want {
		t.Errorf("got the device times %q, want %q", got, want)
	}
	statements, _ := documentedSQL(t)
	for i, want := range []string{"fused_moe_kernel|", "|prefill|8|", "|run|r0|", "run|NULL|1|2.0", "|r2|20.0"} {
		if got := duckDB(t, directory, statements[0]+"\n"+statements[i+1]); !strings.Contains(got, want) {
			t.Errorf("%s\ngives %s\nwant %q in it", statements[i+1], got, want)
		}
	}
}

func TestTheDocumentedQueriesGiveTheSameInClickHouseAsInDuckDB(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	fleet := filepath.Join(directory, "fleet")
	start(t, "export", writePipelineTrace(t, 100_000), "--format", "parquet", "-o", fleet, "--name", "a/b").wantExit(0)
	forDuckDB, forClickHouse := documentedSQL(t)
	if len(forClickHouse) != len(forDuckDB) {
		t.Fatalf("the manual has %d statements for ClickHouse, and %d for DuckDB", len(forClickHouse), len(forDuckDB))
	}
	for i := 1; i < len(forDuckDB); i++ {
		got := normalizeRows(clickHouse(t, directory, forClickHouse[0], forClickHouse[i]), "\t", `\N`)
		want := normalizeRows(duckDB(t, directory, forDuckDB[0]+"\n"+forDuckDB[i]), "|", "NULL")
		if len(got) == 0 || !slices.Equal(got, want) {
			t.Errorf("%s\ngives %q\nwant  %q", forClickHouse[i], got, want)
		}
	}
}
