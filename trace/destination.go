package trace

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/kernelight/kernelight/internal/scratch"
)

// writeAtomically creates the file dir/name so that it appears complete or not at all. If durable is set, it waits for
// the disk. The partial file is kept in dir itself, because other programs read every file in the segment directories.
func writeAtomically(dir, name string, content []byte, durable bool) error {
	draft := filepath.Join(dir, partialFileName(filepath.Base(name)))
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err == nil && durable {
		err = file.Sync()
	}
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = os.Rename(draft, filepath.Join(dir, name))
	}
	if err != nil {
		_ = os.Remove(draft) // The first error is the one to report.
	}
	return err
}

// partialFileName returns a hidden, random name for a file that is still being written.
func partialFileName(name string) string {
	return fmt.Sprintf(".%.100s.%08x.partial", name, rand.Uint32())
}

// checkDestination returns an error if a trace may not be written to path. Even with replace, it refuses a directory
// that is not a trace, because a typing mistake could otherwise destroy a home directory.
func checkDestination(path string, replace bool) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case scratch.IsHeld(path):
		return errBeingWritten(path)
	case !replace:
		return fmt.Errorf("%s: %w", path, fs.ErrExist)
	case info.IsDir():
		entries, err := os.ReadDir(path)
		if err != nil || (len(entries) > 0 && !IsTrace(path)) {
			return fmt.Errorf("%s: will not replace a directory that is not a trace", path)
		}
		return checkCompanions(path)
	case !info.Mode().IsRegular() && info.Mode()&fs.ModeSymlink == 0:
		return fmt.Errorf("%s: will not replace a special file", path)
	}
	return nil
}

// replacePath puts the finished trace in draft at path. What is there now is deleted only once the new trace is there.
func replacePath(draft *scratch.Dir, path string, m manifest) error {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		return replaceInDir(draft.Path, path, m)
	}
	// A directory cannot be renamed over a file, so the file is moved aside first.
	old := filepath.Join(filepath.Dir(path), partialFileName(filepath.Base(path)))
	if err := os.Rename(path, old); err != nil {
		return err
	}
	if err := draft.Rename(path); err != nil {
		_ = os.Rename(old, path) // The first error is the one to report.
		return err
	}
	return os.Remove(old)
}

// exists reports whether anything is at path, even a broken link.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// unusedPath returns the first free path with a number added, such as run-2.trace for run.trace.
func unusedPath(path string) string {
	extension := filepath.Ext(path)
	for n := 2; ; n++ {
		name := fmt.Sprintf("%s-%d%s", strings.TrimSuffix(path, extension), n, extension)
		if !exists(name) {
			return name
		}
	}
}

// errBeingWritten returns the error for a path that another writer holds.
func errBeingWritten(path string) error {
	return fmt.Errorf("%s: another command is still writing this trace; wait for it to end, or choose another name",
		path)
}

// withoutPath returns the cause of a file error without the file's name, which is often one that the user never chose.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		return linkErr.Err
	}
	return err
}
