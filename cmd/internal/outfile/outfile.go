// Package outfile writes a command's output file whole or not at all.
package outfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"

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
		return cannotWrite(path, writeTo(path, 0, fill))
	}
	target := path
	if resolved, err := filepath.EvalSymlinks(path); err == nil { // write through a link, as a shell would
		target = resolved
	}
	draft := filepath.Join(filepath.Dir(target), fmt.Sprintf(".kernelight-%08x.partial", rand.Uint32()))
	defer os.Remove(draft)
	if err := writeTo(draft, os.O_CREATE|os.O_EXCL, fill); err != nil {
		return cannotWrite(path, err)
	}
	if err := Check(path, replace); err != nil {
		return err
	}
	return cannotWrite(path, os.Rename(draft, target))
}

func writeTo(path string, flags int, fill func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|flags, 0o666)
	if err != nil {
		return err
	}
	err = fill(file)
	return cmp.Or(err, file.Close())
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

var profilerFile = regexp.MustCompile(`(?i)\.(json|gz)$`)

func within(path string, outer fs.FileInfo) bool {
	path, _ = filepath.Abs(path) // on failure it matches nothing
	for previous := ""; path != previous; previous, path = path, filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, outer) {
			return true
		}
	}
	return false
}
