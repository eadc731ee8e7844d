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

// writeWhole makes a file in folder appear all at once, or not at all. Its
// draft stays out of the segment folders, which other programs read whole.
func writeWhole(folder, name string, content []byte, durable bool) error {
	draft := filepath.Join(folder, hiddenName(filepath.Base(name)))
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
		err = os.Rename(draft, filepath.Join(folder, name))
	}
	if err != nil {
		_ = os.Remove(draft) // the first error is the one to report
	}
	return err
}

func hiddenName(name string) string {
	return fmt.Sprintf(".%.100s.%08x.partial", name, rand.Uint32())
}

// checkDestination refuses a path that is taken. Even with replace, it spares
// a folder that is not a trace, since a slip could cost a home directory.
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
		if entries, err := os.ReadDir(path); err != nil || (len(entries) > 0 && !IsTrace(path)) {
			return fmt.Errorf("%s: will not replace a folder that is not a trace", path)
		}
		return checkCompanions(path)
	case !info.Mode().IsRegular() && info.Mode()&fs.ModeSymlink == 0:
		return fmt.Errorf("%s: will not replace a special file", path)
	}
	return nil
}

// replace puts the finished draft in the place of what is at the path, which goes only once the new trace is there.
func replace(draft *scratch.Folder, path string, m manifest) error {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		return replaceInFolder(draft.Path, path, m)
	}
	// A folder cannot be renamed over a file, so the file is moved aside first.
	old := filepath.Join(filepath.Dir(path), hiddenName(filepath.Base(path)))
	if err := os.Rename(path, old); err != nil {
		return err
	}
	if err := draft.Rename(path); err != nil {
		_ = os.Rename(old, path) // The first error is the one to report.
		return err
	}
	return os.Remove(old)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// unusedName returns a path such as run-2.trace for run.trace.
func unusedName(path string) string {
	extension := filepath.Ext(path)
	for n := 2; ; n++ {
		name := fmt.Sprintf("%s-%d%s", strings.TrimSuffix(path, extension), n, extension)
		if !exists(name) {
			return name
		}
	}
}

func errBeingWritten(path string) error {
	return fmt.Errorf(
		"%s: another command is still writing this trace; wait for it to end, or choose another name",
		path,
	)
}

// causeOf strips the name of a draft file, which the user never chose, from an error.
func causeOf(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		return linkErr.Err
	}
	return err
}
