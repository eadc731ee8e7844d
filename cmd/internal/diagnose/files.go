package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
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
		target, _ := filepath.EvalSymlinks(f.path) // reading it will say what is wrong
		key, _ := filepath.Abs(cmp.Or(target, f.path))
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

func walk(folder string, add func(file) error) error {
	logs := 0
	var skipped []string
	err := fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, walkErr error) error {
		f := file{path: filepath.Join(folder, name), found: true}
		switch {
		case walkErr != nil: // Reading it will say why.
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			f.skip = "a hidden folder"
			return cmp.Or(add(f), fs.SkipDir)
		case entry.IsDir():
			return nil
		default:
			f.skip = whyNotALog(f.path)
		}
		if f.skip == "" {
			logs++
		} else {
			skipped = append(skipped, name)
		}
		return add(f)
	})
	const maxNamed = 5
	switch {
	case err != nil || logs > 0:
		return err
	case len(skipped) > 0:
		examples := strings.Join(skipped[:min(len(skipped), maxNamed)], ", ")
		return fmt.Errorf("%s: the folder holds no log, only files such as %s; name one to read it", folder, examples)
	}
	return fmt.Errorf("%s: the folder holds no log", folder)
}
