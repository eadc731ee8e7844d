package collector

import (
	"context"

	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/trace"
)

// Scope selects among the workers that this process can see. The zero value selects them all.
type Scope struct {
	// PIDs selects these processes and their descendants. A pid that leads to no worker is tried again as a pid
	// from the other side of a container.
	PIDs []int `json:"pids,omitempty"`
	// SomePIDs requires only one of the pids to be here, because the rest may be on other hosts.
	SomePIDs bool `json:"some_pids,omitempty"`
	// OwnContainer leaves out the workers of the host and of other containers.
	OwnContainer bool `json:"own_container,omitempty"`
	// HostPIDs maps each pid in this container to its pid on the host, which cannot be seen from inside.
	HostPIDs map[int]int `json:"host_pids,omitempty"`
	// SlurmJob leaves out the workers of other Slurm jobs.
	SlurmJob string `json:"slurm_job,omitempty"`
	// Name is the user's name for this host, container or pod. Replicas are named after it.
	Name string `json:"name,omitempty"`
}

// Process describes a running worker, and says how it can be recorded.
type Process struct {
	Worker    trace.Worker `json:"worker"`
	Container string       `json:"container,omitempty"`
	// HostPID and ContainerPID are set, where known, for a process that has both.
	HostPID      int `json:"host_pid,omitempty"`
	ContainerPID int `json:"container_pid,omitempty"`
	// Via is how a capture would record the worker: "recorder" or "probe". If neither can, it is empty and
	// Obstacle says why.
	Via      string `json:"via,omitempty"`
	Obstacle string `json:"obstacle,omitempty"`
	// Busy is set while another capture is recording the worker.
	Busy bool `json:"busy,omitempty"`
	// EngineURL is set if the worker's engine offers its built-in profiler at that URL.
	EngineURL string `json:"engine_url,omitempty"`
	// EngineObstacle says why an engine that has a profiler does not offer it.
	EngineObstacle string `json:"engine_obstacle,omitempty"`
}

// String names the process in a message.
func (p Process) String() string {
	return discovery.Process{Worker: p.Worker, Container: p.Container}.String()
}

// Discover lists the workers among the scope's processes and their descendants, or every visible worker
// if the scope has no pids. A pid that leads to no worker is an error.
func (s Scope) Discover(ctx context.Context) ([]Process, error) {
	return publicProcesses(discovery.Scope(s).Discover(ctx))
}

// Inject loads the probe into each worker that lacks it, and then does what Discover does. If the scope has
// pids, any CUDA process below them counts as a worker. One that cannot take the probe gets an Obstacle.
// library is the content of a probe to try before this machine's own, or nil.
func (s Scope) Inject(ctx context.Context, library []byte) ([]Process, error) {
	return publicProcesses(discovery.Scope(s).Inject(ctx, discovery.InjectOptions{Library: library}))
}

// publicProcesses converts a discovery's result, keeping only what has a meaning outside this process.
func publicProcesses(discovered []discovery.Process, err error) ([]Process, error) {
	var processes []Process
	for _, p := range discovered {
		processes = append(processes, Process{
			Worker: p.Worker, Container: p.Container, HostPID: p.HostPID, ContainerPID: p.ContainerPID,
			Via: p.Via, Obstacle: p.Obstacle, Busy: p.Busy, EngineURL: p.EngineURL, EngineObstacle: p.EngineObstacle,
		})
	}
	return processes, err
}
