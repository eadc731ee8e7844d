package collector

import (
	"fmt"
	"slices"
	"strings"
)

// Scope chooses among the workers in sight. The zero value takes them all.
type Scope struct {
	// PIDs chooses these processes and their descendants. One that leads to no
	// worker is tried as a pid from the other side of a container.
	PIDs []int `json:"pids,omitempty"`
	// SomePIDs asks only that one of them be here, since the rest may be on other hosts.
	SomePIDs bool `json:"some_pids,omitempty"`
	// OwnContainer leaves out the workers of the host and of other containers.
	OwnContainer bool `json:"own_container,omitempty"`
	// HostPIDs gives the host's pid for each of ours, which cannot be seen from inside.
	HostPIDs map[int]int `json:"host_pids,omitempty"`
	// SlurmJob leaves out the workers of other jobs.
	SlurmJob string `json:"slurm_job,omitempty"`
	// Name is what the user calls this place. Replicas are named after it.
	Name string `json:"name,omitempty"`
}

func (s Scope) excludes(pid int) bool {
	if s.OwnContainer && !inOurContainer(pid) {
		return true
	}
	if s.SlurmJob == "" {
		return false
	}
	job := slurmJobOf(pid)
	return job != "" && job != s.SlurmJob
}

// choose returns the pids of the workers that are wanted.
func (s Scope) choose(seen *sighting) ([]int, error) {
	workers := slices.DeleteFunc(seen.pids(), s.excludes)
	if len(s.PIDs) == 0 {
		return workers, nil
	}
	below := map[int][]int{} // each worker, under itself and under each ancestor
	for _, worker := range workers {
		for _, ancestor := range lineage(worker) {
			below[ancestor] = append(below[ancestor], worker)
		}
	}
	var chosen []int
	for _, pid := range s.PIDs {
		meant := []int{pid}
		if below[pid] == nil {
			meant = s.alsoKnownAs(pid, below)
		}
		switch len(meant) {
		case 0:
			if !s.SomePIDs {
				return nil, s.whyNoWorker(pid, seen)
			}
		case 1:
			chosen = append(chosen, below[meant[0]]...)
		default:
			return nil, ambiguous(pid, meant)
		}
	}
	if len(chosen) == 0 {
		return nil, s.whyNoWorker(s.PIDs[0], seen)
	}
	return chosen, nil
}

func (s Scope) alsoKnownAs(alias int, among map[int][]int) (pids []int) {
	for pid := range among {
		if s.HostPIDs[pid] == alias || innerPID(pid) == alias {
			pids = append(pids, pid)
		}
	}
	return pids
}

func ambiguous(alias int, pids []int) error {
	var choices []string
	for _, pid := range slices.Sorted(slices.Values(pids)) {
		choices = append(choices, strings.TrimSuffix(fmt.Sprintf("%d in %s", pid, containerOf(pid)), " in "))
	}
	return fmt.Errorf(
		"several containers have a process %d; pass --container, or its pid on the host: %s",
		alias,
		strings.Join(choices, ", "),
	)
}

func (s Scope) whyNoWorker(pid int, seen *sighting) error {
	_, exists := parentOf(pid)
	for _, onHost := range s.HostPIDs {
		exists = exists || onHost == pid
	}
	below := s
	below.PIDs = []int{pid}
	switch v, users := vendorOf(pid), below.unpreparedCUDAUsers(seen); {
	case len(users) > 0 && !seen.isForbidden(pid):
		return fmt.Errorf(
			"process %d uses CUDA, and was not launched with `kernelight run`. You can %s",
			users[0],
			offerInjection,
		)
	case !exists && s.OwnContainer:
		return fmt.Errorf("there is no process %d in this container; `kernelight ps` gives the pids", pid)
	case !exists:
		return fmt.Errorf("there is no process %d", pid)
	case seen.isForbidden(pid):
		return fmt.Errorf("cannot look at process %d: %s", pid, behindNetwork(pid))
	case s.excludes(pid):
		return fmt.Errorf("process %d belongs to another container or job", pid)
	case v.isForeign():
		return fmt.Errorf("process %d is not a worker: %s; use --engine-url", pid, v.cannotProbe())
	}
	return fmt.Errorf(
		"process %d is not a worker, nor is any of its descendants; a CUDA program becomes one when it is launched with `kernelight run`",
		pid,
	)
}
