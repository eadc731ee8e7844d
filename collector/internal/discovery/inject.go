package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/kernelight/kernelight/collector/internal/accelerator"
	"github.com/kernelight/kernelight/collector/internal/inject"
	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/collector/probe"
)

// InjectionAdvice completes a sentence about a CUDA process that has no probe.
const InjectionAdvice = "pass --inject to load the probe now, with no restart. That is experimental: " +
	"it borrows one of the worker's threads as a debugger would, and a fault in it could crash the worker"

// injectionResult is the outcome of injecting the probe into one process.
type injectionResult struct {
	pause time.Duration
	err   error
}

// InjectOptions configures Scope.Inject.
type InjectOptions struct {
	// Library is the content of a probe to try before this machine's own, or nil.
	Library []byte
	// SearchTimeout is how long to look for a thread at a safe point. Zero means inject.DefaultSearchTimeout.
	SearchTimeout time.Duration
}

// Inject loads the probe into each worker that lacks it, and then does what Discover does. If the scope has
// pids, any CUDA process below them counts as a worker. One that cannot take the probe gets an Obstacle.
func (s Scope) Inject(ctx context.Context, options InjectOptions) ([]Process, error) {
	scan, err := scanMachine(ctx)
	if err != nil {
		return nil, err
	}
	scan.closeConnections()
	if len(s.PIDs) > 0 {
		scan.unprobed = append(scan.unprobed, s.unprobedCUDAUsers(scan)...)
	}
	selected, err := s.selectWorkers(scan)
	if err != nil {
		return nil, cmp.Or(s.permissionError(), err)
	}
	// The workers are taken one at a time, so that no two ranks are ever paused together.
	results := map[int]injectionResult{}
	for _, pid := range scan.unprobed {
		if ctx.Err() != nil || !slices.Contains(selected, pid) {
			continue
		}
		if accelerator.VendorOf(pid).IsUnsupported() || scan.inUnreachableNetwork(pid) {
			continue
		}
		pause, err := injectProbe(ctx, pid, options)
		results[pid] = injectionResult{pause, err}
	}
	return s.discover(ctx, results)
}

// injectProbe loads the probe into a process, unless the probe could not record it. It returns how long a
// thread of the process was stopped.
func injectProbe(ctx context.Context, pid int, options InjectOptions) (pause time.Duration, err error) {
	process, err := inject.Open(pid)
	if err != nil {
		return 0, err
	}
	defer process.Close()
	if !accelerator.UsesCUDA(pid) {
		return 0, errors.New("it has not started CUDA, so it was not touched")
	}
	if launcher.Of(pid).PyTorchHoldsCUPTI() {
		return 0, errors.New(pyTorchHoldsCUPTI + ", so it was not touched; use --engine-url")
	}
	if err := accelerator.CheckCUPTI(pid, process.Getenv); err != nil {
		return 0, err
	}
	// This machine's own probe is built only if the given one does not suit the process.
	candidates := func(yield func([]byte, error) bool) {
		if options.Library == nil || yield(options.Library, nil) {
			yield(probe.ForAMD64(ctx))
		}
	}
	return process.Load(ctx, candidates, cmp.Or(options.SearchTimeout, inject.DefaultSearchTimeout))
}

// unprobedCUDAUsers returns the pids in the scope that use CUDA, and are neither scanned workers nor forks of
// a worker that has the probe.
func (s Scope) unprobedCUDAUsers(scan *machineScan) (pids []int) {
	workers := scan.pids()
	for _, pid := range proc.AllPIDs() {
		if slices.Contains(workers, pid) || !s.includes(pid) {
			continue
		}
		if accelerator.UsesCUDA(pid) && !isForkOfProbedWorker(pid, workers) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// isForkOfProbedWorker reports whether a process has the probe only because it was forked from one of the workers.
func isForkOfProbedWorker(pid int, workers []int) bool {
	parent, _ := proc.Parent(pid)
	return slices.Contains(workers, parent) && proc.HasMapped(pid, inject.ProbePrefix)
}

// permissionError returns an error if the scope has a process whose libraries we may not see, and otherwise nil.
// Such a process looks like no worker even if it uses CUDA.
func (s Scope) permissionError() error {
	for _, pid := range proc.AllPIDs() {
		if !s.includes(pid) {
			continue
		}
		if _, err := os.ReadFile(proc.Path(pid, "maps")); !errors.Is(err, os.ErrPermission) {
			continue
		}
		process, err := inject.Open(pid) // Its error names the right that is missing.
		if err != nil {
			return fmt.Errorf("cannot look into process %d: %w", pid, err)
		}
		process.Close()
	}
	return nil
}

// applyTo records the outcome in a description of the process that was made after the injection.
func (r injectionResult) applyTo(p *Process) {
	p.InjectionPause = r.pause
	p.Injectable = false
	if p.HasSocket() {
		return
	}
	p.Obstacle = "it has a probe that does not answer, as a forked child does; it cannot be loaded twice"
	if r.err != nil {
		p.Obstacle = r.err.Error()
	}
}
