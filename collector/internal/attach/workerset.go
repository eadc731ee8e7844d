package attach

import (
	"maps"
	"slices"

	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/sink"
	"github.com/kernelight/kernelight/trace"
)

// maxDevices bounds the workers that one process can add to a trace, whatever device numbers it sends.
const maxDevices = 256

// WorkerSet gives a process one worker in the trace for each device that it works on.
type WorkerSet struct {
	process *discovery.Process
	sink    sink.Sink
	// primary is the worker on the first device. It also holds the host events and the count of dropped records.
	primary trace.Worker
	// others maps each further device to its worker's id.
	others map[trace.Optional]int32
}

// IDs returns the id of every worker in the set, the primary one first.
func (s *WorkerSet) IDs() []int32 {
	return slices.AppendSeq([]int32{s.primary.ID}, maps.Values(s.others))
}

// assign sets an event's worker from its device, and adds a worker for a device that is new.
func (s *WorkerSet) assign(e *trace.Event) {
	e.Worker = s.primary.ID
	if !e.Kind.OnDevice() || e.Device == s.primary.Device {
		return
	}
	switch {
	case !e.Device.Known():
		e.Device = s.primary.Device
	case !s.primary.Device.Known():
		s.primary = s.process.WithDevice(s.primary, e.Device.Or(0))
		s.sink.SetWorker(s.primary)
	default:
		e.Worker = s.workerOn(e.Device)
	}
}

// workerOn returns the id of the worker on a further device, and adds that worker if it is new.
// Past maxDevices it returns the primary worker's id.
func (s *WorkerSet) workerOn(device trace.Optional) int32 {
	if id, exists := s.others[device]; exists {
		return id
	}
	if len(s.others) >= maxDevices {
		return s.primary.ID
	}
	worker := s.process.WithDevice(s.primary, device.Or(0))
	worker.ID = s.sink.NewWorkerID()
	worker.SharesProcessWith = trace.Some(int64(s.primary.ID))
	worker.Dropped = 0
	s.others[device] = worker.ID
	s.sink.SetWorker(worker)
	return worker.ID
}

// setDropped tells the sink how many of the process's records have been lost in all, if that has changed.
func (s *WorkerSet) setDropped(records int64) {
	if records != s.primary.Dropped {
		s.primary.Dropped = records
		s.sink.SetWorker(s.primary)
	}
}
