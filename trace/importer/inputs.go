package importer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
)

// input is one file, or one trace, and what becomes of it. Its Name is no more of the path than tells inputs apart.
type input struct {
	*intake.Found
	folder string // the folder that the user gave, if the input was found in one
	// An input is a Kernelight trace, a Perfetto export of one, a folder that cannot be listed, or any other file.
	isTrace, isExport, isFolder bool

	target *intake.Target     // set if it is read
	times  *intake.TimeFilter // set if some of its events have false times
	end    trace.Optional     // set if its events after that time are no part of the profile
	// partlyRepeats names an input that has some of this one's workers.
	partlyRepeats string
	// standsForFolder is set on one input of a folder that has given nothing.
	standsForFolder bool
}

func newInput(path, name, folder string) *input {
	return &input{Found: &intake.Found{Input: &intake.Input{Path: path, Name: filepath.ToSlash(name)}}, folder: folder}
}

// isRead reports whether the trace has the input's events. It is false for a file that only goes with another.
func (in *input) isRead() bool { return in.Err == nil && (in.target != nil || in.Repeats != "") }

// failure returns the input's error, with its path.
func (in *input) failure() error {
	if in.isTrace && !errors.Is(in.Err, errTraceInFolder) { // A trace's own errors name it.
		return in.Err
	}
	return named(in.Path, in.Err)
}

// listInputs expands folders, and marks a path that is given twice.
func listInputs(ctx context.Context, paths []string) ([]*input, error) {
	var inputs []*input
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, named(path, err)
		}
		if !info.IsDir() || trace.IsTrace(path) {
			in := newInput(path, filepath.Base(path), "")
			in.isTrace = info.IsDir()
			inputs = append(inputs, in)
			continue
		}
		found, err := listFolder(ctx, path)
		if err != nil {
			return nil, err
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s: the folder holds no files to import", path)
		}
		inputs = append(inputs, found...)
	}
	return inputs, markRepeatedPaths(ctx, inputs)
}

// markRepeatedPaths keeps the first path to each file. What is read only by name is kept where it is named.
func markRepeatedPaths(ctx context.Context, inputs []*input) error {
	first := map[string]*input{}
	for _, in := range inputs {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		key := canonical(in.Path)
		switch other := first[key]; {
		case other == nil:
			first[key] = in
		case in.folder == "" && other.folder != "" && (in.isTrace || other.Err != nil):
			other.SetAside(in.Found)
			first[key] = in
		default:
			in.SetAside(other.Found)
		}
	}
	return nil
}

// lister walks a folder that the user gave.
type lister struct {
	folder  string
	visited map[string]bool // links can lead in a circle
	found   []*input
}

func listFolder(ctx context.Context, folder string) ([]*input, error) {
	l := &lister{folder: folder, visited: map[string]bool{}}
	if err := l.list(ctx, "", canonical(folder)); err != nil {
		return nil, named(folder, err)
	}
	keys := map[*input]string{}
	for _, in := range l.found {
		keys[in] = naturalKey(in.Name)
	}
	slices.SortStableFunc(l.found, func(a, b *input) int { return strings.Compare(keys[a], keys[b]) })
	return l.found, ctx.Err()
}

// list adds what is in a subfolder, whose canonical path is resolved.
func (l *lister) list(ctx context.Context, subfolder, resolved string) error {
	if l.visited[resolved] {
		return nil
	}
	l.visited[resolved] = true
	entries, err := os.ReadDir(filepath.Join(l.folder, subfolder))
	for _, entry := range entries {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		name := filepath.Join(subfolder, entry.Name())
		in := newInput(filepath.Join(l.folder, name), name, l.folder)
		hidden := strings.HasPrefix(entry.Name(), ".")
		switch info, err := os.Stat(in.Path); {
		case hidden && (entry.IsDir() || hiddenCopyOf(in.Path) == ""):
			continue
		case hidden:
			in.Err = errHidden
		case err != nil || info.Mode().IsRegular(): // opening it will give the error
		case !info.IsDir():
			in.Err = errNotRegular
		case trace.IsTrace(in.Path):
			in.isTrace = true
		case entry.IsDir():
			in.isFolder, in.Err = true, l.list(ctx, name, filepath.Join(resolved, entry.Name()))
		default:
			in.isFolder, in.Err = true, l.list(ctx, name, canonical(in.Path))
		}
		if !in.isFolder || in.Err != nil {
			l.found = append(l.found, in)
		}
	}
	return err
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
