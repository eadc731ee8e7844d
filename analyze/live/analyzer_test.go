package live

import (
	"strings"
	"testing"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/fixtures/synthetic"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func TestAStepIsSlowOnlyForItsSize(t *testing.T) {
	step := func(milliseconds, tokens int64) trace.StepSpan {
		return trace.StepSpan{EndNS: milliseconds * 1e6, Tokens: trace.Some(tokens)}
	}
	for name, test := range map[string]struct {
		earlierSteps int
		step         trace.StepSpan
		deviceType   string
		want         bool
	}{
		"over five times as long":      {40, step(110, 100), "gpu", true},
		"under five times as long":     {40, step(90, 100), "gpu", false},
		"long for its many tokens":     {40, step(800, 4000), "gpu", false},
		"too long even for its tokens": {40, step(4100, 4000), "gpu", true},
		"within the margin for a CPU":  {40, step(400, 100), "cpu", false},
		"before there is any baseline": {10, step(900, 100), "gpu", false},
	} {
		var baseline stepBaseline
		for range test.earlierSteps {
			baseline.add(step(20, 100))
		}
		if _, got := baseline.isSlow(test.step, test.deviceType, 5); got != test.want {
			t.Errorf("%s: slow is %v, want %v", name, got, test.want)
		}
	}
}

func TestTheLongestStallIsReportedByItsStraggler(t *testing.T) {
	step := func(label string, lengthMS, waitMS int64) *slowStep {
		slow := &slowStep{workerLabel: label}
		slow.EndNS = lengthMS * 1e6
		slow.WaitNS = waitMS * 1e6
		return slow
	}
	mild, waiter, straggler := step("mild", 200, 0), step("waiter", 3000, 2990), step("straggler", 2995, 0)
	for want, steps := range map[string][]*slowStep{
		"straggler": {mild, waiter, straggler},
		"waiter":    {mild, waiter}, // The straggler stalled between its steps.
		"mild":      {mild},
	} {
		if got := worstOf(steps).workerLabel; got != want {
			t.Errorf("got the step %q, want %q", got, want)
		}
	}
}

// updateInWindows replays a trace to a new analyzer in so many growing parts. It returns the figures and the alerts.
func updateInWindows(t *testing.T, reader *trace.Reader, windows int64) (Figures, []Alert) {
	events := testenv.Events(t, reader, trace.Query{})
	first := events[0].Start
	length := events[len(events)-1].Start + 1 - first
	analyzer := NewRollingAnalyzer(Options{Schedule: collector.Schedule{}, SlowStepFactor: 5})
	var alerts []Alert
	for window := range windows {
		until := first + length*(window+1)/windows
		workers := Workers{}
		for _, worker := range reader.Workers() {
			workers[worker.ID] = trace.ActiveWorker{Worker: worker, LastWorkEndNS: until}
		}
		soFar := reader.Narrow(trace.Query{To: trace.Some(until)})
		alerts = append(alerts, analyzer.Update(t.Context(), time.Unix(0, until), soFar, workers)...)
	}
	return analyzer.Figures(), alerts
}

func TestOverlappingWindowsCountEachInferredStepOnce(t *testing.T) {
	cluster := synthetic.Cluster{
		Seed:          1,
		Replicas:      1,
		Ranks:         2,
		LayerSplit:    []int{8},
		Steps:         200,
		LaunchMode:    synthetic.WholeGraph,
		HideReplicas:  true,
		ExpertsNS:     100_000,
		HeadNS:        150_000,
		TransferNS:    25_000,
		StragglerRank: 1,
		PersistentNS:  90_000,
		JitterNS:      1000,
		PauseNS:       100_000,
	}
	reader, err := trace.Temporary(func(w *trace.Writer) error {
		_, err := cluster.Write(w)
		return err
	})
	testenv.Must(t, err)
	defer reader.Close()

	figures, alerts := updateInWindows(t, reader, 7)
	if len(alerts) > 0 {
		t.Errorf("got %+v, want no alert", alerts)
	}
	waiter, straggler := figures.Ranks[0], figures.Ranks[1]
	var steps int64
	for _, phase := range waiter.Phases {
		steps += phase.Steps
	}
	if steps < 197 || steps > 200 {
		t.Errorf("got %d steps, want 197 to 200", steps)
	}
	if straggler.LateNS < 5*waiter.LateNS {
		t.Errorf("the straggler is late by %d ns, want five times the other's %d", straggler.LateNS, waiter.LateNS)
	}
	if waiter.WaitNS < straggler.LateNS*9/10 {
		t.Errorf("the other rank waits %d ns, want about the straggler's %d", waiter.WaitNS, straggler.LateNS)
	}
}

func TestASlowStepIsReportedOnce(t *testing.T) {
	const slowIndex = 45
	var events []trace.Event
	start := testStart.UnixNano()
	for i := range 80 {
		length := int64(10 * time.Millisecond)
		if i == slowIndex {
			length = int64(200 * time.Millisecond)
		}
		for _, kind := range []trace.Kind{trace.Step, trace.Kernel} {
			event := trace.Event{Kind: kind, Name: "k", Start: start, Duration: length, Thread: trace.Some(1)}
			events = append(events, event)
		}
		start += length + 1000
	}
	_, alerts := updateInWindows(t, testenv.Trace(t, []trace.Worker{{Rank: trace.Some(3)}}, events), 1)
	if len(alerts) != 1 {
		t.Fatalf("got %+v, want one alert", alerts)
	}
	if want := "rank 3 took 200 ms"; !strings.Contains(alerts[0].Summary, want) {
		t.Errorf("got %q, want it to say %q", alerts[0].Summary, want)
	}
	if got, want := alerts[0].Length, 200*time.Millisecond; got != want {
		t.Errorf("the alert's length is %v, want %v", got, want)
	}
	if got, want := alerts[0].At.UnixNano(), events[2*slowIndex].Start; got != want {
		t.Errorf("the alert is at %d, want the step's start, %d", got, want)
	}
}
