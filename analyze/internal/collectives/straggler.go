package collectives

import (
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

const (
	// The collectives are judged in stragglerBlocks runs of equal length, and not one by one,
	// because a rank that is late for one collective tends to be late for the next.
	stragglerBlocks = 20
	// stragglerFalseAlarmRate is how often a group of equally fast ranks may be said to have a straggler.
	stragglerFalseAlarmRate = 0.01
	// A straggler must cost its peers this share of their time. Ranks on CPUs share their cores with the engine's
	// other processes, which alone made one rank cost up to 6% in recordings of vLLM and SGLang.
	minStragglerCost      = 0.01
	minStragglerCostOnCPU = 0.12
)

// isStraggler reports whether a member is the last to arrive more often than chance explains, at a cost that matters.
func (g *Group) isStraggler(member int) bool {
	minCost := minStragglerCost
	if g.members[member].DeviceType != "gpu" {
		minCost = minStragglerCostOnCPU
	}
	extraWaitOfPeers := stats.Median(without(g.WaitNS, member)) - g.WaitNS[member]
	from, to := g.MatchedTimeRange(member)
	if stats.Share(extraWaitOfPeers, to-from) < minCost {
		return false
	}
	late, blocks := g.countLateBlocks(member)
	ranks := float64(len(g.Workers))
	// The chance is multiplied by the number of ranks, because any one of them could have stood out.
	return ranks*binomialTail(late, blocks, 1/ranks) <= stragglerFalseAlarmRate
}

// countLateBlocks divides the matched collectives into runs of equal length. It returns the number of runs in which
// the member waited less than every other, and the number of all runs.
func (g *Group) countLateBlocks(member int) (late, blocks int) {
	buffer := make([]int64, len(g.Workers))
	var timeByBlock [stragglerBlocks][]int64
	for _, m := range g.matches {
		for k := range m.count() {
			block := k * stragglerBlocks / m.count()
			if timeByBlock[block] == nil {
				timeByBlock[block] = make([]int64, len(g.Workers))
			}
			for i, duration := range m.durations(k, buffer) {
				timeByBlock[block][i] += duration
			}
		}
	}
	for _, timeByMember := range timeByBlock {
		if timeByMember == nil {
			continue
		}
		blocks++
		if timeByMember[member] < slices.Min(without(timeByMember, member)) {
			late++
		}
	}
	return late, blocks
}

// binomialTail returns the probability of at least so many successes, in trials that each succeed with probability p.
func binomialTail(successes, trials int, p float64) (tail float64) {
	exactlyK := math.Pow(1-p, float64(trials))
	for k := 0; k <= trials; k++ {
		if k >= successes {
			tail += exactlyK
		}
		exactlyK *= float64(trials-k) / float64(k+1) * p / (1 - p)
	}
	return tail
}
