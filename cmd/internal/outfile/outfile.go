// Package outfile writes a command's output file whole or not at all.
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

// Check says early whether Write could use the path. Its error wraps
// fs.ErrExist if the path is taken.
func Check(path string, replace bool) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		_, err = os.Stat(filepath.Dir(path))
		return cannotWrite(path, err)
	case err != nil:
		return cannotWrite(path, err)
	case info.IsDir():
		return fmt.Errorf("cannot write %s: it is a folder", path)
	case info.Mode().IsRegular() && !replace:
		return fmt.Errorf("%s: %w", path, fs.ErrExist)
	}
	return nil
}

// Write puts what fill writes at the path, if fill succeeds.
func Write(path string, replace bool, fill func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // a pipe or a device
		return cannotWrite(path, writeStream(path, fill))
	}
	target := path
	if resolved, err := filepath.EvalSymlinks(path); err == nil { // write through a link, as a shell would
		target = resolved
	}
	folder, err := scratch.Beside(target, 0o700)
	if err != nil {
		return cannotWrite(path, err)
	}
	defer func() { _ = folder.Remove() }() // A later run removes what stays.
	if folder.HasRival(target) {
		return fmt.Errorf("cannot write %s: another command is still writing it", path)
	}
	draft := filepath.Join(folder.Path, "draft")
	if err := writeDraft(draft, target, fill); err != nil {
		return cannotWrite(path, err)
	}
	if err := Check(path, replace); err != nil {
		return err
	}
	return cannotWrite(path, os.Rename(draft, target))
}

func writeStream(path string, fill func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return cmp.Or(fill(file), file.Close())
}

// writeDraft gives the draft the mode of the target that it will replace, which may be private.
func writeDraft(draft, target string, fill func(io.Writer) error) error {
	file, err := os.Create(draft)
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

func cannotWrite(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // without the draft's name
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// SparesInputs refuses an output whose replacement would destroy an input: one
// that holds an input, or is part of a trace or a profiler's file in a folder.
func SparesInputs(output string, inputs []string) error {
	// A trace is written to the cleaned path, so that FILE/ replaces FILE.
	return cmp.Or(sparesInputs(output, inputs), sparesInputs(filepath.Clean(output), inputs))
}

func sparesInputs(output string, inputs []string) error {
	taken, err := os.Stat(output)
	if err != nil {
		return nil //nolint:nilerr // nothing is there to destroy
	}
	for _, input := range inputs {
		outer, err := os.Stat(input)
		inside := err == nil && within(output, outer) && (trace.IsTrace(input) || profilerFile.MatchString(output))
		if inside || within(input, taken) {
			return fmt.Errorf("the output %s would replace the input %s, or part of it", output, input)
		}
	}
	return nil
}

var profilerFile = regexp.MustCompile(`(?i)\.(json|gz|csv|db|sqlite|nsys-rep|qdrep)$`)

func within(path string, outer fs.FileInfo) bool {
	path, _ = filepath.Abs(path) // on failure it matches nothing
	for previous := ""; path != previous; previous, path = path, filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, outer) {
			return true
		}
	}
	return false
}
