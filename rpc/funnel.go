package rpc

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kernelight/kernelight/trace"
)

const (
	funnelRows     = 1 << 13  // a message then fits a processor's cache, and gRPC's pools
	funnelTextSize = 32 << 20 // before repeats are folded; keeps a message under its limit
	funnelLogSize  = 4 << 20
)

// funnel is the collector.Sink of a capture. It gathers all workers' events into
// one batch, so that they share dictionaries. When it is full the readers wait,
// and the workers, which never do, drop and count what they cannot hold.
type funnel struct {
	full      chan struct{}
	workerIDs atomic.Int32

	mu       sync.Mutex
	hasRoom  sync.Cond
	batch    *trace.Batch
	textSize int
	logSize  int
	news     update
	closed   bool
}

func newFunnel() *funnel {
	f := &funnel{full: make(chan struct{}, 1), batch: new(trace.Batch)}
	f.hasRoom.L = &f.mu
	return f
}

func (f *funnel) NewWorkerID() int32 { return f.workerIDs.Add(1) - 1 }

func (f *funnel) Add(event *trace.Event) {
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
		f.textSize += len(event.Name) + len(event.Attributes) + len(event.Stack)
	}
}

func (f *funnel) SetWorker(worker trace.Worker) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.news.Workers = append(
		slices.DeleteFunc(f.news.Workers, func(w trace.Worker) bool { return w.ID == worker.ID }),
		worker,
	)
}

func (f *funnel) Warn(warning trace.Warning) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.news.Warnings = append(f.news.Warnings, warning)
}

func (f *funnel) SetStatus(status string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.news.Status = status
}

func (f *funnel) gone(worker int32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.news.Gone = append(f.news.Gone, worker)
}

func (f *funnel) log(name string, text []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.logSize += len(text)
	if f.logSize > funnelLogSize {
		return
	}
	if f.news.Logs == nil {
		f.news.Logs = map[string][]byte{}
	}
	f.news.Logs[name] = append(f.news.Logs[name], text...)
}

// exchange takes what has gathered, in return for a batch to reuse.
func (f *funnel) exchange(used *trace.Batch) (*trace.Batch, update) {
	used.Reset()
	f.mu.Lock()
	defer f.mu.Unlock()
	batch, news := f.batch, f.news
	f.batch, f.textSize, f.logSize, f.news = used, 0, 0, update{Status: news.Status}
	f.hasRoom.Broadcast()
	return batch, news
}

// close lets the readers run to their ends, discarding what they add.
func (f *funnel) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.hasRoom.Broadcast()
}
