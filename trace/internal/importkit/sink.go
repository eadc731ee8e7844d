package importkit

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kernelight/kernelight/trace"
)

// MaxWorkers is the most workers that one file may have. It bounds the memory that a damaged file can take.
const MaxWorkers = 1024

// ErrTooManyWorkers is returned for a file with more than MaxWorkers workers.
var ErrTooManyWorkers = fmt.Errorf("it names more processes and devices than the limit of %d", MaxWorkers)

// Sink takes a source's events one by one, and writes them to a Target in batches. It makes a worker for each device
// that a process uses. A process's host events go to its first worker.
type Sink struct {
	*Target
	ctx   context.Context
	batch trace.Batch

	workers []sinkWorker
	// workersOfProcess holds each process's indexes in workers.
	workersOfProcess map[int64][]int

	impossibleTimes int // It counts the events that were left out for their times.
	err             error
}

// sinkWorker is what a Sink knows of a worker until Finish.
type sinkWorker struct {
	process       int64
	device        trace.Optional
	hasDeviceWork bool
}

// NewSink returns a sink that writes to the target until the context ends.
func NewSink(ctx context.Context, target *Target) *Sink {
	return &Sink{Target: target, ctx: ctx, workersOfProcess: map[int64][]int{}}
}

// Err returns the reason why the sink has stopped writing events, or nil. A source checks it to stop early.
func (s *Sink) Err() error { return cmp.Or(s.err, s.ctx.Err()) }

// HasProcess reports whether a process has a worker yet.
func (s *Sink) HasProcess(process int64) bool { return s.workersOfProcess[process] != nil }

// ReserveWorker makes the worker for a process on a device before any event does, to choose the order of the workers.
func (s *Sink) ReserveWorker(process int64, device trace.Optional) {
	s.workerIndex(process, device, true)
}

// workerIndex returns the index of the worker that an event belongs to, and makes that worker if necessary.
// A worker that has only host events so far is given the first device that its process uses.
func (s *Sink) workerIndex(process int64, device trace.Optional, isDeviceWork bool) int {
	indexes := s.workersOfProcess[process]
	for _, i := range indexes {
		if s.workers[i].hasDeviceWork && s.workers[i].device == device {
			return i
		}
	}
	if len(indexes) > 0 {
		first := &s.workers[indexes[0]]
		if isDeviceWork && !first.hasDeviceWork {
			first.device = device
			first.hasDeviceWork = true
			return indexes[0]
		}
		if !isDeviceWork || !device.Known() {
			return indexes[0]
		}
	}
	if len(s.workers) == MaxWorkers {
		s.err = ErrTooManyWorkers
		return 0
	}
	if !isDeviceWork {
		device = trace.Optional{}
	}
	index := len(s.workers)
	s.workers = append(s.workers, sinkWorker{process: process, device: device, hasDeviceWork: isDeviceWork})
	s.workersOfProcess[process] = append(indexes, index)
	return index
}

// Add takes an event of a process, which the source may number in any way. It copies the event and its strings.
// An event whose times would overflow is left out and counted.
func (s *Sink) Add(process int64, e *trace.Event) {
	const batchRows = 8192
	if e.Start <= -MaxTime || e.Start >= MaxTime || e.Duration > MaxDuration {
		s.impossibleTimes++
		return
	}
	e.Worker = s.WorkerID(s.workerIndex(process, e.Device, e.Kind.OnDevice()))
	s.batch.Append(e)
	if s.batch.Len() == batchRows {
		s.flush()
	}
}

func (s *Sink) flush() {
	s.err = s.Err()
	if s.err == nil && s.batch.Len() > 0 {
		s.err = s.Write(&s.batch)
	}
	s.batch.Reset()
}

// Len returns the number of events that the sink has kept so far.
func (s *Sink) Len() int64 { return s.Events + int64(s.batch.Len()) }

// Finish writes the remaining events, and then the workers. It calls describe for each worker, to fill in what
// only the source knows. A source with no events still gets one worker.
func (s *Sink) Finish(formatName string, describe func(process int64, w *trace.Worker)) error {
	s.flush()
	if s.err != nil {
		return s.err
	}
	if len(s.workers) == 0 {
		s.workerIndex(0, trace.Optional{}, false)
	}
	for i, pending := range s.workers {
		worker := trace.Worker{ID: s.WorkerID(i), File: s.Name, Format: formatName, Device: pending.device}
		if pending.hasDeviceWork {
			worker.DeviceType = "gpu"
		}
		if first := s.workersOfProcess[pending.process][0]; first != i {
			worker.SharesProcessWith = trace.Some(int64(s.WorkerID(first)))
		}
		describe(pending.process, &worker)
		s.SetWorker(worker)
	}
	if s.impossibleTimes > 0 {
		s.Warnf(MalformedEvents, AdviceFetchAgain, "left out %d event(s) with impossible times", s.impossibleTimes)
	}
	return nil
}
