package collectives

// This file finds the clock offset at which two ranks' collectives line up.
//
// Ranks leave a collective together. So on two ranks of one group, the end times form the same pattern, shifted by
// the offset between their clocks. But the pattern nearly repeats with each layer and each step, and other replicas
// have much the same pattern, so no fixed tolerance can tell a true alignment from a false one.
//
// The yardstick is therefore the chance error: how well a rank's end times align with themselves when they are
// shifted. A true alignment has a clearly smaller error than that. Where the end times are so regular that nothing
// can do better than chance, a true alignment is one that is about as good, and whose error is very small.

import (
	"cmp"
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

const (
	microsecond = 1000

	// maxScoredEnds is how many ends on each side of its anchor an alignment is scored on.
	maxScoredEnds = 1024
	// An alignment whose error is certainRatio times smaller than the chance error ends the search.
	certainRatio = 12
	// An alignment whose error is clearRatio times smaller than the chance error is clearly better than chance.
	clearRatio = 2
	// minScoredEnds is how many ends an alignment must be scored on for its error to mean anything.
	minScoredEnds = 3

	// A search starts from one section of the end times, or from six.
	quickSearch    = 1
	thoroughSearch = 6
)

// alignment is one way to lay the end times of a rank, a, over those of another rank, b.
type alignment struct {
	// anchor is the index in a at which offset holds exactly. Away from it, the clocks may drift apart.
	anchor int
	// offset is added to a time on a's clock to give the time on b's clock.
	offset int64
	// expected is set if there was a reason to expect the offset, so that it does not come from a search.
	expected bool

	// errorNS is the geometric mean of the distances from a's ends to the nearest of b's ends.
	errorNS float64
	// scoredEnds is the number of ends that errorNS comes from.
	scoredEnds int
	// overlap is the number of a's ends that fall within the time that b covers.
	overlap int
	// wanders is set if each residual is close to the one before it. The residuals of a true alignment are noise,
	// but those of a false one add up from step to step.
	wanders bool
}

// noAlignment returns an alignment that is worse than any other.
func noAlignment() alignment { return alignment{errorNS: math.Inf(1)} }

// errorTolerance returns the ratio by which two errors can differ by chance. It shrinks as more ends are scored.
func (f alignment) errorTolerance() float64 {
	const logToleranceForMany, logToleranceForOne = 0.15, 4
	return math.Exp(logToleranceForMany + logToleranceForOne/math.Sqrt(float64(max(f.scoredEnds, 1))))
}

// endTimes is the sorted times at which one rank's collectives ended.
type endTimes struct {
	ends []int64
	// spacing is the typical time from one end to the next. All tolerances scale with it.
	spacing int64
}

const (
	// spacingSamples is how many gaps from the beginning the spacing is taken from.
	spacingSamples = 512
	// spacingOfSingleEnd stands in where there is no gap to measure.
	spacingOfSingleEnd = 1000 * microsecond
)

// newEndTimes measures the spacing of some sorted ends. It takes the upper quartile of the gaps between them,
// because collectives often come in close pairs.
func newEndTimes(ends []int64) endTimes {
	var gaps []int64
	for i := 1; i < len(ends) && len(gaps) < spacingSamples; i++ {
		gaps = append(gaps, ends[i]-ends[i-1])
	}
	if len(gaps) == 0 {
		return endTimes{ends, spacingOfSingleEnd}
	}
	slices.Sort(gaps)
	return endTimes{ends, max(stats.Percentile(gaps, 0.75), 1)}
}

func (a endTimes) first() int64 { return a.ends[0] }
func (a endTimes) last() int64  { return a.ends[len(a.ends)-1] }

// margin returns how far apart two times can be and still be taken for the same end, and not for its neighbor.
func (a endTimes) margin() int64 { return a.spacing / 4 }

// nearest returns the index of the end that is nearest to a time.
func (a endTimes) nearest(time int64) int {
	next, _ := slices.BinarySearch(a.ends, time)
	if next == len(a.ends) || next > 0 && time-a.ends[next-1] < a.ends[next]-time {
		return next - 1
	}
	return next
}

const (
	// Two clocks drift apart by at most one part in maxDriftDivisor.
	maxDriftDivisor = 10_000
	// A residual that exceeds the possible drift by more than maxNoiseNS is not of the same collective.
	maxNoiseNS = 20 * microsecond
)

// visitNearest goes through up to limit of a's ends on each side of the anchor. It calls visit with the index of each,
// the index of the nearest of b's ends under the alignment, and the residual, which is how much later that one is.
// It corrects the offset for clock drift as it goes, and skips the ends that are more than margin outside b's time.
func (a endTimes) visitNearest(b endTimes, f alignment, limit int, margin int64, visit func(i, j int, residual int64)) {
	earliest, latest := b.first()-margin, b.last()+margin
	for _, direction := range []int{1, -1} {
		offset := f.offset
		correctedAt := a.ends[f.anchor]
		j := b.nearest(a.ends[f.anchor] + offset)
		start := f.anchor + min(direction, 0)
		for i := start; i >= 0 && i < len(a.ends) && stats.Abs(i-f.anchor) <= limit; i += direction {
			target := a.ends[i] + offset
			if target > latest && direction > 0 || target < earliest && direction < 0 {
				break
			}
			if target > latest || target < earliest {
				continue
			}
			for next := j + direction; next >= 0 && next < len(b.ends); next += direction {
				if stats.Abs(b.ends[next]-target) > stats.Abs(b.ends[j]-target) {
					break
				}
				j = next
			}
			residual := b.ends[j] - target
			visit(i, j, residual)
			maxDrift := stats.Abs(a.ends[i]-correctedAt) / maxDriftDivisor
			if maxDrift > 0 && stats.Abs(residual) <= maxDrift+maxNoiseNS {
				offset += min(max(residual/2, -maxDrift), maxDrift)
				correctedAt = a.ends[i]
			}
		}
	}
}

const (
	// timerResolutionNS is added to every distance, so that distances too small to measure all count alike.
	timerResolutionNS = 250
	// An alignment wanders if its residuals are wanderRatio times as large as the changes between them.
	// That is judged only on minEndsToWander ends or more, and only for an error above minErrorToWanderNS.
	wanderRatio        = 2
	minEndsToWander    = 32
	minErrorToWanderNS = 3 * microsecond
)

// score returns the alignment with its error, scored ends, overlap and wandering filled in.
// The error is a geometric mean, which a few outliers hardly move.
func (a endTimes) score(b endTimes, f alignment) alignment {
	logOf := func(distance int64) float64 {
		return fastLog2(float64(min(stats.Abs(distance), a.spacing) + timerResolutionNS))
	}
	var residualLogs, changeLogs float64
	var previous int64
	a.visitNearest(b, f, maxScoredEnds, a.margin(), func(i, _ int, residual int64) {
		if i == f.anchor && !f.expected {
			return // A search chose the offset so that the anchor fits exactly.
		}
		residualLogs += logOf(residual)
		changeLogs += logOf(residual - previous)
		f.scoredEnds++
		previous = residual
	})
	from, _ := slices.BinarySearch(a.ends, b.first()-f.offset-a.margin())
	to, _ := slices.BinarySearch(a.ends, b.last()-f.offset+a.margin())
	f.overlap = to - from
	f.errorNS = math.Inf(1)
	if f.scoredEnds > 0 {
		f.errorNS = math.Exp2(residualLogs / float64(f.scoredEnds))
		meanChange := math.Exp2(changeLogs / float64(f.scoredEnds))
		canWander := f.scoredEnds >= minEndsToWander && f.errorNS > minErrorToWanderNS
		f.wanders = canWander && f.errorNS > wanderRatio*meanChange
	}
	return f
}

// fastLog2 returns the base-2 logarithm to within 0.05, and is several times as fast as math.Log2.
// It reads the bits of the float as a fixed-point number, and subtracts the exponent's bias less the mean error.
func fastLog2(x float64) float64 { return float64(math.Float64bits(x))/(1<<52) - 1022.957 }

const (
	// biasSamples is how many ends on each side of the anchor an expected offset is corrected by.
	biasSamples = 8
	// maxBiasNS is the largest error in an expected offset that is corrected.
	maxBiasNS = 100 * microsecond
)

// middleOfOverlap returns the index of the end in the middle of the time that both a and b cover at an offset.
func (a endTimes) middleOfOverlap(b endTimes, offset int64) int {
	return a.nearest(max(a.first(), b.first()-offset)/2 + min(a.last(), b.last()-offset)/2)
}

// scoreExpected scores an offset that there is reason to expect, after correcting a small error in it.
// It anchors the alignment in the middle of the time that both ranks cover.
func (a endTimes) scoreExpected(b endTimes, offset int64) alignment {
	f := alignment{anchor: a.middleOfOverlap(b, offset), offset: offset, expected: true}
	var residuals []int64
	a.visitNearest(b, f, biasSamples, a.margin(), func(_, _ int, residual int64) {
		residuals = append(residuals, residual)
	})
	bias := stats.Median(residuals)
	if len(residuals) >= biasSamples && stats.Abs(bias) <= min(maxBiasNS, a.margin()) {
		f.offset += bias
	}
	return a.score(b, f)
}

// A series is short if it has fewer than shortSeriesEnds ends.
const (
	shortSeriesEnds   = 16
	minOverlapOfShort = 3
	minOverlapOfLong  = 8
)

// minOverlap returns how many of a series' ends an alignment must overlap: half of a short series, and a fifth of
// a long one. Without such a limit, a few ends at one edge would always fit somewhere.
func minOverlap(ends int) int {
	if ends < shortSeriesEnds {
		return min(ends, max(minOverlapOfShort, ends/2))
	}
	return max(minOverlapOfLong, ends/5)
}

// The fingerprint of an end is the time from it to the ends that come so many positions later. A dropped record spoils
// the longer lags, but only they reach into other steps and so tell one step from another.
var (
	shortLags  = []int{1, 2, 3, 4, 5, 6, 7, 8}
	mediumLags = []int{34, 21, 13, 8, 3, 1}
	longLags   = []int{610, 377, 233, 144, 89, 55, 34, 21, 13, 8, 3, 1}
)

// search returns the scored alignments that are worth considering. It tries the first ends together, the last ends
// together, and fingerprints from so many sections of a. a must not be longer than b.
// If b is a itself, isSelf must be set, and the search then leaves out the exact alignment.
func (a endTimes) search(b endTimes, isSelf bool, sections int) (found []alignment) {
	try := func(i, j int) {
		f := alignment{anchor: i, offset: b.ends[j] - a.ends[i]}
		hasSameOffset := func(other alignment) bool { return stats.Abs(other.offset-f.offset) < microsecond }
		if isSelf && i == j || slices.ContainsFunc(found, hasSameOffset) {
			return
		}
		f = a.score(b, f)
		// One or two ends would fit a longer series anywhere.
		isLongEnough := len(a.ends) > 2 || len(b.ends) == 2
		if isLongEnough && f.overlap >= minOverlap(len(a.ends)) {
			found = append(found, f)
		}
	}
	tryFingerprint := func(i int, lags []int) {
		if j := a.findFingerprint(b, i, lags, isSelf); j >= 0 {
			try(i, j)
		}
	}
	try(0, 0)
	try(len(a.ends)-1, len(b.ends)-1)
	gaps := len(a.ends) - 1
	allSections := min(thoroughSearch, gaps)
	for n := range min(sections, allSections) {
		section := (n + allSections/2) % allSections // The middle is the most likely to be in both captures.
		from, to := section*gaps/allSections, (section+1)*gaps/allSections
		tryFingerprint(from, shortLags)
		tryFingerprint(a.endBeforeLongestGap(from, to), longLags) // A long gap is the most distinctive feature.
		tryFingerprint(from, mediumLags)
	}
	return found
}

// endBeforeLongestGap returns the index, from from until to, of the end that the longest gap follows.
func (a endTimes) endBeforeLongestGap(from, to int) int {
	best := from
	for i := from; i < to; i++ {
		if a.ends[i+1]-a.ends[i] > a.ends[best+1]-a.ends[best] {
			best = i
		}
	}
	return best
}

// findFingerprint returns the index of the end in b whose fingerprint is most like that of a's i-th end, or -1.
// Of equally good ends it takes the one whose index is nearest to i. With isSelf it never returns i.
func (a endTimes) findFingerprint(b endTimes, i int, allLags []int, isSelf bool) int {
	// A longer lag would not fit in the smallest overlap that is allowed.
	maxLag := max(len(a.ends)/5, 2)
	var lags []int
	var fingerprint []int64
	for _, lag := range allLags {
		if i+lag < len(a.ends) && lag <= maxLag {
			lags = append(lags, lag)
			fingerprint = append(fingerprint, a.ends[i+lag]-a.ends[i])
		}
	}
	if len(lags) == 0 {
		return -1
	}
	best := -1
	bestDistance := int64(math.MaxInt64)
	ends := b.ends
	for j := range len(ends) - slices.Max(lags) {
		var distance int64
		for k, lag := range lags {
			distance += min(stats.Abs(ends[j+lag]-ends[j]-fingerprint[k]), a.spacing)
			if distance > bestDistance {
				break
			}
		}
		if distance > bestDistance || isSelf && j == i {
			continue
		}
		if distance < bestDistance || stats.Abs(j-i) < stats.Abs(best-i) {
			best = j
			bestDistance = distance
		}
	}
	return best
}

// randomError returns about the error with which unrelated, random times would align with these ends.
func (a endTimes) randomError() float64 { return float64(a.spacing) / 6 }

// chanceError returns the error of the best false alignment: that of the ends with a shifted copy of themselves.
func (a endTimes) chanceError() float64 {
	smallest := a.randomError()
	for _, f := range a.search(a, true, thoroughSearch) {
		if f.scoredEnds >= minScoredEnds {
			smallest = min(smallest, f.errorNS)
		}
	}
	return smallest
}

// An expected offset needs to overlap at most enoughOverlapIfExpected ends, because it was not picked from many.
const enoughOverlapIfExpected = 32

// align returns the best alignment of a with b. It prefers expectedOffset if that is about as good as any other,
// and otherwise the one with the most overlap among those that are about as good as the best.
func (a endTimes) align(b endTimes, expectedOffset int64, chanceError float64, sections int) alignment {
	if len(a.ends) > len(b.ends) {
		f := b.align(a, -expectedOffset, chanceError, sections)
		f.anchor = a.nearest(b.ends[f.anchor] + f.offset)
		f.offset = -f.offset
		return f
	}
	expected := a.scoreExpected(b, expectedOffset)
	if expected.overlap < min(minOverlap(len(a.ends)), enoughOverlapIfExpected) {
		expected = noAlignment()
	} else if expected.errorNS <= chanceError/certainRatio {
		return expected
	}
	candidates := append(a.search(b, false, sections), expected)
	best := slices.MinFunc(candidates, func(x, y alignment) int { return cmp.Compare(x.errorNS, y.errorNS) })
	asGoodAsBest := best.errorNS * best.errorTolerance()
	if best.errorNS <= chanceError/clearRatio {
		asGoodAsBest = min(asGoodAsBest, chanceError/clearRatio)
	}
	if expected.errorNS <= asGoodAsBest {
		return expected
	}
	for _, f := range candidates {
		isAnotherOffset := stats.Abs(f.offset-best.offset) > a.margin()
		if isAnotherOffset && f.errorNS <= asGoodAsBest && f.overlap > best.overlap {
			best = f
		}
	}
	return best
}

// clockOffsetRatio is how many times smaller than chance the error must be for ClockOffset to accept an alignment.
// That function has only the times to go by, and no labels.
const clockOffsetRatio = 4

// ClockOffset takes two sorted lists of times at which the same events may have ended, each on its own clock.
// It returns how far b's clock is ahead of a's, or false unless the two lists clearly form one pattern.
func ClockOffset(a, b []int64) (offset int64, found bool) {
	if min(len(a), len(b)) < minOverlapOfLong {
		return 0, false
	}
	times := newEndTimes(a)
	chanceError := times.chanceError()
	best := times.align(newEndTimes(b), 0, chanceError, thoroughSearch)
	return best.offset, best.errorNS <= chanceError/clockOffsetRatio
}
