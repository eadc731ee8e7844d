package analyze

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/flamesvg"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// SVGOptions adjusts WriteSVG.
type SVGOptions struct {
	Title string
	// Baseline, if set, colours each frame by how its time has changed since then.
	Baseline *Flame
}

// WriteSVG writes a flame graph that a browser can zoom and search, and that refers to
// nothing outside itself. It merges the smallest frames where that keeps it under 5 MB.
func (f *Flame) WriteSVG(w io.Writer, options SVGOptions) error {
	var tree flamesvg.Tree
	heading := flamesvg.Heading{Title: cmp.Or(options.Title, "Flame graph"), Differential: options.Baseline != nil}
	if heading.Differential {
		heading.Subtitle = addBoth(&tree, options.Baseline, f)
	} else {
		for _, s := range f.stacks {
			tree.Add(s.Stack, s.Nanoseconds, 0)
		}
		heading.Subtitle = fmt.Sprintf("%s of %s on %s, by rank, phase, Python frame, operator and kernel.",
			format.Duration(f.total()), f.Measure(), format.CountOf(int64(len(f.workers())), "worker", "workers"))
	}
	return tree.Write(w, heading)
}

// addBoth returns how it made the two comparable.
func addBoth(tree *flamesvg.Tree, before, after *Flame) (method string) {
	const leastSteps = 3
	stepsBefore, stepsAfter := stats.Sum(
		slices.Collect(maps.Values(before.steps)),
	), stats.Sum(
		slices.Collect(maps.Values(after.steps)),
	)
	scale, method := func(string) float64 { return 1 }, "Totals are compared, since one side has too few steps to scale by."
	if min(stepsBefore, stepsAfter) >= leastSteps {
		method = "The baseline is scaled to as many steps, phase by phase."
		scale = func(phase string) float64 {
			if phase == steps.Unknown || before.steps[phase] < 0.5 || after.steps[phase] == 0 {
				return stats.Share(stepsAfter, stepsBefore)
			}
			return stats.Share(after.steps[phase], before.steps[phase])
		}
	}
	merged := !slices.Equal(before.workers(), after.workers())
	add := func(s weightedStack, after, before int64) {
		if merged {
			s.Frames = append([]string{"all workers"}, s.Frames[1:]...)
		}
		tree.Add(s.Stack, after, before)
	}
	for _, s := range after.stacks {
		add(s, s.Nanoseconds, 0)
	}
	for _, s := range before.stacks {
		add(s, 0, int64(math.Round(float64(s.Nanoseconds)*scale(s.Phase))))
	}
	if merged {
		method += " Their workers differ, so they are merged."
	}
	return "Red takes longer than in the baseline, and blue less. " + method
}

func (f *Flame) total() int64 {
	return stats.Sum(stats.Map(f.stacks, func(s weightedStack) int64 { return s.Nanoseconds }))
}

func (f *Flame) workers() []string {
	return slices.Compact(stats.Map(f.stacks, func(s weightedStack) string { return s.Frames[0] }))
}
