package agent

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kernelight/kernelight/rpc/internal/wire"
	"github.com/kernelight/kernelight/trace"
)

const (
	// maxBatchRows keeps a message small enough for a processor's cache, and for gRPC's buffer pools.
	maxBatchRows = 1 << 13
	// maxBatchTextSize keeps a message under wire.MaxMessageSize. It counts repeated strings each time.
	maxBatchTextSize = 32 << 20
	// maxBatchLogSize is the most log text that one batch carries. The rest is dropped.
	maxBatchLogSize = 4 << 20
)

// batchBuffer is the collector.Sink of a capture. It gathers all workers' events into one batch, so that they share
// dictionaries. When it is full, the goroutines that read from workers wait. The workers themselves never wait:
// they drop and count what they cannot hold.
type batchBuffer struct {
	// full is signalled when the batch must be sent before anything more can be added.
	full         chan struct{}
	nextWorkerID atomic.Int32

	mu       sync.Mutex
	hasRoom  sync.Cond
	batch    *trace.Batch
	textSize int
	logSize  int
	metadata wire.Metadata
	closed   bool
}

func newBatchBuffer() *batchBuffer {
	b := &batchBuffer{full: make(chan struct{}, 1), batch: new(trace.Batch)}
	b.hasRoom.L = &b.mu
	return b
}

// NewWorkerID returns the next unused worker id, from 0.
func (b *batchBuffer) NewWorkerID() int32 { return b.nextWorkerID.Add(1) - 1 }

// Add copies an event into the batch. It blocks while the batch is full.
func (b *batchBuffer) Add(event *trace.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.closed && (b.batch.Len() >= maxBatchRows || b.textSize >= maxBatchTextSize) {
		select {
		case b.full <- struct{}{}:
		default:
		}
		b.hasRoom.Wait()
	}
	if !b.closed {
		b.batch.Append(event)
		b.textSize += len(event.Name) + len(event.Attributes) + len(event.Stack)
	}
}

// SetWorker queues a worker's description for the next batch, in place of any that is already queued.
func (b *batchBuffer) SetWorker(worker trace.Worker) {
	b.mu.Lock()
	defer b.mu.Unlock()
	others := slices.DeleteFunc(b.metadata.Workers, func(w trace.Worker) bool { return w.ID == worker.ID })
	others = append(others, worker)
	b.metadata.Workers = others
}

// Warn queues a warning for the next batch.
func (b *batchBuffer) Warn(warning trace.Warning) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.metadata.Warnings = append(b.metadata.Warnings, warning)
}

// SetStatus sets the status that every batch carries from now on.
func (b *batchBuffer) SetStatus(status string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.metadata.Status = status
}

// markExited tells the client, with the next batch, that a worker has exited.
func (b *batchBuffer) markExited(worker int32) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.metadata.Gone = append(b.metadata.Gone, worker)
}

// addLog queues new text of a log for the next batch, unless that would exceed maxBatchLogSize.
func (b *batchBuffer) addLog(name string, text []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.logSize += len(text)
	if b.logSize > maxBatchLogSize {
		return
	}
	if b.metadata.Logs == nil {
		b.metadata.Logs = map[string][]byte{}
	}
	b.metadata.Logs[name] = append(b.metadata.Logs[name], text...)
}

// swap returns the gathered batch and its metadata, and reuses the given batch for the events that follow.
func (b *batchBuffer) swap(spare *trace.Batch) (*trace.Batch, wire.Metadata) {
	spare.Reset()
	b.mu.Lock()
	defer b.mu.Unlock()
	batch, metadata := b.batch, b.metadata
	b.batch = spare
	b.metadata = wire.Metadata{Status: metadata.Status}
	b.textSize = 0
	b.logSize = 0
	b.hasRoom.Broadcast()
	return batch, metadata
}

// close makes Add discard its events and never block, so that the readers of the workers can finish.
func (b *batchBuffer) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.hasRoom.Broadcast()
}
