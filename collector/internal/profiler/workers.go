package profiler

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/collector/internal/accelerator"
	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/trace"
)

// findLocalWorkers returns the workers on this machine that may be the engine's. Not all descend from its
// launcher: Ray starts its own, and behind a container's published port no launcher is known.
func (p *Profile) findLocalWorkers(ctx context.Context) (workers []discovery.Process, err error) {
	if !p.client.isLocal() {
		return nil, nil
	}
	all, _ := discovery.Scope{}.Discover(ctx) // Unless ctx has ended, it fails only where there can be no worker.
	for _, w := range all {
		if p.launcher.IsAncestorOf(w.PID()) || w.Worker.Engine == p.engine && !p.belongsToAnotherServer(w.PID()) {
			workers = append(workers, w)
		}
	}
	return workers, ctx.Err()
}

// belongsToAnotherServer reports whether a process is known to descend from a server other than the profiled one.
// A headless vLLM does not count, because it may run ranks for this one.
func (p *Profile) belongsToAnotherServer(pid int) bool {
	server := launcher.ServerOf(pid)
	if !p.launcher.Found() || !server.Found() || p.launcher.IsAncestorOf(pid) {
		return false
	}
	return !server.IsHeadless()
}

// checkProbeReleasedCUPTI fails if the probe holds CUPTI in any of the workers, or may. CUPTI serves one tool
// at a time, and PyTorch's profiler asks for it only once.
func checkProbeReleasedCUPTI(workers []discovery.Process) error {
	const harm = "PyTorch's profiler would then record no kernels until the engine restarts"
	for _, w := range workers {
		switch {
		case w.PermissionDenied:
			return fmt.Errorf("the probe may be recording %s, and %s; "+
				"this user cannot ask it, so pass --sudo or attach as the engine's user", w, harm)
		case w.ProbeIsRecording:
			return fmt.Errorf("the probe is recording %s, and %s; wait for that capture to end", w, harm)
		case w.Probe != nil && w.Probe.HoldsCUPTI:
			return fmt.Errorf("the probe in %s holds CUPTI until the worker's next kernel launch, and %s; "+
				"send the engine a request first", w, harm)
		}
	}
	return nil
}

// hasCUDAWorkers reports whether any of the launcher's descendants uses CUDA. It is false for a remote engine.
func (p *Profile) hasCUDAWorkers() bool {
	return slices.ContainsFunc(p.workers, func(w discovery.Process) bool {
		return p.launcher.IsAncestorOf(w.PID()) && (w.Probe != nil || accelerator.UsesCUDA(w.PID()))
	})
}

// localRankCount counts the launcher's descendants that have a worker's title and are still alive.
func (p *Profile) localRankCount() (count int) {
	for _, w := range p.workers {
		if p.launcher.IsAncestorOf(w.PID()) && w.Worker.Ranks != nil && proc.IsAlive(w.PID()) {
			count++
		}
	}
	return count
}

// processThatWrote finds the local process whose file gave a worker. A file holds the pid that the process has
// in its own container.
func (p *Profile) processThatWrote(w trace.Worker) (discovery.Process, bool) {
	if !p.launcher.Found() {
		return discovery.Process{}, false
	}
	for _, process := range p.workers {
		ownPID := cmp.Or(proc.ContainerPID(process.PID()), process.PID())
		if w.PID == trace.Some(int64(ownPID)) {
			return process, true
		}
	}
	return discovery.Process{}, false
}
