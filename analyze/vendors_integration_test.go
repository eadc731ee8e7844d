//go:build integration

package analyze_test

import (
	"slices"
	"testing"

	"github.com/kernelight/kernelight/fixtures/analyzertest"
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// analyzeVendorTrace reports on one of the shared traces from another vendor's profiler.
func analyzeVendorTrace(t *testing.T, name string) *analyzertest.Result {
	t.Helper()
	return analyzertest.Analyze(t, analyzertest.Import(t, testenv.Shared(t, "traces/"+name)))
}

func TestTheCollectivesOfAnNsightSystemsTraceAreMatched(t *testing.T) {
	t.Parallel()
	groups := analyzeVendorTrace(t, "nsys-2gpu-nccl/mfu_2gpu_before.sqlite.gz").CollectiveGroups
	analyzertest.Equal(t, "the count of groups", len(groups), 1)
	analyzertest.Equal(t, "matched", groups[0].Matched, 33)
	analyzertest.Near(t, "wait_share", groups[0].WaitShare, 0.545, 0.0005)
}

func TestTheLaterStageOfAnAscendPipelineIsSlowerBecauseOfItsOutputHead(t *testing.T) {
	t.Parallel()
	report := analyzeVendorTrace(t, "ascend-llm-pipeline")
	if len(report.Stages) != 2 {
		t.Fatalf("got %d stages, want 2", len(report.Stages))
	}
	for i, computeShare := range []float64{0.29, 0.49} {
		analyzertest.Equal(t, "a stage's layers", report.Stages[i].Layers, trace.Some(14))
		analyzertest.Near(t, "a stage's compute_share", &report.Stages[i].ComputeShare, computeShare, 0.01)
	}
	_, text := report.Finding(t, "stage-imbalance")
	analyzertest.Says(t, text, "Stage 1", "output head")
	analyzertest.Equal(t, "the warnings", report.Warnings(), []string{"stage-imbalance"})

	matched := 0
	for _, group := range report.CollectiveGroups {
		matched += group.Matched
	}
	analyzertest.Equal(t, "matched", matched, 8)
	i := slices.IndexFunc(report.TopKernels, func(kernel reportjson.Kernel) bool {
		return kernel.Name == "hcom_allReduce"
	})
	if i < 0 {
		t.Fatalf("the top kernels are %+v, want hcom_allReduce among them", report.TopKernels)
	}
	analyzertest.Equal(t, "the count of all-reduces", report.TopKernels[i].Count, 22)
}

func TestBothAscendFormatsGiveTheSameRanksAndCollectives(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"ascend-2rank", "ascend-db-2rank"} {
		report := analyzeVendorTrace(t, name)
		if len(report.Ranks) != 2 {
			t.Fatalf("%s has %d ranks, want 2", name, len(report.Ranks))
		}
		analyzertest.Equal(t, name+": the kernels of rank 1", report.Ranks[1].KernelCount, 191)
		analyzertest.Equal(t, name+": matched", report.CollectiveGroups[0].Matched, 4)
	}
}
