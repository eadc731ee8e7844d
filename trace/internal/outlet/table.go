package outlet

import (
	"context"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// Rows is a batch of one worker's events, as the tabular formats see it.
type Rows struct {
	*trace.Batch
	worker trace.Worker
	steps  []Step
	stepOf []int // by row
}

// Column is one of a table's. One of its functions is set; "" and false mean null.
type Column struct {
	Name    string
	Text    func(r *Rows, row int) string
	Integer func(r *Rows, row int) trace.Optional
	Real    func(r *Rows, row int) (float64, bool)
	// Rises is set if its values seldom repeat.
	Rises bool
}

// Columns returns the table's columns, which docs/export.md describes. Each row repeats its
// worker's labels, so that a query over many traces needs no join.
func Columns(s Source) []Column {
	origin, short := Origin(s), Cached(kernelclass.Short)
	var families [trace.Memset + 1]func(string) string
	for _, kind := range DeviceKinds {
		families[kind] = Cached(func(name string) string { return s.FamilyOf(kind, name) })
	}
	return []Column{
		{Name: "kind", Text: func(r *Rows, row int) string { return r.Kind[row].String() }},
		{Name: "name", Text: func(r *Rows, row int) string { return r.Name.At(row) }},
		{
			Name:    "start_ns",
			Rises:   true,
			Integer: func(r *Rows, row int) trace.Optional { return trace.Some(r.Start[row]) },
		},
		{
			Name:    "duration_ns",
			Rises:   true,
			Integer: func(r *Rows, row int) trace.Optional { return trace.Some(r.Duration[row]) },
		},
		{
			Name:    "offset_ns",
			Rises:   true,
			Integer: func(r *Rows, row int) trace.Optional { return trace.Some(r.Start[row] - origin) },
		},
		{Name: "worker", Integer: func(r *Rows, _ int) trace.Optional { return trace.Some(int64(r.worker.ID)) }},
		{Name: "host", Text: func(r *Rows, _ int) string { return r.worker.Host }},
		{Name: "role", Text: func(r *Rows, _ int) string { return r.worker.Role }},
		{Name: "replica", Text: func(r *Rows, _ int) string { return r.worker.Replica }},
		{Name: "rank", Integer: func(r *Rows, _ int) trace.Optional { return r.worker.Rank }},
		{Name: "device", Integer: func(r *Rows, row int) trace.Optional { return r.Device[row] }},
		{Name: "stream", Integer: func(r *Rows, row int) trace.Optional { return r.Stream[row] }},
		{Name: "step", Integer: func(r *Rows, row int) (step trace.Optional) {
			if r.stepOf[row] >= 0 {
				step = trace.Some(int64(r.stepOf[row]))
			}
			return step
		}},
		{Name: "phase", Text: func(r *Rows, row int) string {
			if r.stepOf[row] < 0 {
				return ""
			}
			return r.steps[r.stepOf[row]].Phase
		}},
		{Name: "family", Text: func(r *Rows, row int) string {
			if !r.Kind[row].OnDevice() || s.FamilyOf == nil {
				return ""
			}
			return families[r.Kind[row]](r.Name.At(row))
		}},
		{Name: "short_name", Text: func(r *Rows, row int) string {
			if r.Kind[row] != trace.Kernel && r.Kind[row] != trace.Collective {
				return ""
			}
			return short(r.Name.At(row))
		}},
		{Name: "bytes", Integer: func(r *Rows, row int) trace.Optional { return r.Bytes[row] }},
		{Name: "value", Real: func(r *Rows, row int) (float64, bool) {
			if r.Kind[row] != trace.Counter {
				return 0, false
			}
			return r.Value[row], true
		}},
		{
			Name:    "correlation",
			Rises:   true,
			Integer: func(r *Rows, row int) trace.Optional { return r.Correlation[row] },
		},
		{Name: "thread", Integer: func(r *Rows, row int) trace.Optional { return r.Thread[row] }},
		{Name: "operator", Rises: true, Integer: func(r *Rows, row int) trace.Optional { return r.Operator[row] }},
		{Name: "sequence", Rises: true, Integer: func(r *Rows, row int) trace.Optional { return r.Sequence[row] }},
		{Name: "device_name", Text: func(r *Rows, _ int) string { return r.worker.DeviceName }},
		{Name: "image", Text: func(r *Rows, _ int) string { return r.worker.Image }},
		{Name: "attributes", Text: func(r *Rows, row int) string { return r.Attributes.At(row) }},
		{Name: "stack", Text: func(r *Rows, row int) string { return r.Stack.At(row) }},
		{Name: "step_duration_ns", Integer: func(r *Rows, row int) trace.Optional {
			if r.stepOf[row] < 0 || r.steps[r.stepOf[row]].Partial {
				return trace.Optional{}
			}
			step := &r.steps[r.stepOf[row]]
			return trace.Some(step.EndNS - step.StartNS)
		}},
	}
}

// ScanRows calls visit with the events of some kinds, or all if that is nil.
func ScanRows(ctx context.Context, s Source, kinds []trace.Kind, visit func(*Rows) error) error {
	workers := map[int32]trace.Worker{}
	for _, w := range s.Reader.Workers() {
		workers[w.ID] = w
	}
	var rows Rows
	return s.Reader.Scan(ctx, trace.Query{Columns: trace.AllColumns, Kinds: kinds}, func(b *trace.Batch) error {
		rows = Rows{b, workers[b.Worker[0]], s.Workers[b.Worker[0]].Steps, rows.stepOf[:0]}
		for row := range b.Len() {
			rows.stepOf = append(rows.stepOf, StepOf(&s, b, row))
		}
		return visit(&rows)
	})
}
