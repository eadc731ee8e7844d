package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// markup is a name that would run a script if an SVG or a page did not escape it.
const markup = `</script></title>]]><img src=x onerror=alert(1)>"'&`

// writePipelineTrace writes a trace of a pipeline of two stages with two ranks each, and returns its path. The
// trace also has a request, a kernel and a host named with markup, and three rails, of which the last carries twice
// as much.
func writePipelineTrace(t *testing.T, expertsNS int64) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "run.trace")
	w, err := trace.Create(path, trace.WriteOptions{})
	testenv.Must(t, err)
	_, err = synthetic.Cluster{
		Seed:          1,
		Replicas:      1,
		Ranks:         2,
		Steps:         8,
		LayerSplit:    []int{3, 1},
		PrefillEvery:  4,
		HasMarkers:    true,
		StragglerRank: 1,
		PersistentNS:  60_000,
		ExpertsNS:     expertsNS,
		HeadNS:        150_000,
		TransferNS:    25_000,
		PauseNS:       100_000,
	}.Write(w)
	testenv.Must(t, err)
	events := []trace.Event{
		{Kind: trace.Request, Start: synthetic.Base, Duration: 5e6, Attributes: `{"first_token_ns":2000000}`},
		{Kind: trace.Kernel, Name: markup, Start: synthetic.Base, Duration: 2e6},
	}
	const hostWorker = 4 // It follows the four ranks, so an import keeps its id.
	w.SetWorker(trace.Worker{ID: hostWorker, Role: trace.HostRole, Host: markup})
	for sample := range int64(11) {
		for rail, bytesPerSample := range []float64{1e9, 1e9, 2e9} {
			for _, measure := range []counter.Measure{counter.Sent, counter.Received} {
				e := counter.Source{Rail: fmt.Sprint("r", rail)}.Event(measure)
				e.Worker = hostWorker
				e.Start = synthetic.Base + sample*1e8
				e.Value = float64(sample) * bytesPerSample
				events = append(events, e)
			}
		}
	}
	testenv.Must(t, w.Write(testenv.Batch(events...)))
	testenv.Must(t, w.Close())
	return path
}

// exportToFile exports an input to a new file, and returns its path.
func exportToFile(t *testing.T, input, format string, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "out."+format)
	start(t, append([]string{"export", input, "--format", format, "-o", path}, flags...)...).wantExit(0)
	return path
}

// checkPerfettoRoundTrip checks that an input's Perfetto export gives the same report as the input.
func checkPerfettoRoundTrip(t *testing.T, input string) {
	t.Helper()
	imported := filepath.Join(t.TempDir(), "run.trace")
	export := filepath.Join(t.TempDir(), "run.json.gz")
	start(t, "import", input, "-o", imported).wantExit(0)
	start(t, "export", imported, "--format", "perfetto", "-o", export).wantExit(0)
	if got, want := stdoutOf(t, "analyze", "--json", export), stdoutOf(t, "analyze", "--json", imported); got != want {
		t.Errorf("got the report\n%s\nwant\n%s", got, want)
	}
}

func TestAPerfettoExportImportsBackToTheSameReport(t *testing.T) {
	t.Parallel()
	checkPerfettoRoundTrip(t, writePipelineTrace(t, 100_000))
}

func TestAClosedPipeLeavesNoTemporaryTrace(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	testenv.Must(t, err)
	defer writer.Close()
	testenv.Must(t, reader.Close())
	temporary := t.TempDir()
	command := exec.Command(binary, "export", modern, "--format", "csv")
	command.Stdout = writer
	command.Env = append(os.Environ(), "TMPDIR="+temporary)
	startCommand(t, command).wantExit(0)
	if left := listDirectory(t, temporary); left != nil {
		t.Errorf("it left %q in TMPDIR, want nothing", left)
	}
}

func TestAnExportThatCannotBeMadeSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	input := writePipelineTrace(t, 100_000)
	directory := t.TempDir()
	exportAs := []string{"export", input, "-o", filepath.Join(directory, "out"), "--format"}
	for _, test := range []struct {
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
		{"html --bench " + modern, 1, "no levels"},
		{"svg --baseline missing.trace", 1, "the baseline: missing.trace"},
		{"otlp -o grpc://127.0.0.1:1", 1, "must be a URL"},
		{"parquet -o " + input, 1, "also an input"},
	} {
		start(t, slices.Concat(exportAs, strings.Fields(test.flags))...).wantExit(test.status, test.cause)
	}
	withSmallDisk(t, append(exportAs, "parquet")...).wantExit(1, "too large")
	if left := listDirectory(t, directory); left != nil {
		t.Errorf("it left %q, want nothing", left)
	}
}

func TestAnOutputsNameGivesItsFormatAndItsCompression(t *testing.T) {
	t.Parallel()
	for name, format := range map[string]string{
		"a.SVG": "svg", "a.folded.gz": "folded", "a.csv.gz": "csv", "a.json": "perfetto",
	} {
		path := filepath.Join(t.TempDir(), name)
		start(t, "export", modern, "-o", path).wantExit(0)
		got, err := os.ReadFile(path)
		testenv.Must(t, err)
		if strings.HasSuffix(name, ".gz") {
			decompressed, err := gzip.NewReader(bytes.NewReader(got))
			testenv.Must(t, err)
			got, err = io.ReadAll(decompressed)
			testenv.Must(t, err)
		}
		if want := stdoutOf(t, "export", modern, "--format", format); string(got) != want {
			t.Errorf("%s: got %.100q, want %.100q", name, got, want)
		}
	}
}
