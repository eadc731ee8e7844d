package rocprof

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
	"github.com/kernelight/kernelight/trace/internal/sheet"
)

// content is what a table lists. A process's worker is named after the first that it has.
type content int

const (
	dispatches content = iota
	copies
	calls
	agents
	unknown
)

func contentOf(columns []string) content {
	timed := sheet.Has(columns, "start_timestamp", "end_timestamp")
	switch {
	case timed && sheet.Has(columns, "kernel_name", "agent_id") && !sheet.Has(columns, "counter_name"):
		return dispatches
	case timed && sheet.Has(columns, "direction", "source_agent_id"):
		return copies
	case timed && sheet.Has(columns, "domain", "function"):
		return calls
	case sheet.Has(columns, "logical_node_id", "agent_type"):
		return agents
	}
	return unknown
}

type table struct {
	*sheet.Table
	input *intake.Input
	holds content
}

func findTable(in *intake.Input) *table {
	if found := sheet.Find(
		in,
		"_id",
		func(columns []string) bool { return contentOf(columns) != unknown },
	); found != nil {
		return &table{found, in, contentOf(found.Columns)}
	}
	return nil
}

// tables are the CSV files of one process.
type tables []table

type tableReader struct {
	*intake.Sink
	pid     trace.Optional
	devices map[trace.Optional]trace.Optional // by agent
	models  map[trace.Optional]string         // by device
}

// Import writes a worker for each device.
func (all *tables) Import(ctx context.Context, target *intake.Target) error {
	r := &tableReader{
		Sink:    intake.NewSink(ctx, target),
		devices: map[trace.Optional]trace.Optional{},
		models:  map[trace.Optional]string{},
	}
	for _, t := range *all {
		if t.holds == agents {
			r.readAgents(t)
		}
	}
	for _, t := range *all {
		if err := target.Within(t.input, func() error { return r.read(t) }); err != nil {
			return err
		}
	}
	if r.Len() == 0 {
		return errors.New("it is a rocprofv3 table with no row that has times")
	}
	return r.Finish("rocprofv3-csv", func(_ int64, w *trace.Worker) { w.PID, w.DeviceName = r.pid, r.models[w.Device] })
}

// readAgents numbers the GPUs, since the agents include the CPUs.
func (r *tableReader) readAgents(t table) {
	node, kind, model := t.Column("logical_node_id"), t.Column("agent_type"), t.Column("product_name")
	t.Peek(func(row *sheet.Row) {
		_, repeated := r.devices[row.Whole(node)]
		if strings.EqualFold(row.Text(kind), "GPU") && !repeated {
			device := trace.Some(int64(len(r.models)))
			r.devices[row.Whole(node)], r.models[device] = device, strings.Clone(row.Text(model))
		}
	})
}

// deviceOf reads "Agent 2", a bare number, or "GPU 0", which is numbered among the GPUs already.
func (r *tableReader) deviceOf(agent string) trace.Optional {
	kind, number := "", agent
	if space := strings.IndexByte(agent, ' '); space >= 0 {
		kind, number = agent[:space], agent[space+1:]
	}
	id := jsonscan.Optional([]byte(number))
	if strings.EqualFold(kind, "GPU") {
		return id
	}
	return cmp.Or(r.devices[id], id)
}

func (r *tableReader) read(t table) error {
	var complete func(*trace.Event, *sheet.Row)
	switch t.holds {
	case dispatches:
		complete = r.dispatchReader(t)
	case copies:
		direction, from, to := t.Column("direction"), t.Column("source_agent_id"), t.Column("destination_agent_id")
		stream, size := t.Column("stream_id"), t.Column("bytes", "size")
		complete = func(e *trace.Event, row *sheet.Row) {
			completeCopy(e, row.Text(direction), r.deviceOf(row.Text(from)), r.deviceOf(row.Text(to)))
			e.Stream, e.Bytes = row.Whole(stream), row.Whole(size)
		}
	case calls:
		domain, function, process, thread := t.Column(
			"domain",
		), t.Column(
			"function",
		), t.Column(
			"process_id",
		), t.Column(
			"thread_id",
		)
		complete = func(e *trace.Event, row *sheet.Row) {
			e.Name, e.Thread, r.pid = row.Text(function), row.Whole(thread), cmp.Or(r.pid, row.Whole(process))
			completeCall(e, strings.ToUpper(row.Text(domain)))
		}
	default:
		return nil
	}
	start, end, correlation := t.Column("start_timestamp"), t.Column("end_timestamp"), t.Column("correlation_id")
	for _, name := range []string{
		"kind", "agent_id", "kernel_name", "direction", "source_agent_id", "domain", "function",
	} {
		t.Labels = append(t.Labels, t.Column(name))
	}
	var e trace.Event
	return t.Each(r.Sink, []sheet.Column{start, end}, func(row *sheet.Row) bool {
		from, to := row.Nanoseconds(start, 0), row.Nanoseconds(end, 0)
		if !from.Known() || !to.Known() {
			return false
		}
		e = trace.Event{Start: from.Or(0), Duration: to.Or(0) - from.Or(0), Correlation: row.Whole(correlation)}
		complete(&e, row)
		r.Add(0, &e)
		return true
	})
}

func (r *tableReader) dispatchReader(t table) func(*trace.Event, *sheet.Row) {
	name, agent, stream, queue := t.Column(
		"kernel_name",
	), t.Column(
		"agent_id",
	), t.Column(
		"stream_id",
	), t.Column(
		"queue_id",
	)
	registers, shared := t.Column("vgpr_count"), t.Column("lds_block_size", "group_segment_size")
	var gridColumns, workgroupColumns [3]sheet.Column
	for i, axis := range "xyz" {
		gridColumns[i], workgroupColumns[i] = t.Column(
			fmt.Sprintf("grid_size_%c", axis),
		), t.Column(
			fmt.Sprintf("workgroup_size_%c", axis),
		)
	}
	launches := intake.Launches{}
	return func(e *trace.Event, row *sheet.Row) {
		var grid, workgroup [3]int64
		for i := range grid {
			grid[i], workgroup[i] = row.Whole(gridColumns[i]).Or(0), row.Whole(workgroupColumns[i]).Or(0)
		}
		e.Kind, e.Name, e.Device, e.Stream = trace.Kernel, row.Text(
			name,
		), r.deviceOf(
			row.Text(agent),
		), streamOf(
			row.Whole(stream),
			row.Whole(queue),
		)
		e.Attributes = launches.Attributes(dispatchShape(grid, workgroup, row.Whole(registers), row.Whole(shared)))
	}
}
