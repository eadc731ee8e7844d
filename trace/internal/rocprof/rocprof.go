// Package rocprof imports the JSON and the CSV of AMD's rocprofv3.
package rocprof

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/database"
	"github.com/kernelight/kernelight/trace/internal/intake"
)

// Format is rocprofv3's.
var Format = intake.Format{Recognise: recognise, Gather: gather}

func recognise(ctx context.Context, in *intake.Input) (intake.Source, error) {
	if isResults(in) {
		return results{in}, nil
	}
	if t := findTable(in); t != nil {
		return &tables{*t}, nil
	}
	if isRocpd, _ := database.HasTable(ctx, in, "rocpd_"); isRocpd { // an earlier format has said why it cannot be read
		return nil, fmt.Errorf(
			"%w: it is rocprofv3's database; convert it with rocpd convert -i FILE -f csv, or record with --output-format json",
			intake.ErrUnknownFormat,
		)
	}
	return nil, nil
}

// fileRole is what follows the prefix that all of one process's files share.
var fileRole = regexp.MustCompile(`(?i)_?(results|agent_info|(kernel|memory_copy|[a-z]+_api)_trace)\.\w+(\.gz)?$`)

// gather joins the tables of each process.
func gather(ctx context.Context, all []*intake.Found) {
	byPrefix := map[string][]*intake.Found{}
	for _, f := range all {
		if _, isTable := f.Source.(*tables); isTable {
			prefix := fileRole.ReplaceAllString(filepath.Clean(f.Path), "")
			byPrefix[prefix] = append(byPrefix[prefix], f)
		}
	}
	holds := func(f *intake.Found) content { return (*f.Source.(*tables))[0].holds }
	for _, files := range byPrefix {
		files = intake.WithoutPackedTwins(ctx, files)
		slices.SortStableFunc(files, func(a, b *intake.Found) int { return cmp.Compare(holds(a), holds(b)) })
		joined := files[0].Source.(*tables)
		for _, f := range files[1:] {
			*joined = append(*joined, *f.Source.(*tables)...)
			f.Join()
		}
		if holds(files[0]) == agents {
			files[0].Source = nil
			files[0].Err = fmt.Errorf("%w: it is rocprofv3's list of agents, with no trace beside it",
				intake.ErrUnknownFormat)
		}
	}
}

// dispatchShape turns a grid of work-items into one of workgroups, as CUDA counts it.
func dispatchShape(grid, workgroup [3]int64, registers, sharedBytes trace.Optional) intake.Launch {
	for i, size := range workgroup {
		if size > 0 {
			grid[i] = (grid[i] + size - 1) / size
		}
	}
	return intake.Launch{Grid: grid, Block: workgroup, Registers: registers.Or(-1), SharedBytes: sharedBytes.Or(-1)}
}

// streamOf falls back on the hardware queue, since every stream is 0 unless HIP's calls were traced.
func streamOf(stream, queue trace.Optional) trace.Optional {
	if stream.Or(0) == 0 && queue.Known() {
		return queue
	}
	return stream
}

var directions = strings.NewReplacer("MEMORY_COPY_", "", "HOST", "H", "DEVICE", "D", "_TO_", "to")

// completeCopy takes a direction such as MEMORY_COPY_HOST_TO_DEVICE, and the devices at its ends.
func completeCopy(e *trace.Event, direction string, from, to trace.Optional) {
	direction = directions.Replace(strings.ToUpper(direction))
	e.Kind, e.Name, e.Device = trace.Memcpy, strings.TrimSpace("Memcpy "+direction), to
	switch {
	case direction == "HtoH":
		e.Device = trace.Optional{}
	case strings.HasPrefix(direction, "D") || !to.Known():
		e.Device = from
	}
	if direction == "DtoD" && from != to && from.Known() && to.Known() {
		e.Attributes = fmt.Sprintf(`{"from_device":%s,"to_device":%s}`, from, to)
	}
}

// completeCall takes the domain that a call was traced in. RCCL's calls only enclose launches.
func completeCall(e *trace.Event, domain string) {
	e.Kind = trace.Launch
	if strings.HasPrefix(domain, "MARKER") || strings.HasPrefix(domain, "RCCL") {
		e.Kind, e.Correlation = trace.Annotation, trace.Optional{}
		e.MarkIfStep()
	}
}
