package collector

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

	"github.com/kernelight/kernelight/trace"
)

// On Ascend each rank leaves a folder of raw data, which torch_npu then parses into this folder within it.
const ascendOutput = "ASCEND_PROFILER_OUTPUT"

func isAscendFolder(path string) bool {
	return strings.HasSuffix(path, "_ascend_pt") || strings.HasSuffix(path, "_ascend_ms")
}

// stateOfFolder changes whenever a file in it does.
func stateOfFolder(path string) (state fileState) {
	_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error { // files come and go as it is written
		if err == nil && info.Mode().IsRegular() {
			state = fileState{state.size + info.Size(), max(state.modified, info.ModTime().UnixNano())}
		}
		return nil
	})
	return state
}

func holds(folder string, names ...string) bool {
	_, err := os.Stat(filepath.Join(folder, filepath.Join(names...)))
	return err == nil
}

// isBeingParsed knows a folder whose first outputs are there, but not yet the last.
func isBeingParsed(folder string) bool {
	return holds(folder, "FRAMEWORK") && holds(folder, ascendOutput) &&
		!holds(folder, ascendOutput, "analyse.done") && !holds(folder, ascendOutput, "kernel_details.csv")
}

// parseRawFolders has torch_npu parse what the engine has left raw, as vLLM's workers do.
func parseRawFolders(ctx context.Context, paths []string, sink Sink) {
	raw := slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return !strings.HasSuffix(path, "_ascend_pt") || holds(path, ascendOutput)
	})
	for i, folder := range raw {
		sink.SetStatus(fmt.Sprintf("Parsing Ascend's raw data, folder %d of %d", i+1, len(raw)))
		folder, _ = filepath.Abs(folder) // torch_npu reports the empty path of a failure
		command := exec.CommandContext(
			ctx,
			"python3",
			"-c",
			"import sys; from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])",
			folder,
		)
		command.Dir, command.WaitDelay = "/", time.Second // Python would import from the current folder first
		if said, err := command.CombinedOutput(); err != nil {
			said = bytes.TrimSpace(said)
			sink.Warn(trace.Warning{
				ID: "profile-not-parsed",
				Message: fmt.Sprintf(
					"python3 could not parse %s (%v): %.300q",
					folder,
					err,
					said[bytes.LastIndexByte(said, '\n')+1:],
				),
				Advice: "Attach in the engine's container, where torch_npu is. Or parse the folders there, and use `kernelight import`.",
			})
			return
		}
	}
}
