package watch

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/analyze/live"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/trace"
)

const (
	// onDemandTimeout bounds a recording on demand. It allows for CUPTI, which can be slow to start and to flush.
	onDemandTimeout = collector.DemandTime + 15*time.Second
	// agentSendDelay is how long the agent may take to send the last records, once the recording has ended.
	agentSendDelay = 300 * time.Millisecond
)

// onDemandRecorder records the kernels of those workers that are recorded only after an alarm.
type onDemandRecorder struct {
	trigger rpc.Trigger
	// latestStartNS is when the latest recording began, or 0 if there has been none.
	latestStartNS atomic.Int64
	// done is closed when the recording for the waiting alarms has ended. It is nil until that recording begins.
	done chan struct{}
}

// startOrPoll starts a recording for the waiting alarms if they have none yet, and reports whether it has ended.
func (r *onDemandRecorder) startOrPoll(ctx context.Context) (hasEnded bool) {
	if r.done == nil {
		done := make(chan struct{})
		r.done = done
		r.latestStartNS.Store(time.Now().UnixNano())
		go func() {
			ctx, cancel := context.WithTimeout(ctx, onDemandTimeout)
			defer cancel()
			r.trigger.Record(ctx)
			time.AfterFunc(agentSendDelay, func() { close(done) })
		}()
	}
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// reset lets the next alarm start a recording of its own.
func (r *onDemandRecorder) reset() { r.done = nil }

// anyRecordedOnDemand reports whether any of the workers is recorded only after an alarm.
func (s *session) anyRecordedOnDemand(workers live.Workers) bool {
	for _, worker := range workers {
		if s.Schedule.IsOnDemand(worker.Worker) {
			return true
		}
	}
	return false
}

// withoutEarlierOnDemandWork narrows a reader to leave out all recordings on demand but the latest, because the gap
// between two of them would look like a hang. Counters and requests are kept.
func (s *session) withoutEarlierOnDemandWork(reader *trace.Reader) *trace.Reader {
	var onDemand []int32
	others := []int32{} // A nil list would select every worker.
	for _, worker := range reader.Workers() {
		if s.Schedule.IsOnDemand(worker) {
			onDemand = append(onDemand, worker.ID)
		} else {
			others = append(others, worker.ID)
		}
	}
	if len(onDemand) == 0 {
		return reader
	}
	return reader.Narrow(
		trace.Query{Workers: others},
		trace.Query{Workers: onDemand, Kinds: []trace.Kind{trace.Counter, trace.Request}},
		trace.Query{Workers: onDemand, From: trace.Some(s.onDemand.latestStartNS.Load())},
	)
}
