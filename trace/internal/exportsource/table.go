package exportsource

import (
	"context"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// Rows is a batch of one worker's events, with what the tabular formats add to each.
type Rows struct {
	*trace.Batch
	worker trace.Worker
	steps  []Step
	// stepIndexes holds, for each row, an index into steps or -1.
	stepIndexes []int
}

// Column is one column of the tabular formats. Exactly one of Text, Integer and Float is set.
// An empty text, an unknown integer and false each stand for null.
type Column struct {
	Name    string
	Text    func(r *Rows, row int) string
	Integer func(r *Rows, row int) trace.Optional
	Float   func(r *Rows, row int) (float64, bool)
	// MostlyDistinct is set if the values seldom repeat, so that a dictionary would not help.
	MostlyDistinct bool
}

func textColumn(name string, value func(r *Rows, row int) string) Column {
	return Column{Name: name, Text: value}
}

func integerColumn(name string, value func(r *Rows, row int) trace.Optional) Column {
	return Column{Name: name, Integer: value}
}

// distinctColumn is integerColumn for times and ids, which seldom repeat.
func distinctColumn(name string, value func(r *Rows, row int) trace.Optional) Column {
	return Column{Name: name, Integer: value, MostlyDistinct: true}
}

// Columns returns the table's columns, which docs/export.md describes. Each row repeats its worker's labels,
// so that a query over many traces needs no join.
func (s *Source) Columns() []Column {
	origin := s.Origin()
	return []Column{
		textColumn("kind", func(r *Rows, row int) string { return r.Kind[row].String() }),
		textColumn("name", func(r *Rows, row int) string { return r.Name.At(row) }),
		distinctColumn("start_ns", func(r *Rows, row int) trace.Optional { return trace.Some(r.Start[row]) }),
		distinctColumn("duration_ns", func(r *Rows, row int) trace.Optional { return trace.Some(r.Duration[row]) }),
		distinctColumn("offset_ns", func(r *Rows, row int) trace.Optional { return trace.Some(r.Start[row] - origin) }),
		integerColumn("worker", func(r *Rows, _ int) trace.Optional { return trace.Some(int64(r.worker.ID)) }),
		textColumn("host", func(r *Rows, _ int) string { return r.worker.Host }),
		textColumn("role", func(r *Rows, _ int) string { return r.worker.Role }),
		textColumn("replica", func(r *Rows, _ int) string { return r.worker.Replica }),
		integerColumn("rank", func(r *Rows, _ int) trace.Optional { return r.worker.Rank }),
		integerColumn("device", func(r *Rows, row int) trace.Optional { return r.Device[row] }),
		integerColumn("stream", func(r *Rows, row int) trace.Optional { return r.Stream[row] }),
		integerColumn("step", (*Rows).stepNumber),
		textColumn("phase", (*Rows).phase),
		familyColumn(),
		shortNameColumn(),
		integerColumn("bytes", func(r *Rows, row int) trace.Optional { return r.Bytes[row] }),
		{Name: "value", Float: (*Rows).counterValue},
		distinctColumn("correlation", func(r *Rows, row int) trace.Optional { return r.Correlation[row] }),
		integerColumn("thread", func(r *Rows, row int) trace.Optional { return r.Thread[row] }),
		distinctColumn("operator", func(r *Rows, row int) trace.Optional { return r.Operator[row] }),
		distinctColumn("sequence", func(r *Rows, row int) trace.Optional { return r.Sequence[row] }),
		textColumn("device_name", func(r *Rows, _ int) string { return r.worker.DeviceName }),
		textColumn("image", func(r *Rows, _ int) string { return r.worker.Image }),
		textColumn("attributes", func(r *Rows, row int) string { return r.Attributes.At(row) }),
		textColumn("stack", func(r *Rows, row int) string { return r.Stack.At(row) }),
		integerColumn("step_duration_ns", (*Rows).stepDuration),
	}
}

// familyColumn gives the kernel family of device work, such as attention or GEMM.
func familyColumn() Column {
	var familyOf [trace.Memset + 1]func(name string) string
	for _, kind := range DeviceKinds {
		familyOf[kind] = Memoize(func(name string) string { return kernelclass.FamilyOf(kind.String(), name).String() })
	}
	return textColumn("family", func(r *Rows, row int) string {
		if !r.Kind[row].OnDevice() {
			return ""
		}
		return familyOf[r.Kind[row]](r.Name.At(row))
	})
}

// shortNameColumn gives a kernel's name without its template arguments and parameters.
func shortNameColumn() Column {
	shortName := Memoize(kernelclass.Short)
	return textColumn("short_name", func(r *Rows, row int) string {
		if r.Kind[row] != trace.Kernel && r.Kind[row] != trace.Collective {
			return ""
		}
		return shortName(r.Name.At(row))
	})
}

// stepNumber returns the number of a row's step, counted from 0 on each worker.
func (r *Rows) stepNumber(row int) trace.Optional {
	if r.stepIndexes[row] < 0 {
		return trace.Optional{}
	}
	return trace.Some(int64(r.stepIndexes[row]))
}

// phase returns the phase of a row's step, or "".
func (r *Rows) phase(row int) string {
	if r.stepIndexes[row] < 0 {
		return ""
	}
	return r.steps[r.stepIndexes[row]].Phase
}

// stepDuration returns the duration of a row's step. It is unknown if the capture cut that step.
func (r *Rows) stepDuration(row int) trace.Optional {
	index := r.stepIndexes[row]
	if index < 0 || r.steps[index].Partial {
		return trace.Optional{}
	}
	return trace.Some(r.steps[index].DurationNS())
}

// counterValue returns a row's value, and whether the row is a counter's sample.
func (r *Rows) counterValue(row int) (float64, bool) {
	if r.Kind[row] != trace.Counter {
		return 0, false
	}
	return r.Value[row], true
}

// ScanRows calls visit with the events of some kinds, or of all kinds if that is nil.
// The rows are valid only during the call.
func (s *Source) ScanRows(ctx context.Context, kinds []trace.Kind, visit func(*Rows) error) error {
	workers := map[int32]trace.Worker{}
	for _, w := range s.Reader.Workers() {
		workers[w.ID] = w
	}
	var rows Rows
	return s.Reader.Scan(ctx, trace.Query{Columns: trace.AllColumns, Kinds: kinds}, func(b *trace.Batch) error {
		id := b.Worker[0]
		rows = Rows{Batch: b, worker: workers[id], steps: s.Workers[id].Steps, stepIndexes: rows.stepIndexes[:0]}
		for row := range b.Len() {
			rows.stepIndexes = append(rows.stepIndexes, s.StepIndex(b, row))
		}
		return visit(&rows)
	})
}
