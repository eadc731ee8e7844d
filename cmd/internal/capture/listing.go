package capture

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/trace"
)

// WorkerList is what `kernelight ps` prints.
type WorkerList struct {
	Workers  []listedWorker  `json:"workers"`
	Failures []listedFailure `json:"failures"`
}

// listedFailure is a target whose workers could not be listed.
type listedFailure struct {
	Target string `json:"place"`
	Error  string `json:"error"`
}

// listedWorker is one row of the list.
type listedWorker struct {
	Host         nullable          `json:"host"`
	Container    nullable          `json:"container"`
	PID          trace.Optional    `json:"pid"`
	HostPID      trace.Optional    `json:"host_pid"`
	ContainerPID trace.Optional    `json:"container_pid"`
	Image        nullable          `json:"image"`
	Engine       nullable          `json:"engine"`
	Role         nullable          `json:"role"`
	Replica      nullable          `json:"replica"`
	Rank         trace.Optional    `json:"rank"`
	Ranks        map[string]int    `json:"ranks"`
	Device       trace.Optional    `json:"device"`
	DeviceType   nullable          `json:"device_type"`
	DeviceName   nullable          `json:"device_name"`
	DeviceUUID   nullable          `json:"device_uuid"`
	Versions     map[string]string `json:"versions"`
	// Attach lists the ways in which the worker can be recorded.
	Attach    []string `json:"attach"`
	EngineURL nullable `json:"engine_url"`
	Busy      bool     `json:"busy"`
	// Obstacle says why the probe or the recorder is not among those ways.
	Obstacle nullable `json:"obstacle"`
	// EngineObstacle says why the engine's profiler is not among those ways.
	EngineObstacle nullable `json:"engine_obstacle"`
}

// nullable is text that is unknown when it is empty. It is then null in JSON, and a dash in a table.
type nullable string

func (n nullable) MarshalJSON() ([]byte, error) {
	if n == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(n))
}

func (n nullable) String() string { return cmp.Or(string(n), format.Unknown) }

// ListWorkers asks each target for the workers among the pids and their descendants, or with no pids for all.
// It warns of each target that fails, and returns an error only if all do.
func ListWorkers(ctx context.Context, route Route, pids []int, out *console.Console) (WorkerList, error) {
	cluster, err := route.connect(ctx, out)
	if err != nil {
		return WorkerList{}, err
	}
	defer cluster.Close()
	type reply struct {
		processes []collector.Process
		err       error
	}
	replies := mapLinks(cluster, func(link rpc.Link) reply {
		processes, err := workersOf(ctx, link, pids)
		return reply{processes, err}
	})
	listing := WorkerList{Workers: []listedWorker{}, Failures: []listedFailure{}}
	var errs []error
	for i, reply := range replies {
		errs = append(errs, reply.err)
		if reply.err != nil {
			listing.Failures = append(listing.Failures, listedFailure{cluster[i].Name, reply.err.Error()})
		}
		for _, process := range reply.processes {
			listing.Workers = append(listing.Workers, newListedWorker(process))
		}
	}
	return listing, warnOrFail(errs, out)
}

// workersOf lists one target's workers. Its error names the target.
func workersOf(ctx context.Context, link rpc.Link, pids []int) ([]collector.Process, error) {
	if err := link.Err(); err != nil {
		return nil, err
	}
	processes, err := link.Client.Workers(ctx, pids)
	if err != nil && link.Name != "" {
		err = fmt.Errorf("%s: %w", link.Name, err)
	}
	return processes, err
}

// viaEngineURL is the entry in listedWorker.Attach for recording through the engine's built-in profiler.
const viaEngineURL = "engine-url"

// newListedWorker returns the row for a process that an agent found.
func newListedWorker(process collector.Process) listedWorker {
	ways := []string{}
	if process.Via != "" {
		ways = append(ways, process.Via)
	}
	if process.EngineURL != "" {
		ways = append(ways, viaEngineURL)
	}
	worker := process.Worker
	return listedWorker{
		Host:           nullable(worker.Host),
		Container:      nullable(process.Container),
		PID:            worker.PID,
		HostPID:        optionalPID(process.HostPID),
		ContainerPID:   optionalPID(process.ContainerPID),
		Image:          nullable(worker.Image),
		Engine:         nullable(worker.Engine),
		Role:           nullable(worker.Role),
		Replica:        nullable(worker.Replica),
		Rank:           worker.Rank,
		Ranks:          worker.Ranks,
		Device:         worker.Device,
		DeviceType:     nullable(worker.DeviceType),
		DeviceName:     nullable(worker.DeviceName),
		DeviceUUID:     nullable(worker.DeviceUUID),
		Versions:       worker.Versions,
		Attach:         ways,
		EngineURL:      nullable(process.EngineURL),
		Busy:           process.Busy,
		Obstacle:       nullable(process.Obstacle),
		EngineObstacle: nullable(process.EngineObstacle),
	}
}

// optionalPID turns a pid of 0 into an unknown value.
func optionalPID(pid int) trace.Optional {
	if pid <= 0 {
		return trace.Optional{}
	}
	return trace.Some(int64(pid))
}

// WriteText writes the workers as a table.
func (l WorkerList) WriteText(out io.Writer) error {
	table := format.Table{
		Columns: format.TextColumns("HOST", "CONTAINER", "PID", "ENGINE", "ROLE", "RANKS", "DEVICE", "ATTACH"),
	}
	for _, w := range l.Workers {
		table.AddRow(w.Host.String(), w.Container.String(), w.pidText(), w.Engine.String(), w.Role.String(),
			w.rankText().String(), w.deviceText().String(), w.attachText().String())
	}
	_, err := io.WriteString(out, table.Text(""))
	return err
}

// deviceText returns the device's index and name, as far as they are known.
func (w listedWorker) deviceText() nullable {
	if !w.Device.Known() {
		return w.DeviceName
	}
	return nullable(w.Device.String()+" ") + w.DeviceName
}

// pidText returns the pid and, for a worker in a container, also its pid on the other side.
func (w listedWorker) pidText() string {
	switch {
	case !w.HostPID.Known():
		return w.PID.String()
	case w.HostPID == w.PID:
		return fmt.Sprintf("%s (%s inside)", w.PID, w.ContainerPID)
	}
	return fmt.Sprintf("%s (%s on host)", w.PID, w.HostPID)
}

// attachText says how the worker can be recorded, or why it cannot.
func (w listedWorker) attachText() nullable {
	switch {
	case len(w.Attach) == 0:
		return "no: " + w.Obstacle
	case w.Busy:
		return "not now: another capture is recording it"
	}
	ways := strings.Join(w.Attach, ", or ")
	return nullable(strings.Replace(ways, viaEngineURL, "--engine-url "+string(w.EngineURL), 1))
}

// rankText returns the worker's parallel ranks, as in "pp0,tp3", or else its global rank.
func (w listedWorker) rankText() nullable {
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(w.Ranks)) {
		parts = append(parts, fmt.Sprintf("%s%d", kind, w.Ranks[kind]))
	}
	if len(parts) == 0 && w.Rank.Known() {
		return nullable(w.Rank.String())
	}
	return nullable(strings.Join(parts, ","))
}
