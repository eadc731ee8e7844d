package watch

import (
	"fmt"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

func (w *watch) SetWorker(worker trace.Worker) {
	isNew := w.ring.setWorker(worker)
	if isNew && worker.Role != trace.HostRole {
		w.places.announce(worker)
	}
	if w.Schedule.IsOnDemand(worker) {
		w.places.noteOnce(
			fmt.Sprintf(
				"note: CUDA workers' kernels are recorded only for %v after an alarm or a request to save; see --kernels.",
				collector.DemandTime,
			),
		)
	}
	if w.Schedule.Always && worker.DeviceType == "gpu" {
		w.places.noteOnce(
			"note: before CUDA 13.4 Update 1, CUPTI takes ever more CPU in a long recording. To watch for hours, leave out --kernels always.",
		)
	}
}

func (w *watch) Write(batch *trace.Batch) error {
	w.gauges.take(batch)
	return w.ring.write(batch)
}

func (w *watch) Warn(warning trace.Warning) {
	w.ring.warn(warning)
	switch warning.ID {
	case "host-not-recorded": // SetPlace says it
	case "worker-lost", "capture-cut-short":
		w.alarms.raise(
			alarm{
				Finding: finding.Finding{ID: warning.ID, Severity: finding.Warning, Summary: warning.Message},
				reason:  byLoss,
				at:      time.Now(),
			},
		)
		if warning.ID == "worker-lost" {
			w.places.noteOnce("warning: " + warning.Message)
		}
	case counter.MissingID:
		w.places.noteOnce("note: " + warning.Message)
	default:
		w.places.noteOnce("warning: " + warning.Message)
	}
}

func (w *watch) Gone(worker int32) {
	w.ring.gone(worker)
	w.gauges.forget(worker)
}

func (w *watch) Log(name string, text []byte) { w.logs.addFromAgent(name, text) }

func (w *watch) SetPlace(name string, failure error) { w.places.set(name, failure) }
