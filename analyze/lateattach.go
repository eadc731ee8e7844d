package analyze

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// injectionPauseLimit is how long loading the probe may hold a thread.
const injectionPauseLimit = 50 * time.Millisecond

// lateAttach says what a probe that was injected cannot see.
func lateAttach(workers []trace.Worker, labels map[int32]string) []finding.Finding {
	found := finding.Finding{
		ID: "late-attach", Severity: finding.Info,
		Advice: "For the ranges too, launch the worker with `kernelight run`.",
	}
	var longest time.Duration
	for _, w := range workers {
		var injected struct {
			Pause time.Duration `json:"pause_ns"`
		}
		if json.Unmarshal(w.Details["injected"], &injected) != nil {
			continue
		}
		text := labels[w.ID] + " took the probe before this capture"
		longest = max(longest, injected.Pause)
		if injected.Pause > 0 {
			text = fmt.Sprintf("%s lent a thread for %s", labels[w.ID], format.Duration(int64(injected.Pause)))
		}
		found.Evidence = append(found.Evidence, finding.Evidence{Text: text, Worker: new(int64(w.ID))})
	}
	if found.Evidence == nil {
		return nil
	}
	found.Summary = fmt.Sprintf(
		"the probe was injected into %d running worker(s). It cannot see their NVTX ranges, so steps are inferred, "+
			"and a loop in a CUDA graph that was built earlier may show only once a launch",
		len(found.Evidence),
	)
	if longest > injectionPauseLimit {
		found.Severity = finding.Warning
		found.Summary += fmt.Sprintf(
			". Loading it held a thread for %s, as when the CPUs are overloaded or another thread is in dlopen",
			format.Duration(int64(longest)),
		)
	}
	return []finding.Finding{found}
}
