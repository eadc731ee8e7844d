package compare

// Where kernels' names show no layers, steps are inferred from whatever recurs, and long gaps may be that. A trace
// with such gaps is then cut into bursts of steps, while one without them is cut into steps.

import (
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
)

// CutDifferently reports whether both traces' steps were inferred, and one's hold several times the other's kernels.
func CutDifferently(before, after *Profile) bool {
	const leastRatio = 1.8 // Two steps, less a margin for those that the capture cut short.
	a, b := before.callsPerStep(), after.callsPerStep()
	return before.inferred && after.inferred && max(a, b) >= leastRatio*min(a, b)
}

func (p *Profile) callsPerStep() float64 {
	var calls int64
	for _, t := range p.totals {
		calls += t.calls
	}
	return stats.Share(float64(calls), p.total(stepsOf))
}

// FindWithoutGaps finds steps as if the timeline had no long gaps. Their times are the true ones.
func FindWithoutGaps(t *timeline.Timeline) steps.Found {
	if len(t.Marks) > 0 || len(t.Events) < 2 {
		return steps.Find(t)
	}
	original := slices.Clone(t.Events)
	var gaps []int64
	for i := 1; i < len(original); i++ {
		gaps = append(gaps, max(original[i].Start-original[i-1].End, 0))
	}
	// The longest of the other gaps are those between steps, and the long ones become like them.
	slices.Sort(gaps)
	short, _ := slices.BinarySearch(gaps, longGapNS)
	usual := gaps[max(short-1-(len(gaps)-short), 0)]
	removed, end := int64(0), original[0].End
	for i, e := range original {
		if gap := e.Start - end; gap >= longGapNS {
			removed += max(gap-usual, 0)
		}
		end = max(end, e.End)
		t.Events[i].Start, t.Events[i].End = e.Start-removed, e.End-removed
	}
	found := steps.Find(t)
	for i, e := range original {
		t.Events[i].Start, t.Events[i].End = e.Start, e.End
	}
	for i := range found.Steps {
		s := &found.Steps[i]
		if len(s.Events) > 0 {
			s.Start = slices.Min(stats.Map(s.Events, func(e int32) int64 { return t.Events[e].Start }))
			s.End = slices.Max(stats.Map(s.Events, func(e int32) int64 { return t.Events[e].End }))
		}
	}
	return found
}
