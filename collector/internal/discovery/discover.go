// Package discovery finds the workers on this machine. For each it works out the engine, role and ranks,
// and either how it can be recorded or why it cannot.
package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/collector/internal/wire"
	"github.com/kernelight/kernelight/collector/internal/workerconn"
	"github.com/kernelight/kernelight/trace"
)

// Discover lists the workers among the scope's processes and their descendants, or every visible worker
// if the scope has no pids. A pid that leads to no worker is an error.
func (s Scope) Discover(ctx context.Context) ([]Process, error) { return s.discover(ctx, nil) }

// discover is Discover, and also reports the outcome for each pid into which the probe was just injected.
func (s Scope) discover(ctx context.Context, injections map[int]injectionResult) ([]Process, error) {
	scan, err := scanMachine(ctx)
	if err != nil {
		return nil, err
	}
	defer scan.closeConnections()
	for pid := range injections {
		if !slices.Contains(scan.pids(), pid) {
			scan.unprobed = append(scan.unprobed, pid)
		}
	}
	selected, err := s.selectWorkers(scan)
	if err != nil {
		return nil, err
	}
	processes := scan.describe(selected)
	if len(s.PIDs) == 0 && !s.OwnContainer {
		processes = append(processes, scan.describeUnreachable(processes)...)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for i := range processes {
		p := &processes[i]
		if result, tried := injections[p.PID()]; tried {
			result.applyTo(p)
		}
		p.applyCUPTIConflicts()
		// Inside a container, only the client can tell us the host's pids.
		if hostPID := s.HostPIDs[p.PID()]; p.ContainerPID == 0 && hostPID != 0 && hostPID != p.PID() {
			p.HostPID = hostPID
			p.ContainerPID = p.PID()
		}
	}
	nameReplicas(processes, s.Name)
	slices.SortFunc(processes, byRoleReplicaAndRank)
	return processes, nil
}

// byRoleReplicaAndRank orders workers for listing, with the pid as the last resort.
func byRoleReplicaAndRank(a, b Process) int {
	return cmp.Or(
		cmp.Compare(a.Worker.Role, b.Worker.Role),
		cmp.Compare(a.Worker.Replica, b.Worker.Replica),
		cmp.Compare(a.Worker.Rank.Or(-1), b.Worker.Rank.Or(-1)),
		cmp.Compare(a.PID(), b.PID()),
	)
}

// machineScan is what can be seen of this machine's workers before any greeting is read.
type machineScan struct {
	connections map[workerconn.Socket]*workerconn.Conn
	// unprobed holds the pids of the workers that answer on no socket.
	unprobed []int
	// unreachable holds the sockets in network namespaces that we may not enter.
	unreachable []workerconn.Socket
	// hiddenCount is the number of workers that share our network, but whose pids we cannot see.
	hiddenCount int
}

// scanMachine connects to every worker's socket, and finds the workers that have only an engine's title.
// The caller must call closeConnections.
func scanMachine(ctx context.Context) (*machineScan, error) {
	if wire.ErrUnsupported != nil {
		return nil, wire.ErrUnsupported
	}
	sockets, err := workerconn.Sockets()
	if err != nil {
		return nil, err
	}
	scan := &machineScan{connections: map[workerconn.Socket]*workerconn.Conn{}}
	for _, socket := range sockets {
		conn, err := workerconn.Dial(ctx, socket)
		switch { // Any other error means that the worker has just exited.
		case err == nil:
			scan.connections[socket] = conn
		case errors.Is(err, proc.ErrOtherNetwork):
			scan.unreachable = append(scan.unreachable, socket)
		case errors.Is(err, workerconn.ErrOtherPIDNamespace):
			scan.hiddenCount++
		}
	}
	connected := scan.pids()
	scan.unprobed = slices.DeleteFunc(workersByTitle(), func(pid int) bool { return slices.Contains(connected, pid) })
	return scan, nil
}

// workersByTitle returns the pids of the processes that have the title of a vLLM or SGLang worker.
// It leaves out an EngineCore that has worker processes, because such a one runs no model.
func workersByTitle() []int {
	var pids []int
	isEngineCore := map[int]bool{}
	hasWorkers := map[int]bool{}
	for _, pid := range proc.AllPIDs() {
		if title := launcher.TitleOf(pid); title.Engine != "" {
			pids = append(pids, pid)
			isEngineCore[pid] = title.IsEngineCore
			parent, _ := proc.Parent(pid)
			hasWorkers[parent] = true
		}
	}
	return slices.DeleteFunc(pids, func(pid int) bool { return isEngineCore[pid] && hasWorkers[pid] })
}

// pids returns the pid of every worker that the scan found.
func (s *machineScan) pids() []int {
	pids := slices.Clone(s.unprobed)
	for _, conn := range s.connections {
		pids = append(pids, conn.PID)
	}
	return pids
}

// closeConnections hangs up on every worker. The scan's pids stay valid.
func (s *machineScan) closeConnections() {
	for _, conn := range s.connections {
		_ = conn.Close() // Nothing was written.
	}
}

// describe returns a Process for each selected pid. It reads the greetings in parallel, because a stopped
// worker takes the whole timeout.
func (s *machineScan) describe(selected []int) (processes []Process) {
	var mu sync.Mutex
	var group sync.WaitGroup
	for socket, conn := range s.connections {
		if !slices.Contains(selected, conn.PID) {
			continue
		}
		group.Go(func() {
			process := describeListener(conn, socket)
			mu.Lock()
			defer mu.Unlock()
			processes = append(processes, process)
		})
	}
	group.Wait()
	for _, pid := range s.unprobed {
		if !slices.Contains(selected, pid) {
			continue
		}
		process := describeUnprobed(pid)
		if s.inUnreachableNetwork(pid) {
			process.Obstacle = otherNetworkMessage(pid)
			process.PermissionDenied = true
		}
		processes = append(processes, process)
	}
	return processes
}

// inUnreachableNetwork reports whether a process's network namespace has a worker's socket that we may not reach.
func (s *machineScan) inUnreachableNetwork(pid int) bool {
	return slices.ContainsFunc(s.unreachable, func(socket workerconn.Socket) bool {
		return proc.SameNetwork(socket.NetworkPID, pid)
	})
}

// describeUnreachable returns a Process with no pid for each unreachable socket, unless one of the described
// processes is in that socket's network namespace and so may be its owner.
func (s *machineScan) describeUnreachable(described []Process) (processes []Process) {
	host, _ := os.Hostname() // It stays unknown on failure.
	for _, socket := range s.unreachable {
		mayBeOwner := func(p Process) bool { return proc.SameNetwork(socket.NetworkPID, p.PID()) }
		if !slices.ContainsFunc(described, mayBeOwner) {
			processes = append(processes, Process{
				Worker:           trace.Worker{Host: host},
				Container:        proc.ContainerID(socket.NetworkPID),
				Obstacle:         otherNetworkMessage(socket.NetworkPID),
				PermissionDenied: true,
			})
		}
	}
	return processes
}

// otherNetworkMessage tells the user how to reach a process in a network namespace that we may not enter.
func otherNetworkMessage(pid int) string {
	if container := proc.ContainerID(pid); container != "" {
		return fmt.Sprintf("only root can reach into its container from outside; pass --container %s, or --sudo",
			container)
	}
	return "it has a network namespace of its own, which only root may enter; pass --sudo"
}
