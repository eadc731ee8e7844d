package lanes

import "math"

// Span is an event, or a run of events too short to tell apart. It holds no pointer, so the collector never scans it.
type Span struct {
	Start, End int64
	Label      int32  // in Sheet.Labels; 0 for a run
	idle       uint16 // the part of a run that lies between its events, of wholly
	Class      Class
	IsRun      bool
}

const wholly = math.MaxUint16

func (s *Span) busy() int64 { return s.busyOf(s.End - s.Start) }

func (s *Span) busyOf(length int64) int64 {
	if s.idle == 0 {
		return length
	}
	return max(length-int64(float64(length)*float64(s.idle)/wholly), 1)
}

type byClass [classCount]int64

func (t *byClass) sum() (total int64, most Class) {
	for class, nanoseconds := range t {
		total += nanoseconds
		if nanoseconds > t[most] {
			most = Class(class)
		}
	}
	return total, most
}

// stride is the most spans that a sum has to visit at either end.
const stride = 16

// Row is spans that do not overlap, in order.
type Row struct {
	spans  []Span
	before []byClass // the busy time ahead of every stride-th span
}

// NewRow takes spans in order of their starts, and cuts short any that the next overlaps.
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
	var total byClass
	if len(kept) > 2*stride {
		r.before = make([]byClass, len(kept)/stride+1)
		for i := range len(kept) / stride * stride {
			total[kept[i].Class] += kept[i].busy()
			if i%stride == stride-1 {
				r.before[i/stride+1] = total
			}
		}
	}
	return r
}

// after returns the first span from the given one on that ends after a moment. It gallops, since the answer is mostly near.
func (r *Row) after(moment int64, from int) int {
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
	if i := r.after(from, 0); i < len(r.spans) && r.spans[i].Start < to {
		return &r.spans[i]
	}
	return nil
}

// Column is what a row holds in one column of the screen.
type Column struct {
	BusyNS int64
	Class  Class // that takes most of that time
	// Bar is the event that fills the column, if one is that long.
	Bar *Span
	// IsFringe is set if it holds only the end of a bar in the next column.
	IsFringe bool
	// Unwanted is set if the column is known to hold none of the labels that were asked for.
	Unwanted bool
}

// Axis divides time into columns.
type Axis struct{ From, Width int64 }

// At returns when a column begins. Beside a run of decades, that may be beyond what can be counted.
func (a Axis) At(column int) int64 {
	const end = 1<<62 + 1<<61
	if rough := float64(a.From) + float64(column)*float64(a.Width); rough >= end || rough <= -end {
		return int64(math.Copysign(end, rough))
	}
	return a.From + int64(column)*a.Width
}

// Column returns where a moment falls, which may be far off the screen.
func (a Axis) Column(moment int64) int {
	const far = 1 << 30
	offset := moment - a.From
	if offset < 0 {
		offset -= a.Width - 1
	}
	return int(min(max(offset/a.Width, -far), far))
}

// Sample fills those columns that are still empty. Its cost follows their number,
// and only the logarithm of the row's length. wanted, if not nil, marks labels.
func (r *Row) Sample(axis Axis, columns []Column, wanted []bool) {
	first := 0
	for x := 0; x < len(columns); x++ {
		if columns[x].BusyNS > 0 {
			continue
		}
		from, to := axis.At(x), axis.At(x+1)
		first = r.after(from, first)
		if first == len(r.spans) {
			return
		}
		if start := r.spans[first].Start; start >= to {
			x = axis.Column(start) - 1
			continue
		}
		last := r.after(to-1, first)
		if last == len(r.spans) || r.spans[last].Start >= to {
			last--
		}
		columns[x], first = r.column(first, last, from, to, wanted), last
	}
}

func (r *Row) column(first, last int, from, to int64, wanted []bool) (c Column) {
	var times byClass
	for _, i := range []int{first, last}[:min(last-first+1, 2)] {
		s := &r.spans[i]
		times[s.Class] += s.busyOf(min(s.End, to) - max(s.Start, from))
		if middle := from + (to-from)/2; !s.IsRun && s.End-s.Start >= to-from && s.Start <= middle && middle < s.End {
			c.Bar = s
		}
	}
	c.IsFringe = c.Bar == nil && first == last && !r.spans[first].IsRun &&
		r.spans[first].End-r.spans[first].Start >= 2*(to-from)
	r.addBetween(&times, first+1, last)
	c.BusyNS, c.Class = times.sum()
	if c.Bar != nil {
		c.Class = c.Bar.Class
	}
	const mostSearched = 4 * stride
	c.Unwanted = wanted != nil && last-first < mostSearched
	for i := first; c.Unwanted && i <= last; i++ {
		c.Unwanted = !r.spans[i].IsRun && !wanted[r.spans[i].Label]
	}
	return c
}

func (r *Row) addBetween(times *byClass, from, to int) {
	add := func(from, to int) {
		for i := from; i < to; i++ {
			times[r.spans[i].Class] += r.spans[i].busy()
		}
	}
	low, high := (from+stride-1)/stride, to/stride
	if r.before == nil || low >= high {
		add(from, to)
		return
	}
	add(from, low*stride)
	add(high*stride, to)
	for class := range times {
		times[class] += r.before[high][class] - r.before[low][class]
	}
}

// Blend fills columns with the mean of several rows, each in the class of the busiest.
func Blend(rows []*Row, axis Axis, columns []Column) {
	one, times := make([]Column, len(columns)), make([]byClass, len(columns))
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
