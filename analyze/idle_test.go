package analyze_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

// starved makes 40 steps of one 1 ms kernel. Before each but the first, the host does something for a while.
func starved(pause func(step int64) int64, host func(idleFrom, length int64) []trace.Event) (events []trace.Event) {
	var now int64
	for step := range int64(40) {
		if step > 0 {
			events, now = append(events, host(now, pause(step))...), now+pause(step)
		}
		id := trace.Some(step + 1)
		events = append(
			events,
			trace.Event{
				Kind:       trace.Step,
				Name:       "step",
				Start:      now - 6000,
				Duration:   5000,
				Attributes: `{"phase":"decode"}`,
			},
			trace.Event{
				Kind:        trace.Launch,
				Name:        "cudaLaunchKernel",
				Start:       now - 5000,
				Duration:    3000,
				Thread:      trace.Some(1),
				Correlation: id,
			},
			trace.Event{Kind: trace.Kernel, Name: "attention", Start: now, Duration: 1e6, Correlation: id},
		)
		now += 1e6
	}
	return events
}

func doing(kind trace.Kind, name string, early, shortOfEnd int64) func(from, length int64) []trace.Event {
	return func(from, length int64) []trace.Event {
		return []trace.Event{
			{Kind: kind, Name: name, Start: from - early, Duration: early + length - shortOfEnd, Thread: trace.Some(1)},
		}
	}
}

func TestIdleTimeHasItsCause(t *testing.T) {
	const pause, all = 1e6, 39e6
	for id, c := range map[string]struct {
		host func(from, length int64) []trace.Event
		of   func(*analyze.IdleTime) int64
		says string
	}{
		"launch-bound": {doing(trace.PythonFrame, "/usr/lib/site-packages/app/plan.py(3): plan", 0, 6000), func(t *analyze.IdleTime) int64 { return t.LaunchNS }, "in app/plan.py(3): plan (99%)"},
		"host-sync":    {doing(trace.Launch, "cudaStreamSynchronize", 5e5, pause-2000), func(t *analyze.IdleTime) int64 { return t.SyncNS }, "39.0 ms after syncs"},
		"copy-wait":    {doing(trace.Launch, "cudaMemcpyAsync", 0, 6000), func(t *analyze.IdleTime) int64 { return t.CopyNS }, "39.0 ms on copies"},
	} {
		report, _ := summarize(
			t,
			testenv.Trace(t, ranks(1), starved(func(int64) int64 { return pause }, c.host)),
			analyze.Options{},
		)
		finding, text := findingOf(t, report.Findings, id)
		says(t, text, "idle 49% of the time", c.says)
		if c.of(report.Ranks[0].Idle) != all || len(report.Findings) != 1 {
			t.Errorf("%s: %+v", id, report.Ranks[0].Idle)
		}
		near(t, "the cost", finding.CostShare, 39.0/79, 1e-9)
	}
}

func TestAServerWithNoRequestsIsNotLaunchBound(t *testing.T) {
	pause := func(int64) int64 { return 50e6 }
	request := func(from, length int64) []trace.Event {
		return []trace.Event{{Kind: trace.Request, Start: from + length - 10_000, Duration: 1e6 + 10_000}}
	}
	for id, host := range map[string]func(int64, int64) []trace.Event{"no-requests": request, "idle-between-steps": func(int64, int64) []trace.Event { return nil }} {
		report, text := summarize(t, testenv.Trace(t, ranks(1), starved(pause, host)), analyze.Options{})
		findingOf(t, report.Findings, id)
		if len(warnings(report)) > 0 {
			t.Error(text)
		}
	}
}

func TestOneStallIsKeptFromTheSteadyState(t *testing.T) {
	pause := func(step int64) int64 { return map[bool]int64{true: 3e8, false: 10_000}[step == 9] }
	for frame, want := range map[string][]string{"jit.py(1): compile": {"long-stall"}, "queue.py(171): get": nil} {
		report, _ := summarize(
			t,
			testenv.Trace(t, ranks(1), starved(pause, doing(trace.PythonFrame, frame, 0, 6000))),
			analyze.Options{},
		)
		finding, text := findingOf(t, report.Findings, "long-stall")
		says(t, text, "300 ms between steps", frame)
		if idle := report.Ranks[0].Idle; !slices.Equal(warnings(report), want) || idle.StallNS != 3e8 ||
			idle.LaunchNS != 38e4 ||
			trace.OptionalFrom(finding.Evidence[0].StartNS) != trace.Some(9e6+8e4) {
			t.Errorf("%+v\n%+v", report.Findings, idle)
		}
	}
}

func TestTheFirstTokensTimeIsSplit(t *testing.T) {
	workers := []trace.Worker{{ID: 0, Role: "prefill"}, {ID: 1, Role: "decode"}, {ID: 2, Role: trace.ClientRole}}
	var events []trace.Event
	for i := range int64(10) {
		request := func(worker int32, fields string) trace.Event {
			return trace.Event{
				Kind:       trace.Request,
				Worker:     worker,
				Start:      i * 1e10,
				Duration:   5e9,
				Attributes: fmt.Sprintf(`{"id":"r%d",%s}`, i, fields),
			}
		}
		events = append(
			events,
			request(0, `"queue_ns":200000000,"first_token_ns":1200000000`),
			request(1, `"remote_prefill_ns":2700000000,"queue_ns":300000000,"first_token_ns":3050000000`),
			request(2, `"first_token_ns":3060000000`),
			trace.Event{
				Kind:     trace.Memcpy,
				Name:     "Memcpy of KV over rails",
				Worker:   1,
				Start:    i*1e10 + 3e9,
				Duration: 4e7,
			},
		)
	}
	textOf := func(keep func(trace.Event) bool) string {
		kept := slices.DeleteFunc(
			slices.Clone(events),
			func(e trace.Event) bool { return e.Kind == trace.Request && !keep(e) },
		)
		_, text := summarize(t, testenv.Trace(t, workers, kept), analyze.Options{})
		return text
	}
	says(
		t,
		textOf(func(trace.Event) bool { return true }),
		"slow-handoff",
		"delays the first token by 1.84 s, of 3.05 s",
		"queue 200 ms, prefill 1.00 s, handoff 1.80 s, KV transfer 40.0 ms, first decode step 10.0 ms",
	)
	says(
		t,
		textOf(func(e trace.Event) bool { return e.Worker != 0 }),
		"3.05 s: prefill 2.70 s, handoff 300 ms",
		"needs the prefill workers' requests",
	)
	says(t, textOf(func(e trace.Event) bool { return e.Worker == 2 }), "p50 3.06 s", "needs the engine's own requests")
	says(t, textOf(func(trace.Event) bool { return false }), "the trace has no requests")
}
