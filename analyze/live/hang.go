package live

import (
	"time"

	"github.com/kernelight/kernelight/trace"
)

const (
	// SGLangCounterLag is how long an SGLang must stand still to count as hung. It outlasts the 30 s for which an idle
	// SGLang may still report its last requests.
	SGLangCounterLag = 35 * time.Second
	// burstShareForHang is the share of one burst of recording without work that counts as a hang, so that a single
	// burst is enough to tell.
	burstShareForHang = 0.8
)

// HangDetector reports an engine that has requests but makes no progress. It judges an engine by its kernels if they
// are recorded, and otherwise by its counters. It reports each hang once.
type HangDetector struct {
	schedule   Schedule
	byKernels  kernelHangDetector
	byCounters counterHangDetector
}

// engineKey identifies an engine by what all its workers have in common.
type engineKey struct{ role, replica string }

// engineOf returns the key of the engine to which a worker belongs.
func engineOf(worker trace.ActiveWorker) engineKey { return engineKey{worker.Role, worker.Replica} }

// NewHangDetector returns a detector of engines that stand still for the given limit.
// burst is the length of the schedule's bursts, or 0 if it has none.
func NewHangDetector(schedule Schedule, limit, burst time.Duration) *HangDetector {
	d := &HangDetector{schedule: schedule}
	d.byCounters.limit = limit
	d.byKernels.limit = limit
	if burst > 0 {
		d.byKernels.limit = min(limit, time.Duration(burstShareForHang*float64(burst)))
	}
	return d
}

// Check returns an alert for each engine that has now stood still for too long. Call it at a regular interval, and
// pass that interval. samples is the result of Counters.Latest.
func (d *HangDetector) Check(now time.Time, interval time.Duration, workers Workers, samples []Sample) []Alert {
	scheduled := Workers{}
	for id, worker := range workers {
		if !d.schedule.IsOnDemand(worker.Worker) {
			scheduled[id] = worker
		}
	}
	var alerts []Alert
	if isRecording, _ := d.schedule.At(now); isRecording {
		alerts = d.byKernels.check(now, interval, scheduled, requestsByWorker(samples))
	}
	return append(alerts, d.byCounters.check(now, withoutRecordedEngines(workers, scheduled), samples)...)
}

// withoutRecordedEngines returns the workers whose engines must be judged by their counters, because none of the
// scheduled workers of those engines has had a kernel recorded.
func withoutRecordedEngines(workers, scheduled Workers) Workers {
	recorded := map[engineKey]bool{}
	for _, worker := range scheduled {
		if !worker.LastWorkArrived.IsZero() {
			recorded[engineOf(worker)] = true
		}
	}
	rest := Workers{}
	for id, worker := range workers {
		// With --metrics-url, a host worker holds the counters of an engine that is recorded.
		holdsRecordedEnginesCounters := worker.Role == trace.HostRole && len(recorded) > 0
		if !recorded[engineOf(worker)] && !holdsRecordedEnginesCounters {
			rest[id] = worker
		}
	}
	return rest
}
