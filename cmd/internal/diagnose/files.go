package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/internal/textio"
)

// maxFiles bounds the memory, and soon stops a walk of the wrong directory.
const maxFiles = 5000

// stdinPath is the path that stands for standard input.
const stdinPath = "-"

// file is one file that a user named, or that was found in a directory.
type file struct {
	path string
	// isFromDirectory is set if the user did not name the file. If it cannot be read, the others still are.
	isFromDirectory bool
	// skipReason says why a file from a directory is not a log. It is empty for a file that is to be read.
	skipReason string
}

// fileLister expands paths into files. It lists each file once, by whatever names or links it is reached.
type fileLister struct {
	ctx      context.Context
	encoding string
	// seen holds the real paths of the files listed so far.
	seen map[string]bool
}

func newFileLister(ctx context.Context, encoding string) *fileLister {
	return &fileLister{ctx: ctx, encoding: encoding, seen: map[string]bool{}}
}

// list returns the named files, and the files in the named directories. It fails if a directory holds no log.
func (l *fileLister) list(paths []string) (files []file, err error) {
	for _, path := range paths {
		if info, statErr := os.Stat(path); path == stdinPath || statErr != nil || !info.IsDir() {
			files, err = l.appendOnce(files, file{path: path})
			if err != nil {
				return nil, err
			}
			continue
		}
		walk, err := l.walkDirectory(path)
		if err != nil {
			return nil, err
		}
		if !walk.hasLog {
			return nil, fmt.Errorf("%s: %w", path, walk.noLogError("directory"))
		}
		files = append(files, walk.files...)
	}
	return files, nil
}

// appendOnce appends a file, unless it is one to read that has been listed before.
func (l *fileLister) appendOnce(files []file, f file) ([]file, error) {
	if f.skipReason != "" {
		return append(files, f), l.ctx.Err()
	}
	if key := realPath(f.path); !l.seen[key] {
		l.seen[key] = true
		files = append(files, f)
	}
	if len(l.seen) > maxFiles {
		return nil, fmt.Errorf("there are over %d files; name a smaller directory", maxFiles)
	}
	return files, l.ctx.Err()
}

// realPath returns an absolute path without links. If there is none, reading the file will say what is wrong.
func realPath(path string) string {
	absolute, _ := filepath.Abs(path)
	target, _ := filepath.EvalSymlinks(absolute)
	return cmp.Or(target, absolute)
}

// directoryWalk lists the files under one directory, following links.
type directoryWalk struct {
	lister *fileLister
	root   string
	// entered holds the real paths of the directories so far, so that links cannot lead in a circle.
	entered map[string]bool

	files  []file
	hasLog bool
	// skippedNames holds the paths, relative to the root, of the files that are not logs.
	skippedNames []string
}

// walkDirectory lists all files under a directory.
func (l *fileLister) walkDirectory(root string) (*directoryWalk, error) {
	walk := &directoryWalk{lister: l, root: root, entered: map[string]bool{}}
	return walk, walk.enter(".")
}

// enter visits each entry of a directory, given relative to the root, unless it has been entered before.
func (w *directoryWalk) enter(name string) error {
	path := filepath.Join(w.root, name)
	target := realPath(path)
	if w.entered[target] {
		return nil
	}
	w.entered[target] = true
	entries, err := os.ReadDir(path)
	if err != nil { // Listing it as a log gets it reported as unread, with the reason.
		return w.add(name, "")
	}
	for _, entry := range entries {
		if err := w.visit(filepath.Join(name, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// visit lists a file or enters a directory, given relative to the root.
func (w *directoryWalk) visit(name string) error {
	path := filepath.Join(w.root, name)
	info, err := os.Stat(path)
	switch {
	case err != nil || !info.IsDir():
		return w.add(name, reasonToSkip(w.lister.ctx, path, w.lister.encoding))
	case strings.HasPrefix(filepath.Base(name), "."):
		return w.add(name, "a hidden directory")
	case isAncestor(realPath(path), realPath(w.root)):
		return w.add(name, "a link to a directory that holds this one")
	}
	return w.enter(name)
}

// add lists a file, given relative to the root. It is a log if there is no reason to skip it.
func (w *directoryWalk) add(name, skipReason string) (err error) {
	if skipReason == "" {
		w.hasLog = true
	} else {
		w.skippedNames = append(w.skippedNames, name)
	}
	f := file{path: filepath.Join(w.root, name), isFromDirectory: true, skipReason: skipReason}
	w.files, err = w.lister.appendOnce(w.files, f)
	return err
}

// noLogError says that a "directory" or an "archive" holds no log, and what it holds instead.
func (w *directoryWalk) noLogError(container string) error {
	const maxExamples = 5
	message := "the " + container + " holds no log"
	if len(w.skippedNames) > 0 {
		examples := strings.Join(w.skippedNames[:min(len(w.skippedNames), maxExamples)], ", ")
		message += ", only files such as " + examples + "; name one to read it"
	}
	return errors.New(message)
}

// isAncestor reports whether a path lies below a directory.
func isAncestor(directory, path string) bool {
	relative, err := filepath.Rel(directory, path)
	return err == nil && relative != "." && filepath.IsLocal(relative)
}

// finishedLogName matches the path of a log that has been rotated, or saved in a trace.
var finishedLogName = regexp.MustCompile(`\.(log|out|err|txt)[.-]\d[^/]*$|\.trace/logs/`)

// GrowingLogs returns the logs at a path that may still be written to. Of a directory, that leaves out the logs that
// are rotated, compressed, archived or saved in a trace.
func GrowingLogs(ctx context.Context, path string) (names []string) {
	files, _ := newFileLister(ctx, "").list([]string{path}) // A directory may have no log yet.
	for _, f := range files {
		isPacked := textio.TrimCompressionSuffix(f.path) != f.path || archiveName.MatchString(f.path)
		isFinished := isPacked || finishedLogName.MatchString(filepath.ToSlash(f.path))
		if !f.isFromDirectory || f.skipReason == "" && !isFinished {
			names = append(names, f.path)
		}
	}
	return names
}
