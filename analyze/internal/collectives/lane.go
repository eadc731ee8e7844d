// Package collectives matches each collective across the ranks that took part
// in it, and so tells transfer from waiting.
package collectives

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// key is alike on all ranks of a group: the group's name if it has one, or else the kernel's.
type key struct{ group, members, kernel string }

// Lane is one worker's collectives of one key, in order of their ends.
type Lane struct {
	worker trace.Worker
	key    key
	size   int  // of the group; 0 if unknown
	onHost bool // its collectives are host operators
	names  []string

	ends, durations []int64
	steps           []int32 // timeline.None outside whole steps
	exchanges       []int32 // in the timeline
	stepNS          []int64 // of each of the worker's steps
	sequences       []int64 // nil unless each has its own
	bytes           []int64 // nil if none is known; -1 for one that is not

	totalNS, hiddenNS int64
	stepShare         *float64
	perStep           float64 // collectives in a mean step
	taken             []bool  // by a match
}

// Lanes takes from a timeline the collectives that can be matched. It leaves out those in pointToPoint.
func Lanes(t *timeline.Timeline, found steps.Found, pointToPoint []bool) []*Lane {
	type sort struct {
		name, label int32
		stream      trace.Optional
	}
	type track struct {
		key    key
		stream trace.Optional
	}
	type run struct {
		events  []int32
		inGraph bool
	}
	bySort, byTrack := map[sort]*run{}, map[track]*run{}
	for i := range t.Events {
		e := &t.Events[i]
		if e.Exchange == timeline.None || pointToPoint[e.Exchange] {
			continue
		}
		exchange := &t.Exchanges[e.Exchange]
		s := sort{e.Name, exchange.Label, exchange.Stream}
		r, seen := bySort[s]
		if !seen {
			if k := keyOf(t.NameOf(e), t.Labels[exchange.Label]); k != nil {
				r = cmp.Or(byTrack[track{*k, s.stream}], &run{})
				byTrack[track{*k, s.stream}] = r
			}
			bySort[s] = r
		}
		if r != nil {
			r.events, r.inGraph = append(r.events, int32(i)), r.inGraph || e.InGraph
		}
	}
	tracks := slices.SortedFunc(
		maps.Keys(byTrack),
		func(a, b track) int { return cmp.Compare(byTrack[a].events[0], byTrack[b].events[0]) },
	)
	var lanes []*Lane
	whole := wholeStepsOf(found)
	compute, stepNS := computeOf(
		t,
		len(tracks) > 0,
	), stats.Map(
		found.Steps,
		func(s steps.Step) int64 { return s.Duration() },
	)
	for _, same := range stats.GroupBy(tracks, func(tr track) key { return tr.key }) {
		parts := stats.Map(same, func(tr track) []int32 { return byTrack[tr].events })
		// PyTorch gives each group a stream, but a graph runs on any.
		const mostGroups = 4
		if same[0].key.group != "" || slices.ContainsFunc(same, func(tr track) bool { return byTrack[tr].inGraph }) ||
			len(same) > mostGroups {
			parts = [][]int32{slices.Concat(parts...)}
		}
		for _, part := range parts {
			lanes = append(lanes, newLane(t, same[0].key, part, whole, compute))
			lanes[len(lanes)-1].stepNS = stepNS
		}
	}
	return lanes
}

func keyOf(name *timeline.Name, label timeline.Label) *key {
	switch {
	case kernelclass.IsRootedCollective(cmp.Or(label.Operation, strings.ToLower(name.Short))):
		return nil
	case label.Group != "" || label.Members != "":
		return &key{group: cmp.Or(label.Group, label.Members), members: label.Members}
	}
	return &key{kernel: kernelclass.CollectiveBaseName(name.Short)}
}

// wholeSteps is the steps that enter a lane's figures.
type wholeSteps struct {
	has            []bool // for each of the worker's steps
	count, totalNS int64
}

func wholeStepsOf(found steps.Found) (w wholeSteps) {
	whole := found.Whole()
	w.has = make([]bool, len(found.Steps))
	for i := range found.Steps {
		if w.count < int64(len(whole)) && whole[w.count] == &found.Steps[i] {
			w.has[i] = true
			w.count++
			w.totalNS += found.Steps[i].Duration()
		}
	}
	return w
}

func newLane(t *timeline.Timeline, k key, events []int32, whole wholeSteps, compute busyTimes) *Lane {
	slices.SortFunc(
		events,
		func(a, b int32) int { return cmp.Or(cmp.Compare(t.Events[a].End, t.Events[b].End), cmp.Compare(a, b)) },
	)
	n := len(events)
	l := &Lane{
		worker:    t.Worker,
		key:       k,
		onHost:    t.HostOnly,
		ends:      make([]int64, n),
		durations: make([]int64, n),
		steps:     make([]int32, n),
		exchanges: make([]int32, n),
		taken:     make([]bool, n),
	}
	var inStepsNS, inSteps int64
	sequenced, named := true, map[int32]bool{}
	for row, i := range events {
		e := &t.Events[i]
		exchange := &t.Exchanges[e.Exchange]
		l.ends[row], l.durations[row], l.steps[row], l.exchanges[row] = e.End, e.Duration(), timeline.None, e.Exchange
		l.totalNS, l.hiddenNS = l.totalNS+e.Duration(), l.hiddenNS+compute.within(e.Start, e.End)
		l.size = max(l.size, t.Labels[exchange.Label].Size)
		if e.Step != timeline.None && whole.has[e.Step] {
			l.steps[row], inStepsNS, inSteps = e.Step, inStepsNS+e.Duration(), inSteps+1
		}
		if !named[e.Name] {
			named[e.Name], l.names = true, append(l.names, t.NameOf(e).Short)
		}
		if exchange.Bytes.Known() {
			if l.bytes == nil {
				l.bytes = slices.Repeat([]int64{-1}, n)
			}
			l.bytes[row] = exchange.Bytes.Or(0)
		}
		sequenced = sequenced && exchange.Sequence.Known() && (row == 0 || exchange.Sequence.Or(0) > l.sequences[row-1])
		if sequenced {
			l.sequences = append(l.sequences, exchange.Sequence.Or(0))
		}
	}
	if !sequenced {
		l.sequences = nil
	}
	l.stepShare = stats.KnownShare(inStepsNS, whole.totalNS)
	l.perStep = stats.Share(inSteps, whole.count)
	return l
}

// busyTimes is disjoint intervals, with the length of all before each, and then of all.
type busyTimes struct {
	starts, before []int64
	next           int // where the last look-up ended, since they come nearly in order
}

func computeOf(t *timeline.Timeline, wanted bool) (b busyTimes) {
	each := func(interval func(start, before int64)) int64 {
		var union stats.Union
		first := true
		for i := 0; wanted && i < len(t.Events); i++ {
			if e := &t.Events[i]; t.NameOf(e).Kind == trace.Kernel {
				if first || e.Start > union.Last {
					interval(e.Start, union.Length)
				}
				first = false
				union.Add(e.Start, e.End)
			}
		}
		return union.Length
	}
	count := 0 // first, since growing lists this long would double their memory
	each(func(_, _ int64) { count++ })
	b.starts, b.before = make([]int64, 0, count), make([]int64, 0, count+1)
	total := each(func(start, before int64) { b.starts, b.before = append(b.starts, start), append(b.before, before) })
	b.before = append(b.before, total)
	return b
}

func (b *busyTimes) within(start, end int64) int64 { return b.until(end) - b.until(start) }

func (b *busyTimes) until(moment int64) int64 {
	const nearby = 4
	from, to := max(b.next-nearby, 0), min(b.next+nearby, len(b.starts))
	if from > 0 && b.starts[from] >= moment || to < len(b.starts) && b.starts[to] < moment {
		from, to = 0, len(b.starts)
	}
	next, _ := slices.BinarySearch(b.starts[from:to], moment)
	next += from
	if next == 0 {
		return 0
	}
	b.next = next
	return min(b.before[next-1]+moment-b.starts[next-1], b.before[next])
}
