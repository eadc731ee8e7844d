// Package collector finds the workers on this machine and takes their events.
package collector

import (
	"cmp"
	"context"
	"fmt"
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
	// Via names the way in. It is empty if there is none, and Obstacle says why.
	Via      string `json:"via,omitempty"`
	Obstacle string `json:"obstacle,omitempty"`

	address string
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
	var found []Process
	var group sync.WaitGroup
	matched := map[int]bool{}
	for address := range addresses {
		group.Go(func() {
			link, err := dial(ctx, address)
			if err != nil { // it has just exited, or is in another pid namespace
				return
			}
			defer link.Close()
			roots := slices.DeleteFunc(lineage(link.pid), func(pid int) bool { return !slices.Contains(pids, pid) })
			if len(pids) > 0 && len(roots) == 0 {
				return
			}
			process := describe(link, address)
			mu.Lock()
			defer mu.Unlock()
			found = append(found, process)
			for _, pid := range roots {
				matched[pid] = true
			}
		})
	}
	group.Wait()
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

func describe(link *link, address string) Process {
	process := Process{Container: containerOf(link.pid), address: address, Via: "recorder"}
	worker, err := link.readHello()
	if err != nil {
		process.Via, process.Obstacle = "", err.Error()
	} else {
		worker.Arguments = maskSecrets(commandLine(link.pid))
	}
	worker.PID = trace.Some(int64(link.pid))
	worker.Host, _ = os.Hostname() // stays unknown on failure
	process.Worker = worker
	return process
}

func whyNoWorker(pid int) error {
	if _, ok := parentOf(pid); !ok {
		return fmt.Errorf("there is no process %d", pid)
	}
	return fmt.Errorf("process %d is not a worker, nor is any of its descendants; `kernelight ps` lists those that can be recorded", pid)
}
