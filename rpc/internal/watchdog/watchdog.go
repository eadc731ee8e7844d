// Package watchdog notices a far side that has gone silent.
package watchdog

import (
	"context"
	"sync/atomic"
	"time"
)

const tick = 100 * time.Millisecond

// Watchdog counts its own ticks, not the clock, so that time spent suspended by
// Ctrl-Z is not held against the far side.
type Watchdog struct {
	ticks atomic.Int64
	holds atomic.Int32
}

// Reset starts the count again, with so much extra time.
func (d *Watchdog) Reset(extra time.Duration) { d.ticks.Store(-int64(extra / tick)) }

// Pause stops the count while the delay is on our side.
func (d *Watchdog) Pause() (release func()) {
	d.holds.Add(1)
	return func() { d.holds.Add(-1) }
}

// IsPaused reports whether the count is stopped.
func (d *Watchdog) IsPaused() bool { return d.holds.Load() > 0 }

// Run barks once if the count passes the limit before ctx ends.
func (d *Watchdog) Run(ctx context.Context, limit time.Duration, bark func()) {
	for d.IsPaused() || d.ticks.Add(1) <= int64(limit/tick) {
		select {
		case <-time.After(tick):
		case <-ctx.Done():
			return
		}
	}
	bark()
}
