package main

import (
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

func clickHouse(t *testing.T, folder string, statements ...string) string {
	t.Helper()
	python := filepath.Join(os.Getenv("KERNELIGHT_TEST_CLICKHOUSE"), "python3")
	if exec.Command(python, "-c", "import chdb").Run() != nil {
		testenv.Missing(t, "python3 with chdb")
	}
	command := exec.Command(python, append([]string{testenv.Fixture("readers/query_clickhouse.py")}, statements...)...)
	command.Dir = folder
	return strings.TrimSpace(startCommand(t, command).exits(0).stdout.String())
}

// normalRows sorts the rows, and writes nulls and numbers in one way.
func normalRows(text, separator, null string) []string {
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

func TestTheManualsQueriesGiveTheSameInClickHouseAsInDuckDB(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	fleet := filepath.Join(folder, "fleet")
	start(t, "export", toExport(t, 100_000), "--format", "parquet", "-o", fleet, "--name", "a/b").exits(0)
	manual, err := os.ReadFile(testenv.Fixture("../docs/export.md"))
	testenv.Must(t, err)
	blocks := regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(string(manual), -1)
	forDuckDB, forClickHouse := strings.Split(blocks[0][1], "\n\n"), strings.Split(blocks[1][1], "\n\n")
	if len(forClickHouse) != len(forDuckDB) {
		t.Fatalf("the manual has %d statements for ClickHouse, and %d for DuckDB", len(forClickHouse), len(forDuckDB))
	}
	for i := 1; i < len(forDuckDB); i++ {
		got := normalRows(clickHouse(t, folder, forClickHouse[0], forClickHouse[i]), "\t", `\N`)
		want := normalRows(duckDB(t, folder, forDuckDB[0]+"\n"+forDuckDB[i]), "|", "NULL")
		if len(got) == 0 || !slices.Equal(got, want) {
			t.Errorf("%s\ngives %q\nwant  %q", forClickHouse[i], got, want)
		}
	}
}
