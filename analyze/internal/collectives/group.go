package collectives

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Group is the workers that run collectives together. docs/analyze.md defines its fields.
type Group struct {
	Name      *string  `json:"name"`
	Workers   []int32  `json:"workers"`
	Kernels   []string `json:"kernels"`
	Matched   int      `json:"matched"`
	Unmatched int      `json:"unmatched"`
	// Incomplete is set if the group may have members that are not among Workers.
	Incomplete bool `json:"incomplete"`

	WaitShare  *float64 `json:"wait_share"`
	FixedShare *float64 `json:"fixed_share"`
	// ScaledFixedShare lets the fixed part grow with a step's length, as it does between decode and prefill.
	ScaledFixedShare *float64       `json:"scaled_fixed_share"`
	SlowestWorker    trace.Optional `json:"slowest_worker"`
	SlowestRank      trace.Optional `json:"slowest_rank"`
	// The straggler is the slowest worker, if it is late more often than chance explains and that costs its peers time.
	// An incomplete group has none, since its members may all be waiting for one that the trace lacks.
	StragglerWorker trace.Optional `json:"straggler_worker"`
	StragglerRank   trace.Optional `json:"straggler_rank"`
	// SlowestShare is the part of all waiting that was for the slowest worker.
	SlowestShare *float64 `json:"slowest_share"`
	// SteadyWaitShare is WaitShare in the median tenth of the capture.
	SteadyWaitShare *float64 `json:"steady_wait_share"`
	WaitNS          []int64  `json:"wait_ns"` // for each of Workers

	StepShare      *float64       `json:"step_share"`
	WaitNSPerStep  trace.Optional `json:"wait_ns_per_step"`
	HiddenShare    *float64       `json:"hidden_share"`
	BytesPerSecond *float64       `json:"bytes_per_second"`
	// MinBytesPerSecond takes its place where nothing is matched, since the time then includes waiting.
	MinBytesPerSecond *float64 `json:"min_bytes_per_second"`
	// Lateness says what the slowest worker did while the others waited.
	Lateness []Cause `json:"lateness"`

	members []trace.Worker
	matches []match
	// steadilyLate is set if the slowest worker passes the test for a straggler among Workers.
	steadilyLate bool
}

// SlowestIsSteadilyLate reports whether the slowest worker is a straggler among those that the trace has.
func (g *Group) SlowestIsSteadilyLate() bool { return g.steadilyLate }

// RecordedSize returns how many members the profiler says that the group has, or 0.
func (g *Group) RecordedSize() (size int) {
	for _, m := range g.matches {
		for _, l := range m.lanes {
			size = max(size, l.size)
		}
	}
	return size
}

// MarkIncomplete sets Incomplete, and withdraws the verdict on a straggler.
func (g *Group) MarkIncomplete() {
	g.Incomplete = true
	g.StragglerWorker = trace.Optional{}
	g.StragglerRank = trace.Optional{}
}

// Find matches the lanes of one part of layout.Engines. A worker whose peers are
// not in the trace gets a group with nothing matched.
func Find(ctx context.Context, lanes []*Lane) (groups []*Group, err error) {
	matches, err := matchAll(ctx, lanes)
	if err != nil {
		return nil, err
	}
	for _, m := range matches {
		m.sortByWorker()
	}
	// A group's named collectives, and those that a custom kernel runs for it, are one.
	slices.SortStableFunc(
		matches,
		func(a, b match) int { return cmp.Compare(b.lanes[0].key.group, a.lanes[0].key.group) },
	)
	type identity struct{ name, workers string }
	known := map[identity]*Group{}
	for _, m := range matches {
		name := m.lanes[0].key.group
		workers := fmt.Sprint(stats.Map(m.lanes, func(l *Lane) int32 { return l.worker.ID }))
		g := known[identity{name, workers}]
		if g == nil {
			g = newGroup(name, m.lanes)
			groups = append(groups, g)
			known[identity{name, workers}] = g
		}
		if known[identity{"", workers}] == nil { // Unnamed collectives join the first group of these workers.
			known[identity{"", workers}] = g
		}
		g.matches = append(g.matches, m)
	}
	for _, g := range groups {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		g.measure()
	}
	slices.SortStableFunc(groups, func(a, b *Group) int {
		return cmp.Or(cmp.Compare(a.Workers[0], b.Workers[0]), cmp.Compare(b.Matched, a.Matched))
	})
	return append(groups, countStrays(groups, lanes, matches)...), nil
}

func (m match) sortByWorker() {
	rows := map[*Lane][]int32{}
	for i, l := range m.lanes {
		rows[l] = m.rows[i]
	}
	slices.SortFunc(m.lanes, func(a, b *Lane) int { return cmp.Compare(a.worker.ID, b.worker.ID) })
	for i, l := range m.lanes {
		m.rows[i] = rows[l]
	}
}

func newGroup(name string, lanes []*Lane) *Group {
	g := &Group{Kernels: []string{}, WaitNS: []int64{}, Lateness: []Cause{}}
	if name != "" {
		g.Name = &name
	}
	for _, same := range stats.GroupBy(lanes, func(l *Lane) int32 { return l.worker.ID }) {
		g.Workers, g.members = append(g.Workers, same[0].worker.ID), append(g.members, same[0].worker)
	}
	return g
}

// describe sets what each rank can tell by itself. parts says how much of each lane is the group's.
func (g *Group) describe(lanes []*Lane, parts []float64) {
	var total, hidden, stepShare float64
	inSteps := map[int32]bool{}
	for i, l := range lanes {
		total, hidden = total+parts[i]*float64(l.totalNS), hidden+parts[i]*float64(l.hiddenNS)
		if l.stepShare != nil {
			stepShare, inSteps[l.worker.ID] = stepShare+parts[i]**l.stepShare, true
		}
		g.Kernels = append(g.Kernels, l.names...)
	}
	const mostNames = 16
	g.Kernels = slices.Compact(slices.Sorted(slices.Values(g.Kernels)))
	g.Kernels = g.Kernels[:min(len(g.Kernels), mostNames)]
	g.HiddenShare, g.StepShare = stats.KnownShare(hidden, total), stats.KnownShare(stepShare, float64(len(inSteps)))
}

// countStrays counts the lanes that matched nothing: against their worker's group if it has one, or else in a new one.
func countStrays(groups []*Group, lanes []*Lane, matches []match) (lone []*Group) {
	matched := map[*Lane]bool{}
	for _, m := range matches {
		for _, l := range m.lanes {
			matched[l] = true
		}
	}
	firstGroupOf := map[int32]*Group{}
	for _, g := range slices.Backward(groups) {
		for _, worker := range g.Workers {
			firstGroupOf[worker] = g
		}
	}
	var homeless []*Lane
	for _, l := range lanes {
		if matched[l] {
			continue
		}
		if g := firstGroupOf[l.worker.ID]; g != nil && l.key.group == "" {
			g.Unmatched += len(l.ends)
		} else {
			homeless = append(homeless, l)
		}
	}
	for _, same := range stats.GroupBy(homeless, func(l *Lane) string { return fmt.Sprint(layout.Stage(l.worker), l.key.group) }) {
		g := newGroup(same[0].key.group, same)
		g.describe(same, slices.Repeat([]float64{1}, len(same)))
		var bytes, nanoseconds float64
		for _, l := range same {
			g.Unmatched += len(l.ends)
			for row, size := range l.bytes {
				if size >= 0 {
					bytes, nanoseconds = bytes+float64(size), nanoseconds+float64(l.durations[row])
				}
			}
		}
		g.MinBytesPerSecond = stats.KnownShare(1e9*bytes, nanoseconds)
		lone = append(lone, g)
	}
	return lone
}

// RanOnWithout reports whether a member's peers finished collectives that it lacks, in a gap of its work
// that began at this moment. They cannot have done so without it, so the gap is in its records alone.
func (g *Group) RanOnWithout(worker int32, moment int64) bool {
	const leastLacked = 3
	member := slices.Index(g.Workers, worker)
	return member >= 0 && slices.ContainsFunc(g.matches, func(m match) bool {
		k := slices.IndexFunc(m.rows[member], func(row int32) bool { return m.lanes[member].ends[row] > moment })
		if k <= 0 {
			return false
		}
		passed := stats.Map(m.rows, func(rows []int32) int32 { return rows[k] - rows[k-1] })
		return passed[member]+leastLacked <= slices.Min(slices.Delete(slices.Clone(passed), member, member+1))
	})
}

// EachWait calls visit for each matched collective on each worker, with its index among the timeline's Exchanges.
func (g *Group) EachWait(visit func(worker, exchange int32, wait int64)) {
	durations := make([]int64, len(g.Workers))
	for _, m := range g.matches {
		for k := range m.rows[0] {
			transfer := slices.Min(m.durations(k, durations))
			for i, l := range m.lanes {
				visit(l.worker.ID, l.exchanges[m.rows[i][k]], durations[i]-transfer)
			}
		}
	}
}

func (m match) durations(k int, into []int64) []int64 {
	for i, l := range m.lanes {
		into[i] = l.durations[m.rows[i][k]]
	}
	return into
}

// unmatched counts the collectives that some of the lanes lack. One that several have counts once.
func (m match) unmatched() (count int) {
	type stray struct {
		end  int64 // on the first lane's clock
		lane int
	}
	var strays []stray
	for i, l := range m.lanes {
		k := 0
		for row, taken := range l.taken {
			for k+1 < len(m.rows[i]) && int(m.rows[i][k+1]) < row {
				k++
			}
			if !taken {
				strays = append(strays, stray{l.ends[row] - l.ends[m.rows[i][k]] + m.lanes[0].ends[m.rows[0][k]], i})
			}
		}
	}
	slices.SortFunc(strays, func(a, b stray) int { return cmp.Compare(a.end, b.end) })
	apart, countedIn := min(newPattern(m.lanes[0].ends).spacing/4, 50*microsecond), make([]int, len(m.lanes))
	for i, s := range strays {
		if i == 0 || countedIn[s.lane] == count || s.end-strays[i-1].end > apart {
			count++
		}
		countedIn[s.lane] = count
	}
	return count
}
