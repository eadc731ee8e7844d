package lanes

import (
	"math"
	"slices"
)

// Span is one event, or several short ones that have been merged. It holds no pointer, so the garbage collector never
// scans it.
type Span struct {
	Start, End int64
	// Label is an index into Layout.Labels. It is 0 for a merged span.
	Label int32
	// idleShare is the part of a merged span that lies between its events, in units of 1/idleScale.
	idleShare uint16
	Class     Class
	IsMerged  bool
}

const idleScale = math.MaxUint16

// busyNS returns the time in the span during which an event ran.
func (s *Span) busyNS() int64 { return s.busyWithin(s.End - s.Start) }

// busyWithin estimates the busy time in a piece of the span that has the given length.
func (s *Span) busyWithin(length int64) int64 {
	if s.idleShare == 0 {
		return length
	}
	return max(length-int64(float64(length)*float64(s.idleShare)/idleScale), 1)
}

// timeByClass holds nanoseconds for each class.
type timeByClass [classCount]int64

// sum returns the total time, and the class that has the most.
func (t *timeByClass) sum() (total int64, busiest Class) {
	for class, nanoseconds := range t {
		total += nanoseconds
		if nanoseconds > t[busiest] {
			busiest = Class(class)
		}
	}
	return total, busiest
}

// prefixSumStride is the number of spans between two prefix sums. Summing any range of spans then visits fewer than
// this many at either end.
const prefixSumStride = 16

// Row is a sequence of spans that do not overlap, in time order.
type Row struct {
	spans []Span
	// prefixSums[i] is the busy time of the first i*prefixSumStride spans. It is nil for a short row.
	prefixSums []timeByClass
}

// NewRow makes a row from spans that are in order of their starts. It shortens any span that the next one overlaps.
// It takes over the slice.
func NewRow(spans []Span) *Row {
	kept := spans[:0]
	for i, s := range spans {
		s.End = max(s.End, s.Start+1)
		if i+1 < len(spans) {
			s.End = min(s.End, spans[i+1].Start)
		}
		if s.End > s.Start {
			kept = append(kept, s)
		}
	}
	r := &Row{spans: kept}
	var total timeByClass
	if len(kept) > 2*prefixSumStride {
		r.prefixSums = make([]timeByClass, len(kept)/prefixSumStride+1)
		for i := range len(kept) / prefixSumStride * prefixSumStride {
			total[kept[i].Class] += kept[i].busyNS()
			if i%prefixSumStride == prefixSumStride-1 {
				r.prefixSums[i/prefixSumStride+1] = total
			}
		}
	}
	return r
}

// firstEndingAfter returns the index of the first span, from the given index on, that ends after a moment.
// It searches in growing steps, because the answer is usually near.
func (r *Row) firstEndingAfter(moment int64, from int) int {
	low, high := from, from
	for step := 1; high < len(r.spans) && r.spans[high].End <= moment; step *= 2 {
		low, high = high+1, high+step
	}
	for high = min(high, len(r.spans)); low < high; {
		if middle := int(uint(low+high) >> 1); r.spans[middle].End <= moment {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// First returns the first span that overlaps [from, to), or nil.
func (r *Row) First(from, to int64) *Span {
	if i := r.firstEndingAfter(from, 0); i < len(r.spans) && r.spans[i].Start < to {
		return &r.spans[i]
	}
	return nil
}

// Column summarizes what a row holds in one column of the screen.
type Column struct {
	BusyNS int64
	// Class is the class of Bar, or else the class that takes most of the busy time.
	Class Class
	// Bar is the event that covers the column's middle, if that event is at least a column long.
	Bar *Span
	// IsBarEdge is set if the column holds only the edge of a bar that is drawn in the next column.
	IsBarEdge bool
	// HasNoMatch is set if the column is known to hold none of the labels that are being searched for.
	HasNoMatch bool
}

// Axis maps the screen's columns to time. Column 0 begins at From, and each column lasts ColumnNS.
type Axis struct{ From, ColumnNS int64 }

// TimeAt returns the time at which a column begins. It saturates, because next to a trace that spans decades the time
// could overflow.
func (a Axis) TimeAt(column int) int64 {
	const end = 1<<62 + 1<<61
	if rough := float64(a.From) + float64(column)*float64(a.ColumnNS); rough >= end || rough <= -end {
		return int64(math.Copysign(end, rough))
	}
	return a.From + int64(column)*a.ColumnNS
}

// ColumnAt returns the column in which a moment falls. That may be negative, or far beyond the screen.
func (a Axis) ColumnAt(moment int64) int {
	const maxColumn = 1 << 30
	offset := moment - a.From
	if offset < 0 {
		offset -= a.ColumnNS - 1
	}
	return int(min(max(offset/a.ColumnNS, -maxColumn), maxColumn))
}

// Sample summarizes the row into those columns that are still empty. Its cost depends on the number of columns, and
// only on the logarithm of the row's length. matches, if it is not nil, marks the labels that are being searched for.
func (r *Row) Sample(axis Axis, columns []Column, matches []bool) {
	first := 0
	for x := 0; x < len(columns); x++ {
		if columns[x].BusyNS > 0 {
			continue
		}
		from, to := axis.TimeAt(x), axis.TimeAt(x+1)
		first = r.firstEndingAfter(from, first)
		if first == len(r.spans) {
			return
		}
		if start := r.spans[first].Start; start >= to {
			x = axis.ColumnAt(start) - 1
			continue
		}
		last := r.firstEndingAfter(to-1, first)
		if last == len(r.spans) || r.spans[last].Start >= to {
			last--
		}
		columns[x] = r.summarize(first, last, from, to, matches)
		first = last
	}
}

// summarize returns the column for the time [from, to), which overlaps the spans from index first to index last.
func (r *Row) summarize(first, last int, from, to int64, matches []bool) (c Column) {
	var times timeByClass
	width := to - from
	middle := from + width/2
	addEdgeSpan := func(s *Span) {
		times[s.Class] += s.busyWithin(min(s.End, to) - max(s.Start, from))
		if !s.IsMerged && s.End-s.Start >= width && s.Start <= middle && middle < s.End {
			c.Bar = s
		}
	}
	firstSpan := &r.spans[first]
	addEdgeSpan(firstSpan)
	if last > first {
		addEdgeSpan(&r.spans[last])
		r.addTimes(&times, first+1, last)
	} else {
		c.IsBarEdge = c.Bar == nil && !firstSpan.IsMerged && firstSpan.End-firstSpan.Start >= 2*width
	}
	c.BusyNS, c.Class = times.sum()
	if c.Bar != nil {
		c.Class = c.Bar.Class
	}
	const maxSpansSearched = 4 * prefixSumStride // Searching more would make a frame's cost depend on the events.
	if matches != nil && last-first < maxSpansSearched {
		mayMatch := func(s Span) bool { return s.IsMerged || matches[s.Label] }
		c.HasNoMatch = !slices.ContainsFunc(r.spans[first:last+1], mayMatch)
	}
	return c
}

// addTimes adds the busy times of the spans with indexes in [from, to), using the prefix sums where it can.
func (r *Row) addTimes(times *timeByClass, from, to int) {
	add := func(from, to int) {
		for i := from; i < to; i++ {
			times[r.spans[i].Class] += r.spans[i].busyNS()
		}
	}
	low := (from + prefixSumStride - 1) / prefixSumStride
	high := to / prefixSumStride
	if r.prefixSums == nil || low >= high {
		add(from, to)
		return
	}
	add(from, low*prefixSumStride)
	add(high*prefixSumStride, to)
	for class := range times {
		times[class] += r.prefixSums[high][class] - r.prefixSums[low][class]
	}
}

// SampleMean fills columns with the mean busy time of several rows. Each column gets the class that is busiest overall.
func SampleMean(rows []*Row, axis Axis, columns []Column) {
	one := make([]Column, len(columns))
	times := make([]timeByClass, len(columns))
	for _, row := range rows {
		clear(one)
		row.Sample(axis, one, nil)
		for x := range one {
			times[x][one[x].Class] += one[x].BusyNS
		}
	}
	for x := range columns {
		if total, class := times[x].sum(); total > 0 {
			columns[x] = Column{BusyNS: max(total/int64(len(rows)), 1), Class: class}
		}
	}
}
