package collectives

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/parallel"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Cause is something on which the slowest worker spent longer than a typical peer, over the same collectives.
type Cause struct {
	// Kernel is nil for time in which the device had nothing to do.
	Kernel *string `json:"kernel"`
	Family *string `json:"family"`
	NS     int64   `json:"ns"`
	PeerNS int64   `json:"peer_ns"`
	Share  float64 `json:"share"` // of all that it spent longer on
}

// maxRereads is for how many groups one worker's kernels are read again. A real rank is in a handful
// of groups, and without a bound the time would grow with the square of their number.
const maxRereads = 16

// Explain sets the groups' Lateness. Where a worker is in too many, those with the most waiting come first.
func Explain(ctx context.Context, groups []*Group, source *timeline.Source) error {
	byWaiting := slices.SortedStableFunc(slices.Values(groups), func(a, b *Group) int {
		return cmp.Compare(stats.Sum(b.WaitNS), stats.Sum(a.WaitNS))
	})
	rereads := map[int32]int{}
	var chosen []*Group
	for _, g := range byWaiting {
		if !g.SlowestWorker.Known() {
			continue
		}
		slowest, typical := g.slowestAndTypical()
		late, peer := g.Workers[slowest], g.Workers[typical]
		if max(rereads[late], rereads[peer]) < maxRereads {
			rereads[late]++
			rereads[peer]++
			chosen = append(chosen, g)
		}
	}
	_, err := parallel.Map(ctx, chosen, func(ctx context.Context, g *Group) (any, error) {
		return nil, g.explain(ctx, source)
	})
	return err
}

// slowestAndTypical returns the members that waited least, and as long as the median.
func (g *Group) slowestAndTypical() (slowest, typical int) {
	byWait := slices.Sorted(slices.Values(g.WaitNS))
	typical = len(g.WaitNS) - 1
	for g.WaitNS[typical] != byWait[len(byWait)/2] {
		typical--
	}
	return slices.Index(g.Workers, int32(g.SlowestWorker.Or(0))), typical
}

// explain sets Lateness, by reading two workers' kernels again.
func (g *Group) explain(ctx context.Context, source *timeline.Source) error {
	slowest, typical := g.slowestAndTypical()
	late, err := g.spending(ctx, source, slowest)
	if err != nil {
		return err
	}
	peer, err := g.spending(ctx, source, typical)
	if err != nil {
		return err
	}
	var excess int64
	for name, nanoseconds := range late {
		if nanoseconds <= peer[name] {
			continue
		}
		cause := Cause{NS: nanoseconds, PeerNS: peer[name]}
		if name != (spentOn{}) {
			cause.Kernel, cause.Family = new(name.kernel), new(name.family.String())
		}
		g.Lateness, excess = append(g.Lateness, cause), excess+nanoseconds-peer[name]
	}
	for i, cause := range g.Lateness {
		g.Lateness[i].Share = stats.Share(cause.NS-cause.PeerNS, excess)
	}
	const leastShare, mostNamed = 0.1, 3
	slices.SortFunc(
		g.Lateness,
		func(a, b Cause) int { return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(b.NS, a.NS)) },
	)
	named := slices.IndexFunc(append(g.Lateness, Cause{}), func(c Cause) bool { return c.Share < leastShare })
	g.Lateness = g.Lateness[:min(max(named, 1), mostNamed, len(g.Lateness))]
	return nil
}

// spentOn is a kernel, or as its zero value idleness.
type spentOn struct {
	kernel string
	family kernelclass.Family
}

// Window returns, on one member's clock, when the first rank came to the first matched collective, and the end of the last.
func (g *Group) Window(member int) (from, to int64) {
	from, to = math.MaxInt64, math.MinInt64
	for _, m := range g.matches {
		ends, rows := m.lanes[member].ends, m.rows[member]
		from = min(from, ends[rows[0]]-slices.Max(m.durations(0, make([]int64, len(m.lanes)))))
		to = max(to, ends[rows[len(rows)-1]])
	}
	return from, to
}

func (g *Group) spending(ctx context.Context, source *timeline.Source, member int) (map[spentOn]int64, error) {
	if source.HostOnly() {
		return g.spendingOnHost(ctx, source, member)
	}
	from, to := g.Window(member)
	spent := map[spentOn]int64{}
	var starts, ends []int64
	query := trace.Query{
		Workers: g.Workers[member : member+1],
		Kinds:   timeline.DeviceKinds,
		Columns: trace.ColumnName,
		From:    trace.Some(from),
		To:      trace.Some(to),
	}
	err := source.Reader.Scan(ctx, query, func(b *trace.Batch) error {
		if source.Classifier != nil {
			b.MarkCollectives(source.Classifier.IsCollective)
		}
		byName, kinds := make([]int64, len(b.Name.Values)), make([]trace.Kind, len(b.Name.Values))
		for row, kind := range b.Kind {
			start, end := max(b.Start[row], from), min(b.Start[row]+b.Duration[row], to)
			starts, ends = append(starts, start), append(ends, end)
			if kind != trace.Collective {
				byName[b.Name.IDs[row]] += end - start
				kinds[b.Name.IDs[row]] = kind
			}
		}
		for id, nanoseconds := range byName {
			if nanoseconds > 0 {
				name := source.Describe(kinds[id], b.Name.Values[id])
				spent[spentOn{cmp.Or(name.Short, "(unnamed)"), name.Family}] += nanoseconds
			}
		}
		return nil
	})
	// Sorted apart, starts and ends still cover the same time.
	slices.Sort(starts)
	slices.Sort(ends)
	var busy stats.Union
	for i, start := range starts {
		busy.Add(start, ends[i])
	}
	spent[spentOn{}] = to - from - busy.Length
	return spent, err
}

// spendingOnHost is spending for a trace whose work is host operators.
func (g *Group) spendingOnHost(ctx context.Context, source *timeline.Source, member int) (map[spentOn]int64, error) {
	t, err := source.Load(ctx, g.members[member], nil)
	if err != nil {
		return nil, err
	}
	defer source.Release(t)
	from, to := g.Window(member)
	spent := map[spentOn]int64{}
	var busy stats.Union
	for i := range t.Events {
		e := &t.Events[i]
		start, end := max(e.Start, from), min(e.End, to)
		if start >= end {
			continue
		}
		busy.Add(start, end)
		if name := t.NameOf(e); name.Kind != trace.Collective {
			spent[spentOn{name.Short, name.Family}] += end - start
		}
	}
	spent[spentOn{}] = to - from - busy.Length
	return spent, nil
}
