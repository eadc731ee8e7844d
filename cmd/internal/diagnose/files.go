package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// maxFiles bounds the memory, and stops a walk of the wrong folder soon.
const maxFiles = 5000

type file struct {
	path string
	// found is set for one that was not named, but in a folder. The others are still read if it cannot be.
	found bool
	// skip says why one that was found is not a log, or is "".
	skip string
}

var logName = regexp.MustCompile(`(?i)\.(log|out|err|txt)([.-]\d[^/]*)?(\.gz|\.zst)?$`)

// NamedLikeALog reports whether a path ends as no trace's does.
func NamedLikeALog(path string) bool { return logName.MatchString(path) }

// list gives each file once, however it is named.
func list(ctx context.Context, paths []string) (files []file, err error) {
	seen := map[string]bool{}
	add := func(f file) error {
		key := realPath(f.path)
		if f.skip != "" {
			files = append(files, f)
		} else if !seen[key] {
			seen[key] = true
			files = append(files, f)
		}
		if len(seen) > maxFiles {
			return fmt.Errorf("there are over %d files; name a smaller folder", maxFiles)
		}
		return ctx.Err()
	}
	for _, path := range paths {
		if info, statErr := os.Stat(path); path == "-" || statErr != nil || !info.IsDir() {
			err = add(file{path: path})
		} else {
			err = walk(path, add)
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// finished matches the name of a log that has been packed, rotated, or saved in a trace.
var finished = regexp.MustCompile(`\.(gz|zst)$|\.(log|out|err|txt)[.-]\d[^/]*$|\.trace/logs/`)

// Growing lists the logs at a path that may still be written to.
func Growing(ctx context.Context, path string) (names []string) {
	files, _ := list(ctx, []string{path}) // a folder may be empty for now
	for _, f := range files {
		if !f.found || f.skip == "" && !finished.MatchString(filepath.ToSlash(f.path)) {
			names = append(names, f.path)
		}
	}
	return names
}

// walker lists the files in a folder, and in the folders that it links to.
type walker struct {
	top string
	add func(file) error
	// entered holds the real paths of the folders so far, so that links cannot lead in a circle.
	entered map[string]bool
	logs    int
	skipped []string
}

// realPath returns an absolute path without links. Where there is none, reading the path will say what is wrong.
func realPath(path string) string {
	absolute, _ := filepath.Abs(path)
	target, _ := filepath.EvalSymlinks(absolute)
	return cmp.Or(target, absolute)
}

func (w *walker) enter(name string) error {
	path := filepath.Join(w.top, name)
	target := realPath(path)
	if w.entered[target] {
		return nil
	}
	w.entered[target] = true
	entries, err := os.ReadDir(path)
	if err != nil { // Reading it will say why.
		w.logs++
		return w.add(file{path: path, found: true})
	}
	for _, entry := range entries {
		if err := w.visit(filepath.Join(name, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) visit(name string) error {
	f := file{path: filepath.Join(w.top, name), found: true}
	info, err := os.Stat(f.path)
	switch {
	case err != nil || !info.IsDir():
		f.skip = whyNotALog(f.path)
	case strings.HasPrefix(filepath.Base(name), "."):
		f.skip = "a hidden folder"
	case isAbove(realPath(f.path), realPath(w.top)):
		f.skip = "a link to a folder that holds this one"
	default:
		return w.enter(name)
	}
	if f.skip == "" {
		w.logs++
	} else {
		w.skipped = append(w.skipped, name)
	}
	return w.add(f)
}

func isAbove(folder, path string) bool {
	below, err := filepath.Rel(folder, path)
	return err == nil && below != "." && filepath.IsLocal(below)
}

func walk(folder string, add func(file) error) error {
	w := walker{top: folder, add: add, entered: map[string]bool{}}
	err := w.enter(".")
	const maxNamed = 5
	switch {
	case err != nil || w.logs > 0:
		return err
	case len(w.skipped) > 0:
		examples := strings.Join(w.skipped[:min(len(w.skipped), maxNamed)], ", ")
		return fmt.Errorf("%s: the folder holds no log, only files such as %s; name one to read it", folder, examples)
	}
	return fmt.Errorf("%s: the folder holds no log", folder)
}
