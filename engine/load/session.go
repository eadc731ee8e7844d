package load

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"
)

// Session is a benchmark that is ready to run: its server has answered, and its tokenizer has been measured.
type Session struct {
	client        *client
	scale         tokenScale
	warmUpFailure *Failure
	// earlierDrainWait is how long the server stayed busy before the warm-up. The first level does not wait that again.
	earlierDrainWait time.Duration
	// promptsSent is the largest number of the user's prompts that any level has taken.
	promptsSent int
}

// Prepare finds the model, waits for the server to drain, and warms it up.
// It fails if no request could succeed, as with a wrong address, key or model.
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
			return nil, c.fatalError(modelsRoute, failure)
		}
	}
	// Queued behind an earlier run's requests, the warm-up would seem to hang for no reason.
	drain := c.waitUntilDrained(ctx, c.Levels[0], c.DrainTimeout)
	if drain.activeRequests() > 0 {
		s.earlierDrainWait = drain.waited
	}
	c.withProgress(warmingUp, func() { s.scale, s.warmUpFailure = c.measureScale(ctx, options.Workload) })
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if s.warmUpFailure != nil && affectsEveryRequest(s.warmUpFailure) {
		return nil, c.fatalError(c.route(), s.warmUpFailure)
	}
	return s, nil
}

// affectsEveryRequest reports whether a failure shows that the address, the key, the route or the model is wrong.
func affectsEveryRequest(failure *Failure) bool {
	switch failure.status() {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed:
		return true
	}
	return failure.Kind == failedToConnect
}

// Run runs each level in turn. If ctx ends, the report has what was done until then.
func (s *Session) Run(ctx context.Context) *Report {
	c := s.client
	defer c.http.CloseIdleConnections()
	var runs []*levelRun
	for _, level := range c.Levels {
		run := s.runLevel(ctx, level)
		if run == nil {
			break
		}
		if ctx.Err() == nil && c.Disturbed != nil && c.Disturbed(ctx, level) {
			run = cmp.Or(s.runLevel(ctx, level), run)
		}
		runs = append(runs, run)
	}
	report := &Report{Model: c.Model, Route: "/" + c.route(), Interrupted: ctx.Err() != nil, Levels: []LevelReport{}}
	// vLLM and SGLang leave out a cached count of 0, so one answer with a count shows that the server reports them.
	reportsCache := slices.ContainsFunc(runs, func(r *levelRun) bool {
		return slices.ContainsFunc(r.results, func(result Result) bool { return result.CachedTokens.Known })
	})
	for _, run := range runs {
		run.reportsCache = reportsCache
		report.Levels = append(report.Levels, run.summarize())
	}
	report.Findings = s.findings(runs, report.Levels)
	return report
}

// runLevel waits for the server to drain, and runs one level. It returns nil if ctx ends before the level begins.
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

// withProgress runs work, and meanwhile passes the state to Options.Progress ten times a second.
func (c *client) withProgress(state func() Progress, work func()) {
	began := time.Now()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	ticks := time.Tick(100 * time.Millisecond)
	for {
		select {
		case <-done:
			return
		case <-ticks:
			if c.Progress != nil {
				progress := state()
				progress.Elapsed = time.Since(began)
				c.Progress(progress)
			}
		}
	}
}
