package analyze_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func TestARealNsightSystemsPair(t *testing.T) {
	t.Parallel()
	before := open(t, testenv.Shared(t, "traces/nsys-2gpu-nccl/mfu_2gpu_before.sqlite.gz"))
	report, text := summarize(t, before, analyze.Options{})
	if len(report.CollectiveGroups) != 1 || report.CollectiveGroups[0].Matched != 33 {
		t.Fatal(text)
	}
	near(t, "wait_share", report.CollectiveGroups[0].WaitShare, 0.545, 0.0005)

	ids, text, _ := diffOf(t, before, open(t, testenv.Shared(t, "traces/nsys-2gpu-nccl/mfu_2gpu_after.sqlite.gz")))
	says(t, text, "(attention)", "fewer times (68 to 60)", "same speed")
	if !slices.Equal(ids, []string{"warning inconclusive"}) {
		t.Error(text)
	}
}

func TestTheLaterStageOfARealAscendPipelineIsHeavierByItsOutputHead(t *testing.T) {
	t.Parallel()
	report, text := summarize(t, open(t, testenv.Shared(t, "traces/ascend-llm-pipeline")), analyze.Options{})
	if len(report.Stages) != 2 || report.Stages[0].Layers != trace.Some(14) ||
		report.Stages[1].Layers != trace.Some(14) {
		t.Fatal(text)
	}
	near(t, "the first stage", &report.Stages[0].ComputeShare, 0.29, 0.01)
	near(t, "the second stage", &report.Stages[1].ComputeShare, 0.49, 0.01)
	_, said := findingOf(t, report.Findings, "stage-imbalance")
	says(t, said, "Stage 1", "output head")
	if ids := warnings(report); len(ids) != 1 {
		t.Error(ids)
	}

	matched := 0
	for _, g := range report.CollectiveGroups {
		matched += g.Matched
	}
	allReduces := slices.IndexFunc(report.TopKernels, func(k reportjson.Kernel) bool { return k.Name == "hcom_allReduce" })
	if matched != 8 || allReduces < 0 || report.TopKernels[allReduces].Count != 22 {
		t.Error(matched, text)
	}
}

func TestARealAscendKernelIsTracedToItsOperatorAcrossThreads(t *testing.T) {
	t.Parallel()
	for _, set := range []string{"ascend-2rank", "ascend-db-2rank"} {
		reader := open(t, testenv.Shared(t, "traces/"+set))
		if report, text := summarize(
			t,
			reader,
			analyze.Options{},
		); len(report.Ranks) != 2 || report.Ranks[1].KernelCount != 191 ||
			report.CollectiveGroups[0].Matched != 4 {
			t.Error(text)
		}
		says(t, fmt.Sprint(stacksOf(t, reader)), "aten::addmm;aclnnAddmm;aclnnAddmm_MatMulCommon_MatMulV2")
	}
}
