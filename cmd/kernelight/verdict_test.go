package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// stepsOf writes a trace of back-to-back decode steps, and returns its path.
// Each argument is the number of 1 ms kernels in one step.
func stepsOf(t *testing.T, kernels ...int64) string {
	t.Helper()
	var events []trace.Event
	now := int64(synthetic.Base)
	for _, count := range kernels {
		events = append(events, trace.Event{
			Kind: trace.Step, Name: "step", Start: now, Duration: count * 1e6, Attributes: `{"phase":"decode"}`,
		})
		for range count {
			events = append(events, trace.Event{Kind: trace.Kernel, Name: "gemm", Start: now, Duration: 1e6})
			now += 1e6
		}
	}
	path := filepath.Join(t.TempDir(), "run.trace")
	w, err := trace.Create(path, trace.WriteOptions{})
	testenv.Must(t, err)
	w.SetWorker(trace.Worker{DeviceType: "gpu"})
	testenv.Must(t, w.Write(testenv.Batch(events...)))
	testenv.Must(t, w.Close())
	return path
}

func TestAStepThatARangeCutsKeepsItsLength(t *testing.T) {
	t.Parallel()
	input := stepsOf(t, 10, 10, 250, 10, 10)
	page := stdoutOf(t, "export", input, "--format", "html", "--from", "10ms", "--to", "49ms")
	if want := "<b>250 ms</b><span>step, p99</span>"; !strings.Contains(page, want) {
		t.Errorf("the page lacks %s", want)
	}
	readBack := analyzeTrace(t, exportToFile(t, input, "perfetto", "--from", "100ms", "--to", "129ms"))
	if readBack.Steps.P50NS != trace.Some(250e6) {
		t.Errorf("read back from Perfetto's format, the step takes %v ns, want 250 ms", readBack.Steps.P50NS)
	}
	table := stdoutOf(t, "export", input, "--format", "csv", "--from", "20ms", "--to", "49ms")
	if rows := strings.Count(table, ",250000000\n"); rows != 29+1 {
		t.Errorf("%d rows have the step's length, want its 29 kernels and its mark:\n%s", rows, table)
	}
}

func TestAReportDoesNotClaimNoFaultBesideAFailure(t *testing.T) {
	t.Parallel()
	input, directory := stepsOf(t, 10, 10, 10), t.TempDir()
	log := testenv.WriteFile(t, directory, "server.log", []byte("torch.OutOfMemoryError: CUDA out of memory.\n"))
	bench := testenv.WriteFile(t, directory, "bench.json", []byte(`{"levels": [{"concurrency": 4}],
		"findings": [{"id": "requests-failed", "severity": "error", "summary": "requests failed"}]}`))
	const inText, onPage = "No fault shows", "nothing here stands out"

	if !strings.Contains(stdoutOf(t, "analyze", input), inText) {
		t.Error("the report of a healthy trace does not call it so")
	}
	if !strings.Contains(stdoutOf(t, "export", input, "--format", "html"), onPage) {
		t.Error("the page of a healthy trace does not call it so")
	}
	if text := stdoutOf(t, "analyze", input, "--logs", log); strings.Contains(text, inText) {
		t.Errorf("the report denies a fault beside a failed log:\n%s", text)
	}
	page := stdoutOf(t, "export", input, "--format", "html", "--bench", bench)
	if strings.Contains(page, onPage) {
		t.Error("the page denies a fault beside a failed benchmark")
	}
	firstSection, _, _ := strings.Cut(page, "</section>")
	if !strings.Contains(firstSection, "error · requests-failed") {
		t.Error("the benchmark's finding is not at the top of the page")
	}
}

func TestThePageShowsTheBenchmarkSavedInAnArchivedTrace(t *testing.T) {
	t.Parallel()
	input := stepsOf(t, 10, 10, 10)
	report := `{"levels": [{"concurrency": 4}],
		"findings": [{"id": "requests-failed", "severity": "error", "summary": "requests failed"}]}`
	testenv.Must(t, trace.AddFile(input, "bench.json", []byte(report), 0o666))
	archived := testenv.WriteFile(t, t.TempDir(), "run.zip", []byte(testenv.Zip(t, os.DirFS(input))))

	if page := stdoutOf(t, "export", archived, "--format", "html"); !strings.Contains(page, "error · requests-failed") {
		t.Error("the page lacks the finding of the benchmark that is saved in the archive")
	}
}

func TestATimeoutDescribesBothQueuedAndRunningRequests(t *testing.T) {
	t.Parallel()
	const line = "2026/03/02 09:00:04.000000 ERROR request timed out: e2eTimeout of 4s passed id=a prompt_tokens=50 " +
		"cached_tokens=0 output_tokens=%d queued=%s elapsed=4.004s abandoned=false\n"
	lines := fmt.Sprintf(line+line+line+line, 489, "0s", 489, "3ms", 0, "4.004s", 0, "4.004s")
	log := testenv.WriteFile(t, t.TempDir(), "server.log", []byte(lines))
	text := strings.Join(strings.Fields(stdoutOf(t, "diagnose", log)), " ")
	for _, want := range []string{
		"spent 4.004s of its 4.004s in the queue",
		"ran at once had 489 tokens after 4.004s",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the diagnosis lacks %q: %s", want, text)
		}
	}
}

func TestAStoredCommandLineIsMaskedInWhatIsMadeFromIt(t *testing.T) {
	t.Parallel()
	const key = "plum-tree-4471"
	directory := t.TempDir()
	old, copied := filepath.Join(directory, "old.trace"), filepath.Join(directory, "copy.trace")
	w, err := trace.Create(old, trace.WriteOptions{})
	testenv.Must(t, err)
	w.SetWorker(trace.Worker{Arguments: []string{"vllm", "serve", "model", "--licence", key}})
	kernel := trace.Event{Kind: trace.Kernel, Name: "gemm", Start: synthetic.Base, Duration: 9}
	testenv.Must(t, w.Write(testenv.Batch(kernel)))
	testenv.Must(t, w.Close())
	start(t, "import", old, "-o", copied).wantExit(0)
	tables, _ := filepath.Glob(exportToFile(t, old, "parquet") + "/*/*/events.parquet")
	if len(tables) != 1 {
		t.Fatalf("the Parquet files are %q, want one", tables)
	}
	for _, path := range []string{exportToFile(t, old, "perfetto"), tables[0], filepath.Join(copied, "manifest.json")} {
		content, err := os.ReadFile(path)
		testenv.Must(t, err)
		if !strings.Contains(string(content), "--licence") {
			t.Errorf("%s lacks the flag's name", path)
		}
		if strings.Contains(string(content), key) {
			t.Errorf("%s holds the key", path)
		}
	}
}

func TestAnalyzePrintsMarkdown(t *testing.T) {
	t.Parallel()
	input := stepsOf(t, 10, 10, 10)
	text := stdoutOf(t, "analyze", input, "--markdown")
	for _, want := range []string{"# Kernelight report", "No fault shows", "| decode | 3 | 10.0 ms |"} {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in\n%s", want, text)
		}
	}
	start(t, "analyze", input, "--markdown", "--json").wantExit(2)

	log := testenv.WriteFile(t, t.TempDir(), "server.log", []byte("torch.OutOfMemoryError: CUDA out of memory.\n"))
	text = start(t, "analyze", input, "--markdown", "--fail-on", "error", "--logs", log).wantExit(3).stdout.String()
	if want := "- **error** `gpu-oom`"; !strings.Contains(text, want) {
		t.Errorf("want %q in\n%s", want, text)
	}
}
