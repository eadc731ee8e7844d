package profiler

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/collector/internal/sink"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

var profileNotParsed = finding.Register("profile-not-parsed", "capture",
	"An engine on Ascend left raw profiler data, and torch_npu could not be run to parse it.")

// On Ascend, each rank leaves a directory of raw data. torch_npu parses that into this subdirectory.
const ascendOutput = "ASCEND_PROFILER_OUTPUT"

// isAscendProfile reports whether a path is named like one rank's profile from PyTorch or MindSpore on Ascend.
func isAscendProfile(path string) bool {
	return strings.HasSuffix(path, "_ascend_pt") || strings.HasSuffix(path, "_ascend_ms")
}

// directoryState returns the total size and the latest modification time of the files below a directory.
func directoryState(path string) (state fileState) {
	// Errors are ignored, because files come and go while the directory is written.
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			state.size += info.Size()
			state.modified = max(state.modified, info.ModTime().UnixNano())
		}
		return nil
	})
	return state
}

// exists reports whether there is a file or directory at the joined path.
func exists(elements ...string) bool {
	_, err := os.Stat(filepath.Join(elements...))
	return err == nil
}

// isBeingParsed reports whether torch_npu has begun to write an Ascend profile's outputs, and has not finished.
func isBeingParsed(profile string) bool {
	hasBegun := exists(profile, "FRAMEWORK") && exists(profile, ascendOutput)
	hasFinished := exists(profile, ascendOutput, "analyse.done") || exists(profile, ascendOutput, "kernel_details.csv")
	return hasBegun && !hasFinished
}

// parseRawAscendProfiles runs torch_npu on each profile that the engine has left raw, as vLLM's workers do.
// At the first failure it warns and gives up.
func parseRawAscendProfiles(ctx context.Context, paths []string, out sink.Sink) {
	const script = "import sys; from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])"
	raw := slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return !strings.HasSuffix(path, "_ascend_pt") || exists(path, ascendOutput)
	})
	for i, profile := range raw {
		out.SetStatus(fmt.Sprintf("Parsing Ascend's raw data, directory %d of %d", i+1, len(raw)))
		profile, _ = filepath.Abs(profile) // A failure gives an empty path, which torch_npu reports.
		command := exec.CommandContext(ctx, "python3", "-c", script, profile)
		command.Dir = "/" // Python would import from the current directory first.
		command.WaitDelay = time.Second
		output, err := command.CombinedOutput()
		if err == nil {
			continue
		}
		output = bytes.TrimSpace(output)
		lastLine := output[bytes.LastIndexByte(output, '\n')+1:]
		out.Warn(trace.Warning{
			ID:      profileNotParsed,
			Message: fmt.Sprintf("python3 could not parse %s (%v): %.300q", profile, err, lastLine),
			Advice: "Attach in the engine's container, where torch_npu is. " +
				"Or parse the directories there, and use `kernelight import`.",
		})
		return
	}
}
