//go:build integration

package main

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// referenceFiles returns the expected.json of every shared set of traces.
func referenceFiles(t *testing.T) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(testenv.Shared(t, "traces"), "*", "expected.json"))
	testenv.Must(t, err)
	return files
}

// isReadAsWholeSet reports whether a reference rank's format is one whose reference describes the whole directory.
// For the other formats, it describes each file by itself.
func isReadAsWholeSet(rank map[string]any) bool {
	name, _ := rank["format"].(string)
	return name == "kineto-json" || strings.HasPrefix(name, "ncu-")
}

// wantReferenceFigures analyzes an input, which must give no warning and the reference's figures.
func wantReferenceFigures(t *testing.T, input string, want referenceSet) {
	t.Helper()
	var got referenceSet
	analysis := start(t, "analyze", input, "--json").wantExit(0)
	analysis.decodeStdout(&got)
	if stderr := analysis.stderr.String(); strings.Contains(stderr, "warning") {
		t.Errorf("%s: want no warning, got %s", input, stderr)
	}
	compareRanks(t, got, want)
}

func TestEveryKinetoAndNsightComputeSetGivesItsReferenceFigures(t *testing.T) {
	t.Parallel()
	sets := 0
	for _, file := range referenceFiles(t) {
		want := readReference(t, file)
		if !isReadAsWholeSet(want.Ranks[0]) {
			continue
		}
		sets++
		directory := filepath.Dir(file)
		t.Run(filepath.Base(directory), func(t *testing.T) {
			imported := filepath.Join(t.TempDir(), "run.trace")
			start(t, "import", directory, "-o", imported).wantExit(0)
			wantReferenceFigures(t, directory, want)
			wantReferenceFigures(t, imported, want)
		})
	}
	if sets == 0 {
		t.Error("found no Kineto or Nsight Compute set")
	}
}

func TestEveryOtherVendorsFileGivesItsReferenceFigures(t *testing.T) {
	t.Parallel()
	formats := map[any]bool{}
	for _, reference := range referenceFiles(t) {
		ranksByFile := map[string][]map[string]any{}
		for _, rank := range slices.DeleteFunc(readReference(t, reference).Ranks, isReadAsWholeSet) {
			file := rank["file"].(string)
			delete(rank, "rank") // The reference leaves it null.
			rank["file"] = filepath.Base(file)
			ranksByFile[file] = append(ranksByFile[file], rank)
			formats[rank["format"]] = true
		}
		for file, want := range ranksByFile {
			wantReferenceFigures(t, filepath.Join(filepath.Dir(reference), file), referenceSet{Ranks: want})
		}
	}
	if len(formats) < 8 {
		t.Errorf("the formats are %v, want at least 8", formats)
	}
}

func TestTheBreakdownAgreesWithHolisticTraceAnalysis(t *testing.T) {
	t.Parallel()
	directory := testenv.Shared(t, "traces/dlrm-8rank")
	reference := readReference(t, filepath.Join(directory, "expected.json")).HTA.Breakdown
	if len(reference) != 8 {
		t.Fatalf("the reference has %d ranks, want 8", len(reference))
	}
	report := analyzeCompleteness(t, directory)
	for _, want := range reference {
		got := report.Ranks[want.Rank].Breakdown
		if got.ComputeNS != int64(1000*want.Compute) {
			t.Errorf("rank %d computes for %d ns, want %v µs", want.Rank, got.ComputeNS, want.Compute)
		}
		if got.IdleNS != int64(1000*want.Idle) {
			t.Errorf("rank %d is idle for %d ns, want %v µs", want.Rank, got.IdleNS, want.Idle)
		}
	}
}

func TestPprofReadsARealVLLMStep(t *testing.T) {
	t.Parallel()
	table := checkFlameGraphs(t, testenv.Shared(t, "traces/vllm-b200-tp8-rank0/eager_trace.json.gz"))
	for _, want := range []string{
		" of 11665760ns total", "2119548ns", "multimem_all_reduce_kernel", "rank 0", "prefill", "): execute_model",
		"aten::addmm",
	} {
		if !strings.Contains(table, want) {
			t.Errorf("pprof's table lacks %q", want)
		}
	}
}

func TestPyarrowAndPolarsReadATrace(t *testing.T) {
	t.Parallel()
	python := testenv.Python(t, "pyarrow, polars")
	path := filepath.Join(t.TempDir(), "run.trace")
	start(t, "import", testenv.Fixture("kineto"), "-o", path).wantExit(0)
	var got struct {
		Columns         []string
		FirstStartNS    int64 `json:"first_start_ns"`
		NullBytes       int   `json:"null_bytes"`
		Counters        int
		Pyarrow, Polars map[string]int64
	}
	startCommand(t, exec.Command(python, testenv.Fixture("readers/read_trace.py"), path)).wantExit(0).decodeStdout(&got)
	wantTotals := map[string]int64{"kernel": 43_500, "collective": 30_000, "memcpy": 12_000, "memset": 1000}
	for library, totals := range map[string]map[string]int64{"pyarrow": got.Pyarrow, "polars": got.Polars} {
		for kind, want := range wantTotals {
			if totals[kind] != want {
				t.Errorf("%s sums %s to %d ns, want %d", library, kind, totals[kind], want)
			}
		}
	}
	promised := strings.Fields("kind name start_ns duration_ns worker device stream correlation bytes")
	if !slices.Equal(got.Columns[:len(promised)], promised) {
		t.Errorf("the columns are %q, want them to begin with %q", got.Columns, promised)
	}
	if want := int64(1623212388000000000); got.FirstStartNS != want {
		t.Errorf("the first start is %d, want %d", got.FirstStartNS, want)
	}
	if got.NullBytes != 17 {
		t.Errorf("%d events have null bytes, want 17", got.NullBytes)
	}
	if got.Counters != 2 {
		t.Errorf("%d counter samples, want 2", got.Counters)
	}
}
