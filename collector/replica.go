package collector

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
)

// rendezvous returns the address where the hosts of one engine meet, which so
// names it alike on each. It is "" for an engine on a single host.
func (l launcher) rendezvous() string {
	nodes, _ := strconv.Atoi(l.flag("--nnodes", "-n"))
	switch {
	case nodes < 2:
		return ""
	case l.engine == sglang:
		return l.flag("--dist-init-addr", "--nccl-init-addr")
	case l.flag("--master-addr") == "":
		return ""
	}
	return net.JoinHostPort(l.flag("--master-addr"), cmp.Or(l.flag("--master-port"), "29501"))
}

func torchRendezvous(environment map[string]string) string {
	here, all := number(environment["LOCAL_WORLD_SIZE"]), number(environment["WORLD_SIZE"])
	if !here.Known() || here.Or(0) >= all.Or(0) || environment["MASTER_ADDR"] == "" {
		return ""
	}
	return net.JoinHostPort(environment["MASTER_ADDR"], environment["MASTER_PORT"])
}

// nameReplicas tells apart the engines on this machine, where their roles do not.
func nameReplicas(processes []Process, place string) {
	engines := map[int][]*Process{}
	for i, p := range processes {
		if p.Worker.PID.Known() {
			root := engineRoot(p, processes)
			engines[root] = append(engines[root], &processes[i])
		}
	}
	if place == "" {
		place, _ = os.Hostname() // the rest of the name is enough
	}
	portUsers := map[string]int{} // containers can each have the same one
	inRole := map[string]int{}
	for _, members := range engines {
		inRole[members[0].Worker.Role]++
		portUsers[members[0].launcher.port()]++
	}
	for root, members := range engines {
		if inRole[members[0].Worker.Role] == 1 {
			continue
		}
		name := fmt.Sprintf("%s/pid%d", place, root)
		if port := members[0].launcher.port(); port != "" && portUsers[port] == 1 {
			name = place + ":" + port
		}
		for _, p := range members {
			p.Worker.Replica = cmp.Or(p.Worker.Replica, name)
		}
	}
}

// engineRoot returns the process that started a worker and its fellow ranks.
func engineRoot(p Process, all []Process) int {
	if p.launcher.engine != "" {
		return p.launcher.pid
	}
	ancestors := lineage(p.pid())
	for _, ancestor := range slices.Backward(ancestors[1:]) {
		if slices.ContainsFunc(all, func(other Process) bool { return other.pid() == ancestor }) {
			return ancestor
		}
	}
	startedAnother := slices.ContainsFunc(all, func(other Process) bool {
		return other.pid() != p.pid() && slices.Contains(lineage(other.pid()), p.pid())
	})
	if startedAnother || p.Worker.WorldSize.Or(0) == 1 {
		return p.pid()
	}
	parent, _ := parentOf(p.pid()) // such as torchrun
	return parent
}
