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

// Close merges small segments and finishes the trace. If it fails, what was
// flushed to the path stays, marked as unfinished. A finished trace that cannot replace
// the old one goes to an unused path, which Path gives.
func (w *Writer) Close() error {
	defer w.Abort()
	if err := w.drain(); err != nil {
		return err
	}
	w.workspace.compact(w.shifts, w.relist)
	w.workspace.sync()
	if err := w.failure(); err != nil {
		return err
	}
	return w.publish(true)
}

// CloseBeside is Close for a capture that went wrong, and so must replace nothing. If its path is taken, it goes to
// an unused one such as run-2.trace.
func (w *Writer) CloseBeside() error {
	if !w.isPublished() && exists(w.path) {
		w.path = unusedName(w.path)
		w.options.Replace = false
	}
	return w.Close()
}

// Path returns where a Flush or Close has put the trace, or "" if none has.
func (w *Writer) Path() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.placed
}

// Hurry makes Close quick however long the capture was, by leaving most small segments unmerged.
// It may be called at any time.
func (w *Writer) Hurry() {
	const mergeTime = 200 * time.Millisecond // It is enough for a short capture.
	w.workspace.mergeUntil.Store(new(time.Now().Add(mergeTime)))
}

// Abort stops writing and deletes the trace, unless it has been flushed to its path.
// After Close it does nothing.
func (w *Writer) Abort() {
	w.encoding.Wait()
	if w.isPublished() {
		w.folder.Release()
		return
	}
	_ = w.folder.Remove() // A later run removes what stays.
}

func (w *Writer) isPublished() bool { return w.folder.Path == w.path }

// relist keeps the manifest of a running capture from naming segments that are about to be removed.
func (w *Writer) relist() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isPublished() {
		return nil
	}
	m := w.manifest(false)
	return m.write(w.path, false)
}

func (w *Writer) publish(complete bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.encoding.Wait() // No file may be on its way while the folder moves.
	w.codec = quick   // A capture must keep up. Close packs what it merges tighter.
	m := w.manifest(complete)
	if err := os.MkdirAll(filepath.Join(w.folder.Path, eventsFolder), 0o777); err != nil {
		return w.cannotWrite(err)
	}
	if err := m.write(w.folder.Path, complete); err != nil {
		return w.cannotWrite(err)
	}
	isReplacing := w.options.Replace && exists(w.path)
	if w.isPublished() || isReplacing && !complete {
		return nil
	}
	err := w.place(m, isReplacing)
	if err != nil && isReplacing && exists(filepath.Join(w.folder.Path, manifestFile)) {
		beside := unusedName(w.path) // A recording cannot be made again.
		if w.folder.Rename(beside) == nil {
			w.path, w.workspace.folder, w.placed = beside, beside, beside
			return fmt.Errorf("%w; the new trace is %s", err, beside)
		}
	}
	return err
}

func (w *Writer) place(m manifest, isReplacing bool) (err error) {
	if err := checkDestination(w.path, w.options.Replace); err != nil {
		return err
	}
	if isReplacing {
		err = replace(w.folder, w.path, m)
	} else {
		err = w.folder.Rename(w.path)
	}
	if err != nil {
		return w.cannotWrite(err)
	}
	w.workspace.folder, w.placed = w.path, w.path
	return nil
}
