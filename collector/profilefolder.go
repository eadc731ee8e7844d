package collector

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	pollInterval = 100 * time.Millisecond
	// settleTime is how long finished files must stay unchanged before they are read.
	settleTime = time.Second
	// A file that PyTorch has not finished is given up if it does not change for this long.
	draftTimeout = 30 * time.Second
)

type fileState struct{ size, modified int64 }

// profileFolder tells the files that a profile adds from those that were there.
type profileFolder struct {
	path   string
	before map[string]fileState
}

func watchFolder(path string) profileFolder {
	f := profileFolder{path: path}
	f.before = f.changed()
	return f
}

func (f profileFolder) changed() map[string]fileState {
	files := map[string]fileState{}
	entries, _ := os.ReadDir(f.path) // the engine may not have made it yet
	for _, entry := range entries {
		path := filepath.Join(f.path, entry.Name())
		before, wasThere := f.before[path]
		switch info, err := entry.Info(); {
		case err != nil:
		case info.Mode().IsRegular() && strings.Contains(entry.Name(), ".json") && !isFrontendFile(entry.Name()):
			if state := (fileState{info.Size(), info.ModTime().UnixNano()}); state != before {
				files[path] = state
			}
		case info.IsDir() && isAscendFolder(path) && !wasThere: // an earlier one changes when someone parses it
			files[path] = stateOfFolder(path)
		}
	}
	return files
}

// isFrontendFile knows the profile of vLLM's HTTP process, which can be written long before the ranks' are.
func isFrontendFile(name string) bool { return strings.Contains(name, ".async_llm.") }

func isDraft(path string) bool {
	if isAscendFolder(path) {
		return isBeingParsed(path) || stateOfFolder(path).size == 0
	}
	return !strings.HasSuffix(path, ".json") && !strings.HasSuffix(path, ".json.gz")
}

func (f profileFolder) hasFileNamed(part string) bool {
	for path := range f.changed() {
		if strings.Contains(filepath.Base(path), part) {
			return true
		}
	}
	return false
}

// waitForFiles returns the finished files once there are as many as wanted, or
// else when nothing has changed for the timeout. Only ctx makes it fail.
func (f profileFolder) waitForFiles(ctx context.Context, wanted int, timeout time.Duration) ([]string, error) {
	var files map[string]fileState
	for changedAt := time.Now(); ; {
		if now := f.changed(); !maps.Equal(now, files) {
			files, changedAt = now, time.Now()
		}
		paths, quiet := slices.Sorted(maps.Keys(files)), time.Since(changedAt)
		finished := slices.DeleteFunc(slices.Clone(paths), isDraft)
		switch {
		case len(finished) < len(paths) && quiet < draftTimeout:
		case slices.ContainsFunc(paths, isBeingParsed): // the import says what it lacks
			return paths, nil
		case len(finished) >= wanted && quiet >= settleTime, quiet >= timeout:
			return finished, nil
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
