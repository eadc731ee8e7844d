package analyze

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/requests"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// failureFindings tells of the trace's requests that failed.
func failureFindings(f requests.Failures) []Finding {
	if f.Failed == 0 {
		return nil
	}
	var outcomes []string
	for _, outcome := range slices.Sorted(maps.Keys(f.ByOutcome)) {
		outcomes = append(outcomes, fmt.Sprintf("%s (%s)", outcome, format.Count(int64(f.ByOutcome[outcome]))))
	}
	requests := format.CountOf(int64(f.Requests), "request", "requests")
	finding := Finding{
		ID:       "requests-failed",
		Severity: Error,
		Summary:  fmt.Sprintf("%s of %s failed.", format.Count(int64(f.Failed)), requests),
		Evidence: []Evidence{{
			Text:    "By outcome: " + format.List(outcomes) + ".",
			Worker:  trace.Some(int64(f.Worker)),
			StartNS: trace.Some(f.First.Start),
			EndNS:   trace.Some(f.First.End),
		}},
		Advice: "The server's log says why: pass it with --logs, or to `kernelight diagnose`.",
	}
	if f.WithoutToken == 0 {
		return []Finding{finding}
	}
	finding.Summary += fmt.Sprintf(" %s got no token; the longest wait was %s",
		format.Count(int64(f.WithoutToken)), format.Duration(f.LongestWaitNS))
	if f.LongestQueueNS.Known() {
		finding.Summary += fmt.Sprintf(", with %s of it in the queue", format.Duration(f.LongestQueueNS.Or(0)))
	}
	finding.Summary += "."
	if f.LongestQueueNS.Or(0)*2 > f.LongestWaitNS {
		finding.Advice = "Requests end while they are still queued. " +
			"Send fewer at once, let the engine run more at once, or add replicas."
	}
	return []Finding{finding}
}
