package watch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/kernelight/kernelight/internal/scratch"
	"github.com/kernelight/kernelight/trace"
)

var (
	// traceNamePattern matches the names that the archive gives, which sort by time, and captures the finding's id.
	// A trace that the user renames no longer matches, so it is neither counted nor removed.
	traceNamePattern = regexp.MustCompile(`^watch-\d{8}T\d{6}\.\d{3}Z-([\w-]+)\.trace$`)
	// nonWordCharacters matches what must be replaced in a finding's id before it goes into a file name.
	nonWordCharacters = regexp.MustCompile(`\W+`)
)

var (
	errTooLarge = errors.New("even the shortest trace is larger than --max-disk")
	errNoRoom   = errors.New("incidents fill --max-disk, and a requested trace never removes one; " +
		"move or rename some, or raise --max-disk")
)

// archive is the directory of saved traces. It keeps them under a size limit by removing the oldest.
type archive struct {
	dir       string
	maxBytes  int64
	usedBytes atomic.Int64
}

// archivedTrace is one trace in an archive.
type archivedTrace struct {
	path  string
	bytes int64
	// wasRequested is set if a user asked for the trace and nothing went wrong. Any other trace is an incident.
	wasRequested bool
}

// openArchive creates the directory if need be, and checks that it can be written.
func openArchive(dir string, maxBytes int64) (*archive, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, fmt.Errorf("cannot save traces in %s: %w", dir, systemCause(err))
	}
	a := &archive{dir: dir, maxBytes: maxBytes}
	trial, err := a.newScratchDir()
	if err != nil {
		return nil, err
	}
	a.scan()
	return a, trial.Remove()
}

// newScratchDir makes a hidden, private directory in the archive, and removes any that a killed watch left there.
func (a *archive) newScratchDir() (*scratch.Dir, error) {
	dir, err := scratch.Beside(filepath.Join(a.dir, "watch"), 0o700)
	if err != nil {
		return nil, fmt.Errorf("cannot save traces in %s: %w", a.dir, systemCause(err))
	}
	return dir, nil
}

// scan returns the archive's traces, oldest first, and updates usedBytes.
func (a *archive) scan() (traces []archivedTrace) {
	entries, _ := os.ReadDir(a.dir) // If this fails, storing a trace will say what is wrong.
	var usedBytes int64
	for _, entry := range entries {
		path := filepath.Join(a.dir, entry.Name())
		match := traceNamePattern.FindStringSubmatch(entry.Name())
		if entry.IsDir() && match != nil && trace.IsTrace(path) {
			bytes := directorySize(path)
			traces = append(traces, archivedTrace{path: path, bytes: bytes, wasRequested: match[1] == requestedID})
			usedBytes += bytes
		}
	}
	a.usedBytes.Store(usedBytes)
	return traces
}

// directorySize adds up the sizes of the regular files under dir, leaving out any that it cannot read.
func directorySize(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				bytes += info.Size()
			}
		}
		return nil
	})
	return bytes
}

// store moves a draft trace in from a scratch directory, and names it for the time and the finding's id. Only then
// does it remove other traces to make room. It sets the Trace, Bytes and Removed fields of saved.
func (a *archive) store(draft string, at time.Time, findingID string, saved *SavedTrace) error {
	saved.Bytes = directorySize(draft)
	saved.Removed = []string{}
	if saved.Bytes > a.maxBytes {
		return errTooLarge
	}
	evicted, err := a.chooseEvictions(saved.Bytes, findingID == requestedID)
	if err != nil {
		return err
	}
	if err := makePrivate(draft); err != nil {
		return err
	}
	timestamp := at.UTC().Format("20060102T150405.000Z")
	name := fmt.Sprintf("watch-%s-%.40s.trace", timestamp, nonWordCharacters.ReplaceAllString(findingID, "-"))
	saved.Trace = filepath.Join(a.dir, name)
	if err := os.Rename(draft, saved.Trace); err != nil {
		return err
	}
	defer a.scan()
	for _, old := range evicted {
		if err := trace.Remove(old.path); err != nil {
			return fmt.Errorf("%s was saved, but %s cannot be removed to make room: %w",
				name, old.path, systemCause(err))
		}
		saved.Removed = append(saved.Removed, old.path)
	}
	return nil
}

// chooseEvictions returns the traces to remove so that a new one of the given size fits. Requested traces go first,
// and within each kind the oldest. A new trace that was itself requested never evicts an incident.
func (a *archive) chooseEvictions(bytes int64, wasRequested bool) (evicted []archivedTrace, err error) {
	var requested, incidents []archivedTrace
	for _, old := range a.scan() {
		if old.wasRequested {
			requested = append(requested, old)
		} else if !wasRequested {
			incidents = append(incidents, old)
		}
	}
	excess := a.usedBytes.Load() + bytes - a.maxBytes
	for _, old := range slices.Concat(requested, incidents) {
		if excess <= 0 {
			break
		}
		evicted = append(evicted, old)
		excess -= old.bytes
	}
	if excess > 0 {
		return nil, errNoRoom
	}
	return evicted, nil
}

// makePrivate makes a trace unreadable to other users. It holds logs, its findings quote them, and we cannot know here
// who may read the log of a container or a remote host.
func makePrivate(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		mode := fs.FileMode(0o600)
		if err == nil && entry.IsDir() {
			mode = 0o700
		}
		_ = os.Chmod(path, mode) // It fails only on a file system that has no modes.
		return err
	})
}

// systemCause returns the system's error number inside err, if it has one. That leaves out the names of working files,
// which the user never chose.
func systemCause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}
