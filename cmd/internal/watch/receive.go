package watch

import (
	"fmt"
	"time"

	"github.com/kernelight/kernelight/analyze/live"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// These methods implement rpc.Watcher, through which the recording feeds a session.

// SetWorker adds or updates a worker. It announces a new one, and notes any limit on how its kernels are recorded.
func (s *session) SetWorker(worker trace.Worker) {
	isNew := s.recent.SetWorker(worker)
	if isNew && worker.Role != trace.HostRole {
		s.status.announceWorker(worker)
	}
	if s.Schedule.IsOnDemand(worker) {
		s.status.printOnce(fmt.Sprintf("note: CUDA workers' kernels are recorded only for %v after an alarm "+
			"or a request to save; see --kernels.", collector.DemandTime))
	}
	if s.Schedule.Always && worker.DeviceType == "gpu" {
		s.status.printOnce("note: before CUDA 13.4 Update 1, CUPTI takes ever more CPU in a long recording. " +
			"To watch for hours, leave out --kernels always.")
	}
}

// Write adds a batch's events to the rolling trace, and keeps its counters' latest values.
func (s *session) Write(batch *trace.Batch) error {
	s.counters.Add(batch, time.Now())
	return s.recent.Write(batch)
}

// Warn stores a warning for saved traces and prints it. It raises an alarm if a worker or the link to it was lost.
func (s *session) Warn(warning trace.Warning) {
	s.recent.Warn(warning)
	if warning.ID == finding.WorkerLost || warning.ID == rpc.CaptureCutShort {
		lost := finding.Finding{ID: warning.ID, Severity: finding.Warning, Summary: warning.Message}
		s.raiseAlerts(reasonWorkerLost, []live.Alert{{Finding: lost, At: time.Now()}})
	}
	switch warning.ID {
	case rpc.HostNotRecorded, rpc.CaptureCutShort: // SetPlace prints the same failure.
	case counter.MissingID:
		s.status.printOnce("note: " + warning.Message)
	default:
		s.status.printOnce("warning: " + warning.Message)
	}
}

// Gone records that a worker has exited or cannot be reached, and drops its counters.
func (s *session) Gone(worker int32) {
	s.recent.MarkExited(worker)
	s.counters.RemoveWorker(worker)
}

// Log adds text to a log that an agent follows.
func (s *session) Log(name string, text []byte) { s.logs.appendFromAgent(name, text) }

// SetPlace records that a host, pod or container is being watched, or else why it is not.
func (s *session) SetPlace(name string, failure error) { s.status.setTarget(name, failure) }
