package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/browser"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

const markup = `</script></title>]]><img src=x onerror=alert(1)>"'&`

// toExport writes a pipeline of two stages with two ranks each, and a request, rails and a name made of markup.
func toExport(t *testing.T, expertsNS int64) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "run.trace")
	w, err := trace.Create(path, trace.WriteOptions{})
	testenv.Must(t, err)
	_, err = synthetic.Cluster{
		Seed:         1,
		Replicas:     1,
		Ranks:        2,
		Steps:        8,
		Split:        []int{3, 1},
		PrefillEvery: 4,
		Labelled:     true,
		Late:         1,
		FixedNS:      60_000,
		ExpertsNS:    expertsNS,
		HeadNS:       150_000,
		TransferNS:   25_000,
		PauseNS:      100_000,
	}.Write(w)
	testenv.Must(t, err)
	events := []trace.Event{
		{Kind: trace.Request, Start: synthetic.Base, Duration: 5e6, Attributes: `{"first_token_ns":2000000}`},
		{Kind: trace.Kernel, Name: markup, Start: synthetic.Base, Duration: 2e6},
	}
	w.SetWorker(trace.Worker{ID: 9, Role: trace.HostRole, Host: markup})
	for i := range 2 * 3 * 11 {
		e := counter.Source{Rail: fmt.Sprint("r", i/2%3)}.Event([]counter.Measure{counter.Sent, counter.Received}[i%2])
		e.Worker, e.Start, e.Value = 9, synthetic.Base+int64(i/6)*1e8, float64(i/6*(1+i/2%3/2))*1e9
		events = append(events, e)
	}
	testenv.Must(t, w.Write(testenv.Batch(events...)))
	testenv.Must(t, w.Close())
	return path
}

// exported returns the path of a new export.
func exported(t *testing.T, input, format string, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "out."+format)
	start(t, append([]string{"export", input, "--format", format, "-o", path}, flags...)...).exits(0)
	return path
}

// duckDB returns the rows of the last statement.
func duckDB(t *testing.T, folder, statements string) string {
	t.Helper()
	program, err := exec.LookPath(filepath.Join(os.Getenv("KERNELIGHT_TEST_DUCKDB"), "duckdb"))
	if err != nil {
		testenv.Missing(t, "duckdb")
	}
	command := exec.Command(
		program,
		"-no-init",
		"-list",
		"-noheader",
		"-cmd",
		"SET autoinstall_known_extensions = false",
		"-c",
		statements,
	)
	command.Dir = folder
	return strings.TrimSpace(startCommand(t, command).exits(0).stdout.String())
}

func TestDuckDBAndPyarrowAgreeWithOurTotals(t *testing.T) {
	t.Parallel()
	input, folder := toExport(t, 100_000), t.TempDir()
	fleet, other := filepath.Join(folder, "fleet"), testenv.Fixture("kineto/modern.json")
	start(t, "export", input, "--format", "parquet", "-o", fleet).exits(0)
	start(t, "export", input, "--format", "parquet", "-o", fleet).exits(1, "--name", "--force")

	sums := map[string][2]int64{}
	for _, e := range testenv.AllEvents(t, testenv.Open(t, input)) {
		sums[e.Kind.String()] = [2]int64{sums[e.Kind.String()][0] + 1, sums[e.Kind.String()][1] + e.Duration}
	}
	var want, got [][]any
	var lines []string
	for _, kind := range slices.Sorted(maps.Keys(sums)) {
		want, lines = append(
			want,
			[]any{kind, sums[kind][0], sums[kind][1]},
		), append(
			lines,
			fmt.Sprintf("%s|%d|%d", kind, sums[kind][0], sums[kind][1]),
		)
	}
	for _, table := range []string{"'fleet/**/*.parquet'", "read_csv('" + exported(t, input, "csv") + "')"} {
		if got := duckDB(
			t,
			folder,
			"SELECT kind, count(*), sum(duration_ns) FROM "+table+" GROUP BY ALL ORDER BY ALL",
		); got != strings.Join(
			lines,
			"\n",
		) {
			t.Errorf("DuckDB finds in %s\n%s\nwant %q", table, got, lines)
		}
	}
	startCommand(
		t,
		exec.Command(testenv.Python(t, "pyarrow"), testenv.Fixture("readers/read_parquet.py"), fleet),
	).exits(
		0,
	).decode(
		&got,
	)
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("pyarrow finds %v, want %v", got, want)
	}

	start(t, "export", other, "--format", "parquet", "-o", fleet, "--name", "a/b").exits(0)
	if got, want := duckDB(
		t,
		folder,
		"SELECT trace, sum(duration_ns) FROM 'fleet/**/*.parquet' WHERE family IS NOT NULL GROUP BY ALL ORDER BY ALL",
	),
		fmt.Sprintf(
			"a/b|%d\nrun|%d",
			reportOf(t, other).DeviceNS,
			reportOf(t, input).DeviceNS,
		); got != want {
		t.Errorf("the fleet holds %q, want %q", got, want)
	}
	manual, err := os.ReadFile(testenv.Fixture("../docs/export.md"))
	testenv.Must(t, err)
	statements := strings.Split(
		regexp.MustCompile("(?s)```sql\n(.*?)```").FindStringSubmatch(string(manual))[1],
		"\n\n",
	)
	for i, want := range []string{"fused_moe_kernel|", "|prefill|8|", "|run|r0|", "run|NULL|1|2.0", "|r2|20.0"} {
		if got := duckDB(t, folder, statements[0]+"\n"+statements[i+1]); !strings.Contains(got, want) {
			t.Errorf("%s\ngives %s", statements[i+1], got)
		}
	}
}

func TestTheSVGAndThePageInABrowser(t *testing.T) {
	t.Parallel()
	b, input := browser.Start(t), toExport(t, 100_000)
	shows := func(expression, want string) {
		t.Helper()
		if got := b.Text(expression); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s is %.600q, which does not match %s", expression, got, want)
		}
	}
	const tips = `all(".frames title").map(e => e.textContent)`
	zoomsAndSearches := func() {
		t.Helper()
		shows(tips, regexp.QuoteMeta(markup))
		b.Click(".frames g", "rank 1")
		shows(`all(".frames g:not(.above) title")[0].textContent + !/rank 0/.test(`+tips+`)`, `(?s)^r0 rank 1\n.*true$`)
		b.Click(".controls input", "")
		b.Type("MOE_k")
		shows(`all(".found title").map(e => e.textContent.split("\n")[0])`, `^fused_moe_kernel,fused_moe_kernel$`)
		shows(`all(".matched")[0].textContent`, `^\d.* ms, \d+\.\d%$`)
		b.Click(".reset", "")
		shows(`all(".found, .above, img").length`, `^0$`)
	}
	b.Open(exported(t, input, "svg", "--full-names", "--name", markup))
	zoomsAndSearches()

	b.Open(exported(t, input, "svg", "--baseline", toExport(t, 50_000), "--rank", "0", "--phase", "decode"))
	shows(tips, `fused_moe_kernel\n900 µs → 1.80 ms \(\+100.0%\)`)
	const width = `all(".frames g").find(e => e.textContent.startsWith("fused")).getBBox().width`
	wide := b.Text(width)
	b.Click(".swap", "")
	shows(width+" < "+wide, "true")

	report, _ := json.Marshal(
		map[string]any{
			"model": markup,
			"levels": []any{
				map[string]any{
					"concurrency": 4,
					"requests":    77,
					"errors":      []any{map[string]any{"kind": "stream", "text": markup}},
				},
			},
		},
	)
	testenv.WriteFile(t, input, "bench.json", report)
	testenv.WriteFile(
		t,
		input,
		"logs/server.log",
		[]byte("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. "+markup+"\n"),
	)
	b.Open(exported(t, input, "html", "--full-names", "--name", markup))
	shows(`all("nav a").map(e => e.textContent)`, `^Findings,Ranks,Stages,Rails,Steps,Kernels,Flame graph,Load,Logs$`)
	shows(`all("article .id").map(e => e.textContent)`, `error · .*collective-wait`)
	shows(`all("#rails tr").find(e => e.querySelector(".hot")).innerText`, `r2\s+40.0 GB/s\s+2.00`)
	shows(`all("#bench")[0].innerText`, `(?s)concurrency 4.*\s77\s`)
	shows(`["h1", "#rails", "#bench", "#logs"].every(s => all(s)[0].textContent.includes("onerror=alert"))`, "true")
	b.Click("nav a", "Kernels")
	shows(`location.hash + (scrollY > 0)`, "#kernelstrue")
	b.Click("#kernels button", "calls")
	b.Click("#kernels button", "calls")
	shows(`all("#kernels tbody tr")[0].cells[0].title`, "onerror") // which ran once
	b.Click("#kernels input", "")
	b.Type("paged")
	shows(`all("#kernels tbody tr:not([hidden])").map(e => e.cells[0].textContent)`, "^paged_attention_kernel$")
	zoomsAndSearches()
}

func TestPprofChoosesByLabelAsWeDoByFlag(t *testing.T) {
	t.Parallel()
	input := toExport(t, 100_000)
	total := func(arguments ...string) string {
		table := startCommand(
			t,
			exec.Command(
				"go",
				append([]string{"tool", "pprof", "-top", "-unit=ns", "-nodefraction=0"}, arguments...)...),
		).exits(
			0,
		).stdout.String()
		return regexp.MustCompile(`accounting for (\d+)ns`).FindStringSubmatch(table)[1]
	}
	if got, want := total(
		"-tagfocus=phase=decode",
		"-tagignore=rank=0",
		exported(t, input, "pprof"),
	), total(
		exported(t, input, "pprof", "--rank", "1-3", "--phase", "decode"),
	); got != want {
		t.Errorf("got %s ns, want %s", got, want)
	}
}

func TestAPerfettoExportImportsBackToTheSameReport(t *testing.T) {
	t.Parallel()
	for _, input := range []string{toExport(t, 100_000), testenv.Shared(t, "traces/nsys-2gpu-nccl/mfu_2gpu_before.sqlite.gz")} {
		stored, packed := filepath.Join(t.TempDir(), "run.trace"), filepath.Join(t.TempDir(), "run.json.gz")
		start(t, "import", input, "-o", stored).exits(0) // which numbers its workers as the next import will
		start(t, "export", stored, "--format", "perfetto", "-o", packed).exits(0)
		if got, want := start(
			t,
			"analyze",
			"--json",
			packed,
		).exits(
			0,
		).stdout.String(), start(
			t,
			"analyze",
			"--json",
			stored,
		).exits(
			0,
		).stdout.String(); got != want {
			t.Errorf("%s:\n%s\nwant\n%s", input, got, want)
		}
	}
}

func TestAClosedPipeStrandsNoTemporaryTrace(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	testenv.Must(t, err)
	defer writer.Close()
	testenv.Must(t, reader.Close())
	command, temporary := exec.Command(
		binary,
		"export",
		testenv.Fixture("kineto/modern.json"),
		"--format",
		"csv",
	), t.TempDir()
	command.Stdout, command.Env = writer, append(os.Environ(), "TMPDIR="+temporary)
	startCommand(t, command).exits(0)
	if namesIn(t, temporary) != nil {
		t.Errorf("it left %q", namesIn(t, temporary))
	}
}

func TestAnExportThatCannotBeMadeSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	input, folder := toExport(t, 100_000), t.TempDir()
	for _, c := range []struct {
		flags  string
		status int
		cause  string
	}{
		{"csv --kernels", 2, "goes with --format otlp"},
		{"svg --from 2s --to 1s", 2, "before --to"},
		{"svg --rank 3-1", 2, "0,4-7"},
		{"csv --to 2", 1, "needs a unit"},
		{"parquet --rank 1,7", 1, "no rank 7; it has 0-3"},
		{"folded --phase decoed", 1, "choose decode or prefill"},
		{"html --bench " + testenv.Fixture("kineto/modern.json"), 1, "no levels"},
		{"svg --baseline missing.trace", 1, "the baseline: missing.trace"},
		{"otlp -o grpc://127.0.0.1:1", 1, "must be a URL"},
		{"parquet -o " + input, 1, "also an input"},
	} {
		start(
			t,
			append(
				[]string{"export", input, "-o", filepath.Join(folder, "out"), "--format"},
				strings.Fields(c.flags)...)...).exits(
			c.status,
			c.cause,
		)
	}
	withSmallDisk(t, "export", input, "--format", "parquet", "-o", filepath.Join(folder, "out")).exits(1, "too large")
	if left := namesIn(t, folder); left != nil {
		t.Errorf("it left %q", left)
	}
}

func TestAnOutputsNameGivesItsFormatAndItsPacking(t *testing.T) {
	t.Parallel()
	for name, format := range map[string]string{"a.SVG": "svg", "a.folded.gz": "folded", "a.csv.gz": "csv", "a.json": "perfetto"} {
		path := filepath.Join(t.TempDir(), name)
		start(t, "export", modern, "-o", path).exits(0)
		got := startCommand(
			t,
			exec.Command(map[bool]string{true: "zcat", false: "cat"}[strings.HasSuffix(name, ".gz")], path),
		).exits(
			0,
		)
		if want := start(
			t,
			"export",
			modern,
			"--format",
			format,
		).exits(
			0,
		); got.stdout.String() != want.stdout.String() {
			t.Errorf("%s holds %.100q", name, &got.stdout)
		}
	}
}
