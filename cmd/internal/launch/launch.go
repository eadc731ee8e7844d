// Package launch starts a program with the CUDA probe loaded and dormant.
package launch

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Variable is the environment variable that makes the CUDA driver load a library, such as the probe.
const Variable = "CUDA_INJECTION64_PATH"

// nvtxVariable names the tool to which NVTX sends a program's ranges.
const nvtxVariable = "NVTX_INJECTION64_PATH"

// Exec replaces this process with the command, having set the variables that load the probe library. The command
// therefore keeps this pid, terminal and signals, and gives its own exit status.
func Exec(library string, command []string) error {
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	if other := os.Getenv(Variable); isAnotherTool(other) {
		return fmt.Errorf("%s already names another tool, %s, and CUDA loads only one", Variable, other)
	}
	if err := os.Setenv(Variable, library); err != nil {
		return err
	}
	// The probe sets this itself, but too late for ranges that come before CUDA starts.
	if !isAnotherTool(os.Getenv(nvtxVariable)) {
		if err := os.Setenv(nvtxVariable, library); err != nil {
			return err
		}
	}
	err = syscall.Exec(path, command, os.Environ()) // It returns only on failure.
	return fmt.Errorf("cannot run %s: %w", path, err)
}

// isAnotherTool reports whether the value of one of the variables names a library that is not our probe.
func isAnotherTool(library string) bool {
	return library != "" && !strings.HasPrefix(filepath.Base(library), "libkernelight-probe-")
}
