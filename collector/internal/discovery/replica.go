package discovery

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/kernelight/kernelight/collector/internal/proc"
)

// torchrunRendezvous returns the address at which the hosts of a multi-node torchrun job meet, or "" for a job
// on one host.
func torchrunRendezvous(environment map[string]string) string {
	localSize := parseOptional(environment["LOCAL_WORLD_SIZE"])
	worldSize := parseOptional(environment["WORLD_SIZE"])
	spansHosts := localSize.Known() && localSize.Or(0) < worldSize.Or(0)
	if !spansHosts || environment["MASTER_ADDR"] == "" {
		return ""
	}
	return net.JoinHostPort(environment["MASTER_ADDR"], environment["MASTER_PORT"])
}

// nameReplicas gives a replica name to the workers of each engine that shares its role with another engine on
// this machine. The name is TARGET:PORT, or TARGET/pidN if the port is not unique. A worker that has a name keeps it.
func nameReplicas(processes []Process, target string) {
	workersByEngine := map[int][]*Process{}
	for i, p := range processes {
		if p.Worker.PID.Known() {
			root := engineRootPID(p, processes)
			workersByEngine[root] = append(workersByEngine[root], &processes[i])
		}
	}
	if target == "" {
		target, _ = os.Hostname() // On failure, the rest of the name is enough.
	}
	enginesInRole := map[string]int{}
	enginesOnPort := map[string]int{} // Several containers can each use the same port.
	for _, workers := range workersByEngine {
		enginesInRole[workers[0].Worker.Role]++
		enginesOnPort[workers[0].Launcher.Port()]++
	}
	for root, workers := range workersByEngine {
		if enginesInRole[workers[0].Worker.Role] == 1 {
			continue
		}
		name := fmt.Sprintf("%s/pid%d", target, root)
		if port := workers[0].Launcher.Port(); port != "" && enginesOnPort[port] == 1 {
			name = target + ":" + port
		}
		for _, p := range workers {
			p.Worker.Replica = cmp.Or(p.Worker.Replica, name)
		}
	}
}

// engineRootPID returns the pid of the process that started a worker and the other ranks of its engine.
func engineRootPID(p Process, all []Process) int {
	if p.Launcher.Found() {
		return p.Launcher.PID
	}
	// The outermost ancestor that is itself a worker is a leader that started its followers.
	for _, ancestor := range slices.Backward(proc.Lineage(p.PID())[1:]) {
		if slices.ContainsFunc(all, func(other Process) bool { return other.PID() == ancestor }) {
			return ancestor
		}
	}
	isLeader := slices.ContainsFunc(all, func(other Process) bool {
		return other.PID() != p.PID() && slices.Contains(proc.Lineage(other.PID()), p.PID())
	})
	if isLeader || p.Worker.WorldSize.Or(0) == 1 {
		return p.PID()
	}
	parent, _ := proc.Parent(p.PID()) // It is a launcher such as torchrun.
	return parent
}
