package collector

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/collector/internal/inject"
	"github.com/kernelight/kernelight/collector/probe"
)

// offerInjection ends what is said of a CUDA process that has no probe.
const offerInjection = "pass --inject to load the probe now, with no restart. That is experimental: " +
	"it borrows one of the worker's threads as a debugger would, and a fault in it could crash the worker"

// injection is what came of one.
type injection struct {
	pause time.Duration
	err   error
}

// Inject is Discover, after loading the probe into each worker that lacks it. With
// PIDs, any CUDA process below them is a worker. One that cannot take the probe has
// an Obstacle. The library, if any, is a probe to try before this machine's own.
func (s Scope) Inject(ctx context.Context, library []byte) ([]Process, error) {
	seen, err := look(ctx)
	if err != nil {
		return nil, err
	}
	seen.hangUp()
	if len(s.PIDs) > 0 {
		seen.titled = append(seen.titled, s.unpreparedCUDAUsers(seen)...)
	}
	chosen, err := s.choose(seen)
	if err != nil {
		return nil, s.explainUnseen(err)
	}
	// One at a time, so that no two ranks are ever paused together.
	injections := map[int]injection{}
	for _, pid := range seen.titled {
		if slices.Contains(chosen, pid) && !vendorOf(pid).isForeign() && !seen.isForbidden(pid) && ctx.Err() == nil {
			pause, err := injectInto(ctx, pid, library)
			injections[pid] = injection{pause, err}
		}
	}
	return s.discover(ctx, injections)
}

func injectInto(ctx context.Context, pid int, library []byte) (pause time.Duration, err error) {
	process, err := inject.Open(pid)
	if err != nil {
		return 0, err
	}
	defer process.Close()
	if !usesCUDA(pid) {
		return 0, errors.New("it has not started CUDA, so it was not touched")
	}
	if launcherOf(pid).isHeldByPyTorch() {
		return 0, errors.New(lockedOutByPyTorch + ", so it was not touched; use --engine-url")
	}
	if err := checkCUPTI(pid, process.Getenv); err != nil {
		return 0, err
	}
	return process.Load(ctx, func(yield func([]byte, error) bool) {
		if library == nil || yield(library, nil) {
			yield(probe.ForAMD64(ctx))
		}
	})
}

// unpreparedCUDAUsers returns those that are neither known workers, nor forks of a probed one.
func (s Scope) unpreparedCUDAUsers(seen *sighting) []int {
	known := seen.pids()
	return slices.DeleteFunc(allPIDs(), func(pid int) bool {
		return slices.Contains(known, pid) || s.excludes(pid) || !s.leadsTo(pid) || !usesCUDA(pid) || isFork(pid, known)
	})
}

func (s Scope) leadsTo(pid int) bool {
	return len(s.PIDs) == 0 || slices.ContainsFunc(lineage(pid), func(ancestor int) bool {
		return slices.Contains(s.PIDs, ancestor) || slices.Contains(s.PIDs, s.HostPIDs[ancestor]) ||
			slices.Contains(s.PIDs, innerPID(ancestor))
	})
}

// isFork reports whether a process has only a copy of its parent's probe.
func isFork(pid int, workers []int) bool {
	parent, _ := parentOf(pid)
	return slices.Contains(workers, parent) &&
		slices.ContainsFunc(
			mappedFiles(pid),
			func(path string) bool { return strings.Contains(path, inject.ProbePrefix) },
		)
}

// explainUnseen gives the real cause where a pid looked like no worker only because we may not see its libraries.
func (s Scope) explainUnseen(err error) error {
	for _, pid := range allPIDs() {
		if s.excludes(pid) || !s.leadsTo(pid) {
			continue
		}
		if _, hidden := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)); errors.Is(hidden, os.ErrPermission) {
			process, refusal := inject.Open(pid)
			if refusal != nil {
				return fmt.Errorf("cannot look into process %d: %w", pid, refusal)
			}
			process.Close()
		}
	}
	return err
}

// apply says what came of it, in a process that has been looked at since.
func (i injection) apply(p *Process) {
	p.injectionPause, p.injectable = i.pause, false
	switch {
	case p.socket.name != "":
	case i.err != nil:
		p.Obstacle = i.err.Error()
	default:
		p.Obstacle = "it has a probe that does not answer, as a forked child does; it cannot be loaded twice"
	}
}
