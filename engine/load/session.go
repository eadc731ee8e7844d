package load

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"
)

// Session is a server that has answered, and whose tokenizer has been gauged.
type Session struct {
	client        *client
	scale         tokenScale
	warmUpFailure *Failure
	// earlierDrainWait is how long the server stayed busy before the warm-up. The first level does not wait again.
	earlierDrainWait time.Duration
	promptsSent      int // the most of the user's that a level has taken
}

// Prepare fails if no request could succeed: for a wrong address, key or model.
func Prepare(ctx context.Context, options Options) (*Session, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	c := newClient(options)
	s := &Session{client: c}
	warmingUp := func() Progress { return Progress{Level: c.Levels[0], WarmingUp: true} }
	if c.Model == "" {
		var failure *Failure
		c.withProgress(warmingUp, func() { c.Model, failure = c.firstModel(ctx) })
		if failure != nil && ctx.Err() == nil {
			return nil, c.fatalError("v1/models", failure)
		}
	}
	// Behind an earlier run's requests, the warm-up would hang with no cause given.
	if d := c.waitUntilDrained(ctx, c.Levels[0], c.DrainTimeout); d.activeRequests() > 0 {
		s.earlierDrainWait = d.waited
	}
	c.withProgress(warmingUp, func() { s.scale, s.warmUpFailure = c.measureScale(ctx, options.Workload) })
	hopeless := []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed}
	switch failure := s.warmUpFailure; {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case failure != nil && (failure.Kind == "connect" || slices.Contains(hopeless, failure.status())):
		return nil, c.fatalError(c.route(), failure)
	}
	return s, nil
}

// Run runs each level in turn. If ctx ends, the report has what was done until then.
func (s *Session) Run(ctx context.Context) *Report {
	c := s.client
	defer c.http.CloseIdleConnections()
	report := &Report{Model: c.Model, Route: "/" + c.route(), Levels: []LevelReport{}}
	var runs []*levelRun
	for _, level := range c.Levels {
		r := s.runLevel(ctx, level)
		if r == nil {
			break
		}
		if ctx.Err() == nil && c.Disturbed != nil && c.Disturbed(ctx, level) {
			r = cmp.Or(s.runLevel(ctx, level), r)
		}
		runs = append(runs, r)
	}
	report.Interrupted = ctx.Err() != nil
	// vLLM and SGLang leave out a count of 0, so one answer that has it speaks for all.
	reportsCache := slices.ContainsFunc(runs, func(r *levelRun) bool {
		return slices.ContainsFunc(r.results, func(result Result) bool { return result.CachedTokens.Known })
	})
	for _, r := range runs {
		r.reportsCache = reportsCache
		report.Levels = append(report.Levels, r.summarize())
	}
	report.Findings = s.findings(runs, report.Levels)
	return report
}

// runLevel returns nil if ctx ends before the level begins.
func (s *Session) runLevel(ctx context.Context, level Level) *levelRun {
	c := s.client
	r := &levelRun{client: c, generator: newRequestGenerator(c.Workload, s.scale, s.promptsSent), level: level}
	r.drain = c.waitUntilDrained(ctx, level, c.DrainTimeout-s.earlierDrainWait)
	if ctx.Err() != nil {
		return nil
	}
	r.drain.waited += s.earlierDrainWait
	r.run(ctx)
	if r.drain.metrics != nil {
		r.metricsAfter = c.scrapeAfterLevel(ctx)
	}
	s.earlierDrainWait = 0
	s.promptsSent = max(s.promptsSent, r.generator.promptsTaken)
	return r
}

// withProgress reports progress for as long as work takes.
func (c *client) withProgress(state func() Progress, work func()) {
	began, done := time.Now(), make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for ticks := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-done:
			return
		case <-ticks:
			if c.Progress != nil {
				p := state()
				p.Elapsed = time.Since(began)
				c.Progress(p)
			}
		}
	}
}
