package collectives

import (
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
)

// LeastSteps is how many it takes to tell fixed lateness from random.
const LeastSteps = 20

// fixedShare is nil with no waiting or too few steps.
func (g *Group) fixedShare(scaled bool) *float64 {
	var actual, remaining float64
	for _, m := range g.matches {
		all, left := m.waitingLessItsFixedPart(scaled)
		actual, remaining = actual+all, remaining+left
	}
	if actual == 0 {
		return nil
	}
	return new(max(1-remaining/actual, 0))
}

// Removable is the share of the waiting that rebalancing could remove: FixedShare, unless steps' sizes hide much of it.
func (g *Group) Removable() (share *float64, scaled bool) {
	if g.FixedShare != nil && *g.ScaledFixedShare > *g.FixedShare+0.1 {
		return g.ScaledFixedShare, true
	}
	return g.FixedShare, false
}

// position is a collective's place in its step. Steps with more or fewer collectives are of another kind, or lost a record.
type position struct{ index, of int32 }

// positions gives each matched collective its position in one lane's steps, or a zero one if too few steps have it.
func (m match) positions(reference int) []position {
	steps, rows := m.lanes[reference].steps, m.rows[reference]
	positions := make([]position, len(rows))
	counts, stepsWith := map[int32]int32{}, map[int32]int{}
	for _, step := range steps[:rows[0]] {
		counts[step]++
	}
	for k, row := range rows {
		if k > 0 {
			if before, after := m.between(k, reference); before+after > 0 {
				counts[steps[rows[k-1]]] += before
				counts[steps[row]] += after
			}
		}
		positions[k].index = counts[steps[row]]
		counts[steps[row]]++
	}
	for _, step := range steps[rows[len(rows)-1]+1:] {
		counts[step]++
	}
	delete(counts, timeline.None)
	anyKind := true
	for _, count := range counts {
		stepsWith[count]++
		anyKind = anyKind && stepsWith[count] < LeastSteps
	}
	for k, row := range rows {
		switch count := counts[steps[row]]; {
		case steps[row] == timeline.None:
		case anyKind:
			positions[k].of = 1
		case stepsWith[count] >= LeastSteps:
			positions[k].of = count
		}
	}
	return positions
}

// between counts the unmatched collectives between matches k-1 and k, in the step of the one and of the
// other. It asks the lane that has the most, so that a lost record does not shift the positions after it.
func (m match) between(k, fullest int) (before, after int32) {
	for i, rows := range m.rows {
		if rows[k]-rows[k-1] > m.rows[fullest][k]-m.rows[fullest][k-1] {
			fullest = i
		}
	}
	steps, from, to := m.lanes[fullest].steps, m.rows[fullest][k-1], m.rows[fullest][k]
	for row := from + 1; row < to; row++ {
		switch steps[row] {
		case steps[from]:
			before++
		case steps[to]:
			after++
		}
	}
	return before, after
}

// waitingLessItsFixedPart returns the waiting in the steps that can be judged, and what
// would remain of it if no rank were late on average at any position. Both are 0 for too few steps.
func (m match) waitingLessItsFixedPart(scaled bool) (actual, remaining float64) {
	// One rank defines the steps: not one that is unlike the rest in how many it found.
	inSteps := stats.Map(m.lanes, func(l *Lane) int { return len(slices.Compact(slices.Clone(l.steps))) })
	reference := slices.Index(inSteps, stats.Median(inSteps))
	l, rows := m.lanes[reference], m.rows[reference]
	positions := m.positions(reference)

	sizeOf := func(row int32) float64 {
		if scaled {
			return float64(l.stepNS[l.steps[row]] + 1)
		}
		return 1
	}
	type sums struct {
		count    int
		size     float64
		lateness []float64
	}
	byPosition, judgedSteps := map[position]*sums{}, map[int32]bool{}
	durations := make([]int64, len(m.lanes))
	for k, row := range rows {
		if positions[k].of == 0 {
			continue
		}
		s := byPosition[positions[k]]
		if s == nil {
			s = &sums{lateness: make([]float64, len(m.lanes))}
			byPosition[positions[k]] = s
		}
		longest := slices.Max(m.durations(k, durations))
		for i, d := range durations {
			s.lateness[i] += float64(longest - d)
		}
		s.count, s.size, judgedSteps[l.steps[row]] = s.count+1, s.size+sizeOf(row), true
	}
	if len(judgedSteps) < LeastSteps {
		return 0, 0
	}
	unexpected := make([]float64, len(m.lanes))
	for k, row := range rows {
		s := byPosition[positions[k]]
		if s == nil || s.count < 2 { // one sample is all mean
			continue
		}
		longest := slices.Max(m.durations(k, durations))
		for i, d := range durations {
			unexpected[i] = float64(longest-d) - s.lateness[i]*sizeOf(row)/s.size
		}
		actual += float64(stats.Sum(durations) - slices.Min(durations)*int64(len(durations)))
		remaining += slices.Max(unexpected)*float64(len(durations)) - stats.Sum(unexpected)
	}
	return actual, remaining
}
