package analyze_test

import (
	"math/rand/v2"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func phaseCounts(report *reportjson.Report) map[string]int {
	counts := map[string]int{}
	for _, phase := range report.Steps.ByPhase {
		counts[phase.Phase] = phase.Count
	}
	return counts
}

func TestInferredStepsAreTheLabelledOnes(t *testing.T) {
	eachSeed(t, 32, func(t *testing.T, seed uint64, random *rand.Rand) {
		c := healthy(seed)
		c.Launching = oneOf(
			random,
			synthetic.Eager,
			synthetic.WholeGraph,
			synthetic.PiecewiseGraphs,
			synthetic.NoLaunches,
		)
		c.Ranks, c.Steps, c.Split, c.Opaque = oneOf(
			random,
			1,
			2,
		), oneOf(
			random,
			1,
			3,
			24,
		), oneOf(
			random,
			[]int{4},
			[]int{24},
			[]int{8, 8, 8},
		), random.IntN(
			4,
		) == 0
		if c.Opaque && c.Steps == 3 {
			c.Steps = 6 // with names that tell nothing, fewer are not always enough
		} else if !c.Opaque {
			c.PrefillEvery, c.Drafts = oneOf(random, 0, 2, 7), oneOf(random, 0, 0, 3)
		}
		got, _ := analyzed(t, c)
		c.Labelled = true
		want, _ := analyzed(t, c)
		if want.Steps.Count != c.Steps || want.Steps.Inferred || !got.Steps.Inferred {
			t.Fatalf("labelled %+v", want.Steps)
		}
		for _, rank := range got.Ranks {
			if rank.StepCount != c.Steps {
				t.Errorf("%s has %d steps", rank.Label, rank.StepCount)
			}
		}
		if len(c.Split) == 1 {
			near(
				t,
				"p50 over the labelled",
				new(float64(got.Steps.P50NS.Or(0))/float64(want.Steps.P50NS.Or(0))),
				1,
				0.05,
			)
		}
		if a, b := phaseCounts(
			got,
		), phaseCounts(
			want,
		); !c.Opaque &&
			(a["prefill"] != b["prefill"] || a["decode"] != b["decode"]) {
			t.Errorf("phases %v, want %v", a, b)
		}
	})
}

// script lays out steps whose kernels run only after the host has launched them all.
type script struct {
	events       []trace.Event
	host, device int64
}

func (s *script) launch(kernel string, length int64) {
	id := trace.Some(int64(len(s.events) + 1))
	s.events = append(
		s.events,
		trace.Event{
			Kind:        trace.Launch,
			Name:        "cudaLaunchKernel",
			Start:       s.host,
			Duration:    1,
			Thread:      trace.Some(1),
			Correlation: id,
		},
		trace.Event{Kind: trace.Kernel, Name: kernel, Start: 1e9 + s.device, Duration: length, Correlation: id},
	)
	s.host, s.device = s.host+10, s.device+length
}

func (s *script) step(name, phase string, inside func()) {
	start := s.host
	inside()
	s.events = append(
		s.events,
		trace.Event{
			Kind:       trace.Step,
			Name:       name,
			Start:      start,
			Duration:   s.host - start - 1,
			Attributes: `{"phase":"` + phase + `"}`,
		},
	)
}

func TestSGLangsSpeculativePassesAndSamplingFormOneStep(t *testing.T) {
	for _, modes := range [][]string{{"DECODE", "DECODE", "TARGET_VERIFY", "DRAFT_EXTEND"}, {"VERIFY", "DRAFT", "DRAFT", "DRAFT"}} {
		var s script
		for range 6 {
			for _, mode := range modes {
				s.step("step["+mode+" bs=4]", "decode", func() { s.launch("sm90_gemm", 200) })
			}
			s.launch("sampling_kernel", 200)
		}
		report, text := summarize(t, testenv.Trace(t, ranks(1), s.events), analyze.Options{})
		if report.Steps.Count != 6 || report.Steps.P99NS != trace.Some(1000) {
			t.Error(text)
		}
		says(t, text, "gemm 80%, sampling 20%")
	}
}

func TestTheSlowestStepsAreExplained(t *testing.T) {
	var s script
	for step := range 50 {
		tokens, calls := "toks=100", 1
		if step == 17 {
			tokens, calls = "toks=900", 3
		}
		s.step("step[EXTEND bs=1 "+tokens+"]", "prefill", func() {
			s.launch("sm90_gemm", 5000)
			for range calls {
				s.launch("attention_kernel", 2000)
			}
		})
	}
	report, text := summarize(t, testenv.Trace(t, ranks(1), s.events), analyze.Options{})
	says(
		t,
		text,
		"take 11.0 µs instead of 7.00 µs: 900 tokens instead of 100 and 4.00 µs more in attention_kernel (3 calls instead of 1)",
	)
	if slowest := report.Steps.ByPhase[0].Slowest; slowest.StartNS != 1e9+17*7000 {
		t.Errorf("%+v", slowest)
	}
}

func TestARecordFromTheDawnOfTimeBreaksNoAnalyzer(t *testing.T) {
	for _, stray := range []int64{0, -1 << 62, 1 << 62} {
		events := []trace.Event{{Kind: trace.Kernel, Name: "stray", Start: stray, Duration: 5}}
		for i := range int64(100) {
			events = append(
				events,
				trace.Event{
					Kind:     trace.Kernel,
					Name:     []string{"gemm", "rms_norm"}[i%2],
					Start:    synthetic.Base + 1000*i,
					Duration: 500,
				},
			)
		}
		report, err := analyze.Summarize(t.Context(), testenv.Trace(t, nil, events), analyze.Options{})
		if err != nil || report.DeviceNS != 50_005 {
			t.Errorf("with one at %d: %v", stray, err)
		}
	}
}
