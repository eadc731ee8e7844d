package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/kernelight/kernelight/internal/scratch"
)

// This file moves a Rolling trace to its FallbackDir when the temporary directory fills up.

// withWriter calls write with the current writer. If the disk fails it, the trace moves, and no event is lost.
func (r *Rolling) withWriter(write func(*Writer) error) error {
	r.diskMu.RLock()
	writer := r.writer
	err := r.failure
	if err == nil {
		err = write(writer)
	}
	r.diskMu.RUnlock()
	if errors.Is(err, ErrWrite) && r.options.FallbackDir != "" {
		return r.recoverFromDiskFailure(writer)
	}
	return err
}

// recoverFromDiskFailure moves the events of a writer that has failed to FallbackDir. If that is impossible, or they
// are there already, it frees room for a last saved trace and returns the error that ends the recording.
func (r *Rolling) recoverFromDiskFailure(failed *Writer) error {
	r.diskMu.Lock()
	defer r.diskMu.Unlock()
	if r.writer != failed || r.failure != nil {
		return r.failure // Another call has dealt with this failure.
	}
	cause := withoutPath(failed.store.failure())
	fullDirs := r.options.FallbackDir
	if !r.hasMoved {
		err := r.moveToFallback()
		if err == nil {
			r.options.OnDiskFailure(fmt.Sprintf("Cannot write to %s (%v), so the latest events are now kept in %s.",
				os.TempDir(), cause, r.options.FallbackDir))
			return nil
		}
		cause = err
		fullDirs = os.TempDir() + " or " + fullDirs
	}
	r.failure = fmt.Errorf("%w the latest events to %s: %w", ErrWrite, fullDirs, cause)
	r.shrinkUntilCopyFits()
	r.options.OnDiskFailure(fmt.Sprintf("Cannot write to %s (%v), so the recording ends.", fullDirs, cause))
	return r.failure
}

// moveToFallback copies the events to a new hidden directory in FallbackDir, and deletes the old directory.
// Its error names no working file. The caller holds r.diskMu for writing.
func (r *Rolling) moveToFallback() error {
	dir, err := scratch.Beside(filepath.Join(r.options.FallbackDir, "rolling"), 0o700)
	if err != nil {
		return withoutPath(err)
	}
	target := newWriter("the latest events to "+r.options.FallbackDir, dir, fastCodec)
	if err := r.writer.copyEventsTo(target); err != nil {
		target.Abort()
		return withoutPath(cmp.Or(target.store.failure(), err))
	}
	r.writer.Abort()
	r.writer = target
	r.hasMoved = true
	return nil
}

// shrinkUntilCopyFits frees disk space, because the caller's last trace may have to go on the disk that is full.
// It drops the older half of the events again and again, until a copy of the rest fits together with the events that
// the disk refused. The space that the original took is then free.
func (r *Rolling) shrinkUntilCopyFits() {
	store := r.writer.store
	var events int64
	for _, s := range store.sortedSegments() {
		events += int64(s.rows())
	}
	for {
		events /= 2
		store.release(store.expireAndRetain(time.Time{}, events))
		err := r.moveToFallback()
		if err == nil || events == 0 {
			return
		}
	}
}

// copyEventsTo stores all of the writer's events in target, including those that its own disk refused.
// No other call of the writer may overlap it.
func (w *Writer) copyEventsTo(target *Writer) error {
	_ = w.drain() // The batches that fail are kept in store.unstored.
	stored := newReader(w.store.dir, manifest{}, w.store.sortedSegments())
	if err := stored.Scan(context.Background(), Query{Columns: AllColumns}, target.Write); err != nil {
		return err
	}
	for _, batch := range w.store.unstored {
		if err := target.Write(batch); err != nil {
			return err
		}
	}
	return target.drain()
}
