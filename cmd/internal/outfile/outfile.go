// Package outfile writes a command's output file atomically, and protects its inputs from being overwritten.
package outfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/kernelight/kernelight/internal/scratch"
	"github.com/kernelight/kernelight/trace"
)

// Check reports, before any work is done, whether Write could use the path. Its error wraps fs.ErrExist if a file
// is there and replace is false.
func Check(path string, replace bool) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		_, err = os.Stat(filepath.Dir(path))
		return cannotWrite(path, err)
	case err != nil:
		return cannotWrite(path, err)
	case info.IsDir():
		return fmt.Errorf("cannot write %s: it is a directory", path)
	case info.Mode().IsRegular() && !replace:
		return fmt.Errorf("%s: %w", path, fs.ErrExist)
	}
	return nil
}

// Write calls fill to write a temporary file, and renames it to the path if fill succeeds. A pipe or a device is
// written directly.
func Write(path string, replace bool, fill func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // It is a pipe or a device.
		return cannotWrite(path, writeStream(path, fill))
	}
	target := path
	if resolved, err := filepath.EvalSymlinks(path); err == nil { // Write through a link, as a shell does.
		target = resolved
	}
	directory, err := scratch.Beside(target, 0o700)
	if err != nil {
		return cannotWrite(path, err)
	}
	defer func() { _ = directory.Remove() }() // A later run removes what stays.
	if directory.HasOtherWriter(target) {
		return fmt.Errorf("cannot write %s: another command is still writing it", path)
	}
	temporary := filepath.Join(directory.Path, "temporary")
	if err := writeTemporary(temporary, target, fill); err != nil {
		return cannotWrite(path, err)
	}
	if err := Check(path, replace); err != nil {
		return err
	}
	return cannotWrite(path, os.Rename(temporary, target))
}

// writeStream writes directly to a pipe or a device.
func writeStream(path string, fill func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return cmp.Or(fill(file), file.Close())
}

// writeTemporary writes and syncs the temporary file. It copies the mode of the target that it will replace, which
// may be private.
func writeTemporary(temporary, target string, fill func(io.Writer) error) error {
	file, err := os.Create(temporary)
	if err != nil {
		return err
	}
	if info, err := os.Stat(target); err == nil {
		_ = file.Chmod(info.Mode().Perm()) // Some file systems have no modes.
	}
	writer := &checkedWriter{file: file}
	err = fill(writer)
	// Some file systems report a full disk only when the file is synced.
	return cmp.Or(err, writer.err, file.Sync(), file.Close())
}

// checkedWriter remembers a failed write, which an encoder may not pass on.
type checkedWriter struct {
	file *os.File
	err  error
}

func (w *checkedWriter) Write(data []byte) (int, error) {
	n, err := w.file.Write(data)
	w.err = cmp.Or(w.err, err)
	return n, err
}

// cannotWrite returns an error that names the user's path, or nil if err is nil.
func cannotWrite(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // This drops the name of the temporary file.
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// CheckInputsAreSafe returns an error if writing the output would destroy an input. That is so if the output is an
// input, contains one, or is a trace's or a profiler's file inside an input directory.
func CheckInputsAreSafe(output string, inputs []string) error {
	// A trace is written to the cleaned path, so that FILE/ replaces FILE.
	return cmp.Or(checkOutputPath(output, inputs), checkOutputPath(filepath.Clean(output), inputs))
}

func checkOutputPath(output string, inputs []string) error {
	existing, err := os.Stat(output)
	if err != nil {
		return nil //nolint:nilerr // Nothing is there to destroy.
	}
	for _, input := range inputs {
		outer, err := os.Stat(input)
		inside := err == nil && isWithin(output, outer) && (trace.IsTrace(input) || profilerFile.MatchString(output))
		if inside || isWithin(input, existing) {
			return fmt.Errorf("the output %s would replace the input %s, or part of it", output, input)
		}
	}
	return nil
}

var profilerFile = regexp.MustCompile(`(?i)\.(json|gz|zst|xz|bz2|zip|tar|tgz|csv|db|sqlite|nsys-rep|qdrep)$`)

// isWithin reports whether the path is outer itself or lies somewhere under it.
func isWithin(path string, outer fs.FileInfo) bool {
	path, _ = filepath.Abs(path) // On failure the path matches nothing.
	for {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, outer) {
			return true
		}
		parent := filepath.Dir(path)
		if parent == path {
			return false
		}
		path = parent
	}
}
