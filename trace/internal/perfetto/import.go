package perfetto

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/outlet"
	"github.com/kernelight/kernelight/trace/internal/traceevent"
)

// Format is what Write writes. It must come before the formats that take other lists of trace events.
var Format = intake.Format{Recognise: recognise}

const (
	device = traceevent.FirstArgument + iota
	stream
	thread
	correlation
	operator
	byteCount
	sequence
	attributes
	stack
	value
	trackName
	counterName
)

var fields = map[string]traceevent.Field{
	"device":      device,
	"stream":      stream,
	"thread":      thread,
	"correlation": correlation,
	"operator":    operator,
	"bytes":       byteCount,
	"sequence":    sequence,
	"attributes":  attributes,
	"stack":       stack,
	"value":       value,
	"track":       trackName,
	"counter":     counterName,
}

var kinds = func() map[string]trace.Kind {
	byName := map[string]trace.Kind{}
	for kind := trace.Kernel; kind.String() != "unknown"; kind++ {
		byName[kind.String()] = kind
	}
	return byName
}()

type file struct {
	header
	list   *traceevent.List
	target *intake.Target
	series map[counterTrack]trace.Event
	batch  trace.Batch
	err    error
}

type counterTrack struct {
	worker int
	name   string
}

func recognise(_ context.Context, in *intake.Input) (intake.Source, error) {
	f, ours, malformed := &file{series: map[counterTrack]trace.Event{}}, false, error(nil)
	list, err := traceevent.Find(in, func(key string, text []byte) {
		if key == headerKey {
			ours, malformed = true, json.Unmarshal(text, &f.header)
		}
	})
	f.list = list
	switch {
	case !ours:
		return nil, nil
	case f.Version > version:
		return nil, fmt.Errorf("it was exported by a later Kernelight, in version %d of the format; upgrade", f.Version)
	case malformed != nil:
		return nil, fmt.Errorf("its list of workers is malformed: %w", malformed)
	case list == nil:
		return nil, err
	}
	return f, nil
}

// IsExport reports whether a source is a file that Write wrote.
func IsExport(source intake.Source) bool {
	_, ours := source.(*file)
	return ours
}

// Import restores the workers, and each event's original time.
func (f *file) Import(ctx context.Context, target *intake.Target) error {
	f.target, target.TrustTimes = target, true
	ending, err := f.list.Read(
		ctx,
		traceevent.Each(
			func(key []byte) traceevent.Field { return fields[string(key)] },
			f.add,
			func() error { return f.err },
		),
	)
	if err != nil {
		return err
	}
	f.flush()
	ending.Warn(target, target.Events)
	for _, warning := range f.Warnings {
		target.Warn(warning)
	}
	places := map[int32]int{}
	for n, w := range f.Workers {
		places[w.ID] = n
	}
	for n, w := range f.Workers {
		holder, found := places[outlet.Holder(w.Worker)]
		w.ID, w.SharesProcessWith = target.WorkerID(n), trace.Optional{}
		if found && holder != n {
			w.SharesProcessWith = trace.Some(int64(target.WorkerID(holder)))
		}
		target.SetWorker(w.Worker)
	}
	return f.err
}

func (f *file) add(r *traceevent.Record) (readable bool) {
	kind, phase := kinds[r.Text(traceevent.Category)], r.Phase()
	declares := phase == 'M' && r.Text(traceevent.Name) == seriesEvent
	if !declares && (kind == 0 || phase != 'X' && phase != 'C') {
		return true
	}
	n := int(r.Number(traceevent.Process).Or(0)) - 1
	if n < 0 || n >= len(f.Workers) {
		return false
	}
	e := trace.Event{
		Kind:        kind,
		Name:        r.Text(traceevent.Name),
		Device:      r.Number(device),
		Stream:      r.Number(stream),
		Thread:      r.Number(thread),
		Correlation: r.Number(correlation),
		Operator: r.Number(
			operator,
		),
		Bytes:      r.Number(byteCount),
		Sequence:   r.Number(sequence),
		Attributes: r.Text(attributes),
		Stack:      r.Text(stack),
	}
	switch {
	case declares:
		f.series[counterTrack{n, strings.Clone(r.Text(trackName))}] = trace.Event{
			Kind:       trace.Counter,
			Name:       strings.Clone(r.Text(counterName)),
			Device:     e.Device,
			Attributes: strings.Clone(e.Attributes),
		}
		return true
	case phase == 'C':
		var timed bool
		var err error
		e, readable = f.series[counterTrack{n, e.Name}]
		e.Start, timed = r.Time(traceevent.Microseconds)
		e.Value, err = strconv.ParseFloat(r.Text(value), 64)
		readable = readable && timed && err == nil
	default:
		readable = r.Span(&e, traceevent.Microseconds)
	}
	e.Start, e.Worker = e.Start+f.OriginNS-f.Workers[n].ShiftNS, f.target.WorkerID(n)
	if !readable || e.Start <= -intake.MaxTime || e.Start >= intake.MaxTime {
		return false
	}
	const batchRows = 8192
	f.batch.Append(&e)
	if f.batch.Len() == batchRows {
		f.flush()
	}
	return true
}

func (f *file) flush() {
	if f.err == nil && f.batch.Len() > 0 {
		f.err = f.target.Write(&f.batch)
	}
	f.batch.Reset()
}
