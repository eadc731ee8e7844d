package discovery

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/collector/internal/accelerator"
	"github.com/kernelight/kernelight/collector/internal/proc"
)

// Scope selects among the visible workers. It has the fields of collector.Scope, which documents them.
type Scope struct {
	PIDs         []int
	SomePIDs     bool
	OwnContainer bool
	HostPIDs     map[int]int
	SlurmJob     string
	Name         string
}

// excludes reports whether a process belongs to another container or Slurm job than the scope asks for.
func (s Scope) excludes(pid int) bool {
	if s.OwnContainer && !proc.InOurContainer(pid) {
		return true
	}
	if s.SlurmJob == "" {
		return false
	}
	job := proc.SlurmJob(pid)
	return job != "" && job != s.SlurmJob
}

// includes reports whether a process is not excluded, and is or descends from one of the scope's pids, if it
// has any. A pid may be given as seen from either side of a container.
func (s Scope) includes(pid int) bool {
	if s.excludes(pid) {
		return false
	}
	return len(s.PIDs) == 0 || slices.ContainsFunc(proc.Lineage(pid), func(ancestor int) bool {
		return slices.Contains(s.PIDs, ancestor) ||
			slices.Contains(s.PIDs, s.HostPIDs[ancestor]) ||
			slices.Contains(s.PIDs, proc.ContainerPID(ancestor))
	})
}

// selectWorkers returns the pids of the scanned workers that the scope asks for.
func (s Scope) selectWorkers(scan *machineScan) ([]int, error) {
	workers := slices.DeleteFunc(scan.pids(), s.excludes)
	if len(s.PIDs) == 0 {
		return workers, nil
	}
	workersBelow := map[int][]int{} // Each worker is listed under itself and under each of its ancestors.
	for _, worker := range workers {
		for _, ancestor := range proc.Lineage(worker) {
			workersBelow[ancestor] = append(workersBelow[ancestor], worker)
		}
	}
	var selected []int
	for _, pid := range s.PIDs {
		candidates := []int{pid}
		if workersBelow[pid] == nil {
			candidates = s.translatePID(pid, workersBelow)
		}
		switch len(candidates) {
		case 0:
			if !s.SomePIDs {
				return nil, s.noWorkerError(pid, scan)
			}
		case 1:
			selected = append(selected, workersBelow[candidates[0]]...)
		default:
			return nil, ambiguousPIDError(pid, candidates)
		}
	}
	if len(selected) == 0 {
		return nil, s.noWorkerError(s.PIDs[0], scan)
	}
	return selected, nil
}

// translatePID returns those keys of workersBelow that have the given pid on the other side of a container.
func (s Scope) translatePID(foreignPID int, workersBelow map[int][]int) (pids []int) {
	for pid := range workersBelow {
		if s.HostPIDs[pid] == foreignPID || proc.ContainerPID(pid) == foreignPID {
			pids = append(pids, pid)
		}
	}
	return pids
}

// ambiguousPIDError lists the processes that each have the same pid in their own container.
func ambiguousPIDError(containerPID int, hostPIDs []int) error {
	var choices []string
	for _, pid := range slices.Sorted(slices.Values(hostPIDs)) {
		choice := strconv.Itoa(pid)
		if container := proc.ContainerID(pid); container != "" {
			choice += " in " + container
		}
		choices = append(choices, choice)
	}
	return fmt.Errorf("several containers have a process %d; pass --container, or its pid on the host: %s",
		containerPID, strings.Join(choices, ", "))
}

// noWorkerError explains why a pid that the user named leads to no worker.
func (s Scope) noWorkerError(pid int, scan *machineScan) error {
	_, exists := proc.Parent(pid)
	for _, hostPID := range s.HostPIDs {
		exists = exists || hostPID == pid
	}
	onlyThisPID := s
	onlyThisPID.PIDs = []int{pid}
	cudaUsers := onlyThisPID.unprobedCUDAUsers(scan)
	vendor := accelerator.VendorOf(pid)
	switch {
	case len(cudaUsers) > 0 && !scan.inUnreachableNetwork(pid):
		return fmt.Errorf("process %d uses CUDA, and was not launched with `kernelight run`. You can %s",
			cudaUsers[0], InjectionAdvice)
	case !exists && s.OwnContainer:
		return fmt.Errorf("there is no process %d in this container; `kernelight ps` gives the pids", pid)
	case !exists:
		return fmt.Errorf("there is no process %d", pid)
	case scan.inUnreachableNetwork(pid):
		return fmt.Errorf("cannot look at process %d: %s", pid, otherNetworkMessage(pid))
	case s.excludes(pid):
		return fmt.Errorf("process %d belongs to another container or job", pid)
	case vendor.IsUnsupported():
		return fmt.Errorf("process %d is not a worker: %s; use --engine-url", pid, vendor.UnsupportedMessage())
	}
	return fmt.Errorf("process %d is not a worker, nor is any of its descendants; "+
		"a CUDA program becomes one when it is launched with `kernelight run`", pid)
}

// AcceleratorUsers describes every process that has loaded an accelerator's runtime library, as one that has
// no probe. It serves when Discover finds nothing, to say why the programs that are there cannot be recorded.
func (s Scope) AcceleratorUsers() (users []Process) {
	for _, pid := range proc.AllPIDs() {
		if accelerator.VendorOfRuntime(pid) != "" && !s.excludes(pid) {
			users = append(users, describeUnprobed(pid))
		}
	}
	return users
}

// NearMisses returns what the user may have meant when Discover finds nothing: the pids in the scope that use
// CUDA and have no probe, and the number of workers on this host that are outside the scope or out of reach.
func (s Scope) NearMisses(ctx context.Context) (cudaUsers []int, workersElsewhere int) {
	scan, err := scanMachine(ctx)
	if err != nil {
		return nil, 0
	}
	scan.closeConnections()
	workersElsewhere = scan.hiddenCount + len(scan.unreachable)
	for _, pid := range scan.pids() {
		if s.excludes(pid) {
			workersElsewhere++
		}
	}
	return s.unprobedCUDAUsers(scan), workersElsewhere
}
