package trace

import (
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// Flush puts what has been written so far at the trace's path, where it opens even if the process is then killed.
// A trace that is to replace something stays hidden until Close.
func (w *Writer) Flush() error {
	if err := w.drain(); err != nil {
		return err
	}
	return w.publish(false)
}

// Close merges small segments and finishes the trace. If it fails, whatever was flushed stays at the path, marked as
// unfinished. If a finished trace cannot replace the old one, it goes to an unused path, which Path returns.
func (w *Writer) Close() error {
	defer w.Abort()
	if err := w.drain(); err != nil {
		return err
	}
	w.store.compact(w.shifts, w.updateManifest)
	w.store.sync()
	if err := w.failure(); err != nil {
		return err
	}
	return w.publish(true)
}

// CloseBeside finishes the trace without replacing anything, as a capture that went wrong should. If its path is
// taken, the trace goes to an unused one, such as run-2.trace.
func (w *Writer) CloseBeside() error {
	if !w.isPublished() && exists(w.path) {
		w.path = unusedPath(w.path)
		w.options.Replace = false
	}
	return w.Close()
}

// Path returns where a Flush or Close has put the trace, or "" if none has.
func (w *Writer) Path() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.publishedPath
}

// Hurry limits the time that Close spends merging small segments, so that it is quick however long the capture was.
// It may be called at any time.
func (w *Writer) Hurry() {
	const mergeTime = 200 * time.Millisecond // It is enough for a short capture.
	w.store.mergeDeadline.Store(new(time.Now().Add(mergeTime)))
}

// Abort stops writing and deletes the trace, unless it has been flushed to its path.
// After Close it does nothing.
func (w *Writer) Abort() {
	w.encoders.Wait()
	if w.isPublished() {
		w.draft.Release()
		return
	}
	_ = w.draft.Remove() // A later run removes what stays.
}

// isPublished reports whether the draft directory has been renamed to the trace's path.
func (w *Writer) isPublished() bool { return w.draft.Path == w.path }

// updateManifest rewrites a published manifest, so that it does not list segments which are about to be removed.
func (w *Writer) updateManifest() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isPublished() {
		return nil
	}
	m := w.manifest(false)
	return m.write(w.path, false)
}

// publish writes the manifest, and moves the trace to its path if it is not there yet.
// A trace that replaces another is moved only when it is complete.
func (w *Writer) publish(complete bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.encoders.Wait()   // No segment may be half written while the directory moves.
	w.codec = fastCodec // A writer that flushes is a capture, and must keep up. Close compresses tighter as it merges.
	m := w.manifest(complete)
	if err := os.MkdirAll(filepath.Join(w.draft.Path, eventsDir), 0o777); err != nil {
		return w.wrapWriteError(err)
	}
	if err := m.write(w.draft.Path, complete); err != nil {
		return w.wrapWriteError(err)
	}
	isReplacing := w.options.Replace && exists(w.path)
	if w.isPublished() || isReplacing && !complete {
		return nil
	}
	err := w.moveToPath(m, isReplacing)
	if err != nil && isReplacing && exists(filepath.Join(w.draft.Path, manifestFile)) {
		beside := unusedPath(w.path) // A recording cannot be made again, so it is kept under another name.
		if w.draft.Rename(beside) == nil {
			w.path = beside
			w.setPublishedPath()
			return fmt.Errorf("%w; the new trace is %s", err, beside)
		}
	}
	return err
}

// moveToPath moves the draft to the trace's path, after checking again that it may.
func (w *Writer) moveToPath(m manifest, isReplacing bool) (err error) {
	if err := checkDestination(w.path, w.options.Replace); err != nil {
		return err
	}
	if isReplacing {
		err = replacePath(w.draft, w.path, m)
	} else {
		err = w.draft.Rename(w.path)
	}
	if err != nil {
		return w.wrapWriteError(err)
	}
	w.setPublishedPath()
	return nil
}

// setPublishedPath records that the trace's files are now at w.path.
func (w *Writer) setPublishedPath() {
	w.store.dir = w.path
	w.publishedPath = w.path
}
