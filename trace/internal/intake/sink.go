package intake

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kernelight/kernelight/trace"
)

// MaxWorkers is how many one file may have.
const MaxWorkers = 1024

// ErrTooManyWorkers is returned for a file that is over that limit.
var ErrTooManyWorkers = fmt.Errorf("it names more processes and devices than the limit of %d", MaxWorkers)

// Sink takes a source's events one by one, and gives each its worker.
type Sink struct {
	*Target
	ctx       context.Context
	batch     trace.Batch
	seats     []seat
	byProcess map[int64][]int // in seats; the first holds the host events
	untimely  int
	err       error
}

type seat struct {
	process int64
	device  trace.Optional
	taken   bool // by device work
}

// NewSink returns a sink whose failure, or the context's end, shows in Err.
func NewSink(ctx context.Context, target *Target) *Sink {
	return &Sink{Target: target, ctx: ctx, byProcess: map[int64][]int{}}
}

// Err says why the sink has stopped taking events.
func (s *Sink) Err() error { return cmp.Or(s.err, s.ctx.Err()) }

// Has reports whether a process has a worker yet.
func (s *Sink) Has(process int64) bool { return s.byProcess[process] != nil }

// Reserve makes a worker for a process on a device, so that workers come in a chosen order.
func (s *Sink) Reserve(process int64, device trace.Optional) { s.seatOf(process, device, true) }

func (s *Sink) seatOf(process int64, device trace.Optional, works bool) int {
	seats := s.byProcess[process]
	for _, n := range seats {
		if s.seats[n].taken && s.seats[n].device == device {
			return n
		}
	}
	switch {
	case len(seats) > 0 && (!works || !device.Known() && s.seats[seats[0]].taken):
		return seats[0]
	case len(seats) > 0 && !s.seats[seats[0]].taken:
		s.seats[seats[0]].device, s.seats[seats[0]].taken = device, true
		return seats[0]
	case len(s.seats) == MaxWorkers:
		s.err = ErrTooManyWorkers
		return 0
	case !works:
		device = trace.Optional{}
	}
	s.seats, s.byProcess[process] = append(s.seats, seat{process, device, works}), append(seats, len(s.seats))
	return len(s.seats) - 1
}

// Add takes an event of a process, which the source numbers as it likes.
func (s *Sink) Add(process int64, e *trace.Event) {
	const batchRows = 8192
	if e.Start <= -MaxTime || e.Start >= MaxTime || e.Duration > MaxDuration {
		s.untimely++
		return
	}
	e.Worker = s.WorkerID(s.seatOf(process, e.Device, e.Kind.OnDevice()))
	s.batch.Append(e)
	if s.batch.Len() == batchRows {
		s.flush()
	}
}

func (s *Sink) flush() {
	if s.err == nil {
		s.err = s.ctx.Err()
	}
	if s.err == nil && s.batch.Len() > 0 {
		s.err = s.Write(&s.batch)
	}
	s.batch.Reset()
}

// Len returns how many events have been taken.
func (s *Sink) Len() int64 { return s.Events + int64(s.batch.Len()) }

// Finish writes what is left, and the workers, which describe fills in. A source with no events has one.
func (s *Sink) Finish(format string, describe func(process int64, w *trace.Worker)) error {
	s.flush()
	if s.err != nil {
		return s.err
	}
	if len(s.seats) == 0 {
		s.seatOf(0, trace.Optional{}, false)
	}
	for n, at := range s.seats {
		w := trace.Worker{ID: s.WorkerID(n), File: s.Name, Format: format, Device: at.device}
		if at.taken {
			w.DeviceType = "gpu"
		}
		if first := s.byProcess[at.process][0]; first != n {
			w.SharesProcessWith = trace.Some(int64(s.WorkerID(first)))
		}
		describe(at.process, &w)
		s.SetWorker(w)
	}
	if s.untimely > 0 {
		s.Warnf("malformed-events", FetchAgain, "left out %d event(s) with impossible times", s.untimely)
	}
	return nil
}
