package analyze_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

const millisecond = 1_000_000

// gateLoad describes a capture of 500 decode steps of 10 ms. Each function takes the number of a step, and may be nil.
type gateLoad struct {
	seed     uint64
	role     string
	inferred bool
	// noise is the deviation of a step's pace, and memory its correlation with the last step's.
	noise, memory float64
	// extra lengthens a step, and pause is the host's time before it.
	extra, pause func(step int) int64
	// wait is the time with no request before a step. A prefill step follows it if prefills is set.
	wait               func(step int) int64
	prefills, requests bool
	batch              func(step int) int64
}

func every(period int, nanoseconds int64) func(int) int64 {
	return func(step int) int64 {
		if step%period == period-1 {
			return nanoseconds
		}
		return 0
	}
}

func atRandom(seed uint64, share float64, nanoseconds int64) func(int) int64 {
	order := rand.New(rand.NewPCG(seed, 1)).Perm(500)
	return func(step int) int64 {
		if float64(order[step]) < share*500 {
			return nanoseconds
		}
		return 0
	}
}

func (l gateLoad) record(t *testing.T) *trace.Reader {
	random := rand.New(rand.NewPCG(l.seed, 0))
	at := func(of func(int) int64, step int) int64 {
		if of == nil {
			return 0
		}
		return of(step)
	}
	var events []trace.Event
	now, requestStart, drift := int64(1e9), int64(1e9), 0.0
	run := func(phase string, batch int64, pace float64, extra int64) {
		start := now
		layers := slices.Repeat([]kernel{{"gemm", 3 * millisecond}, {"attention_kernel", 1.5 * millisecond}}, 2)
		first, last := kernel{"embedding_kernel", millisecond / 2}, kernel{"sampling_kernel", millisecond / 2}
		for i, k := range slices.Concat([]kernel{first}, layers, []kernel{last}) {
			length := int64(pace * float64(k.ns))
			if i == 2 {
				length += extra
			}
			events = append(events, trace.Event{Kind: trace.Kernel, Name: k.name, Start: now, Duration: length})
			now += length
		}
		if !l.inferred {
			name, attributes := fmt.Sprintf("step[X bs=%d]", batch), `{"phase":"`+phase+`"}`
			events = append(events, trace.Event{
				Kind: trace.Step, Name: name, Start: start, Duration: now - start, Attributes: attributes,
			})
		}
		now += 20_000 + random.Int64N(20_000)
	}
	endRequest := func() {
		if l.requests {
			events = append(events, trace.Event{
				Kind: trace.Request, Name: "request", Start: requestStart, Duration: now - requestStart,
			})
		}
	}
	for step := range 500 {
		if wait := at(l.wait, step); wait > 0 {
			endRequest()
			now += wait
			requestStart = now
		}
		if l.prefills && now == requestStart {
			run("prefill", 1, 3, 0)
		}
		now += at(l.pause, step)
		drift = l.memory*drift + math.Sqrt(1-l.memory*l.memory)*l.noise*random.NormFloat64()
		batch := max(at(l.batch, step), 1)
		run("decode", batch, math.Exp(drift)*(1+float64(batch-1)/50), at(l.extra, step))
	}
	endRequest()
	return testenv.Trace(t, []trace.Worker{{Role: l.role}}, events)
}

type gateResult struct {
	Verdict string
	Steps   []struct {
		Verdict            string
		Reasons            []string
		StepsNeeded        *int `json:"steps_needed"`
		Mean, Tail, Period struct {
			AfterNS float64 `json:"after_ns"`
		}
	}
}

func gateOf(t *testing.T, before, after *trace.Reader) (result gateResult, ids []string, text string) {
	t.Helper()
	ids, text, comparison := diffOf(t, before, after)
	encoded, err := json.Marshal(comparison)
	testenv.Must(t, err)
	testenv.Must(t, json.Unmarshal(encoded, &result))
	return result, ids, text
}

func TestTheGateStopsSlowStepsAndHostPauses(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		gateLoad
		reason, phrase string
	}{
		"4% are far slower": {gateLoad{extra: every(25, 300*millisecond)}, "mean", "attention_kernel grew most"},
		"4% at random":      {gateLoad{extra: atRandom(1, 0.04, 300*millisecond)}, "tail", "4.0% of the steps"},
		"3% take 50% more":  {gateLoad{extra: every(33, 5*millisecond)}, "tail", "in the tail (p99)"},
		"a pause in five":   {gateLoad{pause: every(5, 100*millisecond)}, "period", "pauses before 20.0%"},
		"a pause in each":   {gateLoad{pause: every(1, 100*millisecond)}, "period", "between steps"},
		"long pauses":       {gateLoad{pause: every(5, 2000*millisecond)}, "period", "lost on the host"},
		"pauses at random":  {gateLoad{pause: atRandom(2, 0.04, 200*millisecond)}, "period_tail", "The host pauses"},
		"under requests":    {gateLoad{pause: every(25, 900*millisecond), requests: true}, "period", "The host pauses"},
		"a decode worker":   {gateLoad{pause: every(5, 100*millisecond), role: "decode"}, "period", "The host pauses"},
	} {
		for _, inferred := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", inferred ", inferred), func(t *testing.T) {
				after := c.gateLoad
				after.seed, after.noise, after.inferred = 1, 0.01, inferred
				before := gateLoad{noise: 0.01, inferred: inferred, requests: c.requests, role: c.role}
				got, ids, text := gateOf(t, before.record(t), after.record(t))
				if !slices.Equal(ids, []string{"error step-regression"}) {
					t.Fatalf("got %v, want a regression:\n%s", ids, text)
				}
				if !slices.Contains(got.Steps[0].Reasons, c.reason) {
					t.Errorf("got the reasons %v, want %s among them", got.Steps[0].Reasons, c.reason)
				}
				says(t, text, c.phrase, "the typical step", "the mean step", "the tail (p99)", "the step period")
			})
		}
	}
}

func TestTheMeanTheTailAndThePeriodHaveTheirValues(t *testing.T) {
	after := gateLoad{extra: every(25, 300*millisecond), pause: every(5, 100*millisecond)}
	got, _, _ := gateOf(t, gateLoad{}.record(t), after.record(t))
	near(t, "the mean", &got.Steps[0].Mean.AfterNS, 22*millisecond, 1000)
	near(t, "the tail", &got.Steps[0].Tail.AfterNS, 310*millisecond, 1000)
	near(t, "the period", &got.Steps[0].Period.AfterNS, 42.03*millisecond, 10_000)
}

func TestAnIdleServerPassesTheGate(t *testing.T) {
	t.Parallel()
	for name, load := range map[string]gateLoad{
		"its requests are recorded":   {wait: every(5, 100*millisecond), requests: true},
		"prefills follow the waits":   {wait: every(8, 100*millisecond), prefills: true},
		"a decode worker has nothing": {wait: every(40, 200*millisecond), role: "decode"},
	} {
		for _, inferred := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", inferred ", inferred), func(t *testing.T) {
				load.noise, load.inferred = 0.01, inferred
				busy := load
				busy.seed, busy.wait = 1, func(step int) int64 { return min(load.wait(step), 1000) }
				got, ids, text := gateOf(t, busy.record(t), load.record(t))
				if got.Verdict != "same" || len(ids) > 0 {
					t.Errorf("got %s and %v, want no change:\n%s", got.Verdict, ids, text)
				}
				says(t, text, "a lack of requests")
			})
		}
	}
}

func TestGapsThatMayBePausesNeverPassTheGate(t *testing.T) {
	t.Parallel()
	eight := func(int) int64 { return 8 }
	for name, c := range map[string]struct {
		gateLoad
		want string
	}{
		"long ones":                {gateLoad{pause: every(50, 600*millisecond)}, "inconclusive"},
		"a few":                    {gateLoad{pause: every(200, 300*millisecond)}, "inconclusive"},
		"long ones within a batch": {gateLoad{pause: every(12, 500*millisecond), batch: eight}, "slower"},
	} {
		t.Run(name, func(t *testing.T) {
			after := c.gateLoad
			after.seed, after.noise = 1, 0.01
			got, ids, text := gateOf(t, gateLoad{noise: 0.01, batch: c.batch}.record(t), after.record(t))
			if got.Verdict != c.want || len(ids) != 1 {
				t.Errorf("got %s and %v, want %s and one finding:\n%s", got.Verdict, ids, c.want, text)
			}
			again := after
			again.seed = 2
			if got, _, text := gateOf(t, after.record(t), again.record(t)); got.Verdict != "same" {
				t.Errorf("with the gaps on both sides got %s, want same:\n%s", got.Verdict, text)
			}
		})
	}
}

func TestHealthyCapturesPassTheGate(t *testing.T) {
	t.Parallel()
	eachSeed(t, 24, func(t *testing.T, seed uint64, random *rand.Rand) {
		load := gateLoad{
			inferred: random.IntN(2) == 0, noise: oneOf(random, 0.005, 0.02, 0.04), memory: oneOf(random, 0, 0.5, 0.8),
			prefills: true, requests: random.IntN(2) == 0,
		}
		batches := oneOf(random, 1, 32)
		if load.inferred { // These steps have no size to be matched by.
			batches = 1
		}
		capture := func(seed uint64) *trace.Reader {
			load.seed, load.wait = seed, atRandom(seed, 0.02, random.Int64N(2000*millisecond)+1)
			load.extra, load.pause = atRandom(seed+1e6, 0.01, 4*millisecond), atRandom(seed+2e6, 0.01, 4*millisecond)
			load.batch = func(step int) int64 { return 1 + int64(step/7%batches) }
			return load.record(t)
		}
		if got, ids, text := gateOf(t, capture(2*seed), capture(2*seed+1)); got.Verdict != "same" || len(ids) > 0 {
			t.Errorf("got %s and %v, want no change:\n%s", got.Verdict, ids, text)
		}
	})
}

func TestNoiseIsInconclusiveAndNeverARegression(t *testing.T) {
	t.Parallel()
	eachSeed(t, 8, func(t *testing.T, seed uint64, _ *rand.Rand) {
		noisy := func(seed uint64) *trace.Reader { return gateLoad{seed: seed, noise: 0.3, memory: 0.7}.record(t) }
		if _, ids, text := gateOf(t, noisy(2*seed), noisy(2*seed+1)); slices.Contains(ids, "error step-regression") {
			t.Errorf("got a regression, want none:\n%s", text)
		}
	})
	const folder = "traces/nsys-2gpu-nccl/mfu_2gpu_"
	before := open(t, testenv.Shared(t, folder+"before.sqlite.gz"))
	after := open(t, testenv.Shared(t, folder+"after.sqlite.gz"))
	got, ids, text := gateOf(t, before, after)
	if got.Verdict != "inconclusive" || !slices.Contains(ids, "warning inconclusive") {
		t.Fatalf("got %s and %v, want inconclusive:\n%s", got.Verdict, ids, text)
	}
	if needed := *got.Steps[0].StepsNeeded; needed < 100 || needed > 2000 {
		t.Errorf("got %d steps needed, want some hundreds", needed)
	}
	got, ids, text = gateOf(t, before, before)
	if got.Verdict != "same" || len(ids) > 0 {
		t.Errorf("against itself got %s and %v, want no change:\n%s", got.Verdict, ids, text)
	}
}

func TestOneLongStallIsInconclusive(t *testing.T) {
	calm := gateLoad{noise: 0.01}.record(t)
	stalled := gateLoad{seed: 1, noise: 0.01, extra: every(300, 6000*millisecond)}.record(t)
	if _, ids, text := gateOf(t, calm, stalled); !slices.Equal(ids, []string{"warning inconclusive"}) {
		t.Errorf("got %v, want inconclusive:\n%s", ids, text)
	}
	if _, ids, text := gateOf(t, stalled, calm); len(ids) > 0 {
		t.Errorf("with the stall in the first trace got %v, want no finding:\n%s", ids, text)
	}
}

func TestTimeThatMovesIntoTheStepIsNoRegression(t *testing.T) {
	before := gateLoad{noise: 0.01, pause: every(1, 2*millisecond)}
	after := gateLoad{seed: 1, noise: 0.01, extra: every(1, 2*millisecond)}
	if got, _, text := gateOf(t, before.record(t), after.record(t)); got.Verdict != "same" {
		t.Errorf("got %s, want same:\n%s", got.Verdict, text)
	}
}

func TestASideWithNoKernelsIsAnError(t *testing.T) {
	t.Parallel()
	device, hostOnly := gateLoad{}.record(t), open(t, testenv.Fixture("engines/vllm/even"))
	empty := testenv.Trace(t, ranks(1), nil)
	copies := testenv.Trace(t, ranks(1), []trace.Event{{Kind: trace.Memcpy, Name: "copy", Start: 1, Duration: 5}})
	for _, c := range []struct {
		before, after *trace.Reader
		want          string
	}{
		{device, empty, "the second trace has no kernels"},
		{empty, empty, "the first trace has no kernels"},
		{copies, device, "the first trace has no kernels"},
		{hostOnly, empty, "the second trace has no kernels"},
		{device, hostOnly, "the second trace has no kernels, only host operators"},
	} {
		_, err := analyze.Diff(t.Context(), c.before, c.after, analyze.DiffOptions{})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	slow := open(t, testenv.Fixture("engines/vllm/slow-rank-1"))
	if got, _, text := gateOf(t, hostOnly, slow); got.Verdict != "slower" {
		t.Errorf("two host-only traces gave %s, want slower:\n%s", got.Verdict, text)
	}
}

func TestLongGapsDoNotChangeHowStepsAreInferred(t *testing.T) {
	withGaps := func(gap func(int) int64) *trace.Reader {
		var s script
		for step := range 500 {
			s.device += 50_000 + gap(step+499)
			for _, name := range []string{"a", "b", "c", "d"} {
				s.launch(name, 2.5*millisecond)
			}
		}
		return testenv.Trace(t, ranks(1), s.events)
	}
	busy := withGaps(every(1, 0))
	if got, _, text := gateOf(t, busy, withGaps(every(50, 2000*millisecond))); got.Steps[0].Verdict != "same" {
		t.Errorf("the steps between long gaps got %s, want same:\n%s", got.Steps[0].Verdict, text)
	}
	_, _, text := gateOf(t, busy, withGaps(every(5, 100*millisecond)))
	says(t, text, "step-regression", "The host pauses")
}
