package analyze

import (
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/stats"
)

// unknownStageFindings tells of a pipeline that cannot be judged.
func (s *study) unknownStageFindings() []finding.Finding {
	unplaced := slices.DeleteFunc(slices.Clone(s.workers), func(w *studied) bool { return w.inPipeline || !w.passesOn })
	if len(unplaced) < 2 || len(stats.GroupBy(unplaced, func(w *studied) string { return w.worker.Role })) > 1 {
		return nil // prefill hands over to decode in the same way
	}
	return []finding.Finding{
		{
			ID:       "unknown-stages",
			Severity: finding.Info,
			Summary: fmt.Sprintf(
				"%d workers send and receive like a pipeline's stages, but do not say which stage they are, so they were not compared.",
				len(unplaced),
			),
			Evidence: []finding.Evidence{
				{Text: "The first is " + unplaced[0].Label + ".", Worker: new(int64(unplaced[0].Worker))},
			},
			Advice: "Put the stage in each profiler file's name, as in pp0.json, or attach with --set PID:pp=0.",
		},
	}
}
