package rocprof

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/textio"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/csvtable"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// tableKind says what a CSV file lists. A process's tables are read in this order, and its workers are named after
// the first.
type tableKind int

const (
	dispatchTable tableKind = iota
	memcpyTable
	callTable
	agentTable
	unknownTable
)

// kindOfTable recognizes a table by the normalized names in its header.
func kindOfTable(columns []string) tableKind {
	has := func(names ...string) bool { return csvtable.HasColumns(columns, names...) }
	hasTimes := has("start_timestamp", "end_timestamp")
	switch {
	case hasTimes && has("kernel_name", "agent_id") && !has("counter_name"):
		return dispatchTable
	case hasTimes && has("direction", "source_agent_id"):
		return memcpyTable
	case hasTimes && has("domain", "function"):
		return callTable
	case has("logical_node_id", "agent_type"):
		return agentTable
	}
	return unknownTable
}

// labelColumns are the columns, of any kind of table, in which an event's row has text.
var labelColumns = []string{"kind", "agent_id", "kernel_name", "direction", "source_agent_id", "domain", "function"}

// table is one of rocprofv3's CSV files.
type table struct {
	*csvtable.Table
	input *importkit.Input
	kind  tableKind
}

// findTable returns nil unless the input is one of the tables that the importer reads.
func findTable(in *importkit.Input) *table {
	isHeader := func(columns []string) bool { return kindOfTable(columns) != unknownTable }
	found := csvtable.Find(in, "_id", isHeader)
	if found == nil {
		return nil
	}
	return &table{Table: found, input: in, kind: kindOfTable(found.Columns)}
}

// csvSource is the CSV files of one process.
type csvSource struct{ tables []*table }

// tableSuffix matches what follows the prefix that the names of one process's files share.
var tableSuffix = regexp.MustCompile(`(?i)_?(results|agent_info|(kernel|memory_copy|[a-z]+_api)_trace)\.\w+$`)

// mergeTablesOfEachProcess makes one source of the tables whose names have the same prefix.
func mergeTablesOfEachProcess(ctx context.Context, all []*importkit.File) {
	filesByPrefix := map[string][]*importkit.File{}
	for _, file := range all {
		if _, isTable := file.Source.(*csvSource); isTable {
			prefix := tableSuffix.ReplaceAllString(textio.TrimCompressionSuffix(filepath.Clean(file.Path)), "")
			filesByPrefix[prefix] = append(filesByPrefix[prefix], file)
		}
	}
	for _, files := range filesByPrefix {
		mergeTables(importkit.DropCompressedCopies(ctx, files))
	}
}

// mergeTables moves the tables of one process's files to the source of the first in order of kind.
func mergeTables(files []*importkit.File) {
	tableOf := func(file *importkit.File) *table { return file.Source.(*csvSource).tables[0] }
	byKind := func(a, b *importkit.File) int { return cmp.Compare(tableOf(a).kind, tableOf(b).kind) }
	slices.SortStableFunc(files, byKind)
	first := files[0]
	merged := first.Source.(*csvSource)
	for _, file := range files[1:] {
		merged.tables = append(merged.tables, tableOf(file))
		file.MarkCovered()
	}
	if tableOf(first).kind == agentTable {
		first.Source = nil
		first.Err = fmt.Errorf("%w: it is rocprofv3's list of agents, with no trace beside it",
			importkit.ErrUnknownFormat)
	}
}

// csvReader is the state of one csvSource's import.
type csvReader struct {
	sink          *importkit.Sink
	pid           trace.Optional
	deviceOfAgent map[trace.Optional]trace.Optional
	nameOfDevice  map[trace.Optional]string
}

// Import writes the events of all the tables, and a worker for each device.
func (s *csvSource) Import(ctx context.Context, target *importkit.Target) error {
	r := &csvReader{
		sink:          importkit.NewSink(ctx, target),
		deviceOfAgent: map[trace.Optional]trace.Optional{},
		nameOfDevice:  map[trace.Optional]string{},
	}
	for _, t := range s.tables {
		if t.kind == agentTable {
			r.readAgents(t)
		}
	}
	for _, t := range s.tables {
		if err := target.ReadMergedFile(t.input, func() error { return r.readEvents(t) }); err != nil {
			return err
		}
	}
	if r.sink.Len() == 0 {
		return errors.New("it is a rocprofv3 table with no row that has times")
	}
	return r.sink.Finish("rocprofv3-csv", func(_ int64, w *trace.Worker) {
		w.PID = r.pid
		w.DeviceName = r.nameOfDevice[w.Device]
	})
}

// readAgents numbers the GPUs from 0, since the agents' own numbers count the CPUs too.
func (r *csvReader) readAgents(t *table) {
	agentColumn := t.Column("logical_node_id")
	typeColumn := t.Column("agent_type")
	nameColumn := t.Column("product_name")
	t.EachHeadRow(func(row *csvtable.Row) {
		agent := row.Int(agentColumn)
		if _, seen := r.deviceOfAgent[agent]; seen || !strings.EqualFold(row.Text(typeColumn), "GPU") {
			return
		}
		device := trace.Some(int64(len(r.nameOfDevice)))
		r.deviceOfAgent[agent] = device
		r.nameOfDevice[device] = strings.Clone(row.Text(nameColumn))
	})
}

// parseDevice returns the device for a cell such as "Agent 2", "2" or "GPU 0". The last form is numbered among the
// GPUs already. An agent that no table lists keeps its own number.
func (r *csvReader) parseDevice(cell string) trace.Optional {
	label, number, hasLabel := strings.Cut(cell, " ")
	if !hasLabel {
		label, number = "", cell
	}
	id := jsonscan.OptionalInt([]byte(number))
	if strings.EqualFold(label, "GPU") {
		return id
	}
	return cmp.Or(r.deviceOfAgent[id], id)
}

// fieldSetter sets the fields of an event that depend on the kind of table that its row is in.
type fieldSetter func(*trace.Event, *csvtable.Row)

// readEvents adds an event for each row of a table. It does nothing for the table of agents.
func (r *csvReader) readEvents(t *table) error {
	var setFields fieldSetter
	switch t.kind {
	case dispatchTable:
		setFields = r.dispatchFieldSetter(t)
	case memcpyTable:
		setFields = r.memcpyFieldSetter(t)
	case callTable:
		setFields = r.callFieldSetter(t)
	default:
		return nil
	}
	for _, name := range labelColumns {
		t.LabelColumns = append(t.LabelColumns, t.Column(name))
	}
	startColumn, endColumn := t.Column("start_timestamp"), t.Column("end_timestamp")
	correlationColumn := t.Column("correlation_id")
	var e trace.Event // One variable serves all rows, because passing it to setFields moves it to the heap.
	return t.EachEventRow(r.sink, []csvtable.Column{startColumn, endColumn}, func(row *csvtable.Row) bool {
		start, end := row.Nanoseconds(startColumn, 0), row.Nanoseconds(endColumn, 0)
		if !start.Known() || !end.Known() {
			return false
		}
		e = trace.Event{Start: start.Or(0), Duration: end.Or(0) - start.Or(0), Correlation: row.Int(correlationColumn)}
		setFields(&e, row)
		r.sink.Add(0, &e)
		return true
	})
}

// dispatchFieldSetter returns the fieldSetter that makes kernels of the rows of a table of dispatches.
func (r *csvReader) dispatchFieldSetter(t *table) fieldSetter {
	name := t.Column("kernel_name")
	agent := t.Column("agent_id")
	stream := t.Column("stream_id")
	queue := t.Column("queue_id")
	registers := t.Column("vgpr_count")
	sharedBytes := t.Column("lds_block_size", "group_segment_size")
	var gridColumns, workgroupColumns [3]csvtable.Column
	for i, axis := range []string{"x", "y", "z"} {
		gridColumns[i] = t.Column("grid_size_" + axis)
		workgroupColumns[i] = t.Column("workgroup_size_" + axis)
	}
	launches := importkit.LaunchCache{}
	return func(e *trace.Event, row *csvtable.Row) {
		var grid, workgroup [3]int64
		for i := range grid {
			grid[i] = row.Int(gridColumns[i]).Or(0)
			workgroup[i] = row.Int(workgroupColumns[i]).Or(0)
		}
		e.Kind = trace.Kernel
		e.Name = row.Text(name)
		e.Device = r.parseDevice(row.Text(agent))
		e.Stream = streamOrQueue(row.Int(stream), row.Int(queue))
		e.Attributes = launches.Attributes(launchOfDispatch(grid, workgroup, row.Int(registers), row.Int(sharedBytes)))
	}
}

// memcpyFieldSetter returns the fieldSetter for a table of memory copies.
func (r *csvReader) memcpyFieldSetter(t *table) fieldSetter {
	direction := t.Column("direction")
	from, to := t.Column("source_agent_id"), t.Column("destination_agent_id")
	stream := t.Column("stream_id")
	size := t.Column("bytes", "size")
	return func(e *trace.Event, row *csvtable.Row) {
		setMemcpyFields(e, row.Text(direction), r.parseDevice(row.Text(from)), r.parseDevice(row.Text(to)))
		e.Stream = row.Int(stream)
		e.Bytes = row.Int(size)
	}
}

// callFieldSetter returns the fieldSetter for a table of API calls. It also notes the process's pid.
func (r *csvReader) callFieldSetter(t *table) fieldSetter {
	domain := t.Column("domain")
	function := t.Column("function")
	process := t.Column("process_id")
	thread := t.Column("thread_id")
	return func(e *trace.Event, row *csvtable.Row) {
		r.pid = cmp.Or(r.pid, row.Int(process))
		e.Name = row.Text(function)
		e.Thread = row.Int(thread)
		setCallKind(e, row.Text(domain))
	}
}
