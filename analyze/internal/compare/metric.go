package compare

import (
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

// stepSample is the times of one step on one worker.
type stepSample struct {
	// progress is how far the step is through its worker's steps of that phase, from 0 to just below 1.
	progress   float64
	durationNS int64
	// The host's time before the step is divided into an ordinary gap, and any pause beyond that.
	gapNS, pauseNS int64
	// block is the step's block among the steps of its own class.
	block int8
	// isSlow is set for the few very slow steps, which the typical step leaves out.
	isSlow bool
}

// stepMetric is a time that each step has.
type stepMetric struct {
	valueOf func(stepSample) int64
	// skipsSlowSteps leaves the very slow steps out of the mean.
	skipsSlowSteps bool
}

var (
	stepDuration        = stepMetric{valueOf: func(s stepSample) int64 { return s.durationNS }}
	typicalStepDuration = stepMetric{valueOf: stepDuration.valueOf, skipsSlowSteps: true}
	ordinaryGap         = stepMetric{valueOf: func(s stepSample) int64 { return s.gapNS }}
	gapWithPause        = stepMetric{valueOf: func(s stepSample) int64 { return s.gapNS + s.pauseNS }}
	stepPeriod          = stepMetric{valueOf: func(s stepSample) int64 { return s.durationNS + s.gapNS + s.pauseNS }}
	typicalStepPeriod   = stepMetric{
		valueOf:        func(s stepSample) int64 { return s.durationNS + s.gapNS },
		skipsSlowSteps: true,
	}
)

// metricSums sums a metric over the steps of one class, in two ways.
type metricSums struct {
	// values and steps are by the blocks of the class's own steps.
	values, steps blockSums
	// runValues and runSteps are by the blocks of the whole run, which all classes share.
	runValues, runSteps blockSums
	squaredValues       float64
}

// sum adds up the metric over some steps of one class.
func (m stepMetric) sum(samples []stepSample) (sums metricSums) {
	for _, sample := range samples {
		if sample.isSlow && m.skipsSlowSteps {
			continue
		}
		value := float64(m.valueOf(sample))
		sums.values[sample.block] += value
		sums.steps[sample.block]++
		runBlock := int(sample.progress * blockCount)
		sums.runValues[runBlock] += value
		sums.runSteps[runBlock]++
		sums.squaredValues += square(value)
	}
	return sums
}

// mean estimates the weighted mean of a metric. Its variance is the larger of two estimates. One treats each batch
// size on its own. The other uses the blocks of the whole run, and so also shows a drift that moves all sizes together.
func (w weightedSteps) mean(metric stepMetric) (total estimate) {
	byClass := stats.Map(w.classes, func(class *classSums) metricSums { return metric.sum(class.samples) })
	stepNoise := max(assumedNoise, coefficientOfVariation(byClass))
	var runResiduals, runSteps blockSums
	for i, sums := range byClass {
		ofClass := estimateMean(&sums.values, &sums.steps)
		if blocks := sums.steps.nonEmptyBlocks(); blocks < minBlocks {
			// A rare size is at least as noisy as the others.
			ofClass.variance = square(max(assumedNoise, stepNoise/math.Sqrt(blocks)) * ofClass.mean)
		}
		total = total.plusWeighted(w.weights[i], ofClass)
		runSteps.add(&sums.runSteps)
		for block, count := range sums.runSteps {
			runResiduals[block] += w.weights[i] * (sums.runValues[block] - count*ofClass.mean) / sums.steps.total()
		}
	}
	if blocks := runSteps.nonEmptyBlocks(); blocks >= minBlocks && len(w.classes) > 1 {
		runVariance := stats.Sum(stats.Map(runResiduals[:], square)) * blocks / (blocks - 1)
		if runVariance > total.variance {
			total.variance = runVariance
			total.degreesOfFreedom = blocks - 1
		}
	}
	return total
}

// coefficientOfVariation returns the standard deviation of single steps as a share of the mean of their class,
// pooled over all the classes.
func coefficientOfVariation(byClass []metricSums) float64 {
	var squaredDeviations, degreesOfFreedom float64
	for _, sums := range byClass {
		count := sums.steps.total()
		if mean := sums.values.total() / count; mean > 0 {
			squaredDeviations += max(sums.squaredValues/square(mean)-count, 0)
			degreesOfFreedom += count - 1
		}
	}
	return math.Sqrt(stats.Share(squaredDeviations, degreesOfFreedom))
}

// haveIdenticalSteps reports whether both sides have exactly the same steps, as a trace and its copy do.
func haveIdenticalSteps(before, after weightedSteps) bool {
	return slices.EqualFunc(before.classes, after.classes, func(a, b *classSums) bool {
		return slices.Equal(a.samples, b.samples)
	})
}
