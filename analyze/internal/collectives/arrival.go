package collectives

import (
	"iter"
	"slices"
)

// Arrival is one worker's kernel in a matched collective. It waited first, and the rest is transfer.
type Arrival struct {
	Worker                 int32
	StartNS, EndNS, WaitNS int64
}

// Arrivals yields each matched collective, in a slice that it reuses.
func (g *Group) Arrivals() iter.Seq[[]Arrival] {
	return func(yield func([]Arrival) bool) {
		var arrivals []Arrival
		for _, m := range g.matches {
			for k := range m.rows[0] {
				arrivals = m.arrivals(k, arrivals[:0])
				if !yield(arrivals) {
					return
				}
			}
		}
	}
}

// Partners returns the matched collective of which one worker's kernel is a part, or nil.
func (g *Group) Partners(worker int32, start, end int64) []Arrival {
	for _, m := range g.matches {
		for i, l := range m.lanes {
			if l.worker.ID != worker {
				continue
			}
			for row, _ := slices.BinarySearch(l.ends, end); row < len(l.ends) && l.ends[row] == end; row++ {
				if k := slices.Index(m.rows[i], int32(row)); k >= 0 && l.durations[row] == end-start {
					return m.arrivals(k, nil)
				}
			}
		}
	}
	return nil
}

func (m match) arrivals(k int, into []Arrival) []Arrival {
	transfer := m.lanes[0].durations[m.rows[0][k]]
	for i, l := range m.lanes {
		end, duration := l.ends[m.rows[i][k]], l.durations[m.rows[i][k]]
		into, transfer = append(into, Arrival{l.worker.ID, end - duration, end, duration}), min(transfer, duration)
	}
	for i := range into {
		into[i].WaitNS -= transfer
	}
	return into
}
