package profiler

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/internal/engines"
)

// unfinishedFileTimeout is how long a file that PyTorch has not finished may stay unchanged before it is given up.
const unfinishedFileTimeout = 30 * time.Second

// fileState changes whenever a file is written.
type fileState struct{ size, modified int64 }

// profileDirectory is where an engine writes its profiles. It tells the files of the current profile from
// those that were there before.
type profileDirectory struct {
	path   string
	before map[string]fileState
	timing timing
}

// newProfileDirectory notes which files are in a directory now. The directory need not exist yet.
func newProfileDirectory(path string, timing timing) profileDirectory {
	d := profileDirectory{path: path, timing: timing}
	d.before = d.newFiles()
	return d
}

// newFiles returns the ranks' profiles that have been added or changed, by path. It leaves out the profile of
// vLLM's HTTP process, which can be written long before the ranks' are.
func (d profileDirectory) newFiles() map[string]fileState {
	files := map[string]fileState{}
	entries, _ := os.ReadDir(d.path) // The engine may not have made it yet.
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			continue
		}
		path := filepath.Join(d.path, entry.Name())
		before, wasThere := d.before[path]
		isRankFile := strings.Contains(entry.Name(), ".json") && !engines.IsFrontendProfile(entry.Name())
		switch {
		case info.Mode().IsRegular() && isRankFile:
			if state := (fileState{info.Size(), info.ModTime().UnixNano()}); state != before {
				files[path] = state
			}
		case info.IsDir() && isAscendProfile(path) && !wasThere: // An earlier one changes when someone parses it.
			files[path] = directoryState(path)
		}
	}
	return files
}

// isUnfinished reports whether a profile is still being written. PyTorch writes under a temporary name.
func isUnfinished(path string) bool {
	if isAscendProfile(path) {
		return isBeingParsed(path) || directoryState(path).size == 0
	}
	return !strings.HasSuffix(path, ".json") && !strings.HasSuffix(path, ".json.gz")
}

// hasDataParallelFile reports whether any new file comes from one of SGLang's data-parallel replicas.
func (d profileDirectory) hasDataParallelFile() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(d.newFiles())), engines.HasDataParallelRank)
}

// waitForFiles returns the finished new files once there are as many as wanted, or else when nothing has
// changed for the timeout. It fails only if ctx ends.
func (d profileDirectory) waitForFiles(ctx context.Context, wanted int, timeout time.Duration) ([]string, error) {
	var files map[string]fileState
	lastChange := time.Now()
	for {
		if current := d.newFiles(); !maps.Equal(current, files) {
			files = current
			lastChange = time.Now()
		}
		unchangedFor := time.Since(lastChange)
		paths := slices.Sorted(maps.Keys(files))
		finished := slices.DeleteFunc(slices.Clone(paths), isUnfinished)
		switch {
		case len(finished) < len(paths) && unchangedFor < unfinishedFileTimeout: // Keep waiting.
		case slices.ContainsFunc(paths, isBeingParsed): // Its parser has stalled. The import says what it lacks.
			return paths, nil
		case len(finished) >= wanted && unchangedFor >= d.timing.settle, unchangedFor >= timeout:
			return finished, nil
		}
		select {
		case <-time.After(d.timing.filePoll):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
