package collectives

import (
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

const tenths = 10

func (g *Group) measure() {
	g.WaitNS = make([]int64, len(g.Workers))
	waitedFor, durations := make([]int64, len(g.Workers)), make([]int64, len(g.Workers))
	var waits, totals [tenths]int64
	var bytes, sizedNS, waitPerStep float64
	var lanes []*Lane
	var parts []float64
	for _, m := range g.matches {
		count, waitBefore := len(m.rows[0]), stats.Sum(waits[:])
		for k := range count {
			transfer, total := slices.Min(m.durations(k, durations)), stats.Sum(durations)
			wait := total - transfer*int64(len(durations))
			for i, d := range durations {
				g.WaitNS[i] += d - transfer
			}
			waitedFor[slices.Index(durations, transfer)] += wait
			waits[k*tenths/count] += wait
			totals[k*tenths/count] += total
			if sizes := m.lanes[0].bytes; sizes != nil && sizes[m.rows[0][k]] >= 0 {
				bytes, sizedNS = bytes+float64(sizes[m.rows[0][k]]), sizedNS+float64(transfer)
			}
		}
		for i, l := range m.lanes {
			part := m.partOf(i)
			lanes, parts = append(lanes, l), append(parts, part)
			waitPerStep += part * l.perStep * stats.Share(
				stats.Sum(waits[:])-waitBefore,
				int64(count*len(m.lanes)*len(m.lanes)),
			)
		}
		g.Matched += count
		if m.first {
			g.Unmatched += m.unmatched()
		}
	}
	g.describe(lanes, parts)
	wait := stats.Sum(waits[:])
	g.WaitShare, g.BytesPerSecond = stats.KnownShare(wait, stats.Sum(totals[:])), stats.KnownShare(1e9*bytes, sizedNS)
	if g.StepShare != nil {
		g.WaitNSPerStep = trace.Some(int64(waitPerStep))
	}
	g.FixedShare, g.ScaledFixedShare = g.fixedShare(false), g.fixedShare(true)
	if wait > 0 {
		slowest := slices.Index(g.WaitNS, slices.Min(g.WaitNS))
		g.SlowestWorker, g.SlowestRank = trace.Some(int64(g.Workers[slowest])), g.members[slowest].Rank
		g.SlowestShare = stats.KnownShare(waitedFor[slowest], wait)
		g.steadilyLate = g.isStraggler(slowest)
		if g.steadilyLate {
			g.StragglerWorker, g.StragglerRank = g.SlowestWorker, g.SlowestRank
		}
	}
	if g.Matched >= 2*tenths {
		var shares []float64
		for i, total := range totals {
			shares = append(shares, stats.Share(waits[i], total))
		}
		g.SteadyWaitShare = new(stats.Median(shares))
	}
}

// partOf is the share of a lane's matched time that is this match's. It is 1 unless the lane serves several groups.
func (m match) partOf(lane int) float64 {
	l := m.lanes[lane]
	var own, all int64
	for _, row := range m.rows[lane] {
		own += l.durations[row]
	}
	for row, taken := range l.taken {
		if taken {
			all += l.durations[row]
		}
	}
	return stats.Share(own, all)
}
