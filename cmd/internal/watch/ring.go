package watch

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

const (
	// ringEvents bounds the ring, and the time that a save takes, however busy the workers are.
	ringEvents   = 20_000_000
	ringWarnings = 1024
)

// ring is the latest events, on disk, and what is known of their workers.
type ring struct {
	*spool

	mu       sync.Mutex
	workers  map[int32]*member
	warnings map[trace.Warning]time.Time // when each was last given
}

type member struct {
	trace.Worker
	// worked is when its latest device work arrived, and workedUntil when that ended.
	worked      time.Time
	workedUntil int64
	left        time.Time
	drops       []drop
}

type drop struct {
	at      time.Time
	records int64
}

func newRing(events *spool) *ring {
	return &ring{spool: events, workers: map[int32]*member{}, warnings: map[trace.Warning]time.Time{}}
}

func (r *ring) setWorker(w trace.Worker) (isNew bool) {
	_ = r.update(func(writer *trace.Writer) error { // The next write meets the same error.
		writer.SetWorker(w)
		return nil
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	m, seen := r.workers[w.ID]
	if !seen {
		m = &member{}
		r.workers[w.ID] = m
	}
	if w.Dropped > m.Dropped {
		m.drops = append(m.drops, drop{time.Now(), w.Dropped - m.Dropped})
	}
	m.Worker = w
	return !seen
}

func (r *ring) write(batch *trace.Batch) error {
	now := time.Now()
	r.mu.Lock()
	var m *member
	for row, kind := range batch.Kind {
		if !kind.OnDevice() {
			continue
		}
		if m == nil || m.ID != batch.Worker[row] {
			m = r.workers[batch.Worker[row]]
		}
		if m != nil {
			m.worked, m.workedUntil = now, max(m.workedUntil, batch.Start[row]+batch.Duration[row])
		}
	}
	r.mu.Unlock()
	return r.update(func(writer *trace.Writer) error { return writer.Write(batch) })
}

func (r *ring) warn(warning trace.Warning) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, seen := r.warnings[warning]; seen || len(r.warnings) < ringWarnings {
		r.warnings[warning] = time.Now()
	}
}

func (r *ring) gone(worker int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.workers[worker]; m != nil && m.left.IsZero() {
		m.left = time.Now()
	}
}

// living returns copies of the workers that have not gone, by their ids.
func (r *ring) living() map[int32]member {
	r.mu.Lock()
	defer r.mu.Unlock()
	living := map[int32]member{}
	for id, m := range r.workers {
		if m.left.IsZero() {
			living[id] = member{Worker: m.Worker, worked: m.worked, workedUntil: m.workedUntil}
		}
	}
	return living
}

// withRecent forgets what is too old, and calls use with the rest.
func (r *ring) withRecent(use func(*trace.Reader)) {
	oldest := time.Now().Add(-r.age)
	var forgotten []int32
	r.mu.Lock()
	// Missing counters are noted only once.
	maps.DeleteFunc(
		r.warnings,
		func(w trace.Warning, given time.Time) bool { return given.Before(oldest) && w.ID != counter.MissingID },
	)
	for id, m := range r.workers {
		m.drops = slices.DeleteFunc(m.drops, func(d drop) bool { return d.at.Before(oldest) })
		if !m.left.IsZero() && m.left.Before(oldest.Add(-time.Minute)) {
			delete(r.workers, id)
			forgotten = append(forgotten, id)
		}
	}
	r.mu.Unlock()
	_ = r.update(func(writer *trace.Writer) error { // The next write meets the same error.
		for _, id := range forgotten {
			writer.Forget(id)
		}
		return nil
	})
	r.read(use)
}

// since returns the workers and warnings of a trace that begins at a moment.
func (r *ring) since(moment time.Time) (workers []trace.Worker, warnings []trace.Warning) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.workers {
		if !m.left.IsZero() && m.left.Before(moment) {
			continue
		}
		w := m.Worker
		w.Dropped = 0
		for _, d := range m.drops {
			if d.at.After(moment) {
				w.Dropped += d.records
			}
		}
		workers = append(workers, w)
	}
	for warning, given := range r.warnings {
		if given.After(moment) || warning.ID == counter.MissingID {
			warnings = append(warnings, warning)
		}
	}
	return workers, warnings
}
