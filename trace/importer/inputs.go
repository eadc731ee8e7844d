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

func listFolder(folder string, skip func(reason string)) (found []input, err error) {
	visited := map[string]bool{} // links can lead in a circle
	var list func(subfolder string) error
	list = func(subfolder string) error {
		here := filepath.Join(folder, subfolder)
		resolved := canonical(here)
		if visited[resolved] {
			return nil
		}
		visited[resolved] = true
		entries, err := os.ReadDir(here)
		for _, entry := range entries {
			name, path := filepath.Join(subfolder, entry.Name()), filepath.Join(here, entry.Name())
			switch info, err := os.Stat(path); {
			case strings.HasPrefix(entry.Name(), "."):
			case err != nil || info.Mode().IsRegular(): // opening it will give the error
				found = append(found, input{path: path, name: filepath.ToSlash(name), folder: folder})
			case !info.IsDir():
				skip(path + ": not a regular file")
			case trace.IsTrace(path): // most likely an earlier import of these same files
				skip(path + ": a Kernelight trace is read only when it is named")
			default:
				if err := list(name); err != nil {
					skip(err.Error())
				}
			}
		}
		return named(here, err)
	}
	err = list("")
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
