package pipeline

import (
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/collectives"
	"github.com/kernelight/kernelight/internal/stats"
)

// alignment puts a pipeline's workers on one clock, and says over which part of the capture to compare them.
type alignment struct {
	// clockOffset is how far each worker's clock is ahead of the first worker's.
	clockOffset   map[*workerLoad]int64
	clocksShifted bool
	// start and end bound the work of all workers.
	start, end int64
	// overlapStart and overlapEnd bound the time in which every worker was computing.
	overlapStart, overlapEnd int64
	sliceCount               int
	// batches is nil if it is not known which steps ran the same batch.
	batches *commonBatches
}

// alignStages sets each worker's clock by a neighbour's: the previous stage's, or in stage 0 the first worker's.
func alignStages(stages [][]*workerLoad) *alignment {
	a := &alignment{
		clockOffset:  map[*workerLoad]int64{},
		start:        math.MaxInt64,
		end:          math.MinInt64,
		overlapStart: math.MinInt64,
		overlapEnd:   math.MaxInt64,
	}
	var stepCounts []int
	for stage, loads := range stages {
		for i, l := range loads {
			var offset int64
			if stage > 0 {
				previousStage := stages[stage-1]
				sender := previousStage[min(i, len(previousStage)-1)]
				offset = a.clockOffset[sender] + clockOffsetBetween(sender, l, sender.sendEnds, l.receiveEnds)
			} else if i > 0 {
				offset = clockOffsetBetween(loads[0], l, loads[0].sendEnds, l.sendEnds)
			}
			a.addWorker(l, offset)
			stepCounts = append(stepCounts, l.stepCount)
		}
	}
	// An overlap of under a quarter of the capture is too little to judge by.
	const minOverlapDivisor = 4
	if (a.overlapEnd-a.overlapStart)*minOverlapDivisor < a.end-a.start {
		a.overlapStart, a.overlapEnd = a.start, a.end
	}
	a.sliceCount = sliceCountFor(stats.Median(stepCounts))
	a.batches = a.findCommonBatches(slices.Concat(stages...))
	return a
}

// addWorker records a worker's clock offset, and adjusts the windows to its work.
func (a *alignment) addWorker(l *workerLoad, offset int64) {
	a.clockOffset[l] = offset
	a.clocksShifted = a.clocksShifted || offset != 0
	a.start = min(a.start, l.start-offset)
	a.end = max(a.end, l.end-offset)
	a.overlapStart = max(a.overlapStart, l.computeStart-offset)
	a.overlapEnd = min(a.overlapEnd, l.computeEnd-offset)
}

// clockOffsetBetween returns how far b's clock is ahead of a's, judging by the ends of transfers that should coincide,
// or else by the workers' spans. It returns 0 unless they differ by more than a pipeline's own delay can explain.
func clockOffsetBetween(a, b *workerLoad, endsOfA, endsOfB []int64) int64 {
	const (
		maxDelayInSteps = 3
		// With fewer steps, the time that the pipeline takes to fill can explain spans that overlap little.
		minStepsToCompareSpans = 8
	)
	if a.worker.Clock != nil && b.worker.Clock != nil { // The capture has already synchronized them.
		return 0
	}
	offset, ok := collectives.ClockOffset(endsOfA, endsOfB)
	if ok {
		if stats.Abs(offset) > maxDelayInSteps*max(a.stepPeriodNS, b.stepPeriodNS) {
			return offset
		}
		return 0
	}
	overlap := min(a.end, b.end) - max(a.start, b.start)
	shorterSpan := min(a.end-a.start, b.end-b.start)
	farApart := overlap < -shorterSpan
	overlapTooLittle := overlap*2 < shorterSpan && min(a.stepCount, b.stepCount) >= minStepsToCompareSpans
	if farApart || overlapTooLittle {
		return (b.start-a.start)/2 + (b.end-a.end)/2
	}
	return 0
}

// sharesOf returns a function that gives a worker's share of work in each slice:
// of the common batches if those are known, and otherwise of the time in which all workers were computing.
func (a *alignment) sharesOf(kind workKind) func(*workerLoad) []float64 {
	return func(l *workerLoad) []float64 {
		if a.batches != nil {
			return a.batches.sharesByBatch(kind, l, a.sliceCount)
		}
		return l.sharesByTime(kind, a.overlapStart+a.clockOffset[l], a.overlapEnd+a.clockOffset[l], a.sliceCount)
	}
}
