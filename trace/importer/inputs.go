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
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// input is one file or one Kernelight trace, with what becomes of it. Its Name is its path within the directory that
// the user gave, or its base name if the user gave the input itself.
type input struct {
	*importkit.File
	// givenDir is the directory or archive that the user gave, if the input was found in one.
	givenDir string

	isTrace       bool // It is a Kernelight trace.
	isExport      bool // It is a Perfetto export of a Kernelight trace.
	isUnlistedDir bool // It is a directory that could not be listed.

	// target is set once the input is being read.
	target *importkit.Target
	// timeFilter is set if some of the input's events have false times.
	timeFilter *importkit.TimeFilter
	// cutoff is set if the events that end after that time are no part of the profile.
	cutoff trace.Optional
	// partlyDuplicateOf is the path of another input that holds some of this one's workers.
	partlyDuplicateOf string
	// explainsEmptyDir is set on the one input whose error is reported for a given directory that gave no events.
	explainsEmptyDir bool
}

func newInput(path, name, givenDir string) *input {
	file := &importkit.File{Input: &importkit.Input{Path: path, Name: filepath.ToSlash(name)}}
	return &input{File: file, givenDir: givenDir}
}

// wasGiven reports whether the user named the input itself, and not a directory that holds it.
func (in *input) wasGiven() bool { return in.givenDir == "" }

// isFromKernelight reports whether the input is a Kernelight trace or an export of one.
func (in *input) isFromKernelight() bool { return in.isTrace || in.isExport }

// isImported reports whether the trace has the input's events, either from it or from the input that it duplicates.
// It is false for a file that another file's source covers.
func (in *input) isImported() bool {
	return in.Err == nil && (in.target != nil || in.DuplicateOf != "")
}

// errWithPath returns the input's error, with its path.
func (in *input) errWithPath() error {
	if in.isTrace && !errors.Is(in.Err, errTraceInDir) { // The errors of package trace have the path already.
		return in.Err
	}
	return prefixPath(in.Path, in.Err)
}

// prefixPath puts an input's path, once, in front of its error. It leaves alone a failure to write the output.
func prefixPath(path string, err error) error {
	if err == nil || errors.Is(err, trace.ErrWrite) {
		return err
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s: %w", path, err)
}

// listInputs returns an input for each file and trace at the given paths, with directories searched recursively.
func listInputs(ctx context.Context, paths []string) ([]*input, error) {
	var inputs []*input
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, prefixPath(path, err)
		}
		if !info.IsDir() || trace.IsTrace(path) {
			in := newInput(path, filepath.Base(path), "")
			in.isTrace = info.IsDir()
			inputs = append(inputs, in)
			continue
		}
		found, err := listDirectory(ctx, path)
		if err != nil {
			return nil, prefixPath(path, err)
		}
		if len(found) == 0 {
			return nil, fmt.Errorf("%s: the directory holds no files to import", path)
		}
		inputs = append(inputs, found...)
	}
	return inputs, markRepeatedPaths(ctx, inputs)
}

// markRepeatedPaths marks as duplicates all but the first of the inputs that are the same file. The exception is
// something that is skipped in a directory, such as a trace, but that the user has also named. That one is kept.
func markRepeatedPaths(ctx context.Context, inputs []*input) error {
	keptByPath := map[string]*input{}
	for _, in := range inputs {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		path := canonicalPath(in.Path)
		kept := keptByPath[path]
		switch {
		case kept == nil:
			keptByPath[path] = in
		case in.wasGiven() && !kept.wasGiven() && (in.isTrace || kept.Err != nil):
			kept.MarkDuplicateOf(in.File)
			keptByPath[path] = in
		default:
			in.MarkDuplicateOf(kept.File)
		}
	}
	return nil
}

// directoryWalker lists the files under a directory, and follows links.
type directoryWalker struct {
	top string
	// visited holds the canonical paths of the directories so far, since links can lead in a circle.
	visited map[string]bool
	found   []*input
}

// listDirectory returns an input for each file and trace under a directory, in the natural order of their names.
func listDirectory(ctx context.Context, dir string) ([]*input, error) {
	walker := &directoryWalker{top: dir, visited: map[string]bool{}}
	if err := walker.walk(ctx, "", canonicalPath(dir)); err != nil {
		return nil, err
	}
	sortKeys := map[*input]string{}
	for _, in := range walker.found {
		sortKeys[in] = naturalSortKey(in.Name)
	}
	slices.SortStableFunc(walker.found, func(a, b *input) int { return strings.Compare(sortKeys[a], sortKeys[b]) })
	return walker.found, ctx.Err()
}

// walk adds everything in a subdirectory, which is given both relative to the top and by its canonical path.
func (w *directoryWalker) walk(ctx context.Context, subdir, canonicalDir string) error {
	if w.visited[canonicalDir] {
		return nil
	}
	w.visited[canonicalDir] = true
	entries, err := os.ReadDir(filepath.Join(w.top, subdir))
	for _, entry := range entries {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		w.addEntry(ctx, entry, subdir, canonicalDir)
	}
	return err
}

// addEntry adds an input for one entry of a subdirectory, or walks the entry if it is a directory itself. It ignores
// a hidden entry, unless that is a profile that is still being copied.
func (w *directoryWalker) addEntry(ctx context.Context, entry fs.DirEntry, subdir, canonicalDir string) {
	name := filepath.Join(subdir, entry.Name())
	in := newInput(filepath.Join(w.top, name), name, w.top)
	isHidden := strings.HasPrefix(entry.Name(), ".")
	if isHidden && (entry.IsDir() || finalNameOfHiddenCopy(in.Path) == "") {
		return
	}
	info, err := os.Stat(in.Path)
	switch {
	case isHidden:
		in.Err = errHidden
	case err != nil || info.Mode().IsRegular(): // If there is an error, opening the file reports it.
	case !info.IsDir():
		in.Err = errNotRegular
	case trace.IsTrace(in.Path):
		in.isTrace = true
	default:
		canonical := filepath.Join(canonicalDir, entry.Name())
		if isLink := !entry.IsDir(); isLink {
			canonical = canonicalPath(in.Path)
		}
		in.Err = w.walk(ctx, name, canonical)
		if in.Err == nil {
			return
		}
		in.isUnlistedDir = true
	}
	w.found = append(w.found, in)
}

var digits = regexp.MustCompile(`\d+`)

// naturalSortKey pads the numbers in a name with zeros, so that rank2 sorts before rank10.
func naturalSortKey(name string) string {
	return digits.ReplaceAllStringFunc(name, func(number string) string { return fmt.Sprintf("%024s", number) })
}

// canonicalPath returns an absolute path with its links resolved, as far as that is possible.
func canonicalPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}
