package watch

import (
	"maps"
	"sync"

	"github.com/kernelight/kernelight/collector/internal/sink"
	"github.com/kernelight/kernelight/trace"
)

// relabeller is a Sink for one process that keeps its workers' labels current: the engine, role, replica and
// ranks. An engine names its ranks only some time after they start CUDA.
type relabeller struct {
	sink.Sink

	mu      sync.Mutex
	labels  trace.Worker // from the latest discovery
	workers map[int32]trace.Worker
}

// newRelabeller declares a process's first worker, and takes its labels as the current ones.
func newRelabeller(out sink.Sink, first trace.Worker) *relabeller {
	r := &relabeller{Sink: out, labels: first, workers: map[int32]trace.Worker{}}
	r.SetWorker(first)
	return r
}

// SetWorker passes the worker on with the current labels.
func (r *relabeller) SetWorker(w trace.Worker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sendWithLabels(w)
}

// sendWithLabels overwrites a worker's labels, remembers it and passes it on. The caller holds the lock.
func (r *relabeller) sendWithLabels(w trace.Worker) {
	w.Engine = r.labels.Engine
	w.Role = r.labels.Role
	w.Replica = r.labels.Replica
	w.Rank = r.labels.Rank
	w.Ranks = r.labels.Ranks
	w.WorldSize = r.labels.WorldSize
	r.workers[w.ID] = w
	r.Sink.SetWorker(w)
}

// relabel takes new labels. If they differ from the old ones, it declares each of the process's workers again.
func (r *relabeller) relabel(labels trace.Worker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.labels
	r.labels = labels
	sameServer := labels.Engine == old.Engine && labels.Role == old.Role && labels.Replica == old.Replica
	sameRanks := labels.Rank == old.Rank && maps.Equal(labels.Ranks, old.Ranks)
	if sameServer && sameRanks {
		return
	}
	for _, w := range r.workers {
		r.sendWithLabels(w)
	}
}
