package analyze

import (
	"fmt"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// Losses returns findings for all that the trace is known to lack. Call it
// after reading, since damage shows only then.
func Losses(reader *trace.Reader) []finding.Finding {
	findings := []finding.Finding{}
	for _, w := range reader.Warnings() {
		if w.ID == counter.MissingID {
			continue
		}
		severity := finding.Warning
		if w.Harmless() {
			severity = finding.Info
		}
		findings = append(findings, finding.Finding{
			ID: w.ID, Severity: severity, Summary: w.Message, Evidence: []finding.Evidence{}, Advice: w.Advice,
		})
	}
	var dropped int64
	var evidence []finding.Evidence
	workers := inReportOrder(reader.Workers())
	labels := workerLabels(workers)
	for _, w := range workers {
		if w.Dropped > 0 {
			dropped += w.Dropped
			evidence = append(
				evidence,
				finding.Evidence{Text: fmt.Sprintf("%s dropped %d", labels[w.ID], w.Dropped), Worker: new(int64(w.ID))},
			)
		}
	}
	if dropped > 0 {
		findings = append(findings, finding.Finding{
			ID:       "dropped-records",
			Severity: finding.Warning,
			Evidence: evidence,
			Summary: fmt.Sprintf(
				"%d records were dropped so as not to stall a worker; busy time reads low and idle time high",
				dropped,
			),
			Advice: "Record fewer workers at once, or write the trace to a faster disk.",
		})
	}
	return append(findings, lateAttach(workers, labels)...)
}
