package compare_test

// These tests check diff as a gate in CI: it must stop every real slowdown, and pass every healthy run.

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/internal/compare"
	"github.com/kernelight/kernelight/fixtures/analyzertest"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

const (
	millisecond = 1_000_000
	servedSteps = 500
)

// perStep gives a value for each step, by the step's number. A nil perStep gives 0.
type perStep func(step int) int64

func (f perStep) at(step int) int64 {
	if f == nil {
		return 0
	}
	return f(step)
}

// every gives the value for the last step of each period, and 0 for the others.
func every(period int, value int64) perStep {
	return func(step int) int64 {
		if step%period == period-1 {
			return value
		}
		return 0
	}
}

// atRandom gives the value for a random share of the steps, and 0 for the others.
func atRandom(seed uint64, share float64, value int64) perStep {
	order := rand.New(rand.NewPCG(seed, 1)).Perm(servedSteps)
	return func(step int) int64 {
		if float64(order[step]) < share*servedSteps {
			return value
		}
		return 0
	}
}

// serverRun describes a capture of servedSteps decode steps, which take 10 ms each.
type serverRun struct {
	seed uint64
	role string
	// inferred leaves out the step marks.
	inferred bool
	// noise is the standard deviation of a step's speed, and correlation is that with the previous step's speed.
	noise, correlation float64
	// extra lengthens a step's attention, and pause is the host's time before the step.
	extra, pause perStep
	// wait is the time before a step in which the server has no request.
	wait perStep
	// prefills begins each request with a prefill step, and requests records the requests as events.
	prefills, requests bool
	batch              perStep
}

// serverRecorder holds the state of recording a serverRun.
type serverRecorder struct {
	serverRun
	random            *rand.Rand
	events            []trace.Event
	now, requestStart int64
}

func (r serverRun) record(t *testing.T) *trace.Reader {
	recorder := serverRecorder{serverRun: r, random: rand.New(rand.NewPCG(r.seed, 0)), now: 1e9, requestStart: 1e9}
	logSlowdown := 0.0
	for step := range servedSteps {
		if wait := r.wait.at(step); wait > 0 {
			recorder.endRequest()
			recorder.now += wait
			recorder.requestStart = recorder.now
		}
		if r.prefills && recorder.now == recorder.requestStart {
			recorder.addStep("prefill", 1, 3, 0)
		}
		recorder.now += r.pause.at(step)
		newNoise := math.Sqrt(1-r.correlation*r.correlation) * r.noise * recorder.random.NormFloat64()
		logSlowdown = r.correlation*logSlowdown + newNoise
		batch := max(r.batch.at(step), 1)
		recorder.addStep("decode", batch, math.Exp(logSlowdown)*(1+float64(batch-1)/50), r.extra.at(step))
	}
	recorder.endRequest()
	return testenv.Trace(t, []trace.Worker{{Role: r.role}}, recorder.events)
}

// addStep adds a forward pass of two layers, with every kernel's duration multiplied by slowdown, and a short gap.
func (r *serverRecorder) addStep(phase string, batch int64, slowdown float64, extraNS int64) {
	start := r.now
	addKernel := func(name string, usualNS, extraNS int64) {
		duration := int64(slowdown*float64(usualNS)) + extraNS
		r.events = append(r.events, trace.Event{Kind: trace.Kernel, Name: name, Start: r.now, Duration: duration})
		r.now += duration
	}
	addKernel("embedding_kernel", 0.5*millisecond, 0)
	addKernel("gemm", 3*millisecond, 0)
	addKernel("attention_kernel", 1.5*millisecond, extraNS)
	addKernel("gemm", 3*millisecond, 0)
	addKernel("attention_kernel", 1.5*millisecond, 0)
	addKernel("sampling_kernel", 0.5*millisecond, 0)
	if !r.inferred {
		r.events = append(r.events, trace.Event{
			Kind: trace.Step, Name: fmt.Sprintf("step[X bs=%d]", batch), Start: start, Duration: r.now - start,
			Attributes: `{"phase":"` + phase + `"}`,
		})
	}
	r.now += 20_000 + r.random.Int64N(20_000)
}

// endRequest adds the event of the current request, if the run records requests.
func (r *serverRecorder) endRequest() {
	if r.requests {
		r.events = append(r.events, trace.Event{
			Kind: trace.Request, Name: "request", Start: r.requestStart, Duration: r.now - r.requestStart,
		})
	}
}

// withAndWithoutMarks runs a check twice: on marked steps, and on inferred steps.
func withAndWithoutMarks(t *testing.T, name string, check func(t *testing.T, inferred bool)) {
	t.Run(name+", marked", func(t *testing.T) { check(t, false) })
	t.Run(name+", inferred", func(t *testing.T) { check(t, true) })
}

func TestTheGateStopsSlowStepsAndHostPauses(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		after  serverRun
		reason compare.Figure
		phrase string
	}{
		"4% are far slower": {serverRun{extra: every(25, 300*millisecond)}, "mean", "attention_kernel grew most"},
		"4% at random":      {serverRun{extra: atRandom(1, 0.04, 300*millisecond)}, "tail", "4.0% of the steps"},
		"3% take 50% more":  {serverRun{extra: every(33, 5*millisecond)}, "tail", "in the tail (p99)"},
		"a pause in five":   {serverRun{pause: every(5, 100*millisecond)}, "period", "pauses before 20.0%"},
		"a pause in each":   {serverRun{pause: every(1, 100*millisecond)}, "period", "between steps"},
		"long pauses":       {serverRun{pause: every(5, 2000*millisecond)}, "period", "lost on the host"},
		"pauses at random":  {serverRun{pause: atRandom(2, 0.04, 200*millisecond)}, "period_tail", "The host pauses"},
		"under requests": {
			serverRun{pause: every(25, 900*millisecond), requests: true}, "period", "The host pauses",
		},
		"a decode worker": {serverRun{pause: every(5, 100*millisecond), role: "decode"}, "period", "The host pauses"},
	} {
		withAndWithoutMarks(t, name, func(t *testing.T, inferred bool) {
			after := test.after
			after.seed = 1
			after.noise = 0.01
			after.inferred = inferred
			before := serverRun{noise: 0.01, inferred: inferred, requests: after.requests, role: after.role}
			got := diffOf(t, before.record(t), after.record(t))
			got.wantFindings(t, "error step-regression")
			if reasons := got.Steps[0].Reasons; !slices.Contains(reasons, test.reason) {
				t.Errorf("got the reasons %v, want %s among them", reasons, test.reason)
			}
			analyzertest.Says(t, got.text,
				test.phrase, "the typical step", "the mean step", "the tail (p99)", "the step period")
		})
	}
}

func TestTheMeanTheTailAndThePeriodHaveTheirValues(t *testing.T) {
	t.Parallel()
	after := serverRun{extra: every(25, 300*millisecond), pause: every(5, 100*millisecond)}
	got := diffOf(t, serverRun{}.record(t), after.record(t)).Steps[0]
	analyzertest.Near(t, "the mean", new(float64(got.Mean.AfterNS)), 22*millisecond, 1000)
	analyzertest.Near(t, "the tail", new(float64(got.Tail.AfterNS)), 310*millisecond, 1000)
	analyzertest.Near(t, "the period", new(float64(got.Period.AfterNS)), 42.03*millisecond, 10_000)
}

func TestAnIdleServerPassesTheGate(t *testing.T) {
	t.Parallel()
	for name, idle := range map[string]serverRun{
		"its requests are recorded":   {wait: every(5, 100*millisecond), requests: true},
		"prefills follow the waits":   {wait: every(8, 100*millisecond), prefills: true},
		"a decode worker has nothing": {wait: every(40, 200*millisecond), role: "decode"},
	} {
		withAndWithoutMarks(t, name, func(t *testing.T, inferred bool) {
			idle.noise = 0.01
			idle.inferred = inferred
			busy := idle
			busy.seed = 1
			busy.wait = func(step int) int64 { return min(idle.wait(step), 1000) }
			got := diffOf(t, busy.record(t), idle.record(t))
			got.wantNoChange(t)
			analyzertest.Says(t, got.text, "a lack of requests")
		})
	}
}

func TestGapsThatMayBePausesNeverPassTheGate(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		after serverRun
		want  compare.Verdict
	}{
		"long ones":                {serverRun{pause: every(50, 600*millisecond)}, compare.Inconclusive},
		"a few":                    {serverRun{pause: every(200, 300*millisecond)}, compare.Inconclusive},
		"long ones within a batch": {serverRun{pause: every(12, 500*millisecond), batch: every(1, 8)}, compare.Slower},
	} {
		t.Run(name, func(t *testing.T) {
			after := test.after
			after.seed = 1
			after.noise = 0.01
			got := diffOf(t, serverRun{noise: 0.01, batch: after.batch}.record(t), after.record(t))
			analyzertest.Equal(t, "the verdict", got.Verdict, test.want)
			analyzertest.Equal(t, "the count of findings", len(got.Findings), 1)

			again := after
			again.seed = 2
			got = diffOf(t, after.record(t), again.record(t))
			analyzertest.Equal(t, "the verdict with the gaps on both sides", got.Verdict, compare.Same)
		})
	}
}

func TestHealthyCapturesPassTheGate(t *testing.T) {
	t.Parallel()
	analyzertest.EachSeed(t, 24, func(t *testing.T, seed uint64, random *rand.Rand) {
		run := serverRun{
			inferred:    random.IntN(2) == 0,
			noise:       analyzertest.OneOf(random, 0.005, 0.02, 0.04),
			correlation: analyzertest.OneOf(random, 0, 0.5, 0.8),
			prefills:    true,
			requests:    random.IntN(2) == 0,
		}
		batchSizes := analyzertest.OneOf(random, 1, 32)
		if run.inferred {
			batchSizes = 1 // These steps have no size to be matched by.
		}
		run.batch = func(step int) int64 { return 1 + int64(step/7%batchSizes) }
		capture := func(seed uint64) *trace.Reader {
			run.seed = seed
			run.wait = atRandom(seed, 0.02, random.Int64N(2000*millisecond)+1)
			run.extra = atRandom(seed+1e6, 0.01, 4*millisecond)
			run.pause = atRandom(seed+2e6, 0.01, 4*millisecond)
			return run.record(t)
		}
		diffOf(t, capture(2*seed), capture(2*seed+1)).wantNoChange(t)
	})
}

func TestNoiseIsNeverARegression(t *testing.T) {
	t.Parallel()
	analyzertest.EachSeed(t, 8, func(t *testing.T, seed uint64, _ *rand.Rand) {
		noisy := func(seed uint64) *trace.Reader {
			return serverRun{seed: seed, noise: 0.3, correlation: 0.7}.record(t)
		}
		findings := diffOf(t, noisy(2*seed), noisy(2*seed+1)).findings()
		if slices.Contains(findings, "error step-regression") {
			t.Errorf("got the findings %v, want no regression", findings)
		}
	})
}

func TestOneLongStallIsInconclusiveOnlyInTheSecondTrace(t *testing.T) {
	t.Parallel()
	calm := serverRun{noise: 0.01}.record(t)
	stalled := serverRun{seed: 1, noise: 0.01, extra: every(300, 6000*millisecond)}.record(t)
	diffOf(t, calm, stalled).wantFindings(t, inconclusive)
	diffOf(t, stalled, calm).wantFindings(t)
}

func TestTimeThatMovesIntoTheStepIsNoRegression(t *testing.T) {
	t.Parallel()
	before := serverRun{noise: 0.01, pause: every(1, 2*millisecond)}
	after := serverRun{seed: 1, noise: 0.01, extra: every(1, 2*millisecond)}
	analyzertest.Equal(t, "the verdict", diffOf(t, before.record(t), after.record(t)).Verdict, compare.Same)
}

func TestASideWithNoKernelsIsAnError(t *testing.T) {
	t.Parallel()
	onDevice := serverRun{}.record(t)
	hostOnly := analyzertest.Import(t, testenv.Fixture("engines/vllm/even"))
	empty := testenv.Trace(t, analyzertest.Ranks(1), nil)
	onlyCopies := testenv.Trace(t, analyzertest.Ranks(1),
		[]trace.Event{{Kind: trace.Memcpy, Name: "copy", Start: 1, Duration: 5}})
	for _, test := range []struct {
		before, after *trace.Reader
		want          string
	}{
		{onDevice, empty, "the second trace has no kernels"},
		{empty, empty, "the first trace has no kernels"},
		{onlyCopies, onDevice, "the first trace has no kernels"},
		{hostOnly, empty, "the second trace has no kernels"},
		{onDevice, hostOnly, "the second trace has no kernels, only host operators"},
	} {
		_, err := analyze.Diff(t.Context(), test.before, test.after, analyze.DiffOptions{})
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got the error %v, want %q", err, test.want)
		}
	}
}

func TestTwoHostOnlyTracesAreComparedByTheirOperators(t *testing.T) {
	t.Parallel()
	even := analyzertest.Import(t, testenv.Fixture("engines/vllm/even"))
	slow := analyzertest.Import(t, testenv.Fixture("engines/vllm/slow-rank-1"))
	analyzertest.Equal(t, "the verdict", diffOf(t, even, slow).Verdict, compare.Slower)
}

func TestLongGapsDoNotChangeHowStepsAreInferred(t *testing.T) {
	t.Parallel()
	withGaps := func(gap perStep) *trace.Reader {
		var script analyzertest.Script
		for step := range servedSteps {
			script.Idle(50_000)
			for _, name := range []string{"a", "b", "c", "d"} {
				script.Launch(name, 2.5*millisecond)
			}
			script.Idle(gap.at(step))
		}
		return script.Trace(t)
	}
	busy := withGaps(nil)
	got := diffOf(t, busy, withGaps(every(50, 2000*millisecond)))
	analyzertest.Equal(t, "the verdict on the steps between long gaps", got.Steps[0].Verdict, compare.Same)

	got = diffOf(t, busy, withGaps(every(5, 100*millisecond)))
	analyzertest.Says(t, got.text, "step-regression", "The host pauses")
}
