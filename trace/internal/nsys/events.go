package nsys

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
	"github.com/kernelight/kernelight/trace/internal/sqlitefile"
)

// readDeviceEvents adds an event for each row of a table of GPU activity. It sets the times, device, stream and
// correlation. setFields sets the rest, from a row that holds only the extra columns.
func (r *exportReader) readDeviceEvents(table, extraColumns string, setFields func(*trace.Event, sqlitefile.Row)) {
	const noStream = 1<<32 - 1
	var e trace.Event // One variable serves all rows, because passing it to setFields moves it to the heap.
	columns := "start end deviceId streamId correlationId globalPid " + extraColumns
	r.db.EachRow(table, columns, func(row sqlitefile.Row) {
		e = row.Event(0, "")
		e.Device = row.Number(2)
		if row.Int(3) != noStream {
			e.Stream = row.Number(3)
		}
		e.Correlation = row.Number(4)
		setFields(&e, row[6:])
		r.addEvent(row.Int(5), &e)
	})
}

// readKernels adds the kernels, with their launch configurations.
func (r *exportReader) readKernels() {
	const columns = "demangledName shortName gridX gridY gridZ blockX blockY blockZ " +
		"registersPerThread staticSharedMemory dynamicSharedMemory graphId graphNodeId"
	launches := importkit.LaunchCache{}
	r.readDeviceEvents(kernelTable, columns, func(e *trace.Event, row sqlitefile.Row) {
		e.Kind = trace.Kernel
		e.Name = r.strings.Get(row.Number(0))
		if e.Name == "" {
			e.Name = r.strings.Get(row.Number(1))
		}
		e.Attributes = launches.Attributes(importkit.Launch{
			Grid:        [3]int64{row.Int(2), row.Int(3), row.Int(4)},
			Block:       [3]int64{row.Int(5), row.Int(6), row.Int(7)},
			Registers:   row.Number(8).Or(-1),
			SharedBytes: row.Number(9).Or(-1) + row.Int(10),
			Graph:       cmp.Or(row.Int(11), graphOfNode(row.Int(12))),
		})
	})
}

// graphOfNode returns the id of a graph node's graph, which older exports have no column for, or 0 for no node.
// CUPTI keeps it in the upper half of the node's id.
func graphOfNode(nodeID int64) int64 {
	if nodeID == 0 {
		return 0
	}
	return max(nodeID>>32, 1)
}

// These give the PyTorch profiler's names for the values of the export's enumerations.
var (
	memcpyKinds = []string{
		"", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP", "HtoD", "DtoH", "DtoD",
	}
	memoryKinds = []string{"Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"}
	syncKinds   = []string{"", "Event Sync", "Stream Wait Event", "Stream Sync", "Context Sync"}
)

// enumName returns the name for a value of an enumeration, or "Unknown".
func enumName(names []string, value trace.Optional) string {
	if i := value.Or(-1); i >= 0 && i < int64(len(names)) && names[i] != "" {
		return names[i]
	}
	return "Unknown"
}

// readMemcpys adds the copies, with names such as "Memcpy HtoD (Pinned -> Device)".
func (r *exportReader) readMemcpys() {
	const columns = "bytes copyKind srcKind dstKind srcDeviceId dstDeviceId"
	r.readDeviceEvents(memcpyTable, columns, func(e *trace.Event, row sqlitefile.Row) {
		e.Kind = trace.Memcpy
		e.Bytes = row.Number(0)
		e.Name = "Memcpy " + enumName(memcpyKinds, row.Number(1))
		if fromKind, toKind := row.Number(2), row.Number(3); fromKind.Known() {
			e.Name += " (" + enumName(memoryKinds, fromKind) + " -> " + enumName(memoryKinds, toKind) + ")"
		}
		if from, to := row.Number(4), row.Number(5); from.Known() && to.Known() && from != to {
			e.Attributes = fmt.Sprintf(`{"from_device":%s,"to_device":%s}`, from, to)
		}
	})
}

func (r *exportReader) readMemsets() {
	r.readDeviceEvents(memsetTable, "bytes memKind", func(e *trace.Event, row sqlitefile.Row) {
		e.Kind = trace.Memset
		e.Bytes = row.Number(0)
		e.Name = "Memset (" + enumName(memoryKinds, row.Number(1)) + ")"
	})
}

func (r *exportReader) readSynchronizations() {
	r.readDeviceEvents(syncTable, "syncType", func(e *trace.Event, row sqlitefile.Row) {
		e.Kind = trace.Sync
		e.Name = enumName(syncKinds, row.Number(0))
	})
}

// readGraphLaunches adds an annotation for each CUDA graph that was recorded without its kernels, and warns of them.
func (r *exportReader) readGraphLaunches() {
	var count, totalNanoseconds int64
	r.readDeviceEvents(graphTable, "graphId", func(e *trace.Event, row sqlitefile.Row) {
		e.Kind = trace.Annotation
		e.Name = fmt.Sprint("CUDA graph ", row.Int(0))
		count++
		totalNanoseconds += e.Duration
	})
	if count > 0 {
		r.sink.Warnf(graphsNotOpened, "Record again with nsys profile --cuda-graph-trace=node.",
			"%d launch(es) of CUDA graphs, %s in all, were recorded without their kernels, so that time counts as idle",
			count, format.Duration(totalNanoseconds))
	}
}

// callSuffix matches what CUPTI adds to a call's name: its kind of default stream, and the release that introduced it.
var callSuffix = regexp.MustCompile(`(_ptsz|_ptds|_v\d+)+$`)

// readAPICalls adds a launch event for each call of the CUDA runtime or driver.
func (r *exportReader) readAPICalls() {
	nameByID := map[trace.Optional]string{}
	r.db.EachRow(callTable, "start end globalTid correlationId nameId", func(row sqlitefile.Row) {
		globalID, nameID := row.Int(2), row.Number(4)
		name, cached := nameByID[nameID]
		if !cached {
			name = callSuffix.ReplaceAllString(r.strings.Get(nameID), "")
			nameByID[nameID] = name
		}
		e := row.Event(trace.Launch, name)
		e.Thread = threadOf(globalID)
		e.Correlation = row.Number(3)
		r.addEvent(globalID, &e)
	})
}

// isNVTXRange reports whether an eventType is that of a range, and not of a mark or a name.
func isNVTXRange(eventType int64) bool {
	const pushPop, startEnd, nvtxtPushPop, nvtxtStartEnd = 59, 60, 70, 71
	return eventType == pushPop || eventType == startEnd || eventType == nvtxtPushPop || eventType == nvtxtStartEnd
}

// readNVTXRanges adds an annotation, an operator or a step for each NVTX range that ends within the recording.
func (r *exportReader) readNVTXRanges() {
	r.db.EachRow("NVTX_EVENTS", "start end globalTid eventType text textId", func(row sqlitefile.Row) {
		if !isNVTXRange(row.Int(3)) {
			return
		}
		if end := row.Number(1); !end.Known() {
			r.unendedRanges++
			return
		}
		globalID := row.Int(2)
		e := row.Event(trace.Annotation, cmp.Or(row.Text(4), r.strings.Get(row.Number(5))))
		e.Thread = threadOf(globalID)
		markIfOperator(&e)
		e.MarkIfStep()
		r.addEvent(globalID, &e)
	})
}

// markIfOperator makes an operator of a range from PyTorch's emit_nvtx, whose name is like
// "aten::mm, seq = 3, op_id = 9, sizes = [[2, 4], [4, 8]], input_op_ids = [...]".
func markIfOperator(e *trace.Event) {
	name, details, _ := strings.Cut(e.Name, ", ")
	firstKey, _, hasKey := strings.Cut(details, " = ")
	if !hasKey || firstKey != "seq" && firstKey != "op_id" && firstKey != "sizes" {
		return
	}
	e.Kind = trace.Operator
	e.Name = name
	_, sizes, _ := strings.Cut(details, "sizes = ")
	sizes, _, _ = strings.Cut(sizes, ", input_op_ids")
	if sizes != "" && json.Valid([]byte(sizes)) {
		e.Attributes = `{"shapes":` + string(jsonscan.AppendCompact(nil, []byte(sizes))) + "}"
	}
}
