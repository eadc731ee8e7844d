package importer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace"
)

// input is one file, or one trace, to import.
type input struct {
	path    string
	name    string // what the trace stores: no more of the path than tells inputs apart
	folder  string // the folder that the user gave, if the input was found in one
	isTrace bool
}

// listInputs expands folders, and counts a file that is given twice once.
func listInputs(paths []string, skip func(reason string)) ([]input, error) {
	var inputs []input
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, named(path, err)
		}
		if !info.IsDir() || trace.IsTrace(path) {
			inputs = append(inputs, input{path: path, name: filepath.Base(path), isTrace: info.IsDir()})
			continue
		}
		found, err := listFolder(path, skip)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s: the folder holds no files to import", path)
		}
		inputs = append(inputs, found...)
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(inputs, func(in input) bool {
		key := canonical(in.path)
		repeated := seen[key]
		seen[key] = true
		return repeated
	}), nil
}

func listFolder(folder string, skip func(reason string)) ([]input, error) {
	var found []input
	err := fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join(folder, name)
		switch {
		case err != nil:
			return named(path, err)
		case name == ".":
		case strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.IsDir():
			if trace.IsTrace(path) { // most likely an earlier import of these same files
				skip(path + ": a Kernelight trace is read only when it is named")
				return fs.SkipDir
			}
		default:
			if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
				skip(path + ": not a regular file")
			} else {
				found = append(found, input{path: path, name: name, folder: folder})
			}
		}
		return nil
	})
	slices.SortStableFunc(found, func(a, b input) int { return strings.Compare(naturalKey(a.name), naturalKey(b.name)) })
	return found, err
}

var digits = regexp.MustCompile(`\d+`)

// naturalKey sorts rank2 before rank10.
func naturalKey(name string) string {
	return digits.ReplaceAllStringFunc(name, func(number string) string { return fmt.Sprintf("%024s", number) })
}

func canonical(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

// named puts an input's path, once, in front of its error.
func named(path string, err error) error {
	if err == nil || errors.Is(err, trace.ErrWrite) {
		return err
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s: %w", path, err)
}
