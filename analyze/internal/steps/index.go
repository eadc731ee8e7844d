package steps

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// Index tells which step an event of one worker belongs to, in memory that grows only with the steps.
type Index struct {
	Places []trace.StepSpan

	runs         []run  // in the timeline's order
	host, device []span // by step, until Finish sorts them by start
	from         int64
}

// run is where the timeline's events pass from one step to another.
type run struct {
	start, end, correlation int64
	step                    int32
}

type span struct {
	start, end int64
	step       int32
}

// Interval is the times from From until just before To.
type Interval struct{ From, To int64 }

// Has reports whether a time is one of them.
func (i Interval) Has(time int64) bool { return i.From <= time && time < i.To }

// Fill takes in the events that start within an interval, and their steps.
func (x *Index) Fill(t *timeline.Timeline, found Found, owned Interval) {
	x.from = owned.From
	numbers := make([]int32, len(found.Steps))
	for i := range found.Steps {
		s := &found.Steps[i]
		if !owned.Has(s.Start) &&
			!slices.ContainsFunc(s.Events, func(e int32) bool { return owned.Has(t.Events[e].Start) }) {
			continue
		}
		place, host := trace.StepSpan{
			StartNS:  s.Start,
			EndNS:    s.End,
			Requests: s.Requests,
			Tokens:   s.Tokens,
		}, span{
			start: math.MaxInt64,
			end:   math.MinInt64,
		}
		place.Partial = s.Partial
		if s.Phase != Unknown {
			place.Phase = s.Phase
		}
		if !found.Inferred {
			place.MarkNS, host.start, host.end = trace.Some(s.MarkStart), s.MarkStart, s.MarkEnd
		}
		numbers[i], x.Places, x.host = int32(
			len(x.Places),
		), append(
			x.Places,
			place,
		), append(
			x.host,
			host.overLaunches(t, s),
		)
	}
	for i := range t.Events {
		e, step := &t.Events[i], int32(timeline.None)
		if e.Step != timeline.None {
			step = numbers[e.Step]
		}
		if last := len(x.runs) - 1; owned.Has(e.Start) && (last < 0 || x.runs[last].step != step) {
			x.runs = append(x.runs, run{e.Start, e.End, e.Correlation.Or(0), step})
		}
	}
}

// Append adds the index of the next interval. A step that crosses from one to the other stays one.
func (x *Index) Append(next *Index) {
	numbers, before := make([]int32, len(next.Places)), len(x.Places)
	for i, place := range next.Places {
		same := before - 1
		for same > 0 && beginningOf(x.Places[same]) > beginningOf(place) {
			same--
		}
		if place.StartNS >= next.from || same < 0 || x.Places[same].MarkNS != place.MarkNS {
			same, x.Places, x.host = len(x.Places), append(x.Places, place), append(x.host, next.host[i])
		}
		x.Places[same].Partial = x.Places[same].Partial && place.Partial // A piece may cut what the next has whole.
		numbers[i], x.Places[same].EndNS, x.host[same].end = int32(
			same,
		), max(
			x.Places[same].EndNS,
			place.EndNS,
		), max(
			x.host[same].end,
			next.host[i].end,
		)
	}
	for _, r := range next.runs {
		if r.step != timeline.None {
			r.step = numbers[r.step]
		}
		x.runs = append(x.runs, r)
	}
}

func beginningOf(p trace.StepSpan) int64 { return p.MarkNS.Or(p.StartNS) }

// Finish makes the index ready for use.
func (x *Index) Finish() {
	for i, place := range x.Places {
		x.host[i].step, x.device = int32(i), append(x.device, span{place.StartNS, place.EndNS, int32(i)})
	}
	x.host = slices.DeleteFunc(x.host, func(s span) bool { return s.start > s.end })
	for _, spans := range [][]span{x.host, x.device} {
		slices.SortStableFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	}
}

func (s span) overLaunches(t *timeline.Timeline, step *Step) span {
	for _, i := range step.Events {
		if e := &t.Events[i]; e.Launch != timeline.None {
			s.start, s.end = min(s.start, t.Calls[e.Launch].Start), max(s.end, t.Calls[e.Launch].End)
		} else if e.OnThread {
			s.start, s.end = min(s.start, e.Start), max(s.end, e.End)
		}
	}
	return s
}

// Columns are those that an Index needs of a batch.
const Columns = trace.ColumnCorrelation | trace.ColumnThread | trace.ColumnStream

// over returns the steps that an event other than device work overlaps.
func (x *Index) over(b *trace.Batch, row int) []span {
	kind, start, spans := b.Kind[row], b.Start[row], x.host
	switch {
	case kind == trace.Request || kind == trace.Counter:
		return nil
	case kind == trace.Sync || kind != trace.Launch && kind != trace.Step && b.Stream[row].Known() && !b.Thread[row].Known():
		spans = x.device
	}
	end := start + max(b.Duration[row], 1)
	spans = spans[:sort.Search(len(spans), func(i int) bool { return spans[i].start >= end })]
	first := max(sort.Search(len(spans), func(i int) bool { return spans[i].start > start })-1, 0)
	if first < len(spans) && spans[first].end <= start {
		first++
	}
	return spans[first:]
}

// Of returns an event's step, or timeline.None. A range that spans several steps has none.
func (x *Index) Of(b *trace.Batch, row int) int32 {
	if !b.Kind[row].OnDevice() {
		if spans := x.over(b, row); len(spans) == 1 {
			return spans[0].step
		}
		return timeline.None
	}
	return x.ofDeviceWork(b.Start[row], b.Start[row]+b.Duration[row], b.Correlation[row].Or(0))
}

func (x *Index) ofDeviceWork(start, end, correlation int64) int32 {
	after := sort.Search(len(x.runs), func(i int) bool {
		r := &x.runs[i]
		return r.start > start || r.start == start && (r.end > end || r.end == end && r.correlation > correlation)
	})
	if after == 0 {
		return timeline.None
	}
	return x.runs[after-1].step
}

// InPhase reports whether an event is a part of a step of the phase, or spans one.
func (x *Index) InPhase(b *trace.Batch, row int, phase string) bool {
	if b.Kind[row].OnDevice() {
		step := x.Of(b, row)
		return step != timeline.None && x.Places[step].Phase == phase
	}
	return slices.ContainsFunc(x.over(b, row), func(s span) bool { return x.Places[s.step].Phase == phase })
}
