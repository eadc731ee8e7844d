package main

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

type kernelRow struct {
	Family, Operator, Bound string
	Count                   int
	Shapes                  json.RawMessage
	Occupancy               struct {
		Theoretical float64
		BlockLimits map[string]int `json:"block_limits"`
	}
	Estimate *struct {
		Source string
		FLOPs  float64
	}
	Measured *struct {
		MemoryShare  float64        `json:"memory_share"`
		ComputeShare float64        `json:"compute_share"`
		Theoretical  float64        `json:"theoretical_occupancy"`
		BlockLimits  map[string]int `json:"block_limits"`
	}
}

type kernelTable struct {
	EstimatedShare float64 `json:"estimated_share"`
	Kernels        []kernelRow
}

func kernelsOf(t *testing.T, args ...string) (table kernelTable) {
	t.Helper()
	start(t, append([]string{"kernels", "--json"}, args...)...).exits(0).decode(&table)
	return table
}

func TestARealCopyKernelIsMeasuredAsMemoryBound(t *testing.T) {
	input := testenv.Shared(t, "traces/ncu-details-t4/copy_blocked.csv")
	if text := start(
		t,
		"kernels",
		input,
	).exits(
		0,
	).stdout.String(); !strings.Contains(
		text,
		"measured: memory-bound (memory 61.84%, compute 1.30%",
	) {
		t.Error(text)
	}
	if row := kernelsOf(t, input).Kernels[0]; row.Bound != "memory" || row.Measured.MemoryShare != 0.6184 ||
		row.Measured.ComputeShare != 0.013 {
		t.Errorf("got %+v", row)
	}
}

func TestOccupancyAgreesWithNsightCompute(t *testing.T) {
	rows := 0
	for _, set := range []string{"ncu-details-t4", "ncu-raw-b200"} {
		for _, row := range kernelsOf(t, testenv.Shared(t, "traces/"+set)).Kernels {
			rows++
			if o, m := row.Occupancy, row.Measured; len(m.BlockLimits) != 4 ||
				!maps.Equal(o.BlockLimits, m.BlockLimits) ||
				o.Theoretical != m.Theoretical {
				t.Errorf("%s: computed %+v, measured %+v", set, o, m)
			}
		}
	}
	if rows != 3 {
		t.Errorf("%d rows, want 3", rows)
	}
}

func TestARealModelsProductsHaveTheFLOPsOfTheirShapes(t *testing.T) {
	checked := 0
	for _, row := range kernelsOf(t, testenv.Shared(t, "traces/qwen-h100")).Kernels {
		if row.Family != "gemm" || row.Operator == "" {
			continue
		}
		var shapes [][]float64
		testenv.Must(t, json.Unmarshal(row.Shapes, &shapes))
		if row.Operator == "aten::addmm" {
			shapes = shapes[1:]
		}
		want := 2 * shapes[1][len(shapes[1])-1]
		for _, size := range shapes[0] {
			want *= size
		}
		checked += row.Count
		if row.Estimate == nil || row.Estimate.FLOPs != want {
			t.Errorf("%s %s: got %+v, want %v", row.Operator, row.Shapes, row.Estimate, want)
		}
	}
	if layers := 24; checked < 7*layers {
		t.Errorf("only %d products have shapes", checked)
	}
}

func TestAConfigSizesARealGraphReplay(t *testing.T) {
	input, folder := testenv.Shared(t, "traces/sglang-mi300-decode-graph"), t.TempDir()
	testenv.WriteFile(
		t,
		folder,
		"config.json",
		[]byte("\ufeff"+`{"hidden_size": 4096, "intermediate_size": 12288, "head_dim": 128,
		"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 151936}`),
	)
	table := kernelsOf(t, input, "--model-config", folder)
	calls := map[string]int{}
	for _, row := range table.Kernels {
		if row.Estimate != nil && row.Estimate.Source == "model_config" && row.Bound == "memory" {
			calls[row.Operator] += row.Count
		}
	}
	want := map[string]int{
		"qkv_proj":     36,
		"attention":    36,
		"o_proj":       36,
		"gate_up_proj": 36,
		"activation":   36,
		"down_proj":    36,
		"norm":         73,
		"lm_head":      1,
	}
	if !maps.Equal(calls, want) || table.EstimatedShare < 0.85 {
		t.Errorf("sized %v, which is %v of the time", calls, table.EstimatedShare)
	}
}

func TestKernelsNamesWhatIsWrongWithItsArguments(t *testing.T) {
	input := testenv.Fixture("ncu/raw.csv")
	for phrase, flags := range map[string][]string{
		"H100-SXM":              {"--device", "H100"},
		`"fp7" is no precision`: {"--peak-tflops", "fp7=3"},
		"without commas":        {"--peak-tflops", "1,979"},
		"no bandwidth":          {"--peak-bandwidth", "NaN"},
		"needs --model-config":  {"--tp", "2"},
		"missing closing )":     {"--name", "("},
	} {
		start(t, append([]string{"kernels", input}, flags...)...).exits(2, phrase)
	}
	start(t, "kernels", input, "--model-config", input).exits(1, "raw.csv: it is not JSON")
	start(t, "kernels", input, "--model-config", filepath.Join(t.TempDir(), "absent")).exits(1, "no such file")
	start(t, "kernels", input, "--shapes-from", input).exits(1, "record_shapes")
}

func TestANameChoosesKernelsToShowInFull(t *testing.T) {
	text := start(t, "kernels", testenv.Fixture("ncu/raw.csv"), "--name", "NORM").exits(0).stdout.String()
	if !strings.Contains(text, "at most 75.0%, limited by registers") || strings.Contains(text, "tile_gemm") {
		t.Error(text)
	}
}
