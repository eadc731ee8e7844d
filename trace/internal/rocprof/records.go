package rocprof

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// record has the members that dispatches, copies and calls use.
type record struct {
	start, end, kind, operation, thread, correlation, stream, bytes, from, to trace.Optional
	dispatch                                                                  []byte
}

// handle reads an id, which is wrapped in an object or, in early releases, is not.
func handle(value []byte) trace.Optional {
	return cmp.Or(jsonscan.Optional(jsonscan.Member(value, "handle")), jsonscan.Optional(value))
}

func parseRecord(text []byte) (r record) {
	for key, value := range jsonscan.Members(text) {
		switch string(key) {
		case "start_timestamp":
			r.start = jsonscan.Optional(value)
		case "end_timestamp":
			r.end = jsonscan.Optional(value)
		case "kind":
			r.kind = jsonscan.Optional(value)
		case "operation":
			r.operation = jsonscan.Optional(value)
		case "thread_id":
			r.thread = jsonscan.Optional(value)
		case "correlation_id":
			r.correlation = jsonscan.Optional(jsonscan.Member(value, "internal"))
		case "stream_id":
			r.stream = handle(value)
		case "bytes":
			r.bytes = jsonscan.Optional(value)
		case "src_agent_id":
			r.from = handle(value)
		case "dst_agent_id":
			r.to = handle(value)
		case "dispatch_info":
			r.dispatch = value
		}
	}
	return r
}

func (r *resultsReader) readRecords(p *process) {
	r.stream.Object(func(list string) {
		if list != "kernel_dispatch" && list != "memory_copy" && !strings.HasSuffix(list, "_api") {
			r.stream.Skip()
			return
		}
		r.stream.Elements(func(text []byte) {
			r.addRecord(p, list, parseRecord(text))
			r.stream.Err = r.Err()
		})
	})
}

func (r *resultsReader) addRecord(p *process, list string, rec record) {
	e := trace.Event{
		Start:       rec.start.Or(intake.MaxTime),
		Duration:    rec.end.Or(intake.MaxTime) - rec.start.Or(0),
		Correlation: rec.correlation,
	}
	switch list {
	case "kernel_dispatch":
		r.completeDispatch(p, &e, &rec)
	case "memory_copy":
		completeCopy(&e, p.operationOf(&rec), p.gpus[rec.from.Or(-1)].device, p.gpus[rec.to.Or(-1)].device)
		e.Stream, e.Bytes = rec.stream, rec.bytes
	default:
		e.Name, e.Thread = cmp.Or(p.operationOf(&rec), list), rec.thread
		if list == "marker_api" {
			e.Name = cmp.Or(p.marks.of(rec.correlation), e.Name)
		}
		completeCall(&e, strings.ToUpper(list))
	}
	r.Add(p.number, &e)
}

func (p *process) operationOf(rec *record) string {
	if k, operation := rec.kind.Or(
		-1,
	), rec.operation.Or(
		-1,
	); k >= 0 && k < int64(len(p.operations)) && operation >= 0 &&
		operation < int64(len(p.operations[k])) {
		return p.operations[k][operation]
	}
	return ""
}

func (r *resultsReader) completeDispatch(p *process, e *trace.Event, rec *record) {
	var agent, queue, kernel, sharedBytes trace.Optional
	var grid, workgroup [3]int64
	for key, value := range jsonscan.Members(rec.dispatch) {
		switch string(key) {
		case "agent_id":
			agent = handle(value)
		case "queue_id":
			queue = handle(value)
		case "kernel_id":
			kernel = jsonscan.Optional(value)
		case "group_segment_size":
			sharedBytes = jsonscan.Optional(value)
		case "grid_size":
			grid = jsonscan.XYZ(value)
		case "workgroup_size":
			workgroup = jsonscan.XYZ(value)
		}
	}
	s := p.symbols[kernel.Or(-1)]
	if s.name == "" {
		s.name = fmt.Sprint("kernel ", kernel)
	}
	e.Kind, e.Name, e.Device, e.Stream = trace.Kernel, s.name, cmp.Or(
		p.gpus[agent.Or(-1)].device,
		agent,
	), streamOf(
		rec.stream,
		queue,
	)
	e.Attributes = r.launches.Attributes(dispatchShape(grid, workgroup, s.registers, sharedBytes))
}

// marks has the text of each ROCTx range. They are as many as the ranges, and few texts are distinct.
type marks struct {
	byCorrelation intake.Links // to a place in texts
	texts         []string
	places        map[string]int
}

func (m *marks) add(entry []byte) {
	text := jsonscan.Text(jsonscan.Member(entry, "value"))
	place, known := m.places[text]
	if !known {
		if m.places == nil {
			m.places = map[string]int{}
		}
		place, m.texts = len(m.texts), append(m.texts, strings.Clone(text))
		m.places[m.texts[place]] = place
	}
	m.byCorrelation.Add(jsonscan.Optional(jsonscan.Member(entry, "key")).Or(0), int64(place))
}

func (m *marks) of(correlation trace.Optional) string {
	if place := m.byCorrelation.Of(correlation); place.Known() {
		return m.texts[place.Or(0)]
	}
	return ""
}
