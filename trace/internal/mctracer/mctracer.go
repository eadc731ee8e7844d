// Package mctracer imports the JSON of MetaX's mcTracer, which looks like a Chrome trace but counts in nanoseconds.
package mctracer

import (
	"cmp"
	"context"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
	"github.com/kernelight/kernelight/trace/internal/traceevent"
)

// Format imports mcTracer's JSON.
var Format = importkit.Format{Recognize: recognize}

// These are the args of an event that the importer reads.
const (
	argCorrelation = traceevent.FirstArgument + iota
	argName
	argProcessID
	argThreadID
	argDeviceID
	argQueueID
	argGrid
	argBlock
	argMemory
	argBytes
)

var argumentFields = map[string]traceevent.Field{
	"co_id":      argCorrelation,
	"name":       argName,
	"process_id": argProcessID,
	"thread_id":  argThreadID,
	"device_id":  argDeviceID,
	"queue_id":   argQueueID,
	"grid":       argGrid,
	"block":      argBlock,
	"mem":        argMemory,
	"bytes":      argBytes,
	"size":       argBytes,
}

// argumentField returns the field for a key of an event's args, or 0 if the importer ignores that key.
func argumentField(key []byte) traceevent.Field { return argumentFields[string(key)] }

// hostPID is the pid under which mcTracer lists the host's calls, whatever the real process's pid is.
const hostPID = 1

// source is one of mcTracer's files, which holds one process.
type source struct {
	list       *traceevent.List
	sink       *importkit.Sink
	launches   importkit.LaunchCache
	pid        trace.Optional
	deviceName string
}

// recognize accepts a list of trace events in which a range has mcTracer's correlation id.
func recognize(_ context.Context, in *importkit.Input) (importkit.Source, error) {
	list, _ := traceevent.Find(in, nil) // A later format says what is wrong with the file.
	if list == nil {
		return nil, nil
	}
	isMcTracer := false
	list.Sample(argumentField, func(r *traceevent.Record) {
		if r.Phase() == traceevent.PhaseComplete && r.Has(argCorrelation) {
			isMcTracer = true
		}
	})
	if !isMcTracer {
		return nil, nil
	}
	return &source{list: list, launches: importkit.LaunchCache{}}, nil
}

// Import writes the file's events, and a worker for each device that its process used.
func (s *source) Import(ctx context.Context, target *importkit.Target) error {
	s.sink = importkit.NewSink(ctx, target)
	result, err := s.list.Read(ctx, traceevent.InOrderDialect(argumentField, s.addRecord, s.sink.Err))
	if err != nil {
		return err
	}
	if result.AcceptUnclosed() {
		target.Warnf(trace.SkippedInput, "If it is a copy, compare its size with the original's.",
			"it is unterminated, as mcTracer often leaves a file; all its %d events are whole", s.sink.Len())
	}
	result.Warn(target, s.sink.Len())
	return s.sink.Finish("mctracer-json", func(_ int64, w *trace.Worker) {
		w.PID = s.pid
		if w.DeviceType != "" {
			w.DeviceName = s.deviceName
		}
	})
}

// addRecord converts a range to an event, or takes the device's name from metadata. It returns false if the times
// of a range cannot be read.
func (s *source) addRecord(r *traceevent.Record) bool {
	onHost := r.Number(traceevent.Process) == trace.Some(hostPID) || r.Has(argProcessID) && !r.Has(argDeviceID)
	if r.Phase() == traceevent.PhaseMetadata && !onHost && r.Text(traceevent.Name) == "process_name" {
		s.deviceName = strings.Clone(r.Text(argName))
	}
	if r.Phase() != traceevent.PhaseComplete {
		return true
	}
	e := trace.Event{Kind: trace.Annotation, Name: r.Text(traceevent.Name), Correlation: r.Number(argCorrelation)}
	if !r.ReadTimes(&e, traceevent.Nanoseconds) {
		return false
	}
	if onHost && !r.Has(argGrid) {
		s.setHostFields(&e, r)
	} else {
		s.setDeviceFields(&e, r)
	}
	s.sink.Add(0, &e)
	return true
}

// setHostFields sets an event's thread, and makes it a launch if it is a call of MetaX's runtime.
func (s *source) setHostFields(e *trace.Event, r *traceevent.Record) {
	s.pid = cmp.Or(s.pid, r.Number(argProcessID))
	e.Thread = cmp.Or(r.Number(argThreadID), r.Number(traceevent.Thread))
	if strings.HasPrefix(e.Name, "mc") {
		e.Kind = trace.Launch
	} else {
		e.MarkIfStep()
	}
}

// setDeviceFields sets an event's device, stream and kind. A kernel has a grid, and a memcpy or memset is known
// by its name.
func (s *source) setDeviceFields(e *trace.Event, r *traceevent.Record) {
	e.Device = r.Number(argDeviceID)
	e.Stream = cmp.Or(r.Number(argQueueID), r.Number(traceevent.Thread))
	switch {
	case r.Has(argGrid):
		e.Kind = trace.Kernel
		e.Attributes = s.launches.Attributes(launchOf(r))
	case strings.Contains(strings.ToLower(e.Name), "memcpy"):
		e.Kind = trace.Memcpy
		e.Bytes = r.Number(argBytes)
	case strings.Contains(strings.ToLower(e.Name), "memset"):
		e.Kind = trace.Memset
		e.Bytes = r.Number(argBytes)
	}
}

// launchOf returns the launch configuration in a kernel's record.
func launchOf(r *traceevent.Record) importkit.Launch {
	memory := func(key string) int64 { return jsonscan.OptionalInt(jsonscan.Member(r.Raw(argMemory), key)).Or(-1) }
	return importkit.Launch{
		Grid:        jsonscan.Dimensions(r.Raw(argGrid)),
		Block:       jsonscan.Dimensions(r.Raw(argBlock)),
		Registers:   memory("registers_per_thread"),
		SharedBytes: memory("static_shared") + max(memory("dynamic_shared"), 0),
	}
}
