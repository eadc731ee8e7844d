package launcher

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/kernelight/kernelight/collector/internal/proc"
)

// Identity returns a name for the launcher that is the same inside and outside its container, and that
// changes when the engine restarts.
func (l Launcher) Identity() string {
	started, _ := proc.StartTime(l.PID)
	return fmt.Sprintf("%d-%d", cmp.Or(proc.ContainerPID(l.PID), l.PID), started)
}

// ProfilerLockAddress returns the abstract socket on which a capture listens while it uses an engine's profiler.
// Unlike a file, it is visible to every user and container that shares the engine's network.
func ProfilerLockAddress(engineKey string) string { return "@kernelight.profiling." + engineKey }

// IsBeingProfiled reports whether a capture holds the lock on the engine's profiler.
func (l Launcher) IsBeingProfiled() bool {
	if !l.Found() {
		return false
	}
	address := ProfilerLockAddress(l.Identity())
	return slices.Contains(proc.UnixSockets(l.PID, address), address)
}

// Marker names a fact about a CUDA engine that limits how it can be recorded until it restarts.
// It is stored as an empty directory, so that later captures find it.
type Marker string

const (
	// ProfilerHasRun is set once PyTorch's profiler has run. It keeps CUPTI, or changes CUPTI's clock,
	// until the process ends.
	ProfilerHasRun Marker = "profiled"
	// ProfilerLacksCUPTI is set once a profile has had no kernels. PyTorch asks for CUPTI only once,
	// and records only the host from then on if another tool held it.
	ProfilerLacksCUPTI Marker = "no-kernels"
)

// markerPath returns a path in the engine's own /tmp, which is found both from its container and from the host.
func (l Launcher) markerPath(marker Marker) string {
	return proc.ResolvePath(l.PID, fmt.Sprintf("/tmp/.kernelight-%s-%s", marker, l.Identity()))
}

// SetMarker stores or removes a marker. It ignores a failure, because the next capture then finds out by trying.
func (l Launcher) SetMarker(marker Marker, present bool) {
	if present {
		_ = os.Mkdir(l.markerPath(marker), 0o755)
	} else {
		_ = os.Remove(l.markerPath(marker))
	}
}

// HasMarker reports whether the marker has been set since the engine started.
func (l Launcher) HasMarker(marker Marker) bool {
	if !l.Found() {
		return false
	}
	_, err := os.Lstat(l.markerPath(marker))
	return err == nil
}

// PyTorchHoldsCUPTI reports whether PyTorch's profiler has run in the engine and got CUPTI, which locks the probe out.
func (l Launcher) PyTorchHoldsCUPTI() bool {
	return l.HasMarker(ProfilerHasRun) && !l.HasMarker(ProfilerLacksCUPTI)
}
