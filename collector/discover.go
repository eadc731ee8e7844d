// Package collector finds the workers on this machine and takes their events.
package collector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/collector/internal/wire"
	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/trace"
)

// Process is a running worker.
type Process struct {
	Worker    trace.Worker `json:"worker"`
	Container string       `json:"container,omitempty"`
	// HostPID and ContainerPID are set, where known, for a process that has both.
	HostPID      int `json:"host_pid,omitempty"`
	ContainerPID int `json:"container_pid,omitempty"`
	// Via is how Attach would get in: "recorder" or "probe". It is empty if it
	// cannot, and Obstacle says why.
	Via      string `json:"via,omitempty"`
	Obstacle string `json:"obstacle,omitempty"`
	Busy     bool   `json:"busy,omitempty"` // another capture is recording it
	// EngineURL is set if the worker's engine offers its own profiler there.
	EngineURL string `json:"engine_url,omitempty"`
	// EngineObstacle says why an engine that has a profiler does not offer it.
	EngineObstacle string `json:"engine_obstacle,omitempty"`

	socket    socket
	launcher  launcher
	probe     *probeHello
	forbidden bool // the obstacle is our lack of rights

	lockedOut     bool // the obstacle is another tool's use of CUPTI
	worthRetrying bool // that tool may have gone

	injectable     bool          // as far as can be seen without trying
	injectionPause time.Duration // if the probe has only just been injected
}

// String names the process in a message.
func (p Process) String() string {
	switch {
	case !p.Worker.PID.Known() && p.Container != "":
		return "a worker in " + p.Container
	case !p.Worker.PID.Known():
		return "a worker"
	case p.Worker.Rank.Known():
		return fmt.Sprintf("pid %s (rank %s)", p.Worker.PID, p.Worker.Rank)
	}
	return "pid " + p.Worker.PID.String()
}

func (p Process) pid() int { return int(p.Worker.PID.Or(0)) }

// Discover lists the workers among the scope's processes and their descendants,
// or with no pids every worker in sight. A pid with no worker is an error.
func (s Scope) Discover(ctx context.Context) ([]Process, error) { return s.discover(ctx, nil) }

func (s Scope) discover(ctx context.Context, injections map[int]injection) ([]Process, error) {
	seen, err := look(ctx)
	if err != nil {
		return nil, err
	}
	defer seen.hangUp()
	for pid := range injections {
		if !slices.Contains(seen.pids(), pid) {
			seen.titled = append(seen.titled, pid)
		}
	}
	chosen, err := s.choose(seen)
	if err != nil {
		return nil, err
	}
	found := seen.describe(chosen)
	if len(s.PIDs) == 0 && !s.OwnContainer {
		found = append(found, seen.outOfReach(found)...)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for i := range found {
		if injection, tried := injections[found[i].pid()]; tried {
			injection.apply(&found[i])
		}
		found[i].noteLockouts()
		if p := &found[i]; p.ContainerPID == 0 && s.HostPIDs[p.pid()] != 0 && s.HostPIDs[p.pid()] != p.pid() {
			p.HostPID, p.ContainerPID = s.HostPIDs[p.pid()], p.pid()
		}
	}
	nameReplicas(found, s.Name)
	slices.SortFunc(found, func(a, b Process) int {
		x, y := a.Worker, b.Worker
		return cmp.Or(cmp.Compare(x.Role, y.Role), cmp.Compare(x.Replica, y.Replica),
			cmp.Compare(x.Rank.Or(-1), y.Rank.Or(-1)), cmp.Compare(a.pid(), b.pid()))
	})
	return found, nil
}

// sighting is what can be seen of this machine's workers before any is greeted.
type sighting struct {
	links     map[socket]*link
	titled    []int    // engines' workers that answer on no socket
	forbidden []socket // in networks that we may not enter
	strangers int      // in our network, but with pids that we cannot see
}

func look(ctx context.Context) (*sighting, error) {
	if wire.Supported != nil {
		return nil, wire.Supported
	}
	sockets, err := workerSockets()
	if err != nil {
		return nil, err
	}
	s := &sighting{links: map[socket]*link{}}
	for _, at := range sockets {
		switch link, err := dial(ctx, at); { // any other error means that it has just exited
		case err == nil:
			s.links[at] = link
		case errors.Is(err, errOtherNetwork):
			s.forbidden = append(s.forbidden, at)
		case errors.Is(err, errOtherPIDs):
			s.strangers++
		}
	}
	answering := s.pids()
	s.titled = slices.DeleteFunc(titledWorkers(), func(pid int) bool { return slices.Contains(answering, pid) })
	return s, nil
}

func (s *sighting) pids() []int {
	pids := slices.Clone(s.titled)
	for _, link := range s.links {
		pids = append(pids, link.pid)
	}
	return pids
}

func (s *sighting) hangUp() {
	for _, link := range s.links {
		_ = link.Close() // nothing was written
	}
}

func (s *sighting) describe(chosen []int) (found []Process) {
	var mu sync.Mutex
	var group sync.WaitGroup
	for at, link := range s.links {
		if slices.Contains(chosen, link.pid) {
			group.Go(func() {
				process := greet(link, at)
				mu.Lock()
				defer mu.Unlock()
				found = append(found, process)
			})
		}
	}
	group.Wait()
	for _, pid := range s.titled {
		if !slices.Contains(chosen, pid) {
			continue
		}
		process := unprepared(pid)
		if s.isForbidden(pid) {
			process.Obstacle, process.forbidden = behindNetwork(pid), true
		}
		found = append(found, process)
	}
	return found
}

func (s *sighting) isForbidden(pid int) bool {
	return slices.ContainsFunc(s.forbidden, func(at socket) bool { return at.sharesNetworkWith(pid) })
}

// outOfReach stands for the workers of which only a socket's name can be seen.
func (s *sighting) outOfReach(known []Process) (others []Process) {
	for _, at := range s.forbidden {
		if !slices.ContainsFunc(known, func(p Process) bool { return at.sharesNetworkWith(p.pid()) }) {
			host, _ := os.Hostname() // stays unknown on failure
			others = append(others, Process{
				Worker: trace.Worker{
					Host: host,
				},
				Container: containerOf(at.neighbour),
				Obstacle:  behindNetwork(at.neighbour),
				forbidden: true,
			})
		}
	}
	return others
}

func behindNetwork(pid int) string {
	if container := containerOf(pid); container != "" {
		return fmt.Sprintf(
			"only root can reach into its container from outside; pass --container %s, or --sudo",
			container,
		)
	}
	return "it has a network namespace of its own, which only root may enter; pass --sudo"
}

func greet(link *link, at socket) Process {
	greeting, err := link.readHello()
	process := newProcess(link.pid, greeting.worker())
	process.socket, process.Via, process.Busy = at, "recorder", greeting.Busy
	switch {
	case err != nil:
		process.place(nil)
		process.Via, process.Obstacle = "", err.Error()
		process.forbidden = strings.HasPrefix(process.Obstacle, "permission denied")
	case greeting.Probe != nil:
		process.Via = "probe"
		greeting.Probe.recording = greeting.Busy
		process.place(greeting.Probe.Environment)
		greeting.Probe.describe(&process)
	}
	return process
}

// unprepared describes an engine's worker that has no probe.
func unprepared(pid int) Process {
	process := newProcess(pid, trace.Worker{})
	process.place(nil)
	process.Obstacle = "it was not launched with `kernelight run`"
	advice := process.EngineObstacle
	if process.EngineURL != "" {
		advice = "use --engine-url " + process.EngineURL
	}
	switch v := vendorOf(pid); {
	case v.isForeign():
		process.Obstacle = v.cannotProbe()
		advice = cmp.Or(advice, "use --engine-url URL")
	case runsOnCPU(pid):
		process.Obstacle = usesNoGPU
	default:
		process.injectable = usesCUDA(pid)
	}
	if advice != "" {
		process.Obstacle += "; " + advice
	}
	return process
}

func newProcess(pid int, worker trace.Worker) Process {
	worker.PID, worker.Arguments = trace.Some(int64(pid)), redact.Arguments(commandLine(pid))
	worker.Host, _ = os.Hostname() // stays unknown on failure
	worker.Container = containerOf(pid)
	process := Process{Worker: worker, Container: worker.Container}
	if inner := innerPID(pid); inner != 0 {
		process.HostPID, process.ContainerPID = pid, inner
	}
	return process
}
