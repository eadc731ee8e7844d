package collector

import (
	"maps"
	"sync"

	"github.com/kernelight/kernelight/trace"
)

// relabeller keeps a process's workers in their latest place. An engine names its ranks only some time after they start CUDA.
type relabeller struct {
	Sink

	mu      sync.Mutex
	latest  trace.Worker
	workers map[int32]trace.Worker
}

func newRelabeller(sink Sink, first trace.Worker) *relabeller {
	r := &relabeller{Sink: sink, latest: first, workers: map[int32]trace.Worker{}}
	r.SetWorker(first)
	return r
}

func (r *relabeller) SetWorker(w trace.Worker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.send(w)
}

func (r *relabeller) send(w trace.Worker) {
	w.Engine, w.Role, w.Replica, w.Rank, w.Ranks, w.WorldSize = r.latest.Engine, r.latest.Role, r.latest.Replica, r.latest.Rank, r.latest.Ranks, r.latest.WorldSize
	r.workers[w.ID] = w
	r.Sink.SetWorker(w)
}

func (r *relabeller) relabel(now trace.Worker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.latest
	r.latest = now
	if now.Engine == before.Engine && now.Role == before.Role && now.Replica == before.Replica &&
		now.Rank == before.Rank &&
		maps.Equal(now.Ranks, before.Ranks) {
		return
	}
	for _, w := range r.workers {
		r.send(w)
	}
}
