package collector

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// CUPTI serves one tool at a time, so the probe and PyTorch's profiler can lock each other out of a
// worker until it restarts. This file keeps a capture from causing that, and says when it has happened.

const lockedOutByPyTorch = "PyTorch's profiler has run in it, and keeps CUPTI from the probe until a restart"

// noteLockouts takes away the ways of recording that a worker has lost.
func (p *Process) noteLockouts() {
	p.Busy = p.Busy || p.launcher.isBeingProfiled()
	if p.launcher.remembers(profilerLacksCUPTI) {
		p.EngineURL = ""
		p.EngineObstacle = "its last profile had no kernels, as happens until a restart once another tool has held CUPTI"
	}
	if p.Via != "probe" && !p.injectable {
		return
	}
	switch {
	case p.launcher.remembers(profilerHasRun) && p.EngineObstacle == "":
		p.Obstacle = lockedOutByPyTorch
	case p.probe != nil && p.probe.CUPTITaken:
		p.Obstacle = "at the last try another tool held CUPTI: Nsight, a debugger, or a PyTorch profiler that has run in it"
		p.worthRetrying = true
	default:
		return
	}
	p.Via, p.injectable, p.lockedOut = "", false, true
	if p.EngineURL != "" {
		p.Obstacle += "; use --engine-url " + p.EngineURL
	}
}

// localWorkers returns the engine's workers on this machine. Where its launcher is not known, as behind
// a container's published port, any worker of that kind of engine may be one of them.
func (p *Profile) localWorkers(ctx context.Context) []Process {
	if !p.client.isLocal() {
		return nil
	}
	workers, _ := Scope{}.Discover(ctx) // It fails only where there can be no worker.
	return slices.DeleteFunc(workers, func(w Process) bool {
		if p.launcher.engine == "" {
			return w.Worker.Engine != p.kind
		}
		return !slices.Contains(lineage(w.pid()), p.launcher.pid)
	})
}

// checkProbeHasLetGo fails if PyTorch's profiler would find CUPTI taken by the probe.
func checkProbeHasLetGo(workers []Process) error {
	const harm = "PyTorch's profiler would then record no kernels until the engine restarts"
	for _, w := range workers {
		switch {
		case w.probe == nil:
		case w.probe.recording:
			return fmt.Errorf("the probe is recording %s, and %s; wait for that capture to end", w, harm)
		case w.probe.HoldsCUPTI:
			return fmt.Errorf("the probe in %s holds CUPTI until the worker's next kernel launch, and %s; send the engine a request first", w, harm)
		}
	}
	return nil
}

// checkProbeMayStart fails while the engine's own profiler is recording.
func (p Process) checkProbeMayStart() error {
	if p.probe != nil && p.launcher.isBeingProfiled() {
		return errors.New("another capture is recording it, through the engine's profiler")
	}
	return nil
}
