package pipeline

// A batch passes each stage at another time, so one window holds other batches on
// each. Where batches differ in size, that noise hides a gap and skews a split. So
// stages are compared on the same batches, wherever it can be told which those are.

import (
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

// batches is the steps that all of a pipeline's workers hold.
type batches struct {
	first  map[*Load]int
	count  int
	window int64 // the time that they took
}

// commonBatches goes by the steps' sizes, or failing that by all workers having as many.
func (c *clocks) commonBatches(loads []*Load) *batches {
	const leastSteps = 4
	if slices.ContainsFunc(loads, func(l *Load) bool { return l.steps < leastSteps }) {
		return nil
	}
	shifts, known, asMany := map[*Load]int{}, true, true
	for _, l := range loads[1:] {
		shift, found := shiftBetween(loads[0], l, c.stepsBefore(l)-c.stepsBefore(loads[0]))
		shifts[l], known = shift, known && found
		asMany = asMany && shift == 0 && l.steps == loads[0].steps
	}
	hasStrayWork := func(l *Load) bool { return float64(stats.Sum(l.compute.byStep)) < 0.99*l.total(compute) }
	if asMany && !slices.ContainsFunc(loads, hasStrayWork) {
		return &batches{count: loads[0].steps, window: c.last - c.first}
	}
	from, to := 0, math.MaxInt
	for _, l := range loads { // the steps at either end may be cut short
		from, to = max(from, 1-shifts[l]), min(to, l.steps-1-shifts[l])
	}
	if !known || to-from < 2*c.slices {
		return nil
	}
	b := &batches{first: map[*Load]int{}, count: to - from}
	for _, l := range loads {
		b.first[l], b.window = from+shifts[l], max(b.window, l.stepStarts[to+shifts[l]]-l.stepStarts[from+shifts[l]])
	}
	return b
}

// stepsBefore counts those that began before all workers were at work.
func (c *clocks) stepsBefore(l *Load) int {
	count, _ := slices.BinarySearch(l.stepStarts, c.from+c.ahead[l])
	return count
}

// shiftBetween returns what to add to a's step to get b's step of the same batch. It finds
// none unless the steps' sizes rise and fall together far better there than at most shifts.
func shiftBetween(a, b *Load, guess int) (shift int, found bool) {
	const reach, leastSteps, mostSteps = 24, 8, 256
	var misfits []float64
	best := math.Inf(1)
	for try := guess - reach; try <= guess+reach; try++ {
		from := max(1, 1-try)
		to := min(a.steps-1, b.steps-1-try, from+mostSteps)
		if to-from < max(leastSteps, min(a.steps/2, b.steps/2, mostSteps)) {
			continue
		}
		x, y := stats.Map(a.compute.byStep[from:to], logarithm), stats.Map(b.compute.byStep[from+try:to+try], logarithm)
		spread := variance(x) + variance(y)
		for i := range x {
			x[i] -= y[i]
		}
		const leastSpread = 1e-4
		misfit := (variance(x) + leastSpread) / (spread + leastSpread)
		misfits = append(misfits, misfit)
		if misfit < best {
			best, shift = misfit, try
		}
	}
	if best*4 > min(stats.Median(misfits), 1) {
		return 0, false
	}
	return shift, true
}

func logarithm(nanoseconds int64) float64 { return math.Log1p(float64(nanoseconds)) }

func variance(values []float64) float64 {
	mean := stats.Mean(values)
	return stats.Mean(stats.Map(values, func(value float64) float64 { return (value - mean) * (value - mean) }))
}

// shares cuts the batches into slices, and gives each one's use as a share of its part of the window.
func (b *batches) shares(of measure, l *Load, count int) []float64 {
	shares, byStep := make([]float64, count), of(l).byStep[b.first[l]:]
	for i := range shares {
		from, to := i*b.count/count, (i+1)*b.count/count
		shares[i] = stats.Share(
			float64(stats.Sum(byStep[from:to]))*float64(b.count),
			float64(b.window)*float64(to-from),
		)
	}
	return shares
}

// atEvenLoad scales each slice to the same total. A gap grows with the batches, and that is no sign of chance.
func atEvenLoad(shares [][]float64) [][]float64 {
	even := stats.Map(shares, slices.Clone)
	for slice := range shares[0] {
		total := stats.Sum(stats.Map(shares, func(part []float64) float64 { return part[slice] }))
		for _, part := range even {
			part[slice] = stats.Share(part[slice], total)
		}
	}
	return even
}
