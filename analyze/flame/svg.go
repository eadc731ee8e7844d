package flame

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/flamesvg"
	"github.com/kernelight/kernelight/analyze/internal/stacks"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// SVGOptions adjusts WriteSVG.
type SVGOptions struct {
	Title string
	// Baseline, if set, makes the graph differential: each frame is colored by how its time has changed since then.
	Baseline *Graph
}

// WriteSVG writes a flame graph that a browser can zoom and search, and that refers to nothing outside itself.
// It merges the smallest frames if that is needed to keep the file under 5 MB.
func (g *Graph) WriteSVG(w io.Writer, options SVGOptions) error {
	var tree flamesvg.Tree
	heading := flamesvg.Heading{Title: cmp.Or(options.Title, "Flame graph"), Differential: options.Baseline != nil}
	if heading.Differential {
		heading.Subtitle = addDifferential(&tree, options.Baseline, g)
		return tree.Write(w, heading)
	}
	var totalNS int64
	for _, stack := range g.stacks {
		tree.Add(stack, stack.Nanoseconds, 0)
		totalNS += stack.Nanoseconds
	}
	heading.Subtitle = fmt.Sprintf("%s of %s on %s, by rank, phase, Python frame, operator and kernel.",
		format.Duration(totalNS), g.Measure(), format.CountOf(len(g.workerLabels()), "worker", "workers"))
	return tree.Write(w, heading)
}

// minStepsToScale is how many steps each graph needs for the baseline to be scaled by their number.
const minStepsToScale = 3

// addDifferential adds the stacks of two graphs to a tree, with the baseline scaled to the same number of steps.
// It returns a subtitle that says how the two were made comparable.
func addDifferential(tree *flamesvg.Tree, baseline, current *Graph) (subtitle string) {
	subtitle = "Red takes longer than in the baseline, and blue less. "
	scalesBySteps := min(baseline.totalSteps(), current.totalSteps()) >= minStepsToScale
	if scalesBySteps {
		subtitle += "The baseline is scaled to as many steps, phase by phase."
	} else {
		subtitle += "Totals are compared, since one side has too few steps to scale by."
	}
	mergesWorkers := !slices.Equal(baseline.workerLabels(), current.workerLabels())
	if mergesWorkers {
		subtitle += " Their workers differ, so they are merged."
	}
	add := func(stack stacks.Stack, currentNS, baselineNS int64) {
		if mergesWorkers {
			stack.Frames = append([]string{"all workers"}, stack.Frames[1:]...)
		}
		tree.Add(stack, currentNS, baselineNS)
	}
	for _, stack := range current.stacks {
		add(stack, stack.Nanoseconds, 0)
	}
	overallRatio := stats.Share(current.totalSteps(), baseline.totalSteps())
	for _, stack := range baseline.stacks {
		scale := 1.0
		if scalesBySteps {
			scale = cmp.Or(stepRatio(baseline, current, stack.Phase), overallRatio)
		}
		add(stack, 0, int64(math.Round(float64(stack.Nanoseconds)*scale)))
	}
	return subtitle
}

// minBaselineSteps keeps a small piece of one step from being scaled up to many steps.
const minBaselineSteps = 0.5

// stepRatio returns how many times as many steps of a phase the current graph has as the baseline.
// It returns 0 if the phase is unknown, or if either graph has too few such steps.
func stepRatio(baseline, current *Graph, phase string) float64 {
	if phase == steps.UnknownPhase || baseline.stepsByPhase[phase] < minBaselineSteps {
		return 0
	}
	return current.stepsByPhase[phase] / baseline.stepsByPhase[phase]
}

// totalSteps returns the number of steps of all phases. It adds them in a fixed order, so the result is repeatable.
func (g *Graph) totalSteps() float64 { return stats.Sum(slices.Sorted(maps.Values(g.stepsByPhase))) }

// workerLabels returns the sorted labels of the workers that have any stack.
func (g *Graph) workerLabels() []string {
	return slices.Compact(stats.Map(g.stacks, func(stack stacks.Stack) string { return stack.Frames[0] }))
}
