package compare

// The device is idle between two steps either because its host paused, which is a cost, or because the server had no
// request, which is not. The trace's requests tell the two apart. Without them, the steps do: a request begins with
// a prefill step, so a gap before a decode step interrupts a request.

import (
	"slices"
	"sort"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/internal/stats"
)

const (
	// A gap is unusual if it is over unusualGapRatio times the median gap.
	unusualGapRatio = 2
	// longGapNS is longer than a scheduler takes between two steps.
	longGapNS = 20_000_000
	// maxHostPauseNS is longer than a host's pauses, such as Python's garbage collections, usually take.
	maxHostPauseNS = 500_000_000
	// A host's pauses recur, so up to maxIsolatedGaps long gaps are no sign of them.
	maxIsolatedGaps = 3
	// Few requests end within minStepsPerRequest steps, so gaps that come more often are not between requests.
	minStepsPerRequest = 10
	// A step that takes over prefillRatio times as long as the one before it may be the prefill of a new request.
	prefillRatio = 1.5
)

// gapCause says why the device was idle before a step.
type gapCause int

const (
	// hostWork is the scheduler's usual work, or a pause on the host.
	hostWork gapCause = iota
	noRequests
	// The last two are both uncertain. maybeHostWork counts as the host's time, and maybeNoRequests does not.
	maybeHostWork
	maybeNoRequests
)

// setGapCauses sets the cause of the gap before each of a worker's steps, which must be in order.
// serving has the times in which the worker's engine had requests, or is nil if the trace does not say.
func setGapCauses(all []classifiedStep, serving []analyzer.Interval) {
	medianGap := stats.Median(stats.Map(all, func(step classifiedStep) int64 { return step.gapNS }))
	showsPrefills := slices.ContainsFunc(all, classifiedStep.includesPrefill)
	var afterUnexplainedGap []*classifiedStep
	for i := 1; i < len(all); i++ {
		step := &all[i]
		if step.gapNS <= 0 {
			continue
		}
		// A request that outlasts the capture is not recorded, so the requests decide only for steps that they cover.
		if hasRequestDuring(serving, step.Start, step.End) {
			step.gapCause = gapCauseFromRequests(serving, step.Start-step.gapNS, step.Start)
		} else if step.gapNS > unusualGapRatio*medianGap {
			step.gapCause = gapCauseFromSteps(all[i-1], *step, showsPrefills)
		}
		if step.gapCause == maybeHostWork && step.gapNS >= longGapNS {
			afterUnexplainedGap = append(afterUnexplainedGap, step)
		}
	}
	reconsiderLongGaps(afterUnexplainedGap, len(all))
}

// reconsiderLongGaps decides about the long gaps that neither requests nor steps explain, from how often they come.
// Frequent gaps stay the host's. Rare or very long ones may be a lack of requests.
func reconsiderLongGaps(afterGap []*classifiedStep, stepCount int) {
	areIsolated := len(afterGap) <= maxIsolatedGaps
	if !areIsolated && len(afterGap)*minStepsPerRequest >= stepCount {
		return
	}
	for _, step := range afterGap {
		if step.class.role == "decode" {
			step.gapCause = noRequests
		} else if areIsolated || step.gapNS >= maxHostPauseNS {
			step.gapCause = maybeNoRequests
		}
	}
}

// includesPrefill reports whether the step is a prefill or a mixed step.
func (s classifiedStep) includesPrefill() bool { return s.Phase == "prefill" || s.Phase == "mixed" }

// firstEndingAfter returns the index of the first interval that ends after the given time.
func firstEndingAfter(intervals []analyzer.Interval, time int64) int {
	return sort.Search(len(intervals), func(i int) bool { return intervals[i].End > time })
}

// hasRequestDuring reports whether a request was in progress at some time from start to end.
func hasRequestDuring(serving []analyzer.Interval, start, end int64) bool {
	i := firstEndingAfter(serving, start)
	return i < len(serving) && serving[i].Start < end
}

// gapCauseFromRequests returns hostWork if there were requests all through a gap, and otherwise noRequests.
func gapCauseFromRequests(serving []analyzer.Interval, start, end int64) gapCause {
	i := firstEndingAfter(serving, start)
	if i < len(serving) && serving[i].Start <= start && serving[i].End >= end {
		return hostWork
	}
	return noRequests
}

// gapCauseFromSteps explains an unusual gap by the steps on both sides of it.
// showsPrefills says that the trace has steps that are known to include a prefill.
func gapCauseFromSteps(previous, next classifiedStep, showsPrefills bool) gapCause {
	// Several requests seldom all end in one step, with several others then arriving together for the next.
	batchContinues := min(previous.Requests.Or(0), next.Requests.Or(0)) > 1
	isMuchLonger := float64(next.Duration()) > prefillRatio*float64(previous.Duration())
	switch {
	case batchContinues && next.Phase != "prefill":
		return hostWork
	case next.Phase == "mixed":
		return maybeNoRequests // With piecewise CUDA graphs, a prefill alone looks like a mixed step.
	case next.Phase == "prefill":
		return noRequests
	case next.class.role == "decode":
		return maybeHostWork // On a decode worker, a new request begins with a decode step.
	case next.Phase == "decode" && showsPrefills:
		return hostWork
	case next.Phase == steps.UnknownPhase && (next.class != previous.class || isMuchLonger):
		return noRequests
	}
	return maybeHostWork
}

// mayHaveWaitedForRequest reports whether the gap before the step is put down to a lack of requests.
func (s classifiedStep) mayHaveWaitedForRequest() bool {
	return s.gapCause == noRequests || s.gapCause == maybeNoRequests
}

// hasHostGap reports whether there is a gap before the step, and it counts as the host's time.
func (s classifiedStep) hasHostGap() bool { return s.gapNS != noGap && !s.mayHaveWaitedForRequest() }

// usualHostGap returns the median of the host's gaps before some steps, and the length above which a gap is a pause.
// That is twice the upper quartile.
func usualHostGap(sameClass []classifiedStep) (median, pauseThreshold int64) {
	var gaps []int64
	for _, step := range sameClass {
		if step.hasHostGap() {
			gaps = append(gaps, step.gapNS)
		}
	}
	slices.Sort(gaps)
	return stats.Percentile(gaps, 0.5), 2 * stats.Percentile(gaps, 0.75)
}

// ambiguousGaps is a worker's time in gaps that may be either host pauses or a lack of requests, and its time in steps.
type ambiguousGaps struct{ gapsNS, stepsNS int64 }

// growthSince returns by what share the time for each step has grown, if all these gaps are host pauses.
func (g ambiguousGaps) growthSince(before ambiguousGaps) float64 {
	return (1+stats.Share(g.gapsNS, g.stepsNS))/(1+stats.Share(before.gapsNS, before.stepsNS)) - 1
}
