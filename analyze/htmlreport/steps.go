package htmlreport

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/internal/format"
)

// selectedSteps returns a worker's steps of the selected phase.
// It leaves out those that the capture cut, unless the worker has no others.
func (b *builder) selectedSteps(worker int32) []inspect.StepTime {
	inPhase := slices.DeleteFunc(slices.Clone(b.Inspection.Steps(worker)), func(s inspect.StepTime) bool {
		return b.Only.Phase != "" && s.Phase != b.Only.Phase
	})
	whole := slices.DeleteFunc(slices.Clone(inPhase), func(s inspect.StepTime) bool { return s.Partial })
	if len(whole) == 0 {
		return inPhase
	}
	return whole
}

// sortedStepDurations returns the durations of the selected steps of all selected workers, the shortest first.
func (b *builder) sortedStepDurations() (durations []int64) {
	for _, w := range b.workers {
		for _, s := range b.selectedSteps(w.ID) {
			durations = append(durations, s.DurationNS())
		}
	}
	slices.Sort(durations)
	return durations
}

// withStepPlot adds a plot of every selected step to the section on steps.
func (b *builder) withStepPlot(section format.Section) pageSection {
	if b.Only.From.Known() || b.Only.To.Known() {
		section.AddNote("A step that crosses an end of the range has its full length.")
	}
	result := pageSection{Section: section}
	if points := b.stepPoints(); len(points) > len(b.workers) { // One step on each worker shows no trend.
		result.Plot = newPlot(points)
	}
	return result
}

// stepPoints returns a point for each selected step. A worker whose steps lie far from the first worker's has another
// clock or is from another run, so its steps are moved to begin with the first worker's.
func (b *builder) stepPoints() (points []point) {
	var referenceStart, referenceEnd int64
	for _, w := range b.workers {
		selected := b.selectedSteps(w.ID)
		if len(selected) == 0 {
			continue
		}
		start, end := selected[0].StartNS, selected[len(selected)-1].EndNS
		if points == nil {
			referenceStart, referenceEnd = start, end
		}
		origin := b.OriginNS
		distance := max(start-referenceEnd, referenceStart-end)
		if distance > referenceEnd-referenceStart {
			origin += start - referenceStart
		}
		for _, s := range selected {
			points = append(points, point{s.StartNS - origin, s.DurationNS(), cmp.Or(s.Phase, steps.NoPhaseLabel)})
		}
	}
	return points
}
