package nsys

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/database"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// eachOnDevice adds an event for each row. complete is given the further columns.
func (s *session) eachOnDevice(table, further string, complete func(*trace.Event, database.Row)) {
	var e trace.Event
	s.Each(table, "start end deviceId streamId correlationId globalPid "+further, func(r database.Row) {
		const noStream = 1<<32 - 1
		e = r.Span(0, "")
		e.Device, e.Correlation = r.Number(2), r.Number(4)
		if r.Int(3) != noStream {
			e.Stream = r.Number(3)
		}
		complete(&e, r[6:])
		s.add(r.Int(5), &e)
	})
}

func (s *session) readKernels() {
	const columns = "demangledName shortName gridX gridY gridZ blockX blockY blockZ registersPerThread staticSharedMemory dynamicSharedMemory graphId graphNodeId"
	launches := intake.Launches{}
	s.eachOnDevice(kernelTable, columns, func(e *trace.Event, r database.Row) {
		e.Kind, e.Name = trace.Kernel, s.strings.Of(r.Number(0))
		if e.Name == "" {
			e.Name = s.strings.Of(r.Number(1))
		}
		e.Attributes = launches.Attributes(intake.Launch{
			Grid: [3]int64{r.Int(2), r.Int(3), r.Int(4)}, Block: [3]int64{r.Int(5), r.Int(6), r.Int(7)},
			Registers: r.Number(8).Or(-1), SharedBytes: r.Number(9).Or(-1) + r.Int(10),
			Graph: cmp.Or(r.Int(11), graphOfNode(r.Int(12))),
		})
	})
}

// graphOfNode serves older exports. CUPTI keeps a node's graph in the upper half of its id.
func graphOfNode(id int64) int64 {
	if id == 0 {
		return 0
	}
	return max(id>>32, 1)
}

// By their numbers in the export, with the PyTorch profiler's names.
var (
	copyKinds = []string{
		"",
		"HtoD",
		"DtoH",
		"HtoA",
		"AtoH",
		"AtoA",
		"AtoD",
		"DtoA",
		"DtoD",
		"HtoH",
		"PtoP",
		"HtoD",
		"DtoH",
		"DtoD",
	}
	memoryKinds = []string{"Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"}
	waitKinds   = []string{"", "Event Sync", "Stream Wait Event", "Stream Sync", "Context Sync"}
)

func nameIn(names []string, number trace.Optional) string {
	if i := number.Or(-1); i >= 0 && i < int64(len(names)) && names[i] != "" {
		return names[i]
	}
	return "Unknown"
}

func (s *session) readCopies() {
	s.eachOnDevice(
		copyTable,
		"bytes copyKind srcKind dstKind srcDeviceId dstDeviceId",
		func(e *trace.Event, r database.Row) {
			e.Kind, e.Bytes, e.Name = trace.Memcpy, r.Number(0), "Memcpy "+nameIn(copyKinds, r.Number(1))
			if r.Number(2).Known() {
				e.Name += " (" + nameIn(memoryKinds, r.Number(2)) + " -> " + nameIn(memoryKinds, r.Number(3)) + ")"
			}
			if from, to := r.Number(4), r.Number(5); from.Known() && to.Known() && from != to {
				e.Attributes = fmt.Sprintf(`{"from_device":%s,"to_device":%s}`, from, to)
			}
		},
	)
	s.eachOnDevice(fillTable, "bytes memKind", func(e *trace.Event, r database.Row) {
		e.Kind, e.Bytes, e.Name = trace.Memset, r.Number(0), "Memset ("+nameIn(memoryKinds, r.Number(1))+")"
	})
}

func (s *session) readWaits() {
	s.eachOnDevice("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "syncType", func(e *trace.Event, r database.Row) {
		e.Kind, e.Name = trace.Sync, nameIn(waitKinds, r.Number(0))
	})
}

// CUPTI adds to a call's name the release that introduced it, and its kind of default stream.
var callSuffix = regexp.MustCompile(`(_ptsz|_ptds|_v\d+)+$`)

func (s *session) readCalls() {
	names := map[trace.Optional]string{}
	s.Each(callTable, "start end globalTid correlationId nameId", func(r database.Row) {
		name, ok := names[r.Number(4)]
		if !ok {
			name = callSuffix.ReplaceAllString(s.strings.Of(r.Number(4)), "")
			names[r.Number(4)] = name
		}
		e := r.Span(trace.Launch, name)
		e.Thread, e.Correlation = trace.Some(r.Int(2)&idMask), r.Number(3)
		s.add(r.Int(2), &e)
	})
}

func (s *session) readRanges() {
	s.Each("NVTX_EVENTS", "start end globalTid eventType text textId", func(r database.Row) {
		const pushPop, startEnd, pushPopInText, startEndInText = 59, 60, 70, 71
		switch r.Int(3) {
		case pushPop, startEnd, pushPopInText, startEndInText:
			if !r.Number(1).Known() { // the recording ended within it
				s.unended++
				return
			}
			e := r.Span(trace.Annotation, cmp.Or(r.Text(4), s.strings.Of(r.Number(5))))
			e.Thread = trace.Some(r.Int(2) & idMask)
			readOperator(&e)
			e.MarkIfStep()
			s.add(r.Int(2), &e)
		}
	})
}

// readOperator knows the ranges of PyTorch's emit_nvtx: "aten::mm, seq = 3, op_id = 9, sizes = [[2, 4], [4, 8]], input_op_ids = [...]".
func readOperator(e *trace.Event) {
	name, details, _ := strings.Cut(e.Name, ", ")
	if !strings.HasPrefix(details, "seq = ") && !strings.HasPrefix(details, "op_id = ") &&
		!strings.HasPrefix(details, "sizes = ") {
		return
	}
	e.Kind, e.Name = trace.Operator, name
	if _, sizes, found := strings.Cut(details, "sizes = "); found {
		sizes, _, _ = strings.Cut(sizes, ", input_op_ids")
		if json.Valid([]byte(sizes)) {
			e.Attributes = string(jsonscan.AppendCompact([]byte(`{"shapes":`), []byte(sizes))) + "}"
		}
	}
}
