package compare

// A percentile has no variance that blocks could show, so the tail has a test of its own. Each run is divided into
// windows with the same number of steps, and each window gives its slowest step, its peak. If the runs are alike, the
// highest peaks belong to either run by chance, whatever the distribution. One stall, however long, is only one peak.

import (
	"cmp"
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

const (
	tailPercentile = 0.99
	// maxTailWindows is the most windows in the shorter run. More would not be independent of each other.
	maxTailWindows = 60
	// minTailSteps is the fewest steps with which the test can reach provenPValue.
	minTailSteps = 7
	// These are how often chance alone may give a change that counts as proven, or as suspected.
	provenPValue    = 0.001
	suspectedPValue = 0.05
	// minSuspectedGrowth is the least growth of a tail that is reported without proof. Healthy tails differ by less.
	minSuspectedGrowth = 1.0
)

// tail describes the slowest steps of one trace.
type tail struct {
	// p99 is the 99th percentile of a metric.
	p99 float64
	// peaks has the metric's highest value in each window, the highest first.
	peaks []float64
}

// compareTails returns the change in a metric's 99th percentile, or nil if there are too few steps. suspected is set
// if the tail grew by much, but not enough to prove it. typical is the change in the typical step.
func compareTails(
	a, b weightedSteps, metric stepMetric, typical Change, minChange float64,
) (change *Change, suspected bool) {
	shorterRun := min(a.stepsPerWorker(), b.stepsPerWorker())
	if shorterRun < minTailSteps {
		return nil, false
	}
	scales := scalesToMeanSize(a, b, metric)
	stepsPerWindow := (shorterRun + maxTailWindows - 1) / maxTailWindows
	before, after := a.tail(metric, scales, stepsPerWindow), b.tail(metric, scales, stepsPerWindow)

	change = &Change{BeforeNS: int64(math.Round(before.p99)), AfterNS: int64(math.Round(after.p99))}
	change.ChangeNS = change.AfterNS - change.BeforeNS
	lower, higher := before, after
	if change.ChangeNS < 0 {
		lower, higher = after, before
	}
	// A shift of all steps moves the tail too. If that shift may be only drift, it proves nothing about the tail.
	drift := 0.0
	sameDirection := (typical.ChangeNS > 0) == (change.ChangeNS > 0)
	if sameDirection && !typical.Changed {
		drift = float64(stats.Abs(typical.ChangeNS))
	}
	size := float64(stats.Abs(change.ChangeNS))
	provenShift := min(significantShift(lower.peaks, higher.peaks, provenPValue)-drift, size)
	change.NoiseNS = int64(size - provenShift)
	change.Changed = provenShift > 0 && provenShift >= minChange*before.p99
	if change.ChangeNS > 0 && !change.Changed {
		likelyShift := min(significantShift(before.peaks, after.peaks, suspectedPValue)-drift, size)
		suspected = likelyShift >= max(minSuspectedGrowth, minChange)*before.p99
	}
	return change, suspected
}

// scalesToMeanSize returns, for each batch size, the factor that brings its steps to those of the mean size.
// Without it, the tail would only be the steps with the largest batches.
func scalesToMeanSize(a, b weightedSteps, metric stepMetric) []float64 {
	medians := make([]float64, len(a.classes))
	var weightedMean float64
	for i := range a.classes {
		before := stats.Median(stats.Map(a.classes[i].samples, metric.valueOf))
		after := stats.Median(stats.Map(b.classes[i].samples, metric.valueOf))
		medians[i] = float64(before+after) / 2
		weightedMean += a.weights[i] * medians[i]
	}
	return stats.Map(medians, func(median float64) float64 { return stats.Share(weightedMean, median) })
}

// tail returns the 99th percentile of a metric and its peak in each window, after scaling each class's steps.
func (w weightedSteps) tail(metric stepMetric, scales []float64, stepsPerWindow int) tail {
	type scaledStep struct{ progress, value float64 }
	var all []scaledStep
	for i, class := range w.classes {
		for _, sample := range class.samples {
			all = append(all, scaledStep{sample.progress, scales[i] * float64(metric.valueOf(sample))})
		}
	}
	slices.SortFunc(all, func(a, b scaledStep) int { return cmp.Compare(a.progress, b.progress) })
	peaks := make([]float64, min(w.stepsPerWorker()/stepsPerWindow, len(all)))
	for i, step := range all {
		window := i * len(peaks) / len(all)
		peaks[window] = max(peaks[window], step.value)
	}
	slices.Sort(peaks)
	slices.Reverse(peaks)
	values := stats.Map(all, func(step scaledStep) float64 { return step.value })
	slices.Sort(values)
	return tail{p99: stats.Percentile(values, tailPercentile), peaks: peaks}
}

// significantShift returns how far the higher run's peaks could be lowered and still outnumber the lower run's peaks,
// above some level, at the given p-value. It is 0 or less if they do not outnumber them as they are.
// Both lists must have their highest peak first.
func significantShift(lower, higher []float64, pValue float64) float64 {
	shift := min(higher[len(higher)-1]-lower[0], 0)
	higherAbove := 1
	// Each level is just above one of the lower run's peaks. It needs so many of the higher run's peaks above it.
	for lowerAbove := range min(len(lower)/2, maxTailWindows) + 1 {
		for higherAbove <= len(higher) && fisherPValue(lowerAbove, len(lower), higherAbove, len(higher)) > pValue {
			higherAbove++
		}
		if higherAbove > len(higher) {
			break
		}
		shift = max(shift, higher[higherAbove-1]-lower[lowerAbove])
	}
	return shift
}

// fisherPValue is Fisher's exact test, one-sided. Of two runs with lowerCount and higherCount windows, lowerAbove and
// higherAbove are above some level. It returns the probability that the lower run has so few of those by chance.
func fisherPValue(lowerAbove, lowerCount, higherAbove, higherCount int) (probability float64) {
	above := lowerAbove + higherAbove
	for ofLower := max(above-higherCount, 0); ofLower <= lowerAbove; ofLower++ {
		logWays := logBinomial(lowerCount, ofLower) + logBinomial(higherCount, above-ofLower)
		probability += math.Exp(logWays - logBinomial(lowerCount+higherCount, above))
	}
	return probability
}

// logBinomial returns the natural logarithm of the number of ways to choose k things out of n.
func logBinomial(n, k int) float64 {
	logFactorial := func(x int) float64 {
		value, _ := math.Lgamma(float64(x + 1))
		return value
	}
	return logFactorial(n) - logFactorial(k) - logFactorial(n-k)
}
