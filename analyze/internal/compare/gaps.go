package compare

// The device is idle between two steps either because its host paused, which is a cost, or because the
// server had no request, which is not. The trace's requests tell the two apart. Without them, the steps do:
// a request begins with a prefill step, so a gap before a decode step interrupts a request.

import (
	"slices"
	"sort"

	"github.com/kernelight/kernelight/analyze/internal/idle"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/internal/stats"
)

const (
	// longGapNS is longer than a scheduler takes between two steps.
	longGapNS = 20_000_000
	// longestPauseNS is more than a host's pauses, such as Python's garbage collections, usually take.
	longestPauseNS = 500_000_000
	// A host's pauses recur, so up to fewGaps long gaps are no sign of them.
	fewGaps = 3
	// Few requests end within shortestRequest steps, so gaps that come more often are not between requests.
	shortestRequest = 10
	// A step that takes prefillRatio times as long as the one before may be the prefill of a new request.
	prefillRatio = 1.5
)

// gapCause says why the device was idle before a step.
type gapCause int

const (
	hostWork gapCause = iota
	noRequests
	// unknownCause counts as the host's time, and perhapsNoRequests does not.
	unknownCause
	perhapsNoRequests
)

// explainGaps sets the cause of the gap before each of a worker's steps, which are in order.
// serving is when its engine had requests, or nil if the trace does not say.
func explainGaps(all []sized, serving []idle.Interval) {
	usual := stats.Median(stats.Map(all, func(s sized) int64 { return s.gap }))
	showsPrefill := slices.ContainsFunc(all, sized.hasPrefill)
	var unexplained []*sized
	for i := 1; i < len(all); i++ {
		step := &all[i]
		switch {
		case step.gap <= 0:
		case isServing(serving, step.Start, step.End): // Requests that outlast the capture are not recorded.
			step.cause = causeByRequests(serving, step.Start-step.gap, step.Start)
		case step.gap > 2*usual:
			step.cause = causeBySteps(all[i-1], *step, showsPrefill)
		}
		if step.cause == unknownCause && step.gap >= longGapNS {
			unexplained = append(unexplained, step)
		}
	}
	if len(unexplained) > fewGaps && len(unexplained)*shortestRequest >= len(all) {
		return
	}
	for _, step := range unexplained {
		if step.kind.role == "decode" {
			step.cause = noRequests
		} else if len(unexplained) <= fewGaps || step.gap >= longestPauseNS {
			step.cause = perhapsNoRequests
		}
	}
}

func (s sized) hasPrefill() bool { return s.Phase == "prefill" || s.Phase == "mixed" }

// firstEndingAfter returns the index of the first interval that ends after a moment.
func firstEndingAfter(serving []idle.Interval, moment int64) int {
	return sort.Search(len(serving), func(i int) bool { return serving[i].End > moment })
}

// isServing reports whether a request was under way at some time from start to end.
func isServing(serving []idle.Interval, start, end int64) bool {
	i := firstEndingAfter(serving, start)
	return i < len(serving) && serving[i].Start < end
}

func causeByRequests(serving []idle.Interval, start, end int64) gapCause {
	i := firstEndingAfter(serving, start)
	if i < len(serving) && serving[i].Start <= start && serving[i].End >= end {
		return hostWork
	}
	return noRequests
}

// causeBySteps explains an unusual gap by the steps on either side of it.
func causeBySteps(previous, next sized, showsPrefill bool) gapCause {
	// Several requests seldom all end in one step, with several others arriving for the next.
	batchGoesOn := min(previous.Requests.Or(0), next.Requests.Or(0)) > 1
	switch {
	case batchGoesOn && next.Phase != "prefill":
		return hostWork
	case next.Phase == "mixed": // In piecewise graphs, a prefill alone looks the same.
		return perhapsNoRequests
	case next.Phase == "prefill":
		return noRequests
	case next.kind.role == "decode": // Its requests begin with a decode step.
	case next.Phase == "decode" && showsPrefill:
		return hostWork
	case next.Phase == steps.Unknown:
		if next.kind != previous.kind || float64(next.Duration()) > prefillRatio*float64(previous.Duration()) {
			return noRequests
		}
	}
	return unknownCause
}

// mayHaveWaited reports whether the gap before a step is taken for a lack of requests.
func (s sized) mayHaveWaited() bool { return s.cause == noRequests || s.cause == perhapsNoRequests }

// hasHostGap reports whether the gap before a step counts as its host's time.
func (s sized) hasHostGap() bool { return s.gap >= 0 && !s.mayHaveWaited() }

// usualGap returns the median of the host's gaps before some steps, and the limit past which one is a pause.
func usualGap(alike []sized) (usual, limit int64) {
	var gaps []int64
	for _, step := range alike {
		if step.hasHostGap() {
			gaps = append(gaps, step.gap)
		}
	}
	slices.Sort(gaps)
	return stats.Percentile(gaps, 0.5), 2 * stats.Percentile(gaps, 0.75)
}

// doubtfulGaps is the time in a worker's gaps that may be either host pauses or a lack of requests.
type doubtfulGaps struct{ gapsNS, stepsNS int64 }

// growthSince is by what share the time for a step has grown, if all those gaps are host pauses.
func (d doubtfulGaps) growthSince(before doubtfulGaps) float64 {
	return (1+stats.Share(d.gapsNS, d.stepsNS))/(1+stats.Share(before.gapsNS, before.stepsNS)) - 1
}
