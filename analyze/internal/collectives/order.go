package collectives

// This file matches the collectives of ranks on CPUs by their order.
//
// A rank that the operating system deschedules leaves a collective milliseconds after its peers, and on a busy host
// that can happen in a third of the collectives. End times then cannot tell which collectives are the same.
// But no rank can leave a collective before the last has arrived, so the same collective overlaps in time on all ranks.
// If two ranks' collectives are paired correctly, every pair overlaps. If the pairing is off by one, most pairs do not.

import "math"

// minPairsToProveGroup is how many collectives must overlap in order before that alone puts two workers in one group.
// So many span several steps, and independent replicas do not keep the same timing for that long.
const minPairsToProveGroup = 128

// pairInOrder returns, for each of the seed's collectives, the index of the same collective in the other candidate,
// or noPartner. It assumes that both ran the same collectives in the same order. It returns nil if some pair
// then does not overlap in time, as happens if a record is missing or some collectives belong to another group.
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

// allOverlap pairs the seed's collective i with the other's collective i+shift, for each i in [from, to).
// It reports whether some clock offset, which may drift, makes every pair overlap in time.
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
