package ascend

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/sheet"
)

// table is kernel_details.csv, or the op_summary that it is made from.
type table struct {
	*sheet.Table
	input                 *intake.Input
	name, start, duration sheet.Column
	startPower            int
	hasCollectives        bool
}

var plainUnits = strings.NewReplacer(" (", "(", "µ", "u", "μ", "u")

func findTable(_ context.Context, in *intake.Input) (form, error) {
	found := sheet.Find(in, "name", func(columns []string) bool {
		return sheet.Has(columns, "name", "accelerator core") || sheet.Has(columns, "op name", "task type")
	})
	if found == nil {
		return nil, nil
	}
	for i, column := range found.Columns {
		found.Columns[i] = plainUnits.Replace(column)
	}
	head, _ := in.Head(sheet.MaxPreamble) // a failure comes back when the rows are read
	t := &table{
		Table:    found,
		input:    in,
		name:     found.Column("name", "op name"),
		duration: found.Column("duration(us)", "task duration(us)"),
		start: found.Column(
			"start time(us)",
			"task start time(us)",
		),
		startPower:     3,
		hasCollectives: bytes.Contains(head, []byte("hcom_")),
	}
	if t.start < 0 {
		t.start, t.startPower = found.Column("task start time(ns)", "task start time"), 0
	}
	if t.start < 0 || t.duration < 0 {
		return nil, fmt.Errorf(
			"%w: it is an Ascend table, but lacks Start Time(us) or Duration(us)",
			intake.ErrUnknownFormat,
		)
	}
	return t, nil
}

func (t *table) format() string {
	if slices.Contains(t.Columns, "op name") {
		return "ascend-op-summary"
	}
	return "ascend-kernel-details"
}

func (t *table) read(_ context.Context, into *recording) error {
	device, stream, step := t.Column("device_id", "device id"), t.Column("stream id"), t.Column("step id")
	blocks, model := t.Column("block dim", "block num"), t.Column("model id")
	launches, steps, before := intake.Launches{}, map[trace.Optional]*trace.Event{}, into.Len()
	t.Labels = []sheet.Column{t.name, t.Column("type", "op type"), t.Column("accelerator core", "task type")}
	err := t.Each(into.Sink, []sheet.Column{t.start, t.duration}, func(r *sheet.Row) bool {
		name := r.Text(t.name)
		start, duration := r.Nanoseconds(t.start, t.startPower), r.Nanoseconds(t.duration, 3)
		if !start.Known() || !duration.Known() {
			return false
		}
		e := trace.Event{
			Name:     name,
			Start:    start.Or(0),
			Duration: duration.Or(0),
			Device:   r.Whole(device),
			Stream:   idOf(r.Whole(stream)),
		}
		switch {
		case isCollective(name):
			into.addCollective(&e)
		case !t.hasCollectives || !isCarrier(name):
			into.addKernel(&e, launches, r.Whole(blocks), r.Whole(model))
		}
		if number := idOf(r.Whole(step)); number.Known() && (e.Start > 0 || e.Duration > 0) {
			widen(steps, number, &e)
		}
		return true
	})
	if err == nil && into.Len() == before {
		return errors.New("it is an Ascend table with no row that has a kernel's times")
	}
	for _, e := range steps {
		into.Add(0, e)
	}
	return err
}

// widen makes a step span its kernels, which is all that a table tells of it.
func widen(steps map[trace.Optional]*trace.Event, number trace.Optional, kernel *trace.Event) {
	step := steps[number]
	if step == nil {
		step = &trace.Event{
			Kind:     trace.Step,
			Name:     "ProfilerStep#" + number.String(),
			Start:    kernel.Start,
			Sequence: number,
		}
		steps[number] = step
	}
	end := max(step.Start+step.Duration, kernel.Start+kernel.Duration)
	step.Start = min(step.Start, kernel.Start)
	step.Duration = end - step.Start
}
