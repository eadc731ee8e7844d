package rpc

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

// watchdog notices an agent that has gone silent. It counts its own ticks, not
// the clock, so that time spent suspended by Ctrl-Z is not held against the agent.
type watchdog struct{ ticks atomic.Int64 }

// allow starts the count again, with so much extra time.
func (w *watchdog) allow(extra time.Duration) { w.ticks.Store(-int64(extra / time.Second)) }

func (w *watchdog) pause() { w.ticks.Store(math.MinInt64) }

func (w *watchdog) run(ctx context.Context, bark func()) {
	for w.ticks.Add(1) <= int64(silenceLimit/time.Second) {
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return
		}
	}
	bark()
}
