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

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/trace"
)

// Listing is what `kernelight ps` prints.
type Listing struct {
	Workers []listedWorker `json:"workers"`
}

type listedWorker struct {
	Host       nullable          `json:"host"`
	Container  nullable          `json:"container"`
	PID        trace.Optional    `json:"pid"`
	Engine     nullable          `json:"engine"`
	Role       nullable          `json:"role"`
	Replica    nullable          `json:"replica"`
	Rank       trace.Optional    `json:"rank"`
	Ranks      map[string]int    `json:"ranks"`
	Device     trace.Optional    `json:"device"`
	DeviceType nullable          `json:"device_type"`
	DeviceName nullable          `json:"device_name"`
	DeviceUUID nullable          `json:"device_uuid"`
	Versions   map[string]string `json:"versions"`
	Attach     []string          `json:"attach"`
	EngineURL  nullable          `json:"engine_url"`
	Busy       bool              `json:"busy"`
	Obstacle   nullable          `json:"obstacle"`
}

// nullable is text that is unknown when empty.
type nullable string

func (n nullable) MarshalJSON() ([]byte, error) {
	if n == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(n))
}

func (n nullable) String() string { return cmp.Or(analyze.Printable(string(n)), "-") }

// List asks an agent for the workers among the pids and their descendants, or for all.
func List(ctx context.Context, pids []int) (Listing, error) {
	client, err := dial()
	if err != nil {
		return Listing{}, err
	}
	defer client.Close()
	processes, err := client.Workers(ctx, pids)
	listing := Listing{Workers: []listedWorker{}}
	for _, p := range processes {
		w, ways := p.Worker, []string{}
		if p.Via != "" {
			ways = append(ways, p.Via)
		}
		if p.EngineURL != "" {
			ways = append(ways, viaEngine)
		}
		listing.Workers = append(listing.Workers, listedWorker{
			Host: nullable(w.Host), Container: nullable(p.Container), PID: w.PID, Engine: nullable(w.Engine),
			Role: nullable(w.Role), Replica: nullable(w.Replica), Rank: w.Rank, Ranks: w.Ranks,
			Device: w.Device, DeviceType: nullable(w.DeviceType), DeviceName: nullable(w.DeviceName),
			DeviceUUID: nullable(w.DeviceUUID), Versions: w.Versions,
			Attach: ways, EngineURL: nullable(p.EngineURL), Busy: p.Busy, Obstacle: nullable(p.Obstacle),
		})
	}
	return listing, err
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
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", w.Host, w.Container, w.PID, w.Engine, w.Role, w.rankText(), device, w.attachText())
	}
	return table.Flush()
}

const viaEngine = "engine-url"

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
