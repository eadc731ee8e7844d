package load

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/kernelight/kernelight/internal/engines"
)

// pauseAfterFailure is how long a closed-loop client waits after a failure, so that a dead server is not flooded.
const pauseAfterFailure = 100 * time.Millisecond

// levelRun sends one level of load, and keeps its results.
type levelRun struct {
	*client
	generator *requestGenerator
	level     Level
	// drain is the server's state before the level, and metricsAfter its state afterwards.
	drain        drainStatus
	metricsAfter engines.Metrics
	began        time.Time
	// plannedDuration is how long the level lasted whatever the answers did.
	// It is 0 for a closed loop that ended by its count of requests.
	plannedDuration time.Duration
	// An open loop started this many requests or conversations, over arrivalSpan.
	arrivals    int
	arrivalSpan time.Duration
	// reportsCache is set if an answer in any level had cached_tokens.
	reportsCache bool

	// onLimit is called when the level's last request has been reserved.
	onLimit func()

	mu                  sync.Mutex
	started, failed     int
	results, unfinished []Result
}

// requestLimit returns the most requests that the level may start.
func (r *levelRun) requestLimit() int { return cmp.Or(r.Requests, maxRequests) }

// progress counts the level's requests so far.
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

// run starts requests until the level's duration or request limit is reached. It then waits for all that are
// under way, because leaving out the slowest would flatter the server. Only the end of ctx cuts those short.
func (r *levelRun) run(ctx context.Context) {
	r.began = time.Now()
	belowLimit, reachLimit := context.WithCancel(ctx)
	defer reachLimit()
	r.onLimit = reachLimit
	mayStart, endDuration := context.WithCancel(belowLimit)
	defer endDuration()
	if r.Duration > 0 {
		defer time.AfterFunc(r.Duration, endDuration).Stop()
	}
	var clients sync.WaitGroup
	for range r.level.Concurrency {
		clients.Go(func() { r.runClosedLoop(ctx, mayStart) })
	}
	if r.level.Rate > 0 {
		clients.Go(func() {
			r.runOpenLoop(belowLimit, func(first request, body []byte, due time.Time) {
				clients.Go(func() { r.runConversation(ctx, mayStart, first, body, &due) })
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

// runClosedLoop is one client, which starts a new conversation whenever its last one ends, until mayStart ends.
func (r *levelRun) runClosedLoop(ctx, mayStart context.Context) {
	for mayStart.Err() == nil && r.reserveRequest() {
		first := r.generator.nextFirstTurn()
		failed := r.runConversation(ctx, mayStart, first, r.encodeRequest(first), nil)
		if failed {
			sleep(mayStart, pauseAfterFailure)
		}
	}
}

// runOpenLoop calls start at each time in a fixed schedule, so a request that goes out late has the delay in its
// latency. Only ctx cuts the schedule short, as when conversations' later turns have used up the request limit.
func (r *levelRun) runOpenLoop(ctx context.Context, start func(first request, body []byte, due time.Time)) {
	plan := newSchedule(r.level.Rate, r.Duration, r.requestLimit())
	for offset := range plan.offsets() {
		first := r.generator.nextFirstTurn()
		body := r.encodeRequest(first) // A long prompt takes a while to encode, so do that before it is due.
		due := r.began.Add(offset)
		if !sleep(ctx, time.Until(due)) || !r.reserveRequest() {
			r.arrivalSpan = time.Since(r.began)
			return
		}
		r.arrivals++
		start(first, body, due)
	}
	r.arrivalSpan = plan.window
}

// reserveRequest counts one more request as started. It reports false if the level has reached its limit.
func (r *levelRun) reserveRequest() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.started == r.requestLimit() {
		return false
	}
	r.started++
	if r.started == r.requestLimit() {
		r.onLimit()
	}
	return true
}

// runConversation sends a request that has been reserved, and then any later turns until mayStart ends.
// It reports whether the conversation ended in a failure.
func (r *levelRun) runConversation(
	ctx, mayStart context.Context, turn request, body []byte, due *time.Time,
) (failed bool) {
	for {
		result := r.send(ctx, turn, body, due)
		result.Level = r.level
		result.Turn = turn.turn
		result.cold = turn.cold
		result.repeated = turn.repeated
		result.wantedPromptTokens = turn.wantedPromptTokens
		result.wantedOutputTokens = r.wantedTokens(turn)
		next, hasNext := r.generator.nextTurn(turn, &result)
		r.recordResult(result)
		if !hasNext {
			return result.Failure != nil
		}
		turn = next
		body = r.encodeRequest(next)
		due = new(result.Due.Add(result.Ended + r.Workload.Pause))
		if !sleep(mayStart, time.Until(*due)) || !r.reserveRequest() {
			return false
		}
	}
}

// recordResult keeps a request's result without its answer, and passes it to Options.Finished.
func (r *levelRun) recordResult(result Result) {
	result.text = ""
	r.mu.Lock()
	defer r.mu.Unlock()
	if result.Interrupted {
		r.unfinished = append(r.unfinished, result)
	} else {
		r.results = append(r.results, result)
		if result.Failure != nil {
			r.failed++
		}
	}
	if r.Finished != nil {
		r.Finished(result)
	}
}

// sleep waits for the duration, or until ctx ends. It reports false if ctx has ended.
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
