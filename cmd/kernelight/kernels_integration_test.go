//go:build integration

package main

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze/kernels"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/format"
)

// kernelReportOf runs `kernelight kernels --json` with the arguments, and returns its report.
func kernelReportOf(t *testing.T, args ...string) (report kernels.Report) {
	t.Helper()
	start(t, append([]string{"kernels", "--json"}, args...)...).wantExit(0).decodeStdout(&report)
	return report
}

func TestARealCopyKernelIsMeasuredAsMemoryBound(t *testing.T) {
	t.Parallel()
	input := testenv.Shared(t, "traces/ncu-details-t4/copy_blocked.csv")
	text := start(t, "kernels", input).wantExit(0).stdout.String()
	if want := "measured: memory-bound (memory 61.84%, compute 1.30%"; !strings.Contains(text, want) {
		t.Errorf("want %q in\n%s", want, text)
	}
	row := kernelReportOf(t, input).Kernels[0]
	if got := *row.Bound; got != "memory" {
		t.Errorf("bound = %q, want memory", got)
	}
	if got := *row.Measured.MemoryShare; got != 0.6184 {
		t.Errorf("memory_share = %v, want 0.6184", got)
	}
	if got := *row.Measured.ComputeShare; got != 0.013 {
		t.Errorf("compute_share = %v, want 0.013", got)
	}
}

func TestOccupancyAgreesWithNsightCompute(t *testing.T) {
	t.Parallel()
	rows := 0
	for _, name := range []string{"ncu-details-t4", "ncu-raw-b200"} {
		for _, row := range kernelReportOf(t, testenv.Shared(t, "traces/"+name)).Kernels {
			rows++
			if got, want := row.Occupancy.BlockLimits, *row.Measured.BlockLimits; got != want {
				t.Errorf("%s: the computed block limits are %+v, want the measured %+v", name, got, want)
			}
			if got, want := row.Occupancy.Theoretical, *row.Measured.TheoreticalOccupancy; got != want {
				t.Errorf("%s: the computed occupancy is %v, want the measured %v", name, got, want)
			}
		}
	}
	if rows != 3 {
		t.Errorf("got %d rows, want 3", rows)
	}
}

func TestARealModelsGEMMsHaveTheFLOPsOfTheirShapes(t *testing.T) {
	t.Parallel()
	const layers, gemmsPerLayer = 24, 7
	var checkedCalls int64
	for _, row := range kernelReportOf(t, testenv.Shared(t, "traces/qwen-h100")).Kernels {
		if row.Family != "gemm" || row.Operator == nil {
			continue
		}
		var shapes [][]float64
		testenv.Must(t, json.Unmarshal(row.Shapes, &shapes))
		if *row.Operator == "aten::addmm" {
			shapes = shapes[1:] // The bias comes first.
		}
		input, weights := shapes[0], shapes[1]
		want := 2 * weights[len(weights)-1]
		for _, size := range input {
			want *= size
		}
		checkedCalls += row.Count
		if row.Estimate == nil || row.Estimate.FLOPs != want {
			t.Errorf("%s %s: got %+v, want %v FLOPs", *row.Operator, row.Shapes, row.Estimate, want)
		}
	}
	if checkedCalls < layers*gemmsPerLayer {
		t.Errorf("%d GEMMs have shapes, want at least %d", checkedCalls, layers*gemmsPerLayer)
	}
}

func TestAConfigGivesShapesToARealGraphReplay(t *testing.T) {
	t.Parallel()
	const configWithBOM = "\ufeff" + `{"hidden_size": 4096, "intermediate_size": 12288, "head_dim": 128,
		"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 151936}`
	directory := t.TempDir()
	testenv.WriteFile(t, directory, "config.json", []byte(configWithBOM))
	report := kernelReportOf(t, testenv.Shared(t, "traces/sglang-mi300-decode-graph"), "--model-config", directory)

	memoryBoundCalls := map[string]int64{}
	for _, row := range report.Kernels {
		isFromConfig := row.Estimate != nil && row.Estimate.Source == kernels.FromModelConfig
		if isFromConfig && format.Or(row.Bound, "") == "memory" {
			memoryBoundCalls[*row.Operator] += row.Count
		}
	}
	want := map[string]int64{
		"qkv_proj": 36, "attention": 36, "o_proj": 36, "gate_up_proj": 36, "activation": 36, "down_proj": 36,
		"norm": 73, "lm_head": 1,
	}
	if !maps.Equal(memoryBoundCalls, want) {
		t.Errorf("the config sized %v, want %v", memoryBoundCalls, want)
	}
	if report.EstimatedShare < 0.85 {
		t.Errorf("estimated_share = %v, want at least 0.85", report.EstimatedShare)
	}
}

// This trace's times are in whole microseconds, so many of an operator's kernels take exactly as long as each other.
func TestTheKernelsOfEightRealRanksAreTheSameInEveryRun(t *testing.T) {
	t.Parallel()
	input := testenv.Shared(t, "traces/dlrm-8rank")
	first := start(t, "kernels", "--json", input).wantExit(0).stdout.String()
	if second := start(t, "kernels", "--json", input).wantExit(0).stdout.String(); second != first {
		t.Errorf("two runs gave different reports, of %d and %d bytes", len(first), len(second))
	}
}
