package trace

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Recent makes the trace a rolling one. It deletes what was written more than age
// ago or before the newest so many events, and returns the rest. What a reader
// holds stays on disk until it is closed. The writer must end with Abort, and
// its folder is then the caller's to remove.
func (w *Writer) Recent(age time.Duration, events int64) (*Reader, error) {
	if err := w.Flush(); err != nil {
		return nil, err
	}
	return w.Stored(age, events), nil
}

// Stored is Recent for the events that are on disk already. It works after a write has failed.
func (w *Writer) Stored(age time.Duration, events int64) *Reader {
	w.mu.Lock()
	defer w.mu.Unlock()
	m := w.manifest(false)
	m.Complete = true // its end is not missing, but yet to come
	reader := newReader(w.workspace.folder, m, w.workspace.keepRecent(time.Now().Add(-age), events))
	reader.lender = w.workspace
	return reader
}

// CopyTo passes the workers and events to another writer, including those events that could not be stored.
// It lets a rolling trace move off a disk that is full. No other call may overlap it.
func (w *Writer) CopyTo(target *Writer) error {
	_ = w.drain() // What fails is among the unstored batches.
	for _, worker := range w.Workers() {
		target.SetWorker(worker)
	}
	stored := newReader(w.workspace.folder, manifest{}, w.workspace.sealed())
	if err := stored.Scan(context.Background(), Query{Columns: AllColumns}, target.Write); err != nil {
		return err
	}
	for _, batch := range w.workspace.unstored {
		if err := target.Write(batch); err != nil {
			return err
		}
	}
	return nil
}

// Forget removes from a rolling trace a worker whose events have all been deleted.
func (w *Writer) Forget(worker int32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.workers, worker)
}

// keepRecent returns the segments that stay, each with one more borrower.
func (ws *workspace) keepRecent(since time.Time, events int64) []*segment {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	first := len(ws.segments) // they are in the order in which they were stored
	for ; first > 0 && events > 0 && !ws.segments[first-1].stored.Before(since); first-- {
		events -= int64(ws.segments[first-1].rows())
		ws.segments[first-1].borrowers++
	}
	for _, s := range ws.segments[:first] {
		s.expired = true
		ws.removeIfUnused(s)
	}
	ws.segments = slices.Delete(ws.segments, 0, first)
	return slices.Clone(ws.segments)
}

func (ws *workspace) takeBack(segments []*segment) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, s := range segments {
		s.borrowers--
		ws.removeIfUnused(s)
	}
}

func (ws *workspace) removeIfUnused(s *segment) {
	if s.expired && s.borrowers == 0 {
		_ = os.Remove(filepath.Join(ws.folder, s.name)) // at worst it stays until the folder goes
	}
}
