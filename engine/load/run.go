package load

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// A client waits this long after a failure, so that a dead server is not flooded.
const pauseAfterFailure = 100 * time.Millisecond

type levelRun struct {
	*client
	generator    *requestGenerator
	level        Level
	drain        drainStatus
	metricsAfter metrics
	began        time.Time
	// plannedDuration is how long the level went on whatever the answers did, or 0 if its count of requests ended it.
	plannedDuration time.Duration
	// An open loop made so many arrivals, over so long.
	arrivals    int
	arrivalSpan time.Duration
	// reportsCache is set if any level's answers had cached_tokens.
	reportsCache bool

	mu                  sync.Mutex
	started, failed     int
	results, unfinished []Result
}

func (r *levelRun) requestLimit() int { return cmp.Or(r.Requests, maxRequests) }

func (r *levelRun) progress() Progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Progress{
		Level:    r.level,
		Done:     len(r.results),
		Failed:   r.failed,
		InFlight: r.started - len(r.results) - len(r.unfinished),
	}
}

func (r *levelRun) run(ctx context.Context) {
	r.began = time.Now()
	// Requests that are under way when these end are waited for: leaving out the slowest would flatter.
	belowLimit, stop := context.WithCancel(ctx)
	defer stop()
	starting, timeIsUp := context.WithCancel(belowLimit)
	defer timeIsUp()
	if r.Duration > 0 {
		defer time.AfterFunc(r.Duration, timeIsUp).Stop()
	}
	var clients sync.WaitGroup
	for range r.level.Concurrency {
		clients.Go(func() {
			for starting.Err() == nil && r.reserveRequest(stop) {
				first := r.generator.nextFirstTurn()
				if failed := r.runConversation(ctx, starting, stop, first, r.encodeRequest(first), nil); failed {
					sleep(starting, pauseAfterFailure)
				}
			}
		})
	}
	if r.level.Rate > 0 {
		clients.Go(func() {
			r.runOpenLoop(belowLimit, stop, func(first request, body []byte, due time.Time) {
				clients.Go(func() { r.runConversation(ctx, starting, stop, first, body, &due) })
			})
		})
	}
	r.withProgress(r.progress, clients.Wait)
	switch {
	case ctx.Err() != nil:
		r.plannedDuration = time.Since(r.began)
		r.arrivalSpan = min(r.arrivalSpan, r.plannedDuration)
	case r.level.Rate > 0:
		r.plannedDuration = r.arrivalSpan
	case r.started < r.requestLimit():
		r.plannedDuration = r.Duration
	}
}

// runOpenLoop keeps to a fixed schedule, so a request that we send late has that counted against it.
// Only ctx cuts it short, as when conversations' later turns have used up the level's requests.
func (r *levelRun) runOpenLoop(ctx context.Context, stop func(), start func(first request, body []byte, due time.Time)) {
	plan := newSchedule(r.level.Rate, r.Duration, r.requestLimit())
	for offset := range plan.offsets() {
		first, due := r.generator.nextFirstTurn(), r.began.Add(offset)
		body := r.encodeRequest(first) // before it is due, since a long prompt takes a while
		if !sleep(ctx, time.Until(due)) || !r.reserveRequest(stop) {
			r.arrivalSpan = time.Since(r.began)
			return
		}
		r.arrivals++
		start(first, body, due)
	}
	r.arrivalSpan = plan.window
}

// reserveRequest reports whether one more request may start, and calls stop at the last.
func (r *levelRun) reserveRequest(stop func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started == r.requestLimit() {
		return false
	}
	r.started++
	if r.started == r.requestLimit() {
		stop()
	}
	return true
}

// runConversation sends a request that has been claimed, and then any later turns.
func (r *levelRun) runConversation(
	ctx, starting context.Context,
	stop func(),
	turn request,
	body []byte,
	due *time.Time,
) (failed bool) {
	for {
		result := r.send(ctx, turn, body, due)
		result.Level, result.Turn = r.level, turn.turn
		result.cold, result.repeated = turn.cold, turn.repeated
		result.wantedPromptTokens, result.wantedOutputTokens = turn.wantedPromptTokens, r.wantedTokens(turn)
		next, goesOn := r.generator.nextTurn(turn, &result)
		r.recordResult(result)
		if !goesOn {
			return result.Failure != nil
		}
		turn, body, due = next, r.encodeRequest(next), new(result.Due.Add(result.Ended+r.Workload.Pause))
		if !sleep(starting, time.Until(*due)) || !r.reserveRequest(stop) {
			return false
		}
	}
}

func (r *levelRun) recordResult(result Result) {
	result.text = ""
	r.mu.Lock()
	defer r.mu.Unlock()
	if result.Interrupted {
		r.unfinished = append(r.unfinished, result)
	} else if r.results = append(r.results, result); result.Failure != nil {
		r.failed++
	}
	if r.Finished != nil {
		r.Finished(result)
	}
}

// sleep reports false if ctx has ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	if duration > 0 {
		timer := time.NewTimer(duration)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
