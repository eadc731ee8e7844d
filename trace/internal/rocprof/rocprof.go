// Package rocprof imports the JSON and the CSV of AMD's rocprofv3. In its terms an agent is a CPU or a GPU, and a
// dispatch is one run of a kernel.
package rocprof

import (
	"context"
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/sqlitefile"
)

// Format imports rocprofv3's JSON and CSV.
var Format = importkit.Format{Recognize: recognize, GroupFiles: mergeTablesOfEachProcess}

// recognize accepts rocprofv3's JSON and CSV. For its database it returns an error that says how to convert it.
func recognize(ctx context.Context, in *importkit.Input) (importkit.Source, error) {
	if isResultsJSON(in) {
		return jsonSource{in}, nil
	}
	if t := findTable(in); t != nil {
		return &csvSource{tables: []*table{t}}, nil
	}
	// If the database cannot be read, an earlier format has said why.
	if isRocpd, _ := sqlitefile.HasTableWithPrefix(ctx, in, "rocpd_"); isRocpd {
		return nil, fmt.Errorf("%w: it is rocprofv3's database; convert it with rocpd convert -i FILE -f csv, "+
			"or record with --output-format json", importkit.ErrUnknownFormat)
	}
	return nil, nil
}

// launchOfDispatch returns a dispatch's launch configuration. rocprofv3 counts the grid in work-items, and the result
// counts it in workgroups, as CUDA does.
func launchOfDispatch(grid, workgroup [3]int64, registers, sharedBytes trace.Optional) importkit.Launch {
	for i, size := range workgroup {
		if size > 0 {
			grid[i] = (grid[i] + size - 1) / size
		}
	}
	return importkit.Launch{Grid: grid, Block: workgroup, Registers: registers.Or(-1), SharedBytes: sharedBytes.Or(-1)}
}

// streamOrQueue returns the stream, or else the hardware queue, because every stream is 0 unless HIP's calls
// were traced.
func streamOrQueue(stream, queue trace.Optional) trace.Optional {
	if stream.Or(0) == 0 && queue.Known() {
		return queue
	}
	return stream
}

// shortenDirection turns MEMORY_COPY_HOST_TO_DEVICE into HtoD, and so on.
var shortenDirection = strings.NewReplacer("MEMORY_COPY_", "", "HOST", "H", "DEVICE", "D", "_TO_", "to")

// setMemcpyFields makes an event a memcpy, given rocprofv3's name for its direction and the devices at its ends.
// A copy belongs to the device that it comes from, if there is one.
func setMemcpyFields(e *trace.Event, direction string, from, to trace.Optional) {
	direction = shortenDirection.Replace(strings.ToUpper(direction))
	e.Kind = trace.Memcpy
	e.Name = strings.TrimSpace("Memcpy " + direction)
	switch {
	case direction == "HtoH":
		e.Device = trace.Optional{}
	case strings.HasPrefix(direction, "D") || !to.Known():
		e.Device = from
	default:
		e.Device = to
	}
	if direction == "DtoD" && from != to && from.Known() && to.Known() {
		e.Attributes = fmt.Sprintf(`{"from_device":%s,"to_device":%s}`, from, to)
	}
}

// setCallKind sets the kind of an API call from the domain that it was traced in. ROCTx ranges and RCCL's calls only
// enclose launches, so they are annotations.
func setCallKind(e *trace.Event, domain string) {
	domain = strings.ToUpper(domain)
	if !strings.HasPrefix(domain, "MARKER") && !strings.HasPrefix(domain, "RCCL") {
		e.Kind = trace.Launch
		return
	}
	e.Kind = trace.Annotation
	e.Correlation = trace.Optional{}
	e.MarkIfStep()
}
