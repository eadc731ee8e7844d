package compare

// A percentile has no variance that stretches could show, so the tail has a test of its own. Each run is cut into
// windows of the same number of steps, and each window gives its slowest step. If the runs are alike, the slowest
// windows belong to either run by chance, whatever the distribution. One hiccup, however long, is one window.

import (
	"cmp"
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

const (
	tailPercentile = 0.99
	// tailWindows is the most windows in the shorter run. More would not be independent of each other.
	tailWindows = 60
	// leastTailSteps is the fewest steps with which the test can reach provenChance.
	leastTailSteps = 7
	// provenChance and suspectChance are how often chance may give a change that is proven, or that is suspected.
	provenChance  = 0.001
	suspectChance = 0.05
	// suspectGrowth is the least growth of the tail that is reported without proof. Healthy tails differ by less.
	suspectGrowth = 1.0
)

// tail is a figure's 99th percentile in one trace, and the peak of each window, highest first.
type tail struct {
	percentile float64
	peaks      []float64
}

// compareTails returns nil if there are too few steps. suspect is set if the tail grew by much, but without proof.
// typical is the change in the typical step.
func compareTails(a, b side, f figure, typical Change, leastShare float64) (change *Change, suspect bool) {
	shorter := min(a.steps(), b.steps())
	if shorter < leastTailSteps {
		return nil, false
	}
	scales, window := scalesOf(a, b, f), (shorter+tailWindows-1)/tailWindows
	before, after := a.tail(f, scales, window), b.tail(f, scales, window)
	c := Change{BeforeNS: int64(math.Round(before.percentile)), AfterNS: int64(math.Round(after.percentile))}
	c.ChangeNS = c.AfterNS - c.BeforeNS
	lower, higher := before, after
	if c.ChangeNS < 0 {
		lower, higher = after, before
	}
	size := float64(stats.Abs(c.ChangeNS))
	// A shift of all steps moves the tail too. If that shift may be a drift, it proves nothing of the tail either.
	drift := 0.0
	if !typical.Changed && (typical.ChangeNS > 0) == (c.ChangeNS > 0) {
		drift = float64(stats.Abs(typical.ChangeNS))
	}
	proven := min(leastShift(lower.peaks, higher.peaks, provenChance)-drift, size)
	c.NoiseNS = int64(size - proven)
	c.Changed = proven > 0 && proven >= leastShare*before.percentile
	if c.ChangeNS > 0 && !c.Changed {
		likely := min(leastShift(before.peaks, after.peaks, suspectChance)-drift, size)
		suspect = likely >= max(suspectGrowth, leastShare)*before.percentile
	}
	return &c, suspect
}

// scalesOf returns the factor that brings each size's steps to the mean size, so that large steps are not the tail.
func scalesOf(a, b side, f figure) []float64 {
	medians, mean := make([]float64, len(a.kinds)), 0.0
	for i := range a.kinds {
		before := stats.Median(stats.Map(a.kinds[i].samples, f.of))
		after := stats.Median(stats.Map(b.kinds[i].samples, f.of))
		medians[i] = float64(before+after) / 2
		mean += a.weights[i] * medians[i]
	}
	return stats.Map(medians, func(median float64) float64 { return stats.Share(mean, median) })
}

func (s side) tail(f figure, scales []float64, window int) tail {
	type timed struct{ place, value float64 }
	var all []timed
	for i, k := range s.kinds {
		for _, step := range k.samples {
			all = append(all, timed{step.place, scales[i] * float64(f.of(step))})
		}
	}
	slices.SortFunc(all, func(x, y timed) int { return cmp.Compare(x.place, y.place) })
	peaks := make([]float64, min(s.steps()/window, len(all)))
	for i, step := range all {
		at := i * len(peaks) / len(all)
		peaks[at] = max(peaks[at], step.value)
	}
	slices.Sort(peaks)
	slices.Reverse(peaks)
	values := stats.Map(all, func(step timed) float64 { return step.value })
	slices.Sort(values)
	return tail{stats.Percentile(values, tailPercentile), peaks}
}

// leastShift returns how far the higher run's peaks could be lowered and still outnumber the lower run's, above some
// level, by more than chance explains. It is not above 0 if they do not outnumber them as they are.
func leastShift(lower, higher []float64, chance float64) float64 {
	shift := min(higher[len(higher)-1]-lower[0], 0)
	above := 1
	for allowed := range min(len(lower)/2, tailWindows) + 1 {
		for above <= len(higher) && fisher(allowed, len(lower), above, len(higher)) > chance {
			above++
		}
		if above > len(higher) {
			break
		}
		shift = max(shift, higher[above-1]-lower[allowed])
	}
	return shift
}

// fisher is Fisher's exact test, one-sided: the chance that of few+many windows, few or fewer are the lower run's.
func fisher(few, ofLower, many, ofHigher int) (chance float64) {
	drawn := few + many
	for own := max(drawn-ofHigher, 0); own <= few; own++ {
		logWays := logChoose(ofLower, own) + logChoose(ofHigher, drawn-own)
		chance += math.Exp(logWays - logChoose(ofLower+ofHigher, drawn))
	}
	return chance
}

func logChoose(n, k int) float64 {
	logFactorial := func(x int) float64 {
		value, _ := math.Lgamma(float64(x + 1))
		return value
	}
	return logFactorial(n) - logFactorial(k) - logFactorial(n-k)
}
