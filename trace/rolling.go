package trace

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/kernelight/kernelight/internal/scratch"
)

const (
	// maxRollingWarnings bounds the memory of a recording that runs for weeks.
	maxRollingWarnings = 1024
	// exitedWorkerGrace keeps a worker's description for a while after its events should have expired, because a
	// segment's age counts from when it was stored.
	exitedWorkerGrace = time.Minute
)

// RollingOptions says how much a Rolling trace keeps, and what it does when its disk fails.
type RollingOptions struct {
	// MaxAge and MaxEvents bound the events that are kept. Events expire a whole segment at a time.
	MaxAge    time.Duration
	MaxEvents int64
	// LastingWarnings lists the ids of warnings that never expire, because they are given only once.
	LastingWarnings []string
	// FallbackDir, if set, is a directory to which the events move when the temporary directory cannot be written.
	FallbackDir string
	// OnDiskFailure, if set, is called with a sentence for the user when the events have moved to FallbackDir, and
	// when they cannot be written there either. It must not call the Rolling trace.
	OnDiskFailure func(summary string)
}

// Rolling is a trace of a live recording that keeps only the latest events, in the system's temporary directory.
// Workers may join and leave while it is written. It is safe for concurrent use. It is not a stable API.
type Rolling struct {
	options RollingOptions

	// diskMu guards the next three fields. It is held for writing only while the events move to FallbackDir, and for
	// reading by each write and each open snapshot.
	diskMu   sync.RWMutex
	writer   *Writer
	hasMoved bool
	failure  error // It is set once there is no directory left to move to.

	mu       sync.Mutex
	maxAge   time.Duration
	workers  map[int32]*rollingWorker
	warnings map[Warning]time.Time // It holds when each warning was last given.
}

// ActiveWorker is a worker of a Rolling trace that has not exited, with its latest device work.
type ActiveWorker struct {
	Worker
	// LastWorkArrived is when its latest device event was written. It is zero if none has been.
	LastWorkArrived time.Time
	// LastWorkEndNS is the latest end of any of its device events, or 0.
	LastWorkEndNS int64
}

// rollingWorker is all that a Rolling trace remembers of a worker.
type rollingWorker struct {
	ActiveWorker
	exitedAt time.Time // It is zero while the worker runs.
	drops    []droppedRecords
}

// droppedRecords is one increase in a worker's count of dropped records.
type droppedRecords struct {
	at    time.Time
	count int64
}

func (w *rollingWorker) exitedBefore(moment time.Time) bool {
	return !w.exitedAt.IsZero() && w.exitedAt.Before(moment)
}

// NewRolling starts an empty rolling trace. The caller must close it.
func NewRolling(options RollingOptions) (*Rolling, error) {
	dir, err := scratch.Temp("rolling")
	if err != nil {
		return nil, fmt.Errorf("cannot keep the latest events (set TMPDIR to a writable directory): %w", err)
	}
	if options.OnDiskFailure == nil {
		options.OnDiskFailure = func(string) {}
	}
	return &Rolling{
		options:  options,
		writer:   newWriter("the latest events to "+os.TempDir(), dir, fastCodec),
		maxAge:   options.MaxAge,
		workers:  map[int32]*rollingWorker{},
		warnings: map[Warning]time.Time{},
	}, nil
}

// Close deletes the trace's files. No other call may overlap it or follow it.
func (r *Rolling) Close() { r.writer.Abort() }

// SetMaxAge replaces RollingOptions.MaxAge from now on.
func (r *Rolling) SetMaxAge(age time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.maxAge = age
}

// SetWorker adds a worker, or updates the one with the same ID. It reports whether the worker is new.
func (r *Rolling) SetWorker(worker Worker) (isNew bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known, exists := r.workers[worker.ID]
	if !exists {
		known = &rollingWorker{}
		r.workers[worker.ID] = known
	}
	if worker.Dropped > known.Dropped {
		known.drops = append(known.drops, droppedRecords{time.Now(), worker.Dropped - known.Dropped})
	}
	known.Worker = worker
	return !exists
}

// MarkExited records that a worker has exited or can no longer be reached. Its events stay until they expire.
func (r *Rolling) MarkExited(id int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if worker := r.workers[id]; worker != nil && worker.exitedAt.IsZero() {
		worker.exitedAt = time.Now()
	}
}

// ActiveWorkers returns the workers that have not exited, by ID.
func (r *Rolling) ActiveWorkers() map[int32]ActiveWorker {
	r.mu.Lock()
	defer r.mu.Unlock()
	active := map[int32]ActiveWorker{}
	for id, worker := range r.workers {
		if worker.exitedAt.IsZero() {
			active[id] = worker.ActiveWorker
		}
	}
	return active
}

// Warn stores a warning, which expires as events do. Giving the same warning again renews it.
func (r *Rolling) Warn(warning Warning) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, exists := r.warnings[warning]; exists || len(r.warnings) < maxRollingWarnings {
		r.warnings[warning] = time.Now()
	}
}

// Write copies a batch's events into the trace. Its error wraps ErrWrite if no directory can take them.
func (r *Rolling) Write(batch *Batch) error {
	r.noteDeviceWork(batch)
	return r.withWriter(func(writer *Writer) error { return writer.Write(batch) })
}

// noteDeviceWork updates the time of the latest device work of each worker that has some in the batch.
func (r *Rolling) noteDeviceWork(batch *Batch) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	var worker *rollingWorker
	for row, kind := range batch.Kind {
		if !kind.OnDevice() {
			continue
		}
		if worker == nil || worker.ID != batch.Worker[row] {
			worker = r.workers[batch.Worker[row]]
		}
		if worker != nil {
			worker.LastWorkArrived = now
			worker.LastWorkEndNS = max(worker.LastWorkEndNS, batch.Start[row]+batch.Duration[row])
		}
	}
}

// Snapshot deletes what has expired, and returns a reader of the rest. Nothing else deletes events, so call it
// every few seconds. The reader's events stay on disk until it is closed. It works even after a write has failed.
//
// A move to FallbackDir waits for all snapshots to be closed, and blocks writing meanwhile. So with that option,
// close a snapshot soon, and do not call Write or Snapshot while holding it.
func (r *Rolling) Snapshot() *Reader {
	_ = r.withWriter((*Writer).drain) // The next Write returns the same error.
	cutoff := r.expiryCutoff()
	r.diskMu.RLock()
	store := r.writer.store
	segments := store.expireAndRetain(cutoff, r.options.MaxEvents)
	// The workers are listed after the segments, so that one that has just joined is not left without a description.
	reader := newReader(store.dir, r.expireMetadata(cutoff), segments)
	reader.onClose = sync.OnceValue(func() error {
		store.release(segments)
		r.diskMu.RUnlock()
		return nil
	})
	return reader
}

// expiryCutoff returns the time before which events and warnings have expired.
func (r *Rolling) expiryCutoff() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Now().Add(-r.maxAge)
}

// expireMetadata forgets the warnings from before cutoff, and the workers that exited well before it.
// It returns a manifest of what remains.
func (r *Rolling) expireMetadata(cutoff time.Time) (m manifest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	m.Complete = true // The end of the trace is not lost. It is still to come.
	m.Warnings = r.warningsSince(cutoff)
	maps.DeleteFunc(r.warnings, func(warning Warning, _ time.Time) bool { return !r.isCurrent(warning, cutoff) })
	for id, worker := range r.workers {
		if worker.exitedBefore(cutoff.Add(-exitedWorkerGrace)) {
			delete(r.workers, id)
			continue
		}
		worker.drops = slices.DeleteFunc(worker.drops, func(d droppedRecords) bool { return d.at.Before(cutoff) })
		m.Workers = append(m.Workers, worker.Worker)
	}
	return m
}

// isCurrent reports whether a stored warning applies to the time from start on. The caller holds r.mu.
func (r *Rolling) isCurrent(warning Warning, start time.Time) bool {
	return r.warnings[warning].After(start) || slices.Contains(r.options.LastingWarnings, warning.ID)
}

// warningsSince returns the warnings that apply from start on, sorted by message. The caller holds r.mu.
func (r *Rolling) warningsSince(start time.Time) (warnings []Warning) {
	for warning := range r.warnings {
		if r.isCurrent(warning, start) {
			warnings = append(warnings, warning)
		}
	}
	slices.SortFunc(warnings, func(a, b Warning) int { return cmp.Compare(a.Message, b.Message) })
	return warnings
}

// MetadataSince returns the workers and warnings for a copy of the trace that begins at start.
// Each worker's Dropped counts only the records that were lost since then.
func (r *Rolling) MetadataSince(start time.Time) (workers []Worker, warnings []Warning) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, known := range r.workers {
		if known.exitedBefore(start) {
			continue
		}
		worker := known.Worker
		worker.Dropped = 0
		for _, drop := range known.drops {
			if drop.at.After(start) {
				worker.Dropped += drop.count
			}
		}
		workers = append(workers, worker)
	}
	return workers, r.warningsSince(start)
}
