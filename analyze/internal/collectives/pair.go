package collectives

import (
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

// pair gives each end of the seed its partner in a peer, or -1.
func pair(seed *strand, p peer) []int32 {
	if seed.sharesNumbers(p.strand) {
		return pairByNumber(seed, p.strand)
	}
	partners := slices.Repeat([]int32{-1}, len(seed.rows))
	claims := slices.Repeat([]int32{-1}, len(p.rows))
	distances := make([]int64, len(p.rows))
	var residuals []int64
	follow(
		seed.pattern.ends,
		p.pattern.ends,
		p.fit,
		judgedEnds,
		seed.spacing/4,
		func(_, _ int, residual int64) { residuals = append(residuals, stats.Abs(residual)) },
	)
	slices.Sort(residuals)
	// The lower quartile holds even if most ends are another group's.
	tolerance := min(16*stats.Percentile(residuals, 0.25)+10*microsecond, seed.spacing/2)
	oneGroup := stats.Percentile(residuals, 0.75) <= 4*tolerance
	follow(
		seed.pattern.ends,
		p.pattern.ends,
		p.fit,
		len(seed.rows),
		max(tolerance, seed.spacing/4),
		func(i, j int, residual int64) {
			// No rank can leave before the last has come, so true ends differ by less than the shorter kernel.
			distance, shorter := stats.Abs(residual), min(seed.durations[seed.rows[i]], p.durations[p.rows[j]])
			if distance > tolerance && (!oneGroup || distance > shorter/2) ||
				claims[j] >= 0 && distances[j] <= distance {
				return
			}
			if claims[j] >= 0 {
				partners[claims[j]] = -1
			}
			partners[i], claims[j], distances[j] = int32(j), int32(i), distance
		},
	)
	if seed.onHost && oneGroup {
		pairByOrderInGaps(partners)
	}
	return partners
}

// pairByOrderInGaps pairs what lies between two pairs, where both ranks have equally many collectives there.
// A rank that loses its core in a collective leaves it later than its peers, so those ends do not agree.
func pairByOrderInGaps(partners []int32) {
	previous := -1
	for i, partner := range partners {
		if partner < 0 {
			continue
		}
		if previous >= 0 && int(partner-partners[previous]) == i-previous {
			for between := previous + 1; between < i; between++ {
				partners[between] = partners[between-1] + 1
			}
		}
		previous = i
	}
}

func pairByNumber(a, b *strand) []int32 {
	partners, j := slices.Repeat([]int32{-1}, len(a.sequences)), 0
	for i, number := range a.sequences {
		for j < len(b.sequences) && b.sequences[j] < number {
			j++
		}
		if j < len(b.sequences) && b.sequences[j] == number {
			partners[i] = int32(j)
		}
	}
	return partners
}

// shared returns the first and last index that has a partner; first > last if none has.
func shared(partners []int32) (first, last int) {
	first, last = 0, len(partners)-1
	for first <= last && partners[first] < 0 {
		first++
	}
	for last > first && partners[last] < 0 {
		last--
	}
	return first, last
}

// sameCollectives keeps the peers that share with the seed what the fullest peer does. The others are in another group of the seed's.
func sameCollectives(peers []peer) []peer {
	if len(peers) == 0 {
		return nil
	}
	counts := stats.Map(peers, func(p peer) (count int) {
		for _, j := range p.partners {
			count += min(int(j)+1, 1)
		}
		return count
	})
	fullest := peers[slices.Index(counts, slices.Max(counts))].partners
	return slices.DeleteFunc(peers, func(p peer) bool {
		first, last := shared(p.partners)
		var wanted, had int
		for i := first; i <= last; i++ {
			if fullest[i] >= 0 {
				wanted, had = wanted+1, had+min(int(p.partners[i])+1, 1)
			}
		}
		return had == 0 || had*10 < wanted*6
	})
}

// leftovers returns, for each strand of a match, the collectives amid it that no other strand had.
func leftovers(seed *strand, peers []peer, lanes []*Lane) (rest []*strand) {
	const leastEnds, deepest = 8, 3
	add := func(s *strand, paired []int32) {
		var rows []int32
		first, last := shared(paired)
		for i := first; i <= last; i++ {
			if paired[i] < 0 {
				rows = append(rows, s.rows[i])
			}
		}
		if len(rows) < leastEnds || s.depth == deepest || s.sequences != nil && s.key.group != "" {
			return
		}
		rows = rows[:0]
		for i, row := range s.rows {
			if paired[i] < 0 {
				rows = append(rows, row)
			}
		}
		ends := stats.Map(rows, func(row int32) int64 { return s.Lane.ends[row] })
		rest = append(rest, &strand{s.Lane, newPattern(ends), rows, slices.Concat(s.peers, lanes), s.depth + 1})
	}
	ofSeed := slices.Repeat([]int32{-1}, len(seed.rows))
	for _, p := range peers {
		paired := slices.Repeat([]int32{-1}, len(p.rows))
		for i, j := range p.partners {
			if j >= 0 {
				paired[j], ofSeed[i] = int32(i), j
			}
		}
		add(p.strand, paired)
	}
	add(seed, ofSeed)
	return rest
}
