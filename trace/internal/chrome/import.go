// Package chrome imports Chrome trace JSON that no known profiler wrote.
package chrome

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
	"github.com/kernelight/kernelight/trace/internal/traceevent"
)

// Format takes any list of trace events, so it must come after the formats that are such lists too.
var Format = intake.Format{Recognise: recognise}

type file struct {
	input *intake.Input
	list  *traceevent.List
	base  int64 // what times count from

	layout
	sink  *intake.Sink
	async map[string][]trace.Event // begun, by category and id

	unended, unendedOnDevice int
}

func recognise(_ context.Context, in *intake.Input) (intake.Source, error) {
	f := &file{input: in, layout: layout{byPID: map[string]*process{}}, async: map[string][]trace.Event{}}
	var err error
	f.list, err = traceevent.Find(in, f.member)
	if f.list == nil {
		if !errors.Is(err, traceevent.ErrCutShort) {
			err = nil
		}
		return nil, err
	}
	isTrace := !f.list.Bare
	f.list.Sample(argumentField, func(r *traceevent.Record) {
		isTrace = isTrace || r.Phase() == 'M' || r.Phase() != 0 && r.Raw(traceevent.Timestamp) != nil
	})
	if !isTrace {
		return nil, nil
	}
	return f, nil
}

func (f *file) member(key string, value []byte) {
	if base, ok := jsonscan.Int(value); key == "baseTimeNanoseconds" && ok && base > 0 && base < intake.MaxTime {
		f.base = base
	}
}

// Import reads the file twice: for its tracks, then for their events.
func (f *file) Import(ctx context.Context, target *intake.Target) error {
	if err := f.input.WillRead(ctx, 2); err != nil {
		return err
	}
	survey := traceevent.Each(argumentField, f.observe, func() error {
		if f.tracks > maxTracks {
			return fmt.Errorf("it has more tracks than the limit of %d", maxTracks)
		}
		return nil
	})
	survey.Member = f.member
	if _, err := f.list.Read(ctx, survey); err != nil {
		return err
	}
	f.settle()

	target.Origin, target.NestedKernels = f.base, true
	f.sink = intake.NewSink(ctx, target)
	ending, err := f.list.Read(ctx, traceevent.Each(argumentField, f.add, f.sink.Err))
	if err != nil {
		return err
	}
	if f.list.Bare {
		ending.AllowOpen() // as the format does
	}
	if f.sink.Len() == 0 {
		return errors.New("it is a Chrome trace with no whole range or counter sample in it")
	}
	ending.Warn(target, f.sink.Len())
	if f.unendedOnDevice > 0 {
		target.Warnf("invalid-times", intake.IncompleteRecords,
			"left out %d kernel(s) or copies that never end", f.unendedOnDevice)
	}
	if onHost := f.unended - f.unendedOnDevice; onHost > 0 {
		target.Warnf(trace.SkippedInput, "", "left out %d range(s) that never end", onHost)
	}
	return f.sink.Finish("chrome-json", func(owner int64, w *trace.Worker) {
		w.PID, w.Rank = f.processes[owner].pid, f.processes[owner].rank
	})
}

// maxUnended bounds the memory that a file of nothing but beginnings can take.
const maxUnended = 1 << 19

func (f *file) add(r *traceevent.Record) bool {
	phase := r.Phase()
	if !strings.ContainsRune("XBEbeC", rune(phase)) {
		return true
	}
	t := f.trackOf(r)
	now, timed := r.Time(traceevent.Microseconds)
	if t == nil || !timed {
		return false
	}
	switch phase {
	case 'X':
		e := t.event(r)
		if !r.Span(&e, traceevent.Microseconds) {
			return false
		}
		f.keep(t, &e)
	case 'C':
		return r.Samples(func(e *trace.Event) { f.keep(t, e) })
	case 'B':
		return f.begin(&t.open, t.event(r), now)
	case 'E':
		f.end(t, &t.open, r, now)
	default:
		return f.addAsync(t, r, now)
	}
	return true
}

// addAsync pairs the ends of a range that belongs to no thread.
func (f *file) addAsync(t *track, r *traceevent.Record, now int64) (ok bool) {
	key := fmt.Sprint(t.owner, " ", r.Text(traceevent.Category), " ", r.Text(traceevent.Key))
	open := f.async[key]
	ok = true
	if r.Phase() == 'b' {
		e := t.event(r)
		if kindOf(r.Text(traceevent.Category)) == 0 { // it only spans a device's work
			e.Kind = trace.Annotation
		}
		e.Thread = r.Number(thread)
		ok = f.begin(&open, e, now)
	} else {
		f.end(t, &open, r, now)
	}
	f.async[key] = open
	if len(open) == 0 {
		delete(f.async, key)
	}
	return ok
}

func (f *file) begin(open *[]trace.Event, e trace.Event, now int64) bool {
	if f.unended == maxUnended {
		return false
	}
	e.Start, e.Name, e.Stack = now, strings.Clone(e.Name), strings.Clone(e.Stack)
	*open, f.unended = append(*open, e), f.unended+1
	if e.Kind.OnDevice() {
		f.unendedOnDevice++
	}
	return true
}

// end passes over an end whose beginning came before the recording.
func (f *file) end(t *track, open *[]trace.Event, r *traceevent.Record, now int64) {
	if last := len(*open) - 1; last >= 0 {
		e := (*open)[last]
		*open, f.unended = (*open)[:last], f.unended-1
		if e.Kind.OnDevice() {
			f.unendedOnDevice--
		}
		e.Duration, e.Bytes = now-e.Start, cmp.Or(r.Number(byteCount), e.Bytes)
		f.keep(t, &e)
	}
}

func (f *file) keep(t *track, e *trace.Event) {
	if e.Start < intake.EpochFloor {
		e.Start += f.base
	}
	f.sink.Add(t.owner, e)
}

// event returns a record's event, without its times.
func (t *track) event(r *traceevent.Record) trace.Event {
	e := trace.Event{
		Kind:   kindOf(r.Text(traceevent.Category)),
		Name:   r.Text(traceevent.Name),
		Stack:  r.Text(stack),
		Device: r.Number(device),
		Stream: r.Number(stream),
		Thread: r.Number(thread),
		Correlation: r.Number(
			correlation,
		),
		Operator: r.Number(operator),
		Bytes:    r.Number(byteCount),
		Sequence: r.Number(sequence),
	}
	e.Attributes = safeAttributes(r.Raw(attributes))
	if e.Kind == 0 && t.isDevice {
		e.Kind = kindOnDevice(e.Name)
	}
	e.Kind = cmp.Or(e.Kind, trace.Annotation)
	switch {
	case e.Kind.OnDevice() && e.Thread.Known():
	case e.Kind.OnDevice() || e.Kind == trace.Sync || t.isSummary:
		e.Device, e.Stream = cmp.Or(e.Device, t.device), cmp.Or(e.Stream, t.stream, trace.Some(t.number))
		if !e.Device.Known() && !t.hasHostWork {
			e.Device = t.pid
		}
	default:
		e.Thread = cmp.Or(e.Thread, trace.Some(t.number))
		if e.Kind == trace.Annotation || e.Kind == trace.Operator {
			e.MarkIfStep()
		}
	}
	return e
}
