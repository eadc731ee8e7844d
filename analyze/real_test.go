package analyze_test

import (
	"slices"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// altered returns a real trace with each event changed, or left out if change returns false.
func altered(t *testing.T, set string, change func(*trace.Event) bool) *trace.Reader {
	t.Helper()
	source := open(t, testenv.Shared(t, "traces/"+set))
	reader, err := trace.Temporary(func(w *trace.Writer) error {
		for _, worker := range source.Workers() {
			w.SetWorker(worker)
		}
		return source.Scan(t.Context(), trace.Query{Columns: trace.AllColumns}, func(b *trace.Batch) error {
			var kept trace.Batch
			for row := range b.Len() {
				if e := b.Event(row); change(&e) {
					kept.Append(&e)
				}
			}
			return w.Write(&kept)
		})
	})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, reader.Close()) })
	return reader
}

func TestTheLateRankOfARealStepWhateverTheClocks(t *testing.T) {
	for _, apart := range []int64{0, 1_234_567, 86_400e9} {
		report, text := summarize(t, altered(t, "dlrm-8rank", func(e *trace.Event) bool {
			e.Start += apart * int64(e.Worker*5%8)
			return true
		}), analyze.Options{})
		g := report.CollectiveGroups[0]
		if len(report.CollectiveGroups) != 1 || g.Matched != 8 || g.Unmatched != 0 || g.SlowestRank != trace.Some(7) ||
			g.FixedShare != nil {
			t.Fatal(text)
		}
		near(t, "wait_share", g.WaitShare, 0.964, 0.0005)
		_, said := findingOf(t, report.Findings, "collective-wait")
		says(t, said, "The latest is rank 7", "its host launches late")
	}
}

func TestTheStepsOfRealTracesAreInferred(t *testing.T) {
	for set, want := range map[string]struct {
		steps int
		phase string
	}{
		"kineto-2021": {6, "unknown"}, "ddp-v100-large": {5, "unknown"}, "qwen-h100": {1, "unknown"}, "vllm-rocm-piecewise": {1, "unknown"},
		"vllm-rocm-decode-graph": {1, "decode"}, "sglang-mi300-decode-graph": {1, "decode"}, "vllm-b200-tp8-rank0": {1, "prefill"},
	} {
		t.Run(set, func(t *testing.T) {
			t.Parallel()
			report, text := summarize(
				t,
				altered(t, set, func(e *trace.Event) bool { return e.Kind.OnDevice() || e.Kind == trace.Launch }),
				analyze.Options{},
			)
			if report.Steps.Count != want.steps || !report.Steps.Inferred ||
				report.Steps.ByPhase[0].Phase != want.phase {
				t.Error(text)
			}
			says(t, text, "inferred")
		})
	}
}

func TestARealStepThatRunsAfterItsAnnotationIsWhole(t *testing.T) {
	report, text := summarize(t, open(t, testenv.Shared(t, "traces/vllm-rocm-decode-graph")), analyze.Options{})
	if report.Steps.Inferred || report.Steps.P50NS != trace.Some(report.Ranks[0].GPUSpanNS) ||
		report.Steps.ByPhase[0].Families[0].Family != "moe" ||
		len(report.Findings) > 0 {
		t.Error(text)
	}
}

func TestRealIdlenessIsTracedToItsCode(t *testing.T) {
	report, _ := summarize(t, open(t, testenv.Shared(t, "traces/vllm-b200-tp8-rank0")), analyze.Options{})
	_, text := findingOf(t, report.Findings, "launch-bound")
	says(t, text, "idle 86% of the time", "flashinfer/fused_moe/core.py", "traced every Python call")

	report, _ = summarize(t, open(t, testenv.Shared(t, "traces/sglang-mi300-decode-graph")), analyze.Options{})
	_, text = findingOf(t, report.Findings, "long-stall")
	says(t, text, "463 ms", "populate_from_forward_batch", "traced every Python call")
	if slices.Contains(warnings(report), "launch-bound") {
		t.Error("one stall was taken for the steady state")
	}
}
