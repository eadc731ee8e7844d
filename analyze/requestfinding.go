package analyze

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/requests"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
)

// failureFindings tells of the trace's requests that failed.
func failureFindings(f requests.Failures) []finding.Finding {
	if f.Failed == 0 {
		return nil
	}
	var outcomes []string
	for _, outcome := range slices.Sorted(maps.Keys(f.ByOutcome)) {
		outcomes = append(outcomes, fmt.Sprintf("%s (%s)", outcome, format.Count(int64(f.ByOutcome[outcome]))))
	}
	requests := format.CountOf(int64(f.Requests), "request", "requests")
	found := finding.Finding{
		ID:       "requests-failed",
		Severity: finding.Error,
		Summary:  fmt.Sprintf("%s of %s failed.", format.Count(int64(f.Failed)), requests),
		Evidence: []finding.Evidence{{
			Text:    "By outcome: " + format.List(outcomes) + ".",
			Worker:  new(int64(f.Worker)),
			StartNS: new(f.First.Start),
			EndNS:   new(f.First.End),
		}},
		Advice: "The server's log says why: pass it with --logs, or to `kernelight diagnose`.",
	}
	if f.WithoutToken == 0 {
		return []finding.Finding{found}
	}
	found.Summary += fmt.Sprintf(" %s got no token; the longest wait was %s",
		format.Count(int64(f.WithoutToken)), format.Duration(f.LongestWaitNS))
	if f.LongestQueueNS.Known() {
		found.Summary += fmt.Sprintf(", with %s of it in the queue", format.Duration(f.LongestQueueNS.Or(0)))
	}
	found.Summary += "."
	if f.LongestQueueNS.Or(0)*2 > f.LongestWaitNS {
		found.Advice = "Requests end while they are still queued. " +
			"Send fewer at once, let the engine run more at once, or add replicas."
	}
	return []finding.Finding{found}
}
