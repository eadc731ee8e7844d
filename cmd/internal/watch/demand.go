package watch

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/trace"
)

// demand records the workers that are recorded only after an alarm.
type demand struct {
	trigger rpc.Trigger
	beganNS atomic.Int64  // of the latest recording, or 0
	done    chan struct{} // nil unless one has begun for the alarms that are waiting
}

// isDone starts a recording for the alarms that are waiting, unless one has begun, and reports whether it has ended.
func (d *demand) isDone(ctx context.Context) bool {
	// CUPTI can be slow to start and to flush. The agent then sends what it holds within a moment.
	const patience, sendTime = collector.DemandTime + 15*time.Second, 300 * time.Millisecond
	if d.done == nil {
		done := make(chan struct{})
		d.done = done
		d.beganNS.Store(time.Now().UnixNano())
		go func() {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			d.trigger.Record(ctx)
			time.AfterFunc(sendTime, func() { close(done) })
		}()
	}
	select {
	case <-d.done:
		return true
	default:
		return false
	}
}

// reset lets the next alarm start a recording of its own.
func (d *demand) reset() { d.done = nil }

// splitByDemand returns the workers that are recorded on demand, and the rest.
func splitByDemand(schedule collector.Schedule, workers map[int32]member) (onDemand, others map[int32]member) {
	onDemand, others = map[int32]member{}, map[int32]member{}
	for id, m := range workers {
		if schedule.IsOnDemand(m.Worker) {
			onDemand[id] = m
		} else {
			others[id] = m
		}
	}
	return onDemand, others
}

// withoutEarlierDemands leaves out the work of earlier recordings on demand, since the gap between two would pass for a stall.
func (w *watch) withoutEarlierDemands(reader *trace.Reader) *trace.Reader {
	onDemand, others := []int32{}, []int32{}
	for _, worker := range reader.Workers() {
		if w.Schedule.IsOnDemand(worker) {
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
		trace.Query{Workers: onDemand, From: trace.Some(w.demand.beganNS.Load())},
	)
}
