package collector

import (
	"context"
	"time"

	"github.com/kernelight/kernelight/collector/internal/scrape"
)

// stepCounter follows vLLM's steps through its metrics. vLLM can also stop by itself after max_iterations,
// but it then exports inside a step, and kills an engine whose step takes 300 s. No such limit applies to /stop_profile.
//
// The requests also keep the pinned client's connection from falling idle.
type stepCounter struct {
	client  engineClient
	atStart map[string]float64 // by data-parallel engine
}

func newStepCounter(ctx context.Context, client engineClient) stepCounter {
	counter := stepCounter{client: client}
	counter.atStart = counter.read(ctx)
	return counter
}

func (c stepCounter) read(ctx context.Context) map[string]float64 {
	page, err := c.client.get(ctx, "metrics")
	if err != nil {
		return nil
	}
	return scrape.Steps(page)
}

// ofBusiest returns the most steps that any engine has run since the start. Each exports its own.
func (c stepCounter) ofBusiest(now map[string]float64) (steps float64) {
	for engine, before := range c.atStart {
		steps = max(steps, now[engine]-before)
	}
	return steps
}

// wait returns when an engine has run the steps, or ctx has ended. A limit of 0 is never reached.
func (c stepCounter) wait(ctx context.Context, limit int) {
	const interval = 250 * time.Millisecond
	// Cancelling a request closes the connection that the stop must use, so one under way gets time to finish.
	requests, cancel := withGracePeriod(ctx, time.Second)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		steps := c.ofBusiest(c.read(requests))
		if limit > 0 && steps >= float64(limit) {
			return
		}
	}
}
