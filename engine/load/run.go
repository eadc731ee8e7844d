package load

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"
)

// A client waits this long after a failure, so that a dead server is not flooded.
const pauseAfterFailure = 100 * time.Millisecond

// Session is a server that has answered, and whose tokenizer has been gauged.
type Session struct {
	client *client
	dealer *dealer
	warmUp *Failure
}

// Prepare fails if no request could succeed: for a wrong address, key or model.
func Prepare(ctx context.Context, options Options) (*Session, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	c := newClient(options)
	var failure *Failure
	route, s := "v1/models", guessedScale
	if c.Model == "" {
		c.Model, failure = c.firstModel(ctx)
	}
	if failure == nil {
		route = c.route()
		s, failure = c.measureScale(ctx, options.Workload)
	}
	hopeless := []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case failure != nil && (route == "v1/models" || failure.Kind == "connect" || failure.Status != nil && slices.Contains(hopeless, *failure.Status)):
		return nil, c.explain(route, failure)
	}
	return &Session{client: c, dealer: newDealer(options.Workload, s), warmUp: failure}, nil
}

// Run runs each level in turn. If ctx ends, the report has what was done until then.
func (s *Session) Run(ctx context.Context) *Report {
	c := s.client
	defer c.http.CloseIdleConnections()
	report := &Report{Model: c.Model, Route: "/" + c.route(), Levels: []LevelReport{}}
	var runs []*levelRun
	for _, level := range c.Levels {
		r := &levelRun{client: c, dealer: s.dealer, level: level}
		r.drain = c.waitUntilDrained(ctx, func(waited time.Duration) { r.progress(Progress{Draining: true, Elapsed: waited}) })
		if ctx.Err() != nil {
			break
		}
		r.run(ctx)
		if r.drain.unknown == nil {
			r.after, _ = c.scrape(context.WithoutCancel(ctx)) // what it lacks stays unknown
		}
		runs = append(runs, r)
	}
	report.Interrupted = ctx.Err() != nil
	// vLLM and SGLang leave out a count of 0, so one answer that has it speaks for all.
	reportsCache := slices.ContainsFunc(runs, func(r *levelRun) bool {
		return slices.ContainsFunc(r.results, func(result Result) bool { return result.CachedTokens.Known })
	})
	for _, r := range runs {
		report.Levels = append(report.Levels, r.summarize(reportsCache))
	}
	report.Findings = s.findings(runs, report.Levels, reportsCache)
	return report
}

type levelRun struct {
	*client
	dealer *dealer
	level  Level
	drain  drain
	after  metrics
	began  time.Time

	mu              sync.Mutex
	started, failed int
	results         []Result
}

func (r *levelRun) progress(p Progress) {
	if p.Level = r.level; r.Progress != nil {
		r.Progress(p)
	}
}

func (r *levelRun) run(ctx context.Context) {
	r.began = time.Now()
	// Requests that are under way when this ends are waited for: leaving out the slowest would flatter.
	starting, stop := context.WithCancel(ctx)
	defer stop()
	if r.Duration > 0 {
		defer time.AfterFunc(r.Duration, stop).Stop()
	}
	var clients sync.WaitGroup
	for range r.level.Concurrency {
		clients.Go(func() {
			for starting.Err() == nil && r.claim(stop) {
				first := r.dealer.deal()
				if failed := r.converse(ctx, starting, stop, first, r.encode(first), nil); failed {
					sleep(starting, pauseAfterFailure)
				}
			}
		})
	}
	if r.level.Rate > 0 {
		clients.Go(func() { r.arrive(ctx, starting, stop, &clients) })
	}
	done := make(chan struct{})
	go func() {
		clients.Wait()
		close(done)
	}()
	for ticks := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-done:
			return
		case <-ticks:
			r.mu.Lock()
			p := Progress{Elapsed: time.Since(r.began), Done: len(r.results), Failed: r.failed, InFlight: r.started - len(r.results)}
			r.mu.Unlock()
			r.progress(p)
		}
	}
}

// arrive starts conversations as a Poisson process. Its schedule is fixed, so a
// request that we send late has that counted against it.
func (r *levelRun) arrive(ctx, starting context.Context, stop func(), clients *sync.WaitGroup) {
	random := rand.New(rand.NewPCG(2, 0))
	for due := r.began; r.Duration == 0 || due.Sub(r.began) < r.Duration; {
		first := r.dealer.deal()
		body, dueNow := r.encode(first), due
		if time.Until(due) > 0 && !sleep(starting, time.Until(due)) || ctx.Err() != nil || !r.claim(stop) {
			return
		}
		clients.Go(func() { r.converse(ctx, starting, stop, first, body, &dueNow) })
		due = due.Add(time.Duration(random.ExpFloat64() / r.level.Rate * float64(time.Second)))
	}
}

// claim reports whether one more request may start, and calls stop at the last.
func (r *levelRun) claim(stop func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	limit := maxRequests
	if r.Requests > 0 {
		limit = r.Requests
	}
	if r.started == limit {
		return false
	}
	if r.started++; r.started == limit {
		stop()
	}
	return true
}

// converse sends a request that has been claimed, and then any later turns.
func (r *levelRun) converse(ctx, starting context.Context, stop func(), turn request, body []byte, due *time.Time) (failed bool) {
	for {
		result := r.send(ctx, body, due)
		result.Level, result.Turn = r.level, turn.turn
		result.cold, result.repeated, result.intended, result.wanted = turn.cold, turn.repeated, turn.intended, turn.outputTokens
		next, goesOn := r.dealer.followUp(turn, &result)
		if r.keep(result); !goesOn {
			return result.Failure != nil
		}
		turn, body, due = next, r.encode(next), new(result.Due.Add(result.Ended+r.Workload.Pause))
		if !sleep(starting, time.Until(*due)) || !r.claim(stop) {
			return false
		}
	}
}

func (r *levelRun) keep(result Result) {
	result.text = ""
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.results = append(r.results, result); result.Failure != nil {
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
