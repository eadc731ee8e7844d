package profiler

import (
	"context"
	"time"

	"github.com/kernelight/kernelight/internal/engines"
)

// stepCounter counts vLLM's steps by polling its metrics, so that the profile can be stopped at a step limit.
// vLLM can also stop by itself after max_iterations. But it then exports inside a step, and kills an engine
// whose step takes 300 s. No such limit applies to /stop_profile.
//
// The polling also keeps the client's single connection from falling idle.
type stepCounter struct {
	client  client
	atStart map[string]float64 // by data-parallel replica
}

// newStepCounter starts counting from the steps that the engine has run so far.
func newStepCounter(ctx context.Context, client client) stepCounter {
	counter := stepCounter{client: client}
	counter.atStart = counter.readTotals(ctx)
	return counter
}

// readTotals returns the steps that each replica has run since its launch, or nil if /metrics cannot be read.
func (c stepCounter) readTotals(ctx context.Context) map[string]float64 {
	page, err := c.client.get(ctx, "metrics")
	if err != nil {
		return nil
	}
	return engines.StepsByReplica(page)
}

// maxSinceStart returns the most steps that any one replica has run since the start. Each exports its own.
func (c stepCounter) maxSinceStart(totals map[string]float64) (steps float64) {
	for replica, before := range c.atStart {
		steps = max(steps, totals[replica]-before)
	}
	return steps
}

// waitFor returns when a replica has run limit steps, or when ctx ends. A limit of 0 is never reached.
func (c stepCounter) waitFor(ctx context.Context, limit int, interval time.Duration) {
	// Cancelling a request closes the connection that the stop must use, so one under way gets time to finish.
	requestCtx, cancel := withGracePeriod(ctx, time.Second)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		steps := c.maxSinceStart(c.readTotals(requestCtx))
		if limit > 0 && steps >= float64(limit) {
			return
		}
	}
}
