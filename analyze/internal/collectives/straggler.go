package collectives

import (
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

const (
	// The collectives are judged in blocks, since a rank that is late for one tends to be late for the next.
	stragglerBlocks = 20
	// stragglerChance is how seldom equal ranks may give a straggler.
	stragglerChance = 0.01
	// A straggler must cost its peers this share of their time. Ranks on CPUs share their cores with the
	// engine's other processes, which alone made one of them cost up to 6% in recordings of vLLM and SGLang.
	leastStragglerCost      = 0.01
	leastStragglerCostOnCPU = 0.12
)

// isStraggler reports whether a member is the one that waits least more often than chance explains, at a cost that matters.
func (g *Group) isStraggler(member int) bool {
	leastCost := leastStragglerCost
	if g.members[member].DeviceType != "gpu" {
		leastCost = leastStragglerCostOnCPU
	}
	peers := slices.Delete(slices.Clone(g.WaitNS), member, member+1)
	from, to := g.Window(member)
	if stats.Share(stats.Median(peers)-g.WaitNS[member], to-from) < leastCost {
		return false
	}
	late, blocks := g.blocksLate(member)
	ranks := float64(len(g.Workers))
	return ranks*binomialTail(late, blocks, 1/ranks) <= stragglerChance // Any of the ranks could have stood out.
}

// blocksLate cuts the matched collectives into runs of equal length, and counts those in which the member waited least.
func (g *Group) blocksLate(member int) (late, blocks int) {
	durations := make([]int64, len(g.Workers))
	var totals [stragglerBlocks][]int64
	for _, m := range g.matches {
		count := len(m.rows[0])
		for k := range count {
			block := &totals[k*stragglerBlocks/count]
			if *block == nil {
				*block = make([]int64, len(g.Workers))
			}
			for i, duration := range m.durations(k, durations) {
				(*block)[i] += duration
			}
		}
	}
	for _, block := range totals {
		if block == nil {
			continue
		}
		blocks++
		if block[member] < slices.Min(slices.Delete(slices.Clone(block), member, member+1)) {
			late++
		}
	}
	return late, blocks
}

// binomialTail returns the chance of at least so many successes in the trials.
func binomialTail(successes, trials int, chance float64) (tail float64) {
	term := math.Pow(1-chance, float64(trials)) // the chance of exactly k, from 0 up
	for k := 0; k <= trials; k++ {
		if k >= successes {
			tail += term
		}
		term *= float64(trials-k) / float64(k+1) * chance / (1 - chance)
	}
	return tail
}
