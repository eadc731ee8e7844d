// Package kineto imports the PyTorch profiler's JSON traces.
package kineto

import (
	"context"
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/traceevent"
)

const knownSchemaVersion = 1

// Format is the PyTorch profiler's.
var Format = intake.Format{Recognise: recognise}

// file is a trace whose header has been read.
type file struct {
	header
	list *traceevent.List
}

func recognise(_ context.Context, in *intake.Input) (intake.Source, error) {
	f := &file{}
	var err error
	f.list, err = traceevent.Find(in, f.set)
	if f.list == nil {
		if !f.isKineto {
			err = nil
		}
		return nil, err
	}
	if !f.isKineto && !hasOnlyKinetoEvents(f.list) {
		return nil, nil
	}
	return f, f.checkVersion()
}

// hasOnlyKinetoEvents knows a file whose header comes last, or that a script has stripped.
func hasOnlyKinetoEvents(list *traceevent.List) bool {
	ours, certain, foreign, empty := false, false, false, true
	list.Sample(argumentField, func(r *traceevent.Record) {
		empty = false
		category := r.Text(traceevent.Category)
		switch phase := r.Phase(); {
		case phase == 'X' && kindOf(category) != 0:
			ours, certain = true, certain || r.Raw(externalID) != nil
		case phase == 'B', phase == 'X' && category != "Trace":
			foreign = true
		}
	})
	return certain || (ours || empty) && !foreign && !list.Bare
}

func (f *file) checkVersion() error {
	if f.schemaVersion > knownSchemaVersion {
		return fmt.Errorf(
			"PyTorch profiler schema version %d is newer than this Kernelight reads (%d); upgrade Kernelight",
			f.schemaVersion,
			knownSchemaVersion,
		)
	}
	return nil
}

// run is the state of one file's import. It sees the events in order.
type run struct {
	*file
	target *intake.Target

	pid       trace.Optional
	devices   []trace.Optional // one for each worker
	relative  bool             // times count from baseTimeNanoseconds
	earlyBase int64            // the base, if the header gave it before the events

	unknownRanges   int // of categories that have no kind
	unknownCategory string
}

// Import writes the file's events and workers to the target.
func (f *file) Import(ctx context.Context, target *intake.Target) error {
	r := &run{file: f, target: target, earlyBase: f.base()}
	ending, err := f.list.Read(ctx, traceevent.Dialect{
		Arguments: argumentField, Member: f.set, NewStretch: func() traceevent.Stretch { return &converter{run: r} },
	})
	if err == nil {
		err = f.checkVersion()
	}
	if err != nil {
		return err
	}
	if target.Events == 0 && !f.isKineto {
		return fmt.Errorf("%w: it has traceEvents, but no whole event", intake.ErrUnknownFormat)
	}
	ending.Warn(target, target.Events)
	if r.unknownRanges > 0 {
		target.Warnf(trace.SkippedInput, "", "left out %d range(s) of unknown categories, such as %.40q",
			r.unknownRanges, r.unknownCategory)
	}
	r.setWorkers()
	return nil
}

func (r *run) write(batch *trace.Batch) error {
	if batch.Len() == 0 {
		return nil
	}
	if r.target.Events == 0 {
		r.relative = isRelative(batch.Start)
		if r.relative {
			r.target.Origin = r.earlyBase
		}
	}
	for row, kind := range batch.Kind {
		if r.relative {
			batch.Start[row] += r.earlyBase
		}
		n := slices.Index(r.devices, batch.Device[row])
		if n < 0 && kind.OnDevice() && batch.Device[row].Known() {
			n = len(r.devices)
			if n == intake.MaxWorkers {
				return fmt.Errorf("it names more devices than the limit of %d", intake.MaxWorkers)
			}
			r.devices = append(r.devices, batch.Device[row])
		}
		batch.Worker[row] = r.target.WorkerID(max(n, 0))
	}
	return r.target.Write(batch)
}

// isRelative goes by the majority of the times that are set, since a few may be false.
func isRelative(starts []int64) bool {
	relative, absolute := 0, 0
	for _, start := range starts {
		if start >= intake.EpochFloor {
			absolute++
		} else if start > 0 {
			relative++
		}
	}
	return absolute == 0 || relative > absolute
}

func (r *run) setWorkers() {
	if len(r.devices) == 0 {
		r.devices = append(r.devices, trace.Optional{})
	}
	for n, device := range r.devices {
		worker := r.worker(device)
		worker.ID, worker.PID, worker.File = r.target.WorkerID(n), r.pid, r.target.Name
		worker.Engine, worker.Ranks = intake.PlaceByFileName(r.target.Name)
		if worker.Versions["vllm"] != "" { // A dense model's files are named after the rank alone.
			worker.Engine = "vllm"
		}
		if n > 0 {
			worker.SharesProcessWith = trace.Some(int64(r.target.WorkerID(0)))
		}
		r.target.SetWorker(worker)
	}
	if r.relative {
		r.target.ShiftAll(len(r.devices), r.base()-r.earlyBase)
	}
}
