package load

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kernelight/kernelight/internal/format"
)

func TestAScheduleHasExactlyItsRateAndExponentialGaps(t *testing.T) {
	t.Parallel()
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
		name := fmt.Sprintf("%g/s for %v", c.rate, c.duration)
		wantEqual(t, name+": arrivals", len(offsets), c.count)
		wantEqual(t, name+": window", plan.window, c.window)
		wantEqual(t, name+": first offset", offsets[0], 0)
		wantEqual(t, name+": in order", slices.IsSorted(offsets), true)
		wantEqual(t, name+": within the window", slices.Max(offsets) < c.window, true)
	}
	// Of exponential gaps, 1/e are above their mean.
	offsets := slices.Collect(newSchedule(1000, 0, 20_000).offsets())
	long := 0.0
	for i := range offsets[1:] {
		if offsets[i+1]-offsets[i] > time.Millisecond {
			long++
		}
	}
	if share := long / 20_000; math.Abs(share-1/math.E) > 0.01 {
		t.Errorf("%.3f of the gaps are above the mean, want about 0.368", share)
	}
}

func TestThroughputIsOverTheWholeLevelEvenIfItEndsIdle(t *testing.T) {
	t.Parallel()
	paused := conversationWorkload(20)
	paused.Pause = time.Hour
	openLoop := func(rate float64, duration time.Duration, requests int) Options {
		return Options{Levels: []Level{{Rate: rate}}, Duration: duration, Requests: requests}
	}
	for name, c := range map[string]struct {
		options     Options
		requests    int
		minDuration time.Duration
		offeredRate string
	}{
		"open, by -n":    {openLoop(0.1, 30*time.Second, 1), 1, 10 * time.Second, "0.10"},
		"open, rounded":  {openLoop(0.01, 20*time.Second, 0), 1, 20 * time.Second, "0.05"},
		"open, many":     {openLoop(40, 500*time.Millisecond, 0), 20, 500 * time.Millisecond, "40.0"},
		"closed, paused": {Options{Duration: time.Second, Workload: paused}, 1, time.Second, "-"},
		"closed, by -n":  {Options{Duration: time.Hour, Requests: 2}, 2, 0, "-"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				server := &mockServer{inMemory: true, answer: func(w http.ResponseWriter, r mockRequest, number int) {
					time.Sleep(time.Microsecond) // On the fake clock, an answer would otherwise take no time.
					completeAnswer(w, r, number)
				}}
				level := server.run(t, c.options).Levels[0]
				duration := time.Duration(level.DurationNS)
				maxDuration := max(c.minDuration, time.Since(began))
				if duration < c.minDuration || duration > maxDuration {
					t.Errorf("got a duration of %v, want from %v to %v", duration, c.minDuration, maxDuration)
				}
				wantEqual(t, "requests", level.Requests, c.requests)
				wantEqual(t, "offered rate", format.OrUnknown(level.OfferedRate, format.Number), c.offeredRate)
				wantEqual(t, "requests a second", level.RequestsPerSecond, float64(c.requests)/duration.Seconds())
				wantEqual(t, "tokens a second", *level.OutputTokensPerSecond, float64(20*c.requests)/duration.Seconds())
			})
		})
	}
}

func TestAnOpenLoopKeepsItsScheduleWhileTheServerStalls(t *testing.T) {
	t.Parallel()
	const requests = 40
	allArrived := make(chan struct{})
	server := &mockServer{answer: func(w http.ResponseWriter, r mockRequest, number int) {
		if number == requests {
			close(allArrived)
		}
		<-allArrived
		completeAnswer(w, r, 0)
	}}
	var results []Result
	server.run(t, Options{
		Requests: requests,
		Levels:   []Level{{Rate: 100_000}},
		Timeout:  time.Minute,
		Finished: func(r Result) { results = append(results, r) },
	})
	slices.SortFunc(results, func(a, b Result) int { return a.Due.Compare(b.Due) })
	// No client keeps up with that rate, and yet the times count from the schedule.
	last := results[requests-1]
	if span := last.Due.Sub(results[0].Due); span < 200*time.Microsecond || span > 600*time.Microsecond {
		t.Errorf("the requests were due over %v, want about 400µs", span)
	}
	wantEqual(t, "the last request's failure", last.Failure, nil)
	if last.FirstToken <= last.Sent {
		t.Errorf("got a TTFT of %v, want it to include the delay of %v in sending", last.FirstToken, last.Sent)
	}
}

func TestEveryLevelStartsAtTheFirstPrompt(t *testing.T) {
	t.Parallel()
	server := &mockServer{}
	report := server.run(t, Options{
		Levels:   []Level{{Rate: 20}, {Rate: 30}},
		Duration: 100 * time.Millisecond,
		Workload: promptsWorkload(t, "\"a\"\n\"b\"\n\"c\"\n\"d\"\n\"e\"\n", 9),
	})
	var sent []string
	for _, request := range server.requests {
		sent = append(sent, request.Messages[0].Content)
	}
	slices.Sort(sent)
	wantEqual(t, "prompts sent", strings.Join(sent, ""), "aabbc")
	wantEqual(t, "evidence", report.evidence("prompts-repeated"), "30/s: 2 of 3 answers")
}

func TestEveryLevelGetsTheSamePromptSizes(t *testing.T) {
	t.Parallel()
	server := &mockServer{}
	server.run(t, Options{
		Levels:   []Level{{Concurrency: 1}, {Concurrency: 1}},
		Requests: 7,
		Workload: Workload{OutputTokens: 9, Lengths: []Length{{100, 6}, {200, 3}, {300, 1}}},
	})
	var sizes []int
	for _, request := range server.requests {
		sizes = append(sizes, request.tokens())
	}
	wantEqual(t, "the second level's sizes", fmt.Sprint(sizes[7:]), fmt.Sprint(sizes[:7]))
}

func TestALevelWithFewerRequestsThanClientsSaysSo(t *testing.T) {
	t.Parallel()
	report := new(mockServer).run(t, Options{Levels: []Level{{Concurrency: 3}, {Concurrency: 4}}, Requests: 3})
	wantEqual(t, "evidence", report.evidence("concurrency-unreached"), "concurrency 4: only 3 in all")
}

func TestAnInterruptionNamesTheRequestsThatHung(t *testing.T) {
	t.Parallel()
	const hang = 200 * time.Millisecond
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	release := make(chan struct{})
	server := &mockServer{answer: func(w http.ResponseWriter, r mockRequest, number int) {
		if number == 1 {
			completeAnswer(w, r, 0)
			return
		}
		if number == 3 {
			time.AfterFunc(hang, interrupt)
		}
		<-release
	}}
	var ended atomic.Int32
	options := Options{Levels: []Level{{Concurrency: 2}}, Duration: time.Hour, Finished: func(Result) {
		if ended.Add(1) == 3 {
			close(release)
		}
	}}
	report := server.runUntil(ctx, t, options)
	level := report.Levels[0]
	wantEqual(t, "requests", level.Requests, 1)
	wantEqual(t, "failed", level.Failed, 0)
	wantEqual(t, "unfinished", level.Unfinished, 2)
	if got := time.Duration(level.DurationNS); got < hang || got >= time.Hour {
		t.Errorf("got a duration of %v, want the time until the interruption", got)
	}
	wantContains(t, "evidence", report.evidence("requests-unfinished"), ": 2 under way")
	wantContains(t, "evidence", report.evidence("requests-unfinished"), "2 with no token yet")
}

func TestTheWarmUpWaitsForTheDrainAndBothShowProgress(t *testing.T) {
	t.Parallel()
	var running atomic.Int32
	running.Store(1)
	warmUpShown := make(chan struct{})
	server := &mockServer{
		metrics: func(int) string { return fmt.Sprintln("vllm:num_requests_running", running.Load()) },
		warmUp: func() {
			wantEqual(t, "requests running at the warm-up", running.Load(), 0)
			<-warmUpShown
		},
	}
	endWarmUp := sync.OnceFunc(func() { close(warmUpShown) })
	report := server.run(t, Options{Requests: 1, DrainTimeout: time.Minute, Progress: func(p Progress) {
		if p.Draining {
			running.Store(0)
		}
		if p.WarmingUp && running.Load() == 0 {
			endWarmUp()
		}
	}})
	wantEqual(t, "drained", *report.Levels[0].Drained, true)
}

func TestEachLevelWaitsForTheServerToDrain(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		scrapes := 0
		server := &mockServer{inMemory: true, metrics: func(requests int) string {
			scrapes++
			running := max(0, 3-scrapes)
			if requests > 0 { // From the first level on, the server never drains.
				running = 4
			}
			return fmt.Sprintf(`# TYPE nonsense
vllm:num_requests_running{engine="0"} %d
vllm:num_requests_running{engine="1"} %[1]d
vllm:spec_decode_num_drafts_total %d
vllm:spec_decode_num_accepted_tokens_total %d`, running, 500+10*requests, 7+13*requests)
		}}
		levels := []Level{{Concurrency: 1}, {Concurrency: 2}}
		report := server.run(t, Options{Requests: 2, Levels: levels, DrainTimeout: 500 * time.Millisecond})
		wantEqual(t, "the first level drained", *report.Levels[0].Drained, true)
		wantEqual(t, "the second level drained", *report.Levels[1].Drained, false)
		wantEqual(t, "acceptance length", *report.Levels[1].AcceptanceLength, 2.3)
		wantWarnings(t, report, "not-drained")
		wantContains(t, "evidence", report.evidence("not-drained"), "concurrency 2: 8 running")
	})
}
