package rocprof

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// record holds the members of a dispatch, a memory copy or an API call in the JSON.
type record struct {
	start, end          trace.Optional
	kind, operation     trace.Optional
	thread, correlation trace.Optional
	stream, bytes       trace.Optional
	fromAgent, toAgent  trace.Optional
	dispatchInfo        []byte
}

// parseHandle parses an id, which is written as {"handle": N} or, by early releases, as a bare number.
func parseHandle(value []byte) trace.Optional {
	return cmp.Or(jsonscan.OptionalInt(jsonscan.Member(value, "handle")), jsonscan.OptionalInt(value))
}

// parseRecord picks the members that the importer needs from the JSON object of one record.
func parseRecord(text []byte) (rec record) {
	for key, value := range jsonscan.Members(text) {
		switch string(key) {
		case "start_timestamp":
			rec.start = jsonscan.OptionalInt(value)
		case "end_timestamp":
			rec.end = jsonscan.OptionalInt(value)
		case "kind":
			rec.kind = jsonscan.OptionalInt(value)
		case "operation":
			rec.operation = jsonscan.OptionalInt(value)
		case "thread_id":
			rec.thread = jsonscan.OptionalInt(value)
		case "correlation_id":
			rec.correlation = jsonscan.OptionalInt(jsonscan.Member(value, "internal"))
		case "stream_id":
			rec.stream = parseHandle(value)
		case "bytes":
			rec.bytes = jsonscan.OptionalInt(value)
		case "src_agent_id":
			rec.fromAgent = parseHandle(value)
		case "dst_agent_id":
			rec.toAgent = parseHandle(value)
		case "dispatch_info":
			rec.dispatchInfo = value
		}
	}
	return rec
}

// readRecords reads a process's "buffer_records" from the stream. That has a list of records for each domain.
func (r *jsonReader) readRecords(p *process) {
	r.stream.WalkObject(func(domain string) {
		if domain != "kernel_dispatch" && domain != "memory_copy" && !strings.HasSuffix(domain, "_api") {
			r.stream.Skip()
			return
		}
		r.stream.EachElement(func(text []byte) {
			r.addRecord(p, domain, parseRecord(text))
			r.stream.Err = r.sink.Err() // A failure of the sink stops the stream.
		})
	})
}

// addRecord converts a record to an event. One that lacks a time gets an impossible one, so that the sink counts it
// as malformed.
func (r *jsonReader) addRecord(p *process, domain string, rec record) {
	e := trace.Event{
		Start:       rec.start.Or(importkit.MaxTime),
		Duration:    rec.end.Or(importkit.MaxTime) - rec.start.Or(0),
		Correlation: rec.correlation,
	}
	switch domain {
	case "kernel_dispatch":
		r.setKernelFields(&e, p, &rec)
	case "memory_copy":
		setMemcpyFields(&e, p.operationName(&rec), p.deviceOfAgent(rec.fromAgent), p.deviceOfAgent(rec.toAgent))
		e.Stream = rec.stream
		e.Bytes = rec.bytes
	default:
		e.Name = cmp.Or(p.operationName(&rec), domain)
		if domain == "marker_api" {
			e.Name = cmp.Or(p.rangeNames.get(rec.correlation), e.Name)
		}
		e.Thread = rec.thread
		setCallKind(&e, domain)
	}
	r.sink.Add(p.index, &e)
}

// setKernelFields makes an event a kernel, with the name, device, stream and launch configuration of a dispatch.
func (r *jsonReader) setKernelFields(e *trace.Event, p *process, rec *record) {
	var agent, queue, kernelID, sharedBytes trace.Optional
	var grid, workgroup [3]int64
	for key, value := range jsonscan.Members(rec.dispatchInfo) {
		switch string(key) {
		case "agent_id":
			agent = parseHandle(value)
		case "queue_id":
			queue = parseHandle(value)
		case "kernel_id":
			kernelID = jsonscan.OptionalInt(value)
		case "group_segment_size":
			sharedBytes = jsonscan.OptionalInt(value)
		case "grid_size":
			grid = jsonscan.Dimensions(value)
		case "workgroup_size":
			workgroup = jsonscan.Dimensions(value)
		}
	}
	symbol := p.kernelByID[kernelID.Or(-1)]
	e.Kind = trace.Kernel
	e.Name = symbol.name
	if e.Name == "" {
		e.Name = fmt.Sprint("kernel ", kernelID)
	}
	e.Device = cmp.Or(p.deviceOfAgent(agent), agent)
	e.Stream = streamOrQueue(rec.stream, queue)
	e.Attributes = r.launches.Attributes(launchOfDispatch(grid, workgroup, symbol.registers, sharedBytes))
}
