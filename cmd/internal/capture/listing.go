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
	"text/tabwriter"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/trace"
)

// Listing is what `kernelight ps` prints.
type Listing struct {
	Workers  []listedWorker  `json:"workers"`
	Failures []listedFailure `json:"failures"`
}

type listedFailure struct {
	Place string `json:"place"`
	Error string `json:"error"`
}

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
	Attach       []string          `json:"attach"`
	EngineURL    nullable          `json:"engine_url"`
	Busy         bool              `json:"busy"`
	Obstacle     nullable          `json:"obstacle"`
	// EngineObstacle says why the engine's profiler is not among the ways in.
	EngineObstacle nullable `json:"engine_obstacle"`
}

// nullable is text that is unknown when empty.
type nullable string

func (n nullable) MarshalJSON() ([]byte, error) {
	if n == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(n))
}

func (n nullable) String() string { return cmp.Or(format.Printable(string(n)), "-") }

// List asks each place for the workers among the pids and their descendants, or for all.
func List(ctx context.Context, route Route, pids []int, out *console.Console) (Listing, error) {
	cluster, err := route.connect(ctx, out)
	if err != nil {
		return Listing{}, err
	}
	defer cluster.Close()
	type answer struct {
		processes []collector.Process
		err       error
	}
	listing := Listing{Workers: []listedWorker{}, Failures: []listedFailure{}}
	var errs []error
	for i, a := range onEach(cluster, func(link rpc.Link) (a answer) {
		a.err = link.Err()
		if a.err != nil {
			return a
		}
		a.processes, a.err = link.Client.Workers(ctx, pids)
		if a.err != nil && link.Name != "" {
			a.err = fmt.Errorf("%s: %w", link.Name, a.err)
		}
		return a
	}) {
		errs = append(errs, a.err)
		if a.err != nil {
			listing.Failures = append(listing.Failures, listedFailure{cluster[i].Name, a.err.Error()})
		}
		listing.add(a.processes)
	}
	return listing, warnOrFail(errs, out)
}

func (l *Listing) add(processes []collector.Process) {
	for _, p := range processes {
		w, ways := p.Worker, []string{}
		if p.Via != "" {
			ways = append(ways, p.Via)
		}
		if p.EngineURL != "" {
			ways = append(ways, viaEngine)
		}
		l.Workers = append(l.Workers, listedWorker{
			Host: nullable(w.Host), Container: nullable(p.Container), PID: w.PID, Engine: nullable(w.Engine),
			HostPID: knownPID(p.HostPID), ContainerPID: knownPID(p.ContainerPID), Image: nullable(w.Image),
			Role: nullable(w.Role), Replica: nullable(w.Replica), Rank: w.Rank, Ranks: w.Ranks,
			Device: w.Device, DeviceType: nullable(w.DeviceType), DeviceName: nullable(w.DeviceName),
			DeviceUUID: nullable(w.DeviceUUID), Versions: w.Versions,
			Attach: ways, EngineURL: nullable(p.EngineURL), Busy: p.Busy, Obstacle: nullable(p.Obstacle),
			EngineObstacle: nullable(p.EngineObstacle),
		})
	}
}

func knownPID(pid int) (known trace.Optional) {
	if pid > 0 {
		known = trace.Some(int64(pid))
	}
	return known
}

// WriteText writes the listing as a table.
func (l Listing) WriteText(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOST\tCONTAINER\tPID\tENGINE\tROLE\tRANKS\tDEVICE\tATTACH")
	for _, w := range l.Workers {
		device := w.DeviceName
		if w.Device.Known() {
			device = nullable(w.Device.String()+" ") + device
		}
		fmt.Fprintf(
			table,
			"%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n",
			w.Host,
			w.Container,
			w.pidText(),
			w.Engine,
			w.Role,
			w.rankText(),
			device,
			w.attachText(),
		)
	}
	return table.Flush()
}

const viaEngine = "engine-url"

func (w listedWorker) pidText() string {
	switch {
	case !w.HostPID.Known():
		return w.PID.String()
	case w.HostPID == w.PID:
		return fmt.Sprintf("%s (%s inside)", w.PID, w.ContainerPID)
	}
	return fmt.Sprintf("%s (%s on host)", w.PID, w.HostPID)
}

func (w listedWorker) attachText() nullable {
	switch {
	case len(w.Attach) == 0:
		return "no: " + w.Obstacle
	case w.Busy:
		return "not now: another capture is recording it"
	}
	return nullable(strings.Replace(strings.Join(w.Attach, ", or "), viaEngine, "--engine-url "+string(w.EngineURL), 1))
}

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
