// Package watchdog notices when a remote program has been silent for too long.
package watchdog

import (
	"context"
	"io"
	"sync/atomic"
	"time"
)

const tick = 100 * time.Millisecond

// Watchdog measures how long it has been since it was last reset. It counts its own ticks and does not read the
// clock, so that time spent suspended by Ctrl-Z is not held against the remote program. The zero value is ready to use.
type Watchdog struct {
	ticks  atomic.Int64
	pauses atomic.Int32
}

// Reset starts the count again, and allows extra time on top of the limit.
func (w *Watchdog) Reset(extra time.Duration) { w.ticks.Store(-int64(extra / tick)) }

// Pause stops the count until resume is called. It is for delays on our own side. Pauses may overlap.
func (w *Watchdog) Pause() (resume func()) {
	w.pauses.Add(1)
	return func() { w.pauses.Add(-1) }
}

// IsPaused reports whether the count is stopped.
func (w *Watchdog) IsPaused() bool { return w.pauses.Load() > 0 }

// Run counts until ctx ends. If the count passes the limit first, it calls onTimeout and returns.
func (w *Watchdog) Run(ctx context.Context, limit time.Duration, onTimeout func()) {
	for w.IsPaused() || w.ticks.Add(1) <= int64(limit/tick) {
		select {
		case <-time.After(tick):
		case <-ctx.Done():
			return
		}
	}
	onTimeout()
}

// KeepAliveReader returns a reader that resets the watchdog after each read, so that a long download does not time out.
func (w *Watchdog) KeepAliveReader(source io.Reader) io.Reader { return keepAliveReader{source, w} }

// keepAliveReader resets the watchdog after each read.
type keepAliveReader struct {
	source   io.Reader
	watchdog *Watchdog
}

func (r keepAliveReader) Read(into []byte) (int, error) {
	defer r.watchdog.Reset(0)
	return r.source.Read(into)
}
