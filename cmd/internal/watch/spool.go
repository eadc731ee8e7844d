package watch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/kernelight/kernelight/internal/scratch"
	"github.com/kernelight/kernelight/trace"
)

// spool keeps the ring's events on disk as a rolling trace. It begins in the temporary folder, and moves to the
// archive's folder when a write fails.
type spool struct {
	age     time.Duration
	archive *archive
	// onFailure is told of each failed write, in a sentence for the user.
	onFailure func(summary string)

	mu       sync.RWMutex // A move holds it for writing.
	folder   *scratch.Folder
	writer   *trace.Writer
	hasMoved bool
	failure  error // It is set once no folder is left to move to.
}

func newSpool(age time.Duration, a *archive, onFailure func(string)) (*spool, error) {
	s := &spool{age: age, archive: a, onFailure: onFailure}
	var err error
	s.folder, s.writer, err = startRolling(scratch.Temp("watch"))
	if err != nil {
		return nil, fmt.Errorf("cannot keep the last seconds (set TMPDIR to a writable folder): %w", err)
	}
	return s, nil
}

// startRolling takes the results of the call that made a folder.
func startRolling(folder *scratch.Folder, err error) (*scratch.Folder, *trace.Writer, error) {
	if err != nil {
		return nil, nil, err
	}
	writer, err := trace.Create(filepath.Join(folder.Path, "ring.trace"), trace.WriteOptions{})
	if err != nil {
		_ = folder.Remove() // A later run removes what stays.
		return nil, nil, err
	}
	return folder, writer, nil
}

func (s *spool) close() { discard(s.folder, s.writer) }

func discard(folder *scratch.Folder, writer *trace.Writer) {
	writer.Abort()
	_ = folder.Remove() // A later run removes what stays.
}

// update calls change with the writer. If the disk fails it, the spool moves, and no event is lost.
func (s *spool) update(change func(*trace.Writer) error) error {
	s.mu.RLock()
	writer, err := s.writer, s.failure
	if err == nil {
		err = change(writer)
	}
	s.mu.RUnlock()
	if errors.Is(err, trace.ErrWrite) {
		return s.handleFailure(writer, err)
	}
	return err
}

func (s *spool) handleFailure(failed *trace.Writer, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writer != failed || s.failure != nil { // Another call has dealt with it.
		return s.failure
	}
	places := s.archive.folder
	if !s.hasMoved {
		summary := fmt.Sprintf("Cannot write to %s (%v), so the last seconds are now kept in %s.",
			os.TempDir(), rootCause(err), s.archive.folder)
		err = s.move()
		if err == nil {
			s.onFailure(summary)
			return nil
		}
		places = os.TempDir() + " or " + places
	}
	s.failure = fmt.Errorf("%w the last seconds to %s: %w", trace.ErrWrite, places, rootCause(err))
	s.makeRoom()
	s.onFailure(fmt.Sprintf("Cannot write to %s (%v), so the watch ends.", places, rootCause(err)))
	return s.failure
}

func (s *spool) move() error {
	folder, writer, err := startRolling(s.archive.newScratch())
	if err != nil {
		return err
	}
	err = s.writer.CopyTo(writer)
	if err == nil {
		err = writer.Flush()
	}
	if err != nil {
		discard(folder, writer)
		return err
	}
	discard(s.folder, s.writer)
	s.folder, s.writer, s.hasMoved = folder, writer, true
	return nil
}

// makeRoom prepares for a last trace, since the archive may be on the disk that is full. It drops the oldest events
// until a copy of the rest fits, with those that the disk refused. The room that the original took is then free.
func (s *spool) makeRoom() {
	all := s.writer.Stored(s.age, ringEvents)
	events := all.Len()
	_ = all.Close() // Closing a rolling trace's reader cannot fail.
	for {
		events /= 2
		_ = s.writer.Stored(s.age, events).Close()
		err := s.move()
		if err == nil || events == 0 {
			return
		}
	}
}

// read calls use with the events that are kept. Even after a failure, those on disk can be read.
func (s *spool) read(use func(*trace.Reader)) {
	_ = s.update((*trace.Writer).Flush) // The recording meets the same error.
	s.mu.RLock()
	defer s.mu.RUnlock()
	reader := s.writer.Stored(s.age, ringEvents)
	defer reader.Close()
	use(reader)
}

// rootCause leaves out the names of working files, which the user never chose.
func rootCause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}
