package compare

import (
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

// sample is one step of one worker. Its times are in nanoseconds.
type sample struct {
	// place is how far the step is through its worker's steps of that phase, from 0 to below 1.
	place    float64
	duration int64
	// The host's time before the step is a usual gap, and any pause beyond that.
	gap, pause int64
	// block is its stretch among the steps of its own kind.
	block int8
	// slow is set for the few steps that the typical step leaves out.
	slow bool
}

// figure is a time that each step has.
type figure struct {
	of          func(sample) int64
	typicalOnly bool
}

var (
	typicalStep   = figure{func(s sample) int64 { return s.duration }, true}
	typicalPeriod = figure{func(s sample) int64 { return s.duration + s.gap }, true}
	anyStep       = figure{of: func(s sample) int64 { return s.duration }}
	usualBetween  = figure{of: func(s sample) int64 { return s.gap }}
	anyBetween    = figure{of: func(s sample) int64 { return s.gap + s.pause }}
	anyPeriod     = figure{of: func(s sample) int64 { return s.duration + s.gap + s.pause }}
)

// tally sums a figure over the steps of one kind, by their own stretches and by those of the whole run.
type tally struct {
	values, steps       series
	runValues, runSteps series
	squares             float64
}

func (f figure) tally(samples []sample) (t tally) {
	for _, s := range samples {
		if s.slow && f.typicalOnly {
			continue
		}
		value, runBlock := float64(f.of(s)), int(s.place*blocks)
		t.values[s.block] += value
		t.steps[s.block]++
		t.runValues[runBlock] += value
		t.runSteps[runBlock]++
		t.squares += square(value)
	}
	return t
}

// mean estimates a figure's mean. Its variance is the larger of two: that of each size on its own, and that of
// the run's stretches, which also shows a drift that moves all sizes together.
func (s side) mean(f figure) (total estimate) {
	tallies := stats.Map(s.kinds, func(k *sums) tally { return f.tally(k.samples) })
	deviation := max(assumedNoise, relativeDeviation(tallies))
	var residuals, steps series
	for i, t := range tallies {
		own := estimateOf(&t.values, &t.steps)
		if used := t.steps.used(); used < leastBlocks { // A rare size is at least as noisy as the others.
			own.variance = square(max(assumedNoise, deviation/math.Sqrt(used)) * own.mean)
		}
		total = total.plus(s.weights[i], own)
		steps.add(&t.runSteps)
		for block, count := range t.runSteps {
			residuals[block] += s.weights[i] * (t.runValues[block] - count*own.mean) / stats.Sum(t.steps[:])
		}
	}
	if used := steps.used(); used >= leastBlocks && len(s.kinds) > 1 {
		variance := stats.Sum(stats.Map(residuals[:], square)) * used / (used - 1)
		if variance > total.variance {
			total.variance, total.freedom = variance, used-1
		}
	}
	return total
}

// relativeDeviation is how far steps lie from the mean of their kind, as a share of that mean.
func relativeDeviation(tallies []tally) float64 {
	var squares, freedom float64
	for _, t := range tallies {
		count := stats.Sum(t.steps[:])
		if mean := stats.Sum(t.values[:]) / count; mean > 0 {
			squares += max(t.squares/square(mean)-count, 0)
			freedom += count - 1
		}
	}
	return math.Sqrt(stats.Share(squares, freedom))
}

// identical reports whether both sides hold the very same steps, as a trace and its copy do.
func identical(a, b side) bool {
	return slices.EqualFunc(a.kinds, b.kinds, func(x, y *sums) bool { return slices.Equal(x.samples, y.samples) })
}
