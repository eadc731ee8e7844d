package trace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/scratch"
)

// A trace is replaced inside its directory, so that the user's own files there are never moved or deleted. The new
// segments get numbers that the old ones do not have, and renaming the manifest switches from one trace to the other.

// companionNames lists the files and directories that reports read together with a trace's events.
var companionNames = []string{"logs", "bench.json", "sysfs"}

// partialFilePattern matches the names that partialFileName makes.
var partialFilePattern = regexp.MustCompile(`^\..+\.[0-9a-f]{8}\.partial$`)

// ownFiles lists the files that Kernelight wrote in a trace's directory, apart from the manifest.
func ownFiles(dir string) []string {
	names, _ := listSegments(dir) // What cannot be listed cannot be removed either.
	names = slices.DeleteFunc(names, func(name string) bool { return segmentNumber(name) == 0 })
	m, _ := readManifest(dir) // A damaged manifest lists nothing.
	names = append(names, m.Files...)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() == scratch.LockFile || partialFilePattern.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// highestSegmentNumber returns the highest number among the segments in dir, or 0 if there are none.
func highestSegmentNumber(dir string) (highest int) {
	names, _ := listSegments(dir) // There are none if the path is no directory.
	for _, name := range names {
		highest = max(highest, segmentNumber(name))
	}
	return highest
}

// checkCompanions refuses to replace a trace to which the user has added logs or benchmark results. We may not delete
// those, and if they stayed, reports would take them for part of the new trace.
func checkCompanions(dir string) error {
	own := ownFiles(dir)
	var foreign []string
	for _, companion := range companionNames {
		_ = fs.WalkDir(os.DirFS(dir), companion, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && !slices.Contains(own, name) {
				foreign = append(foreign, name)
			}
			return nil // Most traces have no companions.
		})
	}
	if len(foreign) == 0 {
		return nil
	}
	return fmt.Errorf("%s: will not replace it: it holds %s, which its manifest does not list, "+
		"and which reports would take for part of the new trace; move that away first",
		dir, format.FirstFew(foreign, maxNamesInMessage, ", "))
}

// replaceInDir moves the finished trace in draft into dir, and then deletes the files of the trace that was there.
func replaceInDir(draft, dir string, m manifest) error {
	old := ownFiles(dir)
	if err := os.MkdirAll(filepath.Join(dir, eventsDir), 0o777); err != nil {
		return err
	}
	if err := moveFiles(draft, dir, append(slices.Clone(m.Segments), manifestFile)); err != nil {
		moved := slices.DeleteFunc(slices.Clone(m.Segments), func(name string) bool {
			return exists(filepath.Join(draft, name))
		})
		_ = moveFiles(dir, draft, moved) // The first error is the one to report.
		return err
	}
	isNew := map[string]bool{}
	for _, name := range m.Segments {
		isNew[name] = true
	}
	old = slices.DeleteFunc(old, func(name string) bool { return isNew[name] })
	if err := removeFiles(dir, old); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(dir, eventsDir), 0o777); err != nil { // An empty trace has it too.
		return err
	}
	return moveFiles(draft, dir, m.Files)
}

// moveFiles moves the named files from one directory to another, creating subdirectories as needed.
func moveFiles(from, to string, names []string) error {
	for _, name := range names {
		target := filepath.Join(to, name)
		if err := os.MkdirAll(filepath.Dir(target), 0o777); err != nil {
			return err
		}
		if err := os.Rename(filepath.Join(from, name), target); err != nil {
			return err
		}
	}
	return nil
}

// removeFiles deletes the named files in dir, and the subdirectories that this leaves empty. The names may come from
// an untrusted manifest, so neither they nor a link can lead it out of dir.
func removeFiles(dir string, names []string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, name := range names {
		if !fs.ValidPath(name) || name == manifestFile {
			continue
		}
		if err := root.Remove(name); errors.Is(err, fs.ErrPermission) {
			return err
		}
		for parent := path.Dir(name); parent != "."; parent = path.Dir(parent) {
			info, err := root.Lstat(parent)
			if err == nil && info.IsDir() {
				_ = root.Remove(parent) // It stays unless it is empty.
			}
		}
	}
	return nil
}

// Remove deletes a trace that watch saved. Files that others have put in its directory stay, and so then does the
// directory.
func Remove(dir string) error {
	own := ownFiles(dir)
	m, err := readManifest(dir)
	if err == nil && m.ID == "" {
		// A manifest without an id does not list the logs that watch saved.
		logs, _ := fs.Glob(os.DirFS(dir), "logs/*.log") // The pattern is valid.
		own = append(own, logs...)
	}
	if err := removeFiles(dir, own); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(dir, manifestFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_ = os.Remove(filepath.Join(dir, eventsDir)) // Each directory stays unless it is empty.
	_ = os.Remove(dir)
	return nil
}
