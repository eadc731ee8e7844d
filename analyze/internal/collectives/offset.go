package collectives

import (
	"time"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// ClockShifts returns what to add to workers' times so that their matched collectives end together.
// It leaves out those whose clocks already agree, as far as the collectives can tell.
func ClockShifts(groups []*Group, workers []trace.Worker) map[int32]int64 {
	shifts, clockOf := map[int32]int64{}, map[int32]int32{}
	for _, w := range workers {
		clockOf[w.ID] = timeline.HostWorker(w)
	}
	for _, g := range groups {
		for _, m := range g.matches {
			for i, lane := range m.lanes {
				first, other := m.lanes[0].worker.ID, lane.worker.ID
				kept, joined := clockOf[first], clockOf[other]
				if kept == joined || len(m.rows[0]) == 0 {
					continue
				}
				shift := shifts[first] - shifts[other] - m.lead(i)
				for id, clock := range clockOf {
					if clock == joined {
						clockOf[id], shifts[id] = kept, shifts[id]+shift
						if shifts[id] == 0 {
							delete(shifts, id)
						}
					}
				}
			}
		}
	}
	return shifts
}

// lead is how far a lane's clock is ahead of the first's, or 0 if ranks could well leave a collective that far apart.
func (m match) lead(lane int) int64 {
	const samples = 1000
	var gaps []int64
	for k := 0; k < len(m.rows[0]); k += len(m.rows[0])/samples + 1 {
		gaps = append(gaps, m.lanes[lane].ends[m.rows[lane][k]]-m.lanes[0].ends[m.rows[0][k]])
	}
	lead := stats.Median(gaps)
	scatter := stats.Median(stats.Map(gaps, func(gap int64) int64 { return stats.Abs(gap - lead) }))
	least := 50 * time.Microsecond
	if a, b := m.lanes[0].worker, m.lanes[lane].worker; a.Host != "" && a.Host == b.Host ||
		a.File != "" && a.File == b.File ||
		a.Clock != nil ||
		b.Clock != nil {
		least = 10 * time.Millisecond // they are said to share a clock
	}
	if stats.Abs(lead) <= max(8*scatter, int64(least)) {
		return 0
	}
	return lead
}
