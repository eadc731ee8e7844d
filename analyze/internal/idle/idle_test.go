package idle_test

import (
	"math/rand/v2"
	"testing"

	"github.com/kernelight/kernelight/fixtures/analyzertest"
	"github.com/kernelight/kernelight/fixtures/reportjson"
	"github.com/kernelight/kernelight/trace"
)

// hostActivity returns the host's events for one gap in the device's work.
type hostActivity func(gapStart, gapNS int64) []trace.Event

// analyzeGaps reports on 40 steps of one 1 ms kernel. Before each but the first there is a gap, in which the host acts.
func analyzeGaps(t *testing.T, gapBefore func(step int64) int64, host hostActivity) *analyzertest.Result {
	t.Helper()
	var events []trace.Event
	var now int64
	for step := range int64(40) {
		if step > 0 {
			events = append(events, host(now, gapBefore(step))...)
			now += gapBefore(step)
		}
		id := trace.Some(step + 1)
		events = append(events,
			trace.Event{
				Kind: trace.Step, Name: "step", Start: now - 6000, Duration: 5000, Attributes: `{"phase":"decode"}`,
			},
			trace.Event{
				Kind: trace.Launch, Name: "cudaLaunchKernel", Start: now - 5000, Duration: 3000,
				Thread: trace.Some(1), Correlation: id,
			},
			trace.Event{Kind: trace.Kernel, Name: "attention", Start: now, Duration: 1e6, Correlation: id},
		)
		now += 1e6
	}
	return analyzertest.AnalyzeEvents(t, analyzertest.Ranks(1), events)
}

// hostRange is a host that is in one range, from earlyNS before each gap begins until marginNS before it ends.
func hostRange(kind trace.Kind, name string, earlyNS, marginNS int64) hostActivity {
	return func(gapStart, gapNS int64) []trace.Event {
		return []trace.Event{
			{
				Kind: kind, Name: name, Thread: trace.Some(1),
				Start: gapStart - earlyNS, Duration: earlyNS + gapNS - marginNS,
			},
		}
	}
}

func TestHostBoundTimeGetsItsCause(t *testing.T) {
	t.Parallel()
	const gapNS, idleNS = 1e6, 39e6
	for id, c := range map[string]struct {
		host   hostActivity
		want   reportjson.IdleTime
		phrase string
	}{
		"launch-bound": {
			hostRange(trace.PythonFrame, "/usr/lib/site-packages/app/plan.py(3): plan", 0, 6000),
			reportjson.IdleTime{LaunchNS: idleNS},
			"in app/plan.py(3): plan (99%)",
		},
		"host-sync": {
			hostRange(trace.Launch, "cudaStreamSynchronize", 5e5, gapNS-2000),
			reportjson.IdleTime{SyncNS: idleNS},
			"39.0 ms after syncs",
		},
		"copy-wait": {
			hostRange(trace.Launch, "cudaMemcpyAsync", 0, 6000),
			reportjson.IdleTime{CopyNS: idleNS},
			"39.0 ms on copies",
		},
	} {
		t.Run(id, func(t *testing.T) {
			result := analyzeGaps(t, func(int64) int64 { return gapNS }, c.host)
			f, text := result.Finding(t, id)
			analyzertest.Says(t, text, "is host-bound: it is idle 49% of the time", c.phrase)
			c.want.Stalls = []reportjson.Stall{}
			analyzertest.Equal(t, "idle", *result.Ranks[0].Idle, c.want)
			analyzertest.Equal(t, "the findings", result.Verdicts(), "warning "+id)
			analyzertest.Near(t, "cost_share", f.CostShare, 39.0/79, 1e-9)
		})
	}
}

func TestAServerWithNoRequestsIsNotHostBound(t *testing.T) {
	t.Parallel()
	for id, host := range map[string]hostActivity{
		"no-requests": func(gapStart, gapNS int64) []trace.Event {
			return []trace.Event{{Kind: trace.Request, Start: gapStart + gapNS - 10_000, Duration: 1e6 + 10_000}}
		},
		"idle-between-steps": func(int64, int64) []trace.Event { return nil },
	} {
		result := analyzeGaps(t, func(int64) int64 { return 50e6 }, host)
		analyzertest.Equal(t, "the findings", result.Verdicts(), "info "+id)
	}
}

func TestOneStallIsKeptOutOfTheSteadyState(t *testing.T) {
	t.Parallel()
	gapBefore := func(step int64) int64 {
		if step == 9 {
			return 3e8
		}
		return 10_000
	}
	for frame, wantWarnings := range map[string][]string{
		"jit.py(1): compile": {"long-stall"},
		"queue.py(171): get": nil,
	} {
		result := analyzeGaps(t, gapBefore, hostRange(trace.PythonFrame, frame, 0, 6000))
		f, text := result.Finding(t, "long-stall")
		analyzertest.Says(t, text, "300 ms between steps", frame)
		analyzertest.Equal(t, "the warnings", result.Warnings(), wantWarnings)
		analyzertest.Equal(t, "stall_ns", result.Ranks[0].Idle.StallNS, 3e8)
		analyzertest.Equal(t, "launch_ns", result.Ranks[0].Idle.LaunchNS, 38e4)
		analyzertest.Equal(t, "the stall's start", trace.OptionalFrom(f.Evidence[0].StartNS), trace.Some(9e6+8e4))
	}
}

func TestTheApplicationsFrameIsBlamedAndNotALibrarys(t *testing.T) {
	t.Parallel()
	outer := hostRange(trace.PythonFrame, "app/plan.py(3): plan", 0, 6000)
	inner := hostRange(trace.PythonFrame, "torch/functional.py(9): split", 0, 7000)
	host := func(gapStart, gapNS int64) []trace.Event {
		return append(outer(gapStart, gapNS), inner(gapStart, gapNS)...)
	}
	_, text := analyzeGaps(t, func(int64) int64 { return 1e6 }, host).Finding(t, "launch-bound")
	analyzertest.Says(t, text, "The host was in app/plan.py(3): plan")
	analyzertest.DoesNotSay(t, text, "torch/functional.py")
}

func TestAGapIsQueuedIfItsWorkWasLaunchedAndUnknownIfTheLaunchIsMissing(t *testing.T) {
	t.Parallel()
	result := analyzertest.AnalyzeEvents(t, analyzertest.Ranks(1), []trace.Event{
		{Kind: trace.Launch, Name: "cudaLaunchKernel", Start: 0, Duration: 10, Correlation: trace.Some(1)},
		{Kind: trace.Launch, Name: "cudaLaunchKernel", Start: 10, Duration: 10, Correlation: trace.Some(2)},
		{Kind: trace.Kernel, Name: "a", Start: 100, Duration: 100, Correlation: trace.Some(1)},
		{Kind: trace.Kernel, Name: "b", Start: 230, Duration: 100, Correlation: trace.Some(2)},
		{Kind: trace.Kernel, Name: "c", Start: 400, Duration: 100, Correlation: trace.Some(3)},
	})
	want := reportjson.IdleTime{QueuedNS: 30, UnknownNS: 70, Stalls: []reportjson.Stall{}}
	analyzertest.Equal(t, "idle", *result.Ranks[0].Idle, want)
}

func TestTheCausesAddUpToAllIdleTime(t *testing.T) {
	analyzertest.EachSeed(t, 6, func(t *testing.T, seed uint64, random *rand.Rand) {
		c := analyzertest.Healthy(seed)
		analyzertest.Roughen(&c, random)
		result, _ := analyzertest.AnalyzeCluster(t, c)
		analyzertest.Equal(t, "the number of ranks", len(result.Ranks), c.Ranks)
		for _, rank := range result.Ranks {
			i := rank.Idle
			sum := i.LaunchNS + i.SyncNS + i.CopyNS + i.NoRequestsNS + i.QueuedNS + i.PauseNS + i.UnknownNS + i.StallNS
			analyzertest.Equal(t, "the sum of the causes on "+rank.Label, sum, rank.Breakdown.IdleNS)
		}
	})
}
