package live

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// kernelHangDetector detects an engine that finishes no device work while it has requests. It judges an engine's ranks
// together, because a data-parallel rank may be idle while the others work.
type kernelHangDetector struct {
	limit time.Duration
	gaps  map[engineKey]*workGap
}

// workGap is the time since an engine last finished any device work.
type workGap struct {
	// lastWorker is the worker whose work arrived last.
	lastWorker trace.ActiveWorker
	// length counts only the time in which kernels were recorded and the engine may have had requests.
	length   time.Duration
	reported bool
}

// check adds newly recorded time to the gap of each engine that has done no work since the last call, and returns an
// alert for each gap that has now reached the limit. requests holds the number that each worker's engine reports.
func (d *kernelHangDetector) check(
	now time.Time, recorded time.Duration, workers Workers, requests map[int32]float64,
) (alerts []Alert) {
	lastWorkers := map[engineKey]trace.ActiveWorker{}
	requestsByEngine := map[engineKey]float64{}
	var allRequests float64
	for id, worker := range workers {
		engine := engineOf(worker)
		if count, isKnown := requests[id]; isKnown {
			requestsByEngine[engine] += count
			allRequests += count
		}
		if worker.LastWorkArrived.After(lastWorkers[engine].LastWorkArrived) {
			lastWorkers[engine] = worker
		}
	}
	anyCounters := len(requestsByEngine) > 0

	gaps := map[engineKey]*workGap{}
	for engine, worker := range lastWorkers {
		gap := d.gaps[engine]
		if gap == nil || !gap.lastWorker.LastWorkArrived.Equal(worker.LastWorkArrived) {
			gap = &workGap{lastWorker: worker}
		}
		gaps[engine] = gap

		count, isKnown := requestsByEngine[engine]
		if !isKnown && anyCounters {
			// The counters are on another worker, as with --metrics-url, or on a host that follows another. They are
			// this engine's if it is the only one. And if no engine has requests, this one has none.
			count = allRequests
			isKnown = len(lastWorkers) == 1 || allRequests == 0
		}
		if isKnown && count == 0 {
			gap.length = 0
			continue
		}
		gap.length += recorded
		countersMayLag := worker.Engine == "sglang" && now.Sub(worker.LastWorkArrived) < SGLangCounterLag
		if gap.length >= d.limit && !gap.reported && !countersMayLag {
			gap.reported = true
			alerts = append(alerts, gap.alert(now, count, isKnown))
		}
	}
	d.gaps = gaps
	return alerts
}

// alert describes the gap as a hang. If the number of requests is unknown the engine may just be idle, so the alert is
// then only info.
func (g *workGap) alert(now time.Time, requests float64, requestsKnown bool) Alert {
	worker := g.lastWorker
	subject := "The " + cmp.Or(strings.TrimSpace(worker.Role+" "+worker.Replica), "engine's") + " workers"
	noWork := fmt.Sprintf("%s finished no recorded device work for %.0f s", subject,
		now.Sub(worker.LastWorkArrived).Seconds())
	hang := finding.Finding{
		ID:       StepsStoppedID,
		Severity: finding.Error,
		Summary:  fmt.Sprintf("%s, with %.0f request(s) running or queued.", noWork, requests),
		Evidence: []finding.Evidence{{
			Text:    "The last work ended here. A kernel that never ends leaves no record.",
			Worker:  new(int64(worker.ID)),
			StartNS: new(worker.LastWorkEndNS),
		}},
		Advice: "The rank that launched the fewest collectives is the one that the others wait for. " +
			"`py-spy dump` shows where it is stuck.",
	}
	if !requestsKnown {
		hang.Severity = finding.Info
		hang.Summary = noWork + ". No counter says whether they had requests."
		hang.Advice = "Turn on the engine's metrics, or give their address with --metrics-url, " +
			"so that an idle engine is not mistaken for a hung one."
	}
	return Alert{Finding: hang, Subject: subject, At: worker.LastWorkArrived}
}
