package pipeline

import (
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

// A batch passes each stage at a different time, so one window of time holds different batches on each stage.
// Where batches differ in size, that noise hides a gap and skews a proposed split. Stages are therefore compared on
// the same batches, wherever it can be told which those are.

// commonBatches is the range of batches that all of a pipeline's workers recorded.
type commonBatches struct {
	// firstStep is each worker's step that ran the first of the batches.
	firstStep  map[*workerLoad]int
	count      int
	durationNS int64
}

// findCommonBatches lines up the workers' steps by the pattern of their sizes, or else by all workers having
// equally many. It returns nil if neither works.
func (a *alignment) findCommonBatches(loads []*workerLoad) *commonBatches {
	if slices.ContainsFunc(loads, func(l *workerLoad) bool { return l.stepCount < minStepsToAlign }) {
		return nil
	}
	reference := loads[0]
	shifts := map[*workerLoad]int{}
	allShiftsFound, sameSteps := true, true
	for _, l := range loads[1:] {
		shift, ok := findStepShift(reference, l, a.stepsBeforeOverlap(l)-a.stepsBeforeOverlap(reference))
		shifts[l] = shift
		allShiftsFound = allShiftsFound && ok
		sameSteps = sameSteps && shift == 0 && l.stepCount == reference.stepCount
	}
	if sameSteps && !slices.ContainsFunc(loads, (*workerLoad).computesOutsideSteps) {
		return &commonBatches{count: reference.stepCount, durationNS: a.end - a.start}
	}
	from, to := 0, math.MaxInt
	for _, l := range loads { // Each worker's first and last step are left out, since they may be cut short.
		from = max(from, 1-shifts[l])
		to = min(to, l.stepCount-1-shifts[l])
	}
	const minBatchesPerSlice = 2
	if !allShiftsFound || to-from < minBatchesPerSlice*a.sliceCount {
		return nil
	}
	batches := &commonBatches{firstStep: map[*workerLoad]int{}, count: to - from}
	for _, l := range loads {
		batches.firstStep[l] = from + shifts[l]
		batches.durationNS = max(batches.durationNS, l.stepStarts[to+shifts[l]]-l.stepStarts[from+shifts[l]])
	}
	return batches
}

// computesOutsideSteps reports whether more than 1% of the worker's compute belongs to no step.
func (l *workerLoad) computesOutsideSteps() bool {
	const minShareInSteps = 0.99
	return float64(stats.Sum(l.compute.byStep)) < minShareInSteps*l.totalWork(computeTime)
}

// stepsBeforeOverlap counts a worker's steps that began before all workers were computing.
func (a *alignment) stepsBeforeOverlap(l *workerLoad) int {
	count, _ := slices.BinarySearch(l.stepStarts, a.overlapStart+a.clockOffset[l])
	return count
}

// findStepShift returns what to add to the index of one of a's steps to get b's step of the same batch. It searches
// around the guess, and fails unless the steps' sizes rise and fall together far better at one shift than at most.
func findStepShift(a, b *workerLoad, guess int) (shift int, ok bool) {
	const (
		searchRadius     = 24
		minComparedSteps = 8
		maxComparedSteps = 256 // More would cost time and tell no more.
		minImprovement   = 4   // The best mismatch must be this many times smaller than the median.
	)
	var mismatches []float64
	best := math.Inf(1)
	for candidate := guess - searchRadius; candidate <= guess+searchRadius; candidate++ {
		from := max(1, 1-candidate)
		to := min(a.stepCount-1, b.stepCount-1-candidate, from+maxComparedSteps)
		if to-from < max(minComparedSteps, min(a.stepCount/2, b.stepCount/2, maxComparedSteps)) {
			continue
		}
		mismatch := sizeMismatch(a.compute.byStep[from:to], b.compute.byStep[from+candidate:to+candidate])
		mismatches = append(mismatches, mismatch)
		if mismatch < best {
			best = mismatch
			shift = candidate
		}
	}
	if best*minImprovement > min(stats.Median(mismatches), 1) {
		return 0, false
	}
	return shift, true
}

// sizeMismatch compares two equally long sequences of step times. It is near 0 if they are proportional,
// and near 1 if they are unrelated or constant.
func sizeMismatch(a, b []int64) float64 {
	const varianceFloor = 1e-4 // This keeps steps of one size from matching at every shift.
	logarithm := func(nanoseconds int64) float64 { return math.Log1p(float64(nanoseconds)) }
	logA, logB := stats.Map(a, logarithm), stats.Map(b, logarithm)
	differences := make([]float64, len(a))
	for i := range differences {
		differences[i] = logA[i] - logB[i]
	}
	return (variance(differences) + varianceFloor) / (variance(logA) + variance(logB) + varianceFloor)
}

// variance returns the population variance of the values.
func variance(values []float64) float64 {
	mean := stats.Mean(values)
	return stats.Mean(stats.Map(values, func(value float64) float64 { return (value - mean) * (value - mean) }))
}

// sharesByBatch cuts the batches into slices, and returns the worker's work on each slice
// as a share of that slice's part of the duration.
func (b *commonBatches) sharesByBatch(kind workKind, l *workerLoad, sliceCount int) []float64 {
	shares := make([]float64, sliceCount)
	byStep := kind(l).byStep[b.firstStep[l]:]
	for i := range shares {
		from, to := i*b.count/sliceCount, (i+1)*b.count/sliceCount
		workNS := float64(stats.Sum(byStep[from:to]))
		shares[i] = stats.Share(workNS*float64(b.count), float64(b.durationNS)*float64(to-from))
	}
	return shares
}
