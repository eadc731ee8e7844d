// Package collector finds the workers on this machine and takes their events.
package collector

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"sync"

	"github.com/kernelight/kernelight/collector/internal/wire"
	"github.com/kernelight/kernelight/trace"
)

// Process is a running worker.
type Process struct {
	Worker    trace.Worker `json:"worker"`
	Container string       `json:"container,omitempty"`
	// Via is how Attach would get in: "recorder" or "probe". It is empty if it
	// cannot, and Obstacle says why.
	Via      string `json:"via,omitempty"`
	Obstacle string `json:"obstacle,omitempty"`
	Busy     bool   `json:"busy,omitempty"` // another capture is recording it
	// EngineURL is set if the worker's engine offers its own profiler there.
	EngineURL string `json:"engine_url,omitempty"`

	address string
	devices []device // by number, if the probe has listed them
}

// String names the process in a message.
func (p Process) String() string {
	if p.Worker.Rank.Known() {
		return fmt.Sprintf("pid %s (rank %s)", p.Worker.PID, p.Worker.Rank)
	}
	return "pid " + p.Worker.PID.String()
}

var workerAddress = regexp.MustCompile(`(?m) (` + regexp.QuoteMeta(wire.AddressPrefix) + `\w+)$`)

// Discover lists the workers among the given processes and their descendants,
// or with no pids every worker in this network and pid namespace. A pid with
// no worker is an error.
func Discover(ctx context.Context, pids []int) ([]Process, error) {
	if wire.Supported != nil {
		return nil, wire.Supported
	}
	sockets, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, fmt.Errorf("cannot look for workers: %w", err)
	}
	addresses := map[string]bool{} // each open connection repeats its listener's name
	for _, match := range workerAddress.FindAllSubmatch(sockets, -1) {
		addresses[string(match[1])] = true
	}

	var mu sync.Mutex
	byPID, matched := map[int][]Process{}, map[int]bool{}
	chosen := func(pid int) bool {
		roots := slices.DeleteFunc(lineage(pid), func(pid int) bool { return !slices.Contains(pids, pid) })
		mu.Lock()
		defer mu.Unlock()
		for _, root := range roots {
			matched[root] = true
		}
		return len(pids) == 0 || len(roots) > 0
	}
	var group sync.WaitGroup
	for address := range addresses {
		group.Go(func() {
			link, err := dial(ctx, address)
			if err != nil { // it has just exited, or is in another pid namespace
				return
			}
			defer link.Close()
			if chosen(link.pid) {
				process := greet(link, address)
				mu.Lock()
				defer mu.Unlock()
				byPID[link.pid] = append(byPID[link.pid], process)
			}
		})
	}
	group.Wait()
	for _, pid := range titledWorkers() {
		if byPID[pid] == nil && chosen(pid) {
			byPID[pid] = []Process{unprepared(pid)}
		}
	}
	found := slices.Concat(slices.Collect(maps.Values(byPID))...)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(pids, func(pid int) bool { return !matched[pid] }); i >= 0 {
		return nil, whyNoWorker(pids[i])
	}
	slices.SortFunc(found, func(a, b Process) int {
		x, y := a.Worker, b.Worker
		return cmp.Or(cmp.Compare(x.Role, y.Role), cmp.Compare(x.Replica, y.Replica),
			cmp.Compare(x.Rank.Or(-1), y.Rank.Or(-1)), cmp.Compare(x.PID.Or(0), y.PID.Or(0)))
	})
	return found, nil
}

func greet(link *link, address string) Process {
	greeting, err := link.readHello()
	process := newProcess(link.pid, greeting.worker())
	process.address, process.Via, process.Busy = address, "recorder", greeting.Busy
	switch {
	case err != nil:
		process.place(nil)
		process.Via, process.Obstacle = "", err.Error()
	case greeting.Probe != nil:
		process.Via = "probe"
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
	if process.EngineURL != "" {
		process.Obstacle += "; use --engine-url " + process.EngineURL
	}
	return process
}

func newProcess(pid int, worker trace.Worker) Process {
	worker.PID, worker.Arguments = trace.Some(int64(pid)), maskSecrets(commandLine(pid))
	worker.Host, _ = os.Hostname() // stays unknown on failure
	return Process{Worker: worker, Container: containerOf(pid)}
}

func whyNoWorker(pid int) error {
	if _, ok := parentOf(pid); !ok {
		return fmt.Errorf("there is no process %d", pid)
	}
	return fmt.Errorf("process %d is not a worker, nor is any of its descendants; a CUDA program becomes one when it is launched with `kernelight run`", pid)
}
