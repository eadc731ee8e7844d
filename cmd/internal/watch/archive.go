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
	"time"

	"github.com/kernelight/kernelight/internal/scratch"
	"github.com/kernelight/kernelight/trace"
)

// ourName sorts by time. A trace that is renamed is neither counted nor removed.
var ourName = regexp.MustCompile(`^watch-\d{8}T\d{6}\.\d{3}Z-([\w-]+)\.trace$`)

var (
	errTooLarge = errors.New("even the shortest trace is larger than --max-disk")
	errNoRoom   = errors.New("incidents fill --max-disk, and a requested trace never removes one; " +
		"move or rename some, or raise --max-disk")
)

// archive is the folder of saved traces, which it keeps under a limit by removing the oldest.
type archive struct {
	folder string
	limit  int64
	used   atomic.Int64
}

func openArchive(folder string, limit int64) (*archive, error) {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil, fmt.Errorf("cannot save traces in %s: %w", folder, rootCause(err))
	}
	a := &archive{folder: folder, limit: limit}
	trial, err := a.newScratch()
	if err != nil {
		return nil, err
	}
	a.list()
	return a, trial.Remove()
}

// newScratch makes a hidden, private folder in the archive, and removes any that a killed watch left.
func (a *archive) newScratch() (*scratch.Folder, error) {
	folder, err := scratch.Beside(filepath.Join(a.folder, "watch"), 0o700)
	if err != nil {
		return nil, fmt.Errorf("cannot save traces in %s: %w", a.folder, rootCause(err))
	}
	return folder, nil
}

type stored struct {
	path      string
	bytes     int64
	requested bool // and not an incident
}

// list returns our traces, the oldest first.
func (a *archive) list() (traces []stored) {
	entries, _ := os.ReadDir(a.folder) // storing will say what is wrong
	var used int64
	for _, entry := range entries {
		path, match := filepath.Join(a.folder, entry.Name()), ourName.FindStringSubmatch(entry.Name())
		if entry.IsDir() && match != nil && trace.IsTrace(path) {
			traces = append(traces, stored{path, sizeOf(path), match[1] == requestedID})
			used += traces[len(traces)-1].bytes
		}
	}
	a.used.Store(used)
	return traces
}

func sizeOf(folder string) (bytes int64) {
	_ = filepath.WalkDir(folder, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				bytes += info.Size()
			}
		}
		return nil
	})
	return bytes
}

// store moves a trace in from a folder that newScratch made. Only then does it remove others to make room.
func (a *archive) store(draft string, at time.Time, id string, saved *Saved) error {
	saved.Bytes, saved.Removed = sizeOf(draft), []string{}
	if saved.Bytes > a.limit {
		return errTooLarge
	}
	evicted, err := a.chooseEvictions(saved.Bytes, id == requestedID)
	if err != nil {
		return err
	}
	if err := makePrivate(draft); err != nil {
		return err
	}
	name := fmt.Sprintf(
		"watch-%s-%.40s.trace",
		at.UTC().Format("20060102T150405.000Z"),
		notInID.ReplaceAllString(id, "-"),
	)
	saved.Trace = filepath.Join(a.folder, name)
	if err := os.Rename(draft, saved.Trace); err != nil {
		return err
	}
	defer a.list()
	for _, old := range evicted {
		if err := trace.Remove(old.path); err != nil {
			return fmt.Errorf("%s is there, but %s cannot be removed to make room: %w", name, old.path, rootCause(err))
		}
		saved.Removed = append(saved.Removed, old.path)
	}
	return nil
}

// chooseEvictions returns the traces that must go to fit so many more bytes. Requested ones go first, so that no
// incident is lost on their account, and within each kind the oldest.
func (a *archive) chooseEvictions(bytes int64, requested bool) (evicted []stored, err error) {
	traces := a.list()
	candidates := slices.DeleteFunc(slices.Clone(traces), func(s stored) bool { return !s.requested })
	if !requested {
		candidates = append(candidates, slices.DeleteFunc(traces, func(s stored) bool { return s.requested })...)
	}
	excess := a.used.Load() + bytes - a.limit
	for _, old := range candidates {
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

// makePrivate closes a trace to other users. Its findings quote the logs too, and who may read a container's or a
// remote host's log cannot be known here.
func makePrivate(folder string) error {
	return filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		mode := fs.FileMode(0o600)
		if err == nil && entry.IsDir() {
			mode = 0o700
		}
		_ = os.Chmod(path, mode) // It fails only on a file system that has no modes.
		return err
	})
}

var notInID = regexp.MustCompile(`\W+`)
