// Package mctracer imports the JSON of MetaX's mcTracer, which looks like a Chrome trace but counts in nanoseconds.
package mctracer

import (
	"cmp"
	"context"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
	"github.com/kernelight/kernelight/trace/internal/traceevent"
)

// Format is mcTracer's.
var Format = intake.Format{Recognise: recognise}

// The args that we keep.
const (
	correlation = traceevent.FirstArgument + iota
	label
	processID
	threadID
	deviceID
	queueID
	grid
	block
	memory
	byteCount
)

var fields = map[string]traceevent.Field{
	"co_id": correlation, "name": label, "process_id": processID, "thread_id": threadID, "device_id": deviceID,
	"queue_id": queueID, "grid": grid, "block": block, "mem": memory, "bytes": byteCount, "size": byteCount,
}

func argumentField(key []byte) traceevent.Field { return fields[string(key)] }

// hostTrack is the pid of the calls, whatever the real process's is.
const hostTrack = 1

type file struct {
	list     *traceevent.List
	sink     *intake.Sink
	launches intake.Launches
	pid      trace.Optional
	model    string
}

func recognise(_ context.Context, in *intake.Input) (intake.Source, error) {
	list, _ := traceevent.Find(in, nil) // a later format says what is wrong with it
	ours := false
	if list != nil {
		list.Sample(
			argumentField,
			func(r *traceevent.Record) { ours = ours || r.Phase() == 'X' && r.Raw(correlation) != nil },
		)
	}
	if !ours {
		return nil, nil
	}
	return &file{list: list, launches: intake.Launches{}}, nil
}

// Import writes the file's one process.
func (f *file) Import(ctx context.Context, target *intake.Target) error {
	f.sink = intake.NewSink(ctx, target)
	ending, err := f.list.Read(ctx, traceevent.Each(argumentField, f.add, f.sink.Err))
	if err != nil {
		return err
	}
	if ending.AllowOpen() {
		target.Warnf(trace.SkippedInput, "If it is a copy, compare its size with the original's.",
			"it is unterminated, as mcTracer often leaves a file; all its %d events are whole", f.sink.Len())
	}
	ending.Warn(target, f.sink.Len())
	return f.sink.Finish("mctracer-json", func(_ int64, w *trace.Worker) {
		w.PID = f.pid
		if w.DeviceType != "" {
			w.DeviceName = f.model
		}
	})
}

func (f *file) add(r *traceevent.Record) bool {
	onHost := r.Number(traceevent.Process) == trace.Some(hostTrack) || r.Raw(processID) != nil && r.Raw(deviceID) == nil
	if r.Phase() == 'M' && !onHost && r.Text(traceevent.Name) == "process_name" {
		f.model = strings.Clone(r.Text(label))
	}
	if r.Phase() != 'X' {
		return true
	}
	e := trace.Event{Kind: trace.Annotation, Name: r.Text(traceevent.Name), Correlation: r.Number(correlation)}
	if !r.Span(&e, traceevent.Nanoseconds) {
		return false
	}
	if onHost && r.Raw(grid) == nil {
		f.pid, e.Thread = cmp.Or(f.pid, r.Number(processID)), cmp.Or(r.Number(threadID), r.Number(traceevent.Thread))
		if strings.HasPrefix(e.Name, "mc") {
			e.Kind = trace.Launch
		} else {
			e.MarkIfStep()
		}
	} else {
		f.placeOnDevice(r, &e)
	}
	f.sink.Add(0, &e)
	return true
}

func (f *file) placeOnDevice(r *traceevent.Record, e *trace.Event) {
	e.Device, e.Stream = r.Number(deviceID), cmp.Or(r.Number(queueID), r.Number(traceevent.Thread))
	switch {
	case r.Raw(grid) != nil:
		usage := func(key string) int64 { return jsonscan.Optional(jsonscan.Member(r.Raw(memory), key)).Or(-1) }
		e.Kind, e.Attributes = trace.Kernel, f.launches.Attributes(intake.Launch{
			Grid:  jsonscan.XYZ(r.Raw(grid)),
			Block: jsonscan.XYZ(r.Raw(block)),
			Registers: usage(
				"registers_per_thread",
			),
			SharedBytes: usage("static_shared") + max(usage("dynamic_shared"), 0),
		})
	case strings.Contains(strings.ToLower(e.Name), "memcpy"):
		e.Kind, e.Bytes = trace.Memcpy, r.Number(byteCount)
	case strings.Contains(strings.ToLower(e.Name), "memset"):
		e.Kind, e.Bytes = trace.Memset, r.Number(byteCount)
	}
}
