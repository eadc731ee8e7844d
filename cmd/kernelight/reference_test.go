package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

type referenceSet struct {
	Ranks []map[string]any `json:"ranks"`
	HTA   struct {
		Breakdown []struct {
			Rank    int
			Compute float64 `json:"compute_time(us)"`
			Idle    float64 `json:"idle_time(us)"`
		} `json:"temporal_breakdown"`
	} `json:"hta"`
}

func readReference(t *testing.T, file string) (set referenceSet) {
	t.Helper()
	text, err := os.ReadFile(file)
	testenv.Must(t, err)
	decodeExactly(t, string(text), &set)
	return set
}

func TestEveryKinetoAndNsightComputeSetGivesItsReferenceFigures(t *testing.T) {
	t.Parallel()
	files, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "traces"), "*", "expected.json"))
	sets := 0
	for _, file := range files {
		want := readReference(t, file)
		if format, _ := want.Ranks[0]["format"].(string); format != "kineto-json" &&
			!strings.HasPrefix(format, "ncu-") {
			continue
		}
		sets++
		folder := filepath.Dir(file)
		t.Run(filepath.Base(folder), func(t *testing.T) {
			imported := filepath.Join(t.TempDir(), "run.trace")
			start(t, "import", folder, "-o", imported).exits(0)
			for _, input := range []string{folder, imported} {
				var got referenceSet
				analysis := start(t, "analyze", input, "--json").exits(0)
				analysis.decode(&got)
				if strings.Contains(analysis.stderr.String(), "warning") {
					t.Error(&analysis.stderr)
				}
				compareRanks(t, got, want)
			}
		})
	}
	if sets == 0 {
		t.Error("found no Kineto set")
	}
}

func TestEveryOtherVendorsFileGivesItsReferenceFigures(t *testing.T) {
	t.Parallel()
	sets, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "traces"), "*", "expected.json"))
	formats := map[string]bool{}
	for _, set := range sets {
		byFile := map[string][]map[string]any{}
		for _, rank := range readReference(t, set).Ranks {
			if file, format := rank["file"].(string), rank["format"].(string); format != "kineto-json" &&
				!strings.HasPrefix(format, "ncu-") {
				delete(rank, "rank") // which the reference leaves null
				rank["file"], byFile[file], formats[format] = filepath.Base(file), append(byFile[file], rank), true
			}
		}
		for file, want := range byFile {
			var got referenceSet
			analysis := start(t, "analyze", filepath.Join(filepath.Dir(set), file), "--json").exits(0)
			analysis.decode(&got)
			if strings.Contains(analysis.stderr.String(), "warning") {
				t.Error(&analysis.stderr)
			}
			compareRanks(t, got, referenceSet{Ranks: want})
		}
	}
	if len(formats) < 8 {
		t.Errorf("found only %v", formats)
	}
}

func compareRanks(t *testing.T, got, want referenceSet) {
	t.Helper()
	if len(got.Ranks) != len(want.Ranks) {
		t.Fatalf("%d ranks, want %d", len(got.Ranks), len(want.Ranks))
	}
	for i, rank := range want.Ranks {
		for field, value := range rank {
			// The reference leaves the device null, though the files name it.
			if actual, present := got.Ranks[i][field]; field != "device" &&
				(!present || !reflect.DeepEqual(actual, value)) {
				t.Errorf("%s: %s = %v, want %v", rank["file"], field, actual, value)
			}
		}
	}
}

func TestTheBreakdownAgreesWithHolisticTraceAnalysis(t *testing.T) {
	folder := testenv.Shared(t, "traces/dlrm-8rank")
	report, reference := reportOf(t, folder), readReference(t, filepath.Join(folder, "expected.json")).HTA.Breakdown
	for _, want := range reference {
		if got := report.Ranks[want.Rank].Breakdown; got.ComputeNS != int64(1000*want.Compute) ||
			got.IdleNS != int64(1000*want.Idle) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	if len(reference) != 8 {
		t.Errorf("the reference has %d ranks", len(reference))
	}
}

// checkFlameGraphs reads both exports back, one with the real pprof, and returns that one's table.
func checkFlameGraphs(t *testing.T, input string) string {
	t.Helper()
	want := reportOf(t, input).DeviceNS
	var total int64
	for line := range strings.Lines(start(t, "export", input, "--format", "folded").exits(0).stdout.String()) {
		weight, err := strconv.ParseInt(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 10, 64)
		testenv.Must(t, err)
		total += weight
	}
	profile := filepath.Join(t.TempDir(), "out.pprof")
	start(t, "export", input, "--format", "pprof", "-o", profile).exits(0)
	pprof := startCommand(
		t,
		exec.Command("go", "tool", "pprof", "-top", "-unit", "ns", "-nodefraction", "0", profile),
	).exits(
		0,
	)
	if total != want || want == 0 ||
		!strings.Contains(pprof.stdout.String(), " of "+strconv.FormatInt(want, 10)+"ns total") ||
		pprof.stderr.String() != "" {
		t.Errorf(
			"the trace has %d ns and the folded stacks %d; pprof says %.400s%s",
			want,
			total,
			&pprof.stdout,
			&pprof.stderr,
		)
	}
	return pprof.stdout.String()
}

func TestPprofReadsARealVLLMStep(t *testing.T) {
	table := checkFlameGraphs(t, testenv.Shared(t, "traces/vllm-b200-tp8-rank0/eager_trace.json.gz"))
	for _, want := range []string{" of 11665760ns total", "2119548ns", "multimem_all_reduce_kernel", "rank 0", "prefill", "): execute_model", "aten::addmm"} {
		if !strings.Contains(table, want) {
			t.Errorf("pprof's table lacks %q", want)
		}
	}
}

func TestPyarrowAndPolarsReadATrace(t *testing.T) {
	python := testenv.Python(t, "pyarrow, polars")
	path := filepath.Join(t.TempDir(), "run.trace")
	start(t, "import", testenv.Fixture("kineto"), "-o", path).exits(0)
	var got struct {
		Columns         []string
		FirstStartNS    int64 `json:"first_start_ns"`
		NullBytes       int   `json:"null_bytes"`
		Counters        int
		Pyarrow, Polars map[string]int64
	}
	startCommand(t, exec.Command(python, testenv.Fixture("readers/read_trace.py"), path)).exits(0).decode(&got)
	for _, totals := range []map[string]int64{got.Pyarrow, got.Polars} {
		if totals["kernel"] != 43_500 || totals["collective"] != 30_000 || totals["memcpy"] != 12_000 ||
			totals["memset"] != 1000 {
			t.Errorf("totals = %v", totals)
		}
	}
	contract := []string{
		"kind",
		"name",
		"start_ns",
		"duration_ns",
		"worker",
		"device",
		"stream",
		"correlation",
		"bytes",
	}
	if !slices.Equal(got.Columns[:len(contract)], contract) || got.FirstStartNS != 1623212388000000000 ||
		got.NullBytes != 17 ||
		got.Counters != 2 {
		t.Errorf("got %+v", got)
	}
}
