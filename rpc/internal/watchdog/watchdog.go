// Package watchdog notices a far side that has gone silent.
package watchdog

import (
	"context"
	"sync/atomic"
	"time"
)

const tick = 100 * time.Millisecond

// Dog counts its own ticks, not the clock, so that time spent suspended by
// Ctrl-Z is not held against the far side.
type Dog struct {
	ticks atomic.Int64
	holds atomic.Int32
}

// Allow starts the count again, with so much extra time.
func (d *Dog) Allow(extra time.Duration) { d.ticks.Store(-int64(extra / tick)) }

// Hold stops the count while the delay is on our side.
func (d *Dog) Hold() (release func()) {
	d.holds.Add(1)
	return func() { d.holds.Add(-1) }
}

// Held reports whether the count is stopped.
func (d *Dog) Held() bool { return d.holds.Load() > 0 }

// Run barks once if the count passes the limit before ctx ends.
func (d *Dog) Run(ctx context.Context, limit time.Duration, bark func()) {
	for d.Held() || d.ticks.Add(1) <= int64(limit/tick) {
		select {
		case <-time.After(tick):
		case <-ctx.Done():
			return
		}
	}
	bark()
}
