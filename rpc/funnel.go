package rpc

import (
	"sync"

	"github.com/kernelight/kernelight/trace"
)

const (
	funnelRows     = 1 << 15
	funnelTextSize = 32 << 20 // before repeats are folded; keeps a message under its limit
)

// funnel gathers all workers' events into one batch, so that they share
// dictionaries. When it is full the readers wait, and the workers, which never
// do, drop and count what they cannot hold.
type funnel struct {
	full chan struct{}

	mu       sync.Mutex
	hasRoom  sync.Cond
	batch    *trace.Batch
	textSize int
	warnings []trace.Warning
	closed   bool
}

func newFunnel() *funnel {
	f := &funnel{full: make(chan struct{}, 1), batch: new(trace.Batch)}
	f.hasRoom.L = &f.mu
	return f
}

func (f *funnel) add(event *trace.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for !f.closed && (f.batch.Len() >= funnelRows || f.textSize >= funnelTextSize) {
		select {
		case f.full <- struct{}{}:
		default:
		}
		f.hasRoom.Wait()
	}
	if !f.closed {
		f.batch.Append(event)
		f.textSize += len(event.Name) + len(event.Attributes)
	}
}

func (f *funnel) warn(warning trace.Warning) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.warnings = append(f.warnings, warning)
}

// exchange takes what has gathered, in return for a batch to reuse.
func (f *funnel) exchange(used *trace.Batch) (*trace.Batch, []trace.Warning) {
	used.Reset()
	f.mu.Lock()
	defer f.mu.Unlock()
	batch, warnings := f.batch, f.warnings
	f.batch, f.textSize, f.warnings = used, 0, nil
	f.hasRoom.Broadcast()
	return batch, warnings
}

func (f *funnel) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.hasRoom.Broadcast()
}
