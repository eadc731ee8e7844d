package analyzer

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

var (
	droppedRecords = finding.Register("dropped-records", "analyze",
		"Records were dropped during capture to avoid stalling a worker, so busy time reads low.")
	lateAttach = finding.Register("late-attach", "analyze",
		"The probe was injected into a running worker, so it could not see that worker's NVTX ranges.")
)

// maxInjectionPause is how long loading the probe may hold a worker's thread before that is worth a warning.
const maxInjectionPause = 50 * time.Millisecond

// Losses returns findings for everything that the trace is known to lack.
// Call it after reading the events, because damage is detected only then.
func Losses(reader *trace.Reader) []finding.Finding {
	findings := []finding.Finding{}
	for _, warning := range reader.Warnings() {
		if warning.ID == counter.MissingID { // Reports list these with the counters.
			continue
		}
		severity := finding.Warning
		if warning.Harmless() {
			severity = finding.Info
		}
		findings = append(findings, finding.Finding{
			ID:       warning.ID,
			Severity: severity,
			Summary:  warning.Message,
			Evidence: []finding.Evidence{},
			Advice:   warning.Advice,
		})
	}
	workers := layout.InReportOrder(reader.Workers())
	labels := layout.Labels(workers)
	findings = append(findings, droppedRecordFindings(workers, labels)...)
	return append(findings, lateAttachFindings(workers, labels)...)
}

// droppedRecordFindings returns one finding that lists the workers that dropped records, or nil if none did.
func droppedRecordFindings(workers []trace.Worker, labels map[int32]string) []finding.Finding {
	var dropped int64
	var evidence []finding.Evidence
	for _, w := range workers {
		if w.Dropped > 0 {
			dropped += w.Dropped
			evidence = append(evidence, WorkerEvidence(w.ID, fmt.Sprintf("%s dropped %d", labels[w.ID], w.Dropped)))
		}
	}
	if dropped == 0 {
		return nil
	}
	return []finding.Finding{{
		ID:       droppedRecords,
		Severity: finding.Warning,
		Summary: fmt.Sprintf(
			"%d records were dropped so as not to stall a worker; busy time reads low and idle time high", dropped),
		Evidence: evidence,
		Advice:   "Record fewer workers at once, or write the trace to a faster disk.",
	}}
}

// lateAttachFindings returns one finding that says what an injected probe cannot see, or nil if none was injected.
func lateAttachFindings(workers []trace.Worker, labels map[int32]string) []finding.Finding {
	var evidence []finding.Evidence
	var longestPause time.Duration
	for _, w := range workers {
		var injection struct {
			Pause time.Duration `json:"pause_ns"`
		}
		if json.Unmarshal(w.Details["injected"], &injection) != nil {
			continue
		}
		longestPause = max(longestPause, injection.Pause)
		text := labels[w.ID] + " had the probe injected before this capture"
		if injection.Pause > 0 {
			text = labels[w.ID] + " had one thread paused for " + format.Duration(int64(injection.Pause))
		}
		evidence = append(evidence, WorkerEvidence(w.ID, text))
	}
	if evidence == nil {
		return nil
	}
	result := finding.Finding{
		ID:       lateAttach,
		Severity: finding.Info,
		Summary: fmt.Sprintf("the probe was injected into %d running worker(s). It cannot see their NVTX ranges, "+
			"so steps are inferred, and a loop in a CUDA graph that was built earlier may show only once per launch",
			len(evidence)),
		Evidence: evidence,
		Advice:   "To record the ranges too, launch the worker with `kernelight run`.",
	}
	if longestPause > maxInjectionPause {
		result.Severity = finding.Warning
		result.Summary += ". Loading it held a thread for " + format.Duration(int64(longestPause)) +
			", as happens when the CPUs are overloaded or another thread is in dlopen"
	}
	return []finding.Finding{result}
}
