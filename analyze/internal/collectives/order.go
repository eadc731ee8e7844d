package collectives

// This file matches the collectives of ranks on CPUs by their order.
//
// A rank that the operating system deschedules leaves a collective milliseconds after its peers, and on a busy host
// that happens in a third of the collectives. Their end times then show little. But no rank can leave a collective
// before the last has arrived, so all ranks are in it at some moment. That holds for every pair in the true order,
// and fails for most pairs in a shifted order.

import "math"

// minPairsToProveGroup is how many collectives must overlap in order before that alone puts two workers in one group.
// It spans several steps, and independent replicas do not stay in step for so long.
const minPairsToProveGroup = 128

// pairInOrder pairs the collectives of two candidates one after the other, and returns the partner of each of the
// seed's. It returns nil unless every pair overlaps in time, so a lost record or a second group rules it out.
// roughOffset is how far the other's clock is ahead of the seed's, to within about one collective.
func pairInOrder(seed, other *candidate, roughOffset int64) []int32 {
	middle := seed.middleOfOverlap(other.endTimes, roughOffset)
	nearestShift := other.nearest(seed.ends[middle]+roughOffset) - middle
	// A rank is never a whole collective ahead of its peer, so the nearest end is the true one or its neighbor.
	for _, shift := range []int{nearestShift, nearestShift - 1, nearestShift + 1} {
		from := max(0, -shift)
		to := min(len(seed.rows), len(other.rows)-shift)
		if to-from < minOverlap(min(len(seed.rows), len(other.rows))) || !allOverlap(seed, other, from, to, shift) {
			continue
		}
		partners := noPartners(len(seed.rows))
		for i := from; i < to; i++ {
			partners[i] = int32(i + shift)
		}
		return partners
	}
	return nil
}

// allOverlap reports whether there is a clock offset, which may drift, at which each of the seed's collectives
// from one index until another overlaps the other's collective that is shift places later.
func allOverlap(seed, other *candidate, from, to, shift int) bool {
	// These bound the offsets that fit all the pairs so far.
	var lowest, highest int64 = math.MinInt64, math.MaxInt64
	for i := from; i < to; i++ {
		if i > from {
			maxDrift := (seed.ends[i] - seed.ends[i-1]) / maxDriftDivisor
			lowest -= maxDrift
			highest += maxDrift
		}
		endsApart := other.ends[i+shift] - seed.ends[i]
		lowest = max(lowest, endsApart-other.duration(i+shift))
		highest = min(highest, endsApart+seed.duration(i))
		if lowest > highest {
			return false
		}
	}
	return true
}
