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

	"github.com/kernelight/kernelight/internal/scratch"
)

// A trace is replaced inside its folder, so that the user's own files there are never moved or deleted. The new
// segments get numbers that the old ones do not have, and renaming the manifest switches from one trace to the other.

// companions are the files and folders that reports read together with a trace's events.
var companions = []string{"logs", "bench.json", "sysfs"}

var draftOfFile = regexp.MustCompile(`^\..+\.[0-9a-f]{8}\.partial$`)

// ownFiles lists what Kernelight wrote in a trace's folder, apart from the manifest.
func ownFiles(folder string) []string {
	names, _ := listSegments(folder) // What cannot be listed cannot be removed either.
	names = slices.DeleteFunc(names, func(name string) bool { return segmentNumber(name) == 0 })
	m, _ := readManifest(folder) // A damaged manifest lists nothing.
	names = append(names, m.Files...)
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if entry.Name() == scratch.LockFile || draftOfFile.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names
}

func highestSegmentNumber(folder string) (highest int) {
	names, _ := listSegments(folder) // There are none if the path is no folder.
	for _, name := range names {
		highest = max(highest, segmentNumber(name))
	}
	return highest
}

// checkCompanions refuses a trace that holds logs or figures of the user's. They may not be deleted, and if they
// stayed, reports would blame the new trace for what they show.
func checkCompanions(folder string) error {
	own := ownFiles(folder)
	var foreign []string
	for _, companion := range companions {
		_ = fs.WalkDir(os.DirFS(folder), companion, func(name string, entry fs.DirEntry, err error) error {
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
		"and which reports would take for part of the new trace; move that away first", folder, abbreviate(foreign))
}

// replaceInFolder moves the finished trace in draft into a folder that holds another.
func replaceInFolder(draft, folder string, m manifest) error {
	old := ownFiles(folder)
	if err := os.MkdirAll(filepath.Join(folder, eventsFolder), 0o777); err != nil {
		return err
	}
	if err := moveFiles(draft, folder, append(slices.Clone(m.Segments), manifestFile)); err != nil {
		moved := slices.DeleteFunc(slices.Clone(m.Segments), func(name string) bool {
			return exists(filepath.Join(draft, name))
		})
		_ = moveFiles(folder, draft, moved) // The first error is the one to report.
		return err
	}
	isNew := map[string]bool{}
	for _, name := range m.Segments {
		isNew[name] = true
	}
	old = slices.DeleteFunc(old, func(name string) bool { return isNew[name] })
	if err := removeFiles(folder, old); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(folder, eventsFolder), 0o777); err != nil { // An empty trace has it too.
		return err
	}
	return moveFiles(draft, folder, m.Files)
}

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

// removeFiles also removes the subfolders that it empties. The names may come from a stranger's manifest, so
// neither they nor a link can lead it out of the folder.
func removeFiles(folder string, names []string) error {
	root, err := os.OpenRoot(folder)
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

// Remove deletes a trace that watch saved. Files that others have put in its folder stay, and the folder stays with them.
func Remove(folder string) error {
	own := ownFiles(folder)
	if m, err := readManifest(
		folder,
	); err == nil &&
		m.ID == "" { // Older manifests do not list the logs that watch saved.
		logs, _ := fs.Glob(os.DirFS(folder), "logs/*.log") // The pattern is valid.
		own = append(own, logs...)
	}
	if err := removeFiles(folder, own); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(folder, manifestFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_ = os.Remove(filepath.Join(folder, eventsFolder)) // Each stays unless it is empty.
	_ = os.Remove(folder)
	return nil
}
