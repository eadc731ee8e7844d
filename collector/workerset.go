package collector

import "github.com/kernelight/kernelight/trace"

const maxDevices = 256

// workerSet gives a process one worker for each device that it works on.
type workerSet struct {
	process *Process
	sink    Sink
	first   trace.Worker // which also holds the host events
	others  map[trace.Optional]int32
}

func newWorkerSet(process *Process, id int32, sink Sink) *workerSet {
	s := &workerSet{process: process, sink: sink, first: process.Worker, others: map[trace.Optional]int32{}}
	s.first.ID = id
	sink.SetWorker(s.first)
	return s
}

func (s *workerSet) assign(e *trace.Event) {
	e.Worker = s.first.ID
	switch {
	case !e.Kind.OnDevice() || e.Device == s.first.Device:
	case !e.Device.Known():
		e.Device = s.first.Device
	case !s.first.Device.Known():
		s.first = s.process.onDevice(s.first, e.Device.Or(0))
		s.sink.SetWorker(s.first)
	default:
		if _, seen := s.others[e.Device]; !seen && len(s.others) < maxDevices {
			other := s.process.onDevice(s.first, e.Device.Or(0))
			other.ID, other.SharesProcessWith, other.Dropped = s.sink.NewWorkerID(), trace.Some(int64(s.first.ID)), 0
			s.others[e.Device] = other.ID
			s.sink.SetWorker(other)
		}
		if id, seen := s.others[e.Device]; seen {
			e.Worker = id
		}
	}
}

func (s *workerSet) setDropped(records int64) {
	if records != s.first.Dropped {
		s.first.Dropped = records
		s.sink.SetWorker(s.first)
	}
}
