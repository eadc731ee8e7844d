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
	atStart float64
	known   bool
}

func newStepCounter(ctx context.Context, client engineClient) stepCounter {
	counter := stepCounter{client: client}
	counter.atStart, counter.known = counter.read(ctx)
	return counter
}

func (c stepCounter) read(ctx context.Context) (steps float64, known bool) {
	page, err := c.client.get(ctx, "metrics")
	if err != nil {
		return 0, false
	}
	return scrape.Steps(page)
}

// wait returns when the engine has run the steps, or ctx has ended. A limit of 0 is never reached.
func (c stepCounter) wait(ctx context.Context, limit int) {
	// Hanging up loses the connection, so a request under way gets a moment to finish.
	const interval, grace = 250 * time.Millisecond, time.Second
	requests, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, hangUp) })()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		steps, known := c.read(requests)
		if limit > 0 && known && c.known && steps-c.atStart >= float64(limit) {
			return
		}
	}
}
