package analyze_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

type kernel struct {
	name string
	ns   int64
}

var usualLayer = []kernel{{"rms_norm", 5000}, {"gemm_a", 40_000}, {"flash_attention_v2", 30_000}, {"gemm_b", 25_000}}

// served makes steps of 8 layers, whose kernels take time in proportion to the batch, give or take a tenth.
func served(t *testing.T, seed uint64, worker trace.Worker, layer []kernel, batch func(step int) int64) *trace.Reader {
	random := rand.New(rand.NewPCG(seed, 0))
	var s script
	for step := range 60 {
		pace := 0.9 + 0.2*random.Float64()
		s.step(fmt.Sprintf("step[DECODE bs=%d]", batch(step)), "decode", func() {
			for _, k := range slices.Repeat(layer, 8) {
				s.launch(k.name, int64(pace*float64(k.ns*batch(step))))
			}
		})
	}
	return testenv.Trace(t, []trace.Worker{worker}, s.events)
}

func alone(int) int64 { return 1 }

func diffOf(t *testing.T, before, after *trace.Reader) (ids []string, text string, comparison *analyze.Comparison) {
	t.Helper()
	comparison, err := analyze.Diff(t.Context(), before, after, analyze.DiffOptions{})
	testenv.Must(t, err)
	var out bytes.Buffer
	testenv.Must(t, comparison.WriteText(&out))
	for _, f := range comparison.Findings {
		ids = append(ids, fmt.Sprint(f.Severity, " ", f.ID))
	}
	return ids, out.String(), comparison
}

func TestNoiseIsNoChangeAndASlowerKernelIs(t *testing.T) {
	eachSeed(t, 6, func(t *testing.T, seed uint64, _ *rand.Rand) {
		before := served(t, 3*seed, trace.Worker{}, usualLayer, alone)
		if ids, text, _ := diffOf(t, before, served(t, 3*seed+1, trace.Worker{}, usualLayer, alone)); len(ids) > 0 {
			t.Error(text)
		}
		slower := slices.Clone(usualLayer)
		slower[2].ns += 10_000
		ids, text, comparison := diffOf(t, before, served(t, 3*seed+2, trace.Worker{}, slower, alone))
		says(t, text, "a step is flash_attention_v2: slower calls")
		if !slices.Equal(ids, []string{"error step-regression"}) {
			t.Fatal(text)
		}
		var got struct {
			Steps []struct {
				Families []struct {
					Family   string
					ChangeNS float64 `json:"change_ns"`
				}
			}
		}
		encoded, err := json.Marshal(comparison)
		testenv.Must(t, err)
		testenv.Must(t, json.Unmarshal(encoded, &got))
		near(t, "the change", &got.Steps[0].Families[0].ChangeNS, 80_000, 12_000)
		if got.Steps[0].Families[0].Family != "attention" {
			t.Error(string(encoded))
		}
	})
}

func TestDiffNamesTheKindOfChange(t *testing.T) {
	before := served(t, 1, trace.Worker{}, usualLayer, alone)
	for want, layer := range map[string][]kernel{
		"gemm_b: more calls (8 → 16).":                   append(slices.Clone(usualLayer), usualLayer[3]),
		"flash_attention_v2 → triton_attn: slower calls": {usualLayer[0], usualLayer[1], {"triton_attn", 45_000}, usualLayer[3]},
		"gemm_a → nvjet_1: slower calls":                 {usualLayer[0], {"nvjet_1", 60_000}, {"triton_attn", 30_000}, {"nvjet_2", 25_000}},
		"cast_kernel: new, 8 calls":                      append(slices.Clone(usualLayer), kernel{"cast_kernel", 20_000}),
		"step-improvement":                               usualLayer[:3],
	} {
		_, text, _ := diffOf(t, before, served(t, 1, trace.Worker{}, layer, alone))
		says(t, text, want)
	}
}

func TestOnlyLikeStepsAreCompared(t *testing.T) {
	mostly := func(usual, rare int64) func(int) int64 {
		return func(step int) int64 { return map[bool]int64{true: rare, false: usual}[step%4 == 0] }
	}
	small := served(t, 1, trace.Worker{}, usualLayer, mostly(2, 8))
	if ids, text, _ := diffOf(t, small, served(t, 1, trace.Worker{}, usualLayer, mostly(8, 2))); len(ids) > 0 {
		t.Errorf("another mix of batches was taken for a change:\n%s", text)
	}
	ids, text, _ := diffOf(t, small, served(t, 1, trace.Worker{}, usualLayer, mostly(32, 32)))
	says(t, text, "not comparable", "3.5 requests before and 32 after")
	if !slices.Equal(ids, []string{"warning loads-differ"}) {
		t.Error(ids)
	}
}

func TestDiffListsWhatWasSetUpDifferently(t *testing.T) {
	_, text, _ := diffOf(
		t,
		served(
			t,
			1,
			trace.Worker{
				Versions:  map[string]string{"vllm": "0.10", "cuda": "13"},
				Arguments: []string{"vllm", "--tp", "2", "--max_len=9", "--seed", "-1"},
			},
			usualLayer,
			alone,
		),
		served(
			t,
			1,
			trace.Worker{
				Versions:  map[string]string{"vllm": "0.11\x1b[2J", "cuda": "13"},
				Arguments: []string{"vllm", "--max-len", "9", "--eager", "--seed=-1", "--tp=4"},
			},
			usualLayer,
			alone,
		),
	)
	says(
		t,
		text,
		`Set up differently vllm: 0.10 → 0.11\x1b[2J --eager: (none) → set --tp: 2 → 4 No kind of step changed`,
	)
}

func TestDiffOfRealSteps(t *testing.T) {
	const set = "vllm-rocm-decode-graph"
	var delay int64
	before := open(t, testenv.Shared(t, "traces/"+set))
	events := testenv.AllEvents(t, before)
	for i := range events {
		if e := &events[i]; e.Kind.OnDevice() {
			e.Start += delay
			if e.Name == "kernel_unified_attention_3d" {
				e.Name, e.Duration, delay = "paged_attention_v9", e.Duration+200_000, delay+200_000
			}
		}
	}
	_, text, _ := diffOf(t, before, testenv.Trace(t, before.Workers(), events))
	says(
		t,
		text,
		"step-regression",
		"+2.40 ms a step is kernel_unified_attention_3d → paged_attention_v9",
		"noise, which is assumed",
	)
	if ids, text, _ := diffOf(
		t,
		open(t, testenv.Shared(t, "traces/gpu-only-mi210")),
		open(t, testenv.Shared(t, "traces/qwen-h100")),
	); !slices.Equal(
		ids,
		[]string{"warning loads-differ"},
	) {
		t.Error(text)
	}
}

func TestTimeBetweenStepsCounts(t *testing.T) {
	spaced := func(phase string, kernelNS int64, gap func(step int) int64) *trace.Reader {
		var s script
		for step := range 40 {
			s.device += gap(step)
			s.step("ProfilerStep#1", phase, func() { s.launch("gemm", kernelNS) })
		}
		return testenv.Trace(t, ranks(1), s.events)
	}
	brief, long := func(int) int64 { return 100_000 }, func(int) int64 { return 320_000 }
	_, text, _ := diffOf(t, spaced("decode", 1e6, brief), spaced("decode", 1e6, long))
	says(
		t,
		text,
		"step-regression The decode steps take 20% more time, from one to the next",
		"+220 µs a step is between steps",
		"lost on the host",
	)
	_, text, _ = diffOf(t, spaced("decode", 1e6, brief), spaced("decode", 1.01e6, brief))
	says(t, text, "more than both its noise and 3%", "slight the typical step")
	if ids, text, _ := diffOf(t, spaced("prefill", 1e6, brief), spaced("prefill", 1e6, long)); len(ids) > 0 {
		t.Errorf("prompts that come less often gave %v, want no finding:\n%s", ids, text)
	}
}

func TestARenamedKernelIsListedThoughAsFast(t *testing.T) {
	renamed := slices.Clone(usualLayer)
	renamed[1].name = "nvjet_1"
	_, text, _ := diffOf(
		t,
		served(t, 1, trace.Worker{}, usualLayer, alone),
		served(t, 1, trace.Worker{}, renamed, alone),
	)
	says(t, text, "same gemm_a → nvjet_1")
}

func TestAStrayStepIsNotJudgedBesideMany(t *testing.T) {
	withPrefill := func(prefillNS int64) *trace.Reader {
		var s script
		s.step("ProfilerStep#1", "prefill", func() { s.launch("prompt_gemm", prefillNS) })
		for range 40 {
			s.step("ProfilerStep#1", "decode", func() { s.launch("gemm", 1e6) })
		}
		return testenv.Trace(t, ranks(1), s.events)
	}
	ids, text, _ := diffOf(t, withPrefill(5e6), withPrefill(5.6e6))
	says(t, text, "No kind of step changed", "too few to judge")
	if len(ids) > 0 {
		t.Errorf("got %v, want no finding:\n%s", ids, text)
	}
	// This much would slow the whole capture by a fifth.
	ids, text, _ = diffOf(t, withPrefill(5e6), withPrefill(15e6))
	if !slices.Contains(ids, "warning inconclusive") {
		t.Errorf("got %v, want inconclusive:\n%s", ids, text)
	}
}
