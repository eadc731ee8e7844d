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
	case p.launcher.isHeldByPyTorch():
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

// isHeldByPyTorch reports whether PyTorch's profiler has run in the engine, and got CUPTI.
func (l launcher) isHeldByPyTorch() bool {
	return l.remembers(profilerHasRun) && !l.remembers(profilerLacksCUPTI)
}

// localWorkers returns the workers on this machine that may be the engine's. Not all descend from
// its launcher: Ray starts its own, and behind a container's published port no launcher is known.
func (p *Profile) localWorkers(ctx context.Context) ([]Process, error) {
	if !p.client.isLocal() {
		return nil, nil
	}
	workers, _ := Scope{}.Discover(ctx) // Unless ctx has ended, it fails only where there can be no worker.
	workers = slices.DeleteFunc(workers, func(w Process) bool {
		return !p.launcher.isAncestorOf(w.pid()) && (w.Worker.Engine != p.kind || p.isOfAnotherEngine(w.pid()))
	})
	return workers, ctx.Err()
}

// isAncestorOf reports whether a process descends from the launcher.
func (l launcher) isAncestorOf(pid int) bool {
	return l.engine != "" && slices.Contains(lineage(pid), l.pid)
}

// isOfAnotherEngine reports whether a process descends from another server. A headless vLLM serves nothing, and may be part of this one.
func (p *Profile) isOfAnotherEngine(pid int) bool {
	server := serverOf(pid)
	if p.launcher.engine == "" || server.engine == "" || p.launcher.isAncestorOf(pid) {
		return false
	}
	return !slices.Contains(server.arguments, "--headless")
}

// checkProbeHasLetGo fails if PyTorch's profiler would find CUPTI taken by the probe.
func checkProbeHasLetGo(workers []Process) error {
	const harm = "PyTorch's profiler would then record no kernels until the engine restarts"
	for _, w := range workers {
		switch {
		case w.forbidden:
			return fmt.Errorf(
				"the probe may be recording %s, and %s; this user cannot ask it, so pass --sudo or attach as the engine's user",
				w,
				harm,
			)
		case w.probe == nil:
		case w.probe.recording:
			return fmt.Errorf("the probe is recording %s, and %s; wait for that capture to end", w, harm)
		case w.probe.HoldsCUPTI:
			return fmt.Errorf(
				"the probe in %s holds CUPTI until the worker's next kernel launch, and %s; send the engine a request first",
				w,
				harm,
			)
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
