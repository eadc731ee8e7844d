package compare

// Where the kernels' names show no layers, steps are inferred from whatever repeats, and that may be long gaps.
// A trace with such gaps is then divided into bursts of steps, while a trace without them is divided into steps.

import (
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
)

// minScaleRatio is two steps in one, less a margin for the steps that the capture cut short.
const minScaleRatio = 1.8

// inferredAtDifferentScales reports whether both traces' steps were inferred, and the steps of one hold about twice
// as many kernels as those of the other, or more.
func inferredAtDifferentScales(before, after *profile) bool {
	a, b := before.kernelsPerStep(), after.kernelsPerStep()
	return before.inferred && after.inferred && max(a, b) >= minScaleRatio*min(a, b)
}

// kernelsPerStep returns the number of kernels in the whole capture over the number of steps.
func (p *profile) kernelsPerStep() float64 {
	var calls int64
	for _, total := range p.totals {
		calls += total.calls
	}
	return stats.Share(float64(calls), p.stepCount())
}

// findStepsIgnoringLongGaps is like steps.Find, but it infers the steps as if the timeline had no long gaps.
// The steps and the events still have their true times when it returns.
func findStepsIgnoringLongGaps(t *timeline.Timeline) steps.List {
	if len(t.StepMarks) > 0 || len(t.Events) < 2 {
		return steps.Find(t)
	}
	original := slices.Clone(t.Events)
	shortenLongGaps(t.Events)
	list := steps.Find(t)
	for i, event := range original {
		t.Events[i].Start, t.Events[i].End = event.Start, event.End
	}
	for i := range list.Steps {
		step := &list.Steps[i]
		if len(step.Events) > 0 {
			step.Start = slices.Min(stats.Map(step.Events, func(event int32) int64 { return t.Events[event].Start }))
			step.End = slices.Max(stats.Map(step.Events, func(event int32) int64 { return t.Events[event].End }))
		}
	}
	return list
}

// shortenLongGaps moves events earlier, so that each long gap becomes as long as an ordinary gap between two steps.
func shortenLongGaps(events []timeline.Event) {
	var gaps []int64
	for i := 1; i < len(events); i++ {
		gaps = append(gaps, max(events[i].Start-events[i-1].End, 0))
	}
	slices.Sort(gaps)
	shortGaps, _ := slices.BinarySearch(gaps, longGapNS)
	longGaps := len(gaps) - shortGaps
	// The longest of the short gaps are those between steps. Skip as many of those as there are long gaps.
	betweenSteps := gaps[max(shortGaps-1-longGaps, 0)]

	var removed int64
	busyUntil := events[0].End
	for i := range events {
		event := &events[i]
		if gap := event.Start - busyUntil; gap >= longGapNS {
			removed += max(gap-betweenSteps, 0)
		}
		busyUntil = max(busyUntil, event.End)
		event.Start -= removed
		event.End -= removed
	}
}
