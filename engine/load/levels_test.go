package load

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/format"
)

func TestAScheduleHasExactlyItsRateAndPoissonsGaps(t *testing.T) {
	for _, c := range []struct {
		rate         float64
		duration     time.Duration
		limit, count int
		window       time.Duration
	}{
		{0.5, 30 * time.Second, maxRequests, 15, 30 * time.Second},
		{0.01, 10 * time.Second, maxRequests, 1, 10 * time.Second},
		{2, time.Minute, 10, 10, 5 * time.Second},
		{1000, 0, 20_000, 20_000, 20 * time.Second},
	} {
		plan := newSchedule(c.rate, c.duration, c.limit)
		offsets := slices.Collect(plan.offsets())
		if len(offsets) != c.count || plan.window != c.window || offsets[0] != 0 || !slices.IsSorted(offsets) ||
			offsets[len(offsets)-1] >= c.window {
			t.Errorf("%+v: %d arrivals in %v", c, len(offsets), plan.window)
		}
	}
	// Of exponential gaps, 1/e are above their mean.
	offsets, long := slices.Collect(newSchedule(1000, 0, 20_000).offsets()), 0.0
	for i := range offsets[1:] {
		if offsets[i+1]-offsets[i] > time.Millisecond {
			long++
		}
	}
	if share := long / 20_000; math.Abs(share-1/math.E) > 0.01 {
		t.Errorf("%.3f of the gaps are above the mean", share)
	}
}

func TestRatesAreOverTheWholeLevelEvenIfItEndsIdle(t *testing.T) {
	t.Parallel()
	conversation := Workload{
		OutputTokens: 20,
		Lengths:      []Length{{100, 1}},
		TurnTokens:   5,
		MaxContext:   1000,
		Pause:        time.Hour,
	}
	for name, c := range map[string]struct {
		Options
		requests int
		over     time.Duration
		offered  string
	}{
		"open, by time":  {Options{Levels: []Level{{Rate: 0.1}}, Duration: 30 * time.Second, Requests: 1}, 1, 10 * time.Second, "0.10"},
		"open, rounded":  {Options{Levels: []Level{{Rate: 0.01}}, Duration: 20 * time.Second}, 1, 20 * time.Second, "0.05"},
		"open, many":     {Options{Levels: []Level{{Rate: 40}}, Duration: 500 * time.Millisecond}, 20, 500 * time.Millisecond, "40.0"},
		"closed, paused": {Options{Duration: time.Second, Workload: conversation}, 1, time.Second, "-"},
		"closed, by -n":  {Options{Duration: time.Hour, Requests: 2}, 2, 0, "-"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var lastEnd time.Time
			began := time.Now()
			c.Finished = func(r Result) { lastEnd = r.Due.Add(r.Ended) }
			l := (&mockServer{}).run(t, c.Options).Levels[0]
			took := time.Duration(l.DurationNS)
			if l.Requests != c.requests || took < c.over || took > max(c.over, lastEnd.Sub(began), time.Since(began)) ||
				format.OrUnknown(l.OfferedRate, format.Number) != c.offered ||
				l.RequestsPerSecond != float64(c.requests)/took.Seconds() ||
				*l.OutputTokensPerSecond != float64(20*c.requests)/took.Seconds() {
				t.Errorf("%+v", l)
			}
		})
	}
}

func TestEveryLevelGetsTheSameWork(t *testing.T) {
	t.Parallel()
	prompts, err := ReadPrompts(strings.NewReader("\"a\"\n\"b\"\n\"c\"\n\"d\"\n\"e\"\n"))
	testenv.Must(t, err)
	m := &mockServer{}
	report := m.run(
		t,
		Options{
			Levels:   []Level{{Rate: 20}, {Rate: 30}},
			Duration: 100 * time.Millisecond,
			Workload: Workload{OutputTokens: 9, Prompts: prompts},
		},
	)
	var sent []string
	for _, a := range m.requests {
		sent = append(sent, a.Messages[0].Content)
	}
	slices.Sort(sent)
	if strings.Join(sent, "") != "aabbc" || evidenceText(report.finding("prompts-repeated")) != "30/s: 2 of 3 answers" {
		t.Errorf("%v, %+v", sent, report.Findings)
	}

	m = &mockServer{}
	m.run(
		t,
		Options{
			Levels:   []Level{{Concurrency: 1}, {Concurrency: 1}},
			Requests: 7,
			Workload: Workload{OutputTokens: 9, Lengths: []Length{{100, 6}, {200, 3}, {300, 1}}},
		},
	)
	if !slices.EqualFunc(m.requests[:7], m.requests[7:], func(a, b mockRequest) bool { return a.tokens() == b.tokens() }) {
		t.Error("the levels' sizes differ")
	}
}

func TestALevelWithFewerRequestsThanClientsSaysSo(t *testing.T) {
	report := (&mockServer{}).run(t, Options{Levels: []Level{{Concurrency: 3}, {Concurrency: 4}}, Requests: 3})
	if got := evidenceText(report.finding("concurrency-unreached")); got != "concurrency 4: only 3 in all" {
		t.Error(got)
	}
}

func TestAnInterruptionNamesTheRequestsThatHung(t *testing.T) {
	t.Parallel()
	const hang = 200 * time.Millisecond
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	release := make(chan struct{})
	var ended atomic.Int32
	report := (&mockServer{answer: func(w http.ResponseWriter, a mockRequest, number int) {
		if number == 1 {
			completeAnswer(w, a, 0)
			return
		}
		if number == 3 {
			time.AfterFunc(hang, interrupt)
		}
		<-release
	}}).runUntil(ctx, t, Options{Levels: []Level{{Concurrency: 2}}, Duration: time.Hour, Finished: func(Result) {
		if ended.Add(1) == 3 {
			close(release)
		}
	}})
	l, evidence := report.Levels[0], evidenceText(report.finding("requests-unfinished"))
	if l.Requests != 1 || l.Failed != 0 || l.Unfinished != 2 || l.DurationNS < int64(hang) ||
		l.DurationNS >= int64(time.Hour) ||
		!strings.Contains(evidence, ": 2 under way") ||
		!strings.HasSuffix(evidence, "2 with no token yet") {
		t.Errorf("%+v: %s", l, evidence)
	}
}

func TestTheWarmUpWaitsForTheDrainAndBothShowProgress(t *testing.T) {
	t.Parallel()
	var busy atomic.Int32
	busy.Store(1)
	shown := make(chan struct{})
	m := &mockServer{
		metrics: func() string { return fmt.Sprintln("vllm:num_requests_running", busy.Load()) },
		warmUp: func() {
			if busy.Load() > 0 {
				t.Error("the warm-up came while the server was busy")
			}
			<-shown
		},
	}
	warmed := false
	report := m.run(t, Options{Requests: 1, DrainTimeout: time.Minute, Progress: func(p Progress) {
		if p.Draining {
			busy.Store(0)
		}
		if p.WarmingUp && busy.Load() == 0 && !warmed {
			warmed = true
			close(shown)
		}
	}})
	if !*report.Levels[0].Drained {
		t.Errorf("%+v", report)
	}
}
