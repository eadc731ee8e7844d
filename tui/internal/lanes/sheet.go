// Package lanes lays a worker's events out in rows that can be drawn in a time
// that does not depend on how many there are.
//
// A sheet is one worker over a stretch of time, and has a budget of spans. While the
// events fit it, each is a span. Beyond that, neighbours that together last no longer
// than the sheet's grain become one run, which keeps only how busy it was and with what.
// The grain grows until the budget holds, so an event longer than the grain is always
// exact, and a sheet is right to within a column wherever columns are wider than its grain.
// For a closer look the browser loads a sheet of a shorter stretch, in the same way.
package lanes

import (
	"cmp"

	"github.com/kernelight/kernelight/trace"
)

// Sort is what a lane holds. Lanes are shown in this order.
type Sort uint8

// The sorts.
const (
	Stream Sort = iota + 1
	Requests
	Thread
	PythonThread // apart from operators, since the two need not nest
	Waits
	Overhead
)

// Key identifies a lane of one worker.
type Key struct {
	Sort Sort
	ID   trace.Optional // of the stream or thread
}

// KeyOf returns the lane in which an event lies.
func KeyOf(kind trace.Kind, stream, thread trace.Optional) Key {
	switch {
	case kind.OnDevice():
		return Key{Stream, stream}
	case kind == trace.Request:
		return Key{Sort: Requests}
	case kind == trace.PythonFrame:
		return Key{PythonThread, thread}
	case kind == trace.Sync:
		return Key{Sort: Waits}
	case kind == trace.Overhead:
		return Key{Sort: Overhead}
	}
	return Key{Thread, thread}
}

// Kinds lists what the sort's lanes hold.
func (s Sort) Kinds() (kinds []trace.Kind) {
	for _, kind := range eventKinds {
		if KeyOf(kind, trace.Optional{}, trace.Optional{}).Sort == s {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

var eventKinds = []trace.Kind{
	trace.Kernel, trace.Collective, trace.Memcpy, trace.Memset, trace.Launch, trace.Operator,
	trace.PythonFrame, trace.Annotation, trace.Step, trace.Request, trace.Sync, trace.Overhead,
}

// Compare orders lanes, keeping each thread's Python frames next to its operators.
func (k Key) Compare(other Key) int {
	group := func(k Key) Sort {
		if k.Sort == PythonThread {
			return Thread
		}
		return k.Sort
	}
	return cmp.Or(
		cmp.Compare(group(k), group(other)),
		cmp.Compare(k.ID.Or(-1), other.ID.Or(-1)),
		cmp.Compare(k.Sort, other.Sort),
	)
}

// Sheet is one worker's events that overlap [From, To). It does not change.
type Sheet struct {
	From, To int64
	// Grain is the length of its longest run, or 0 if every event is a span.
	Grain int64
	// Lanes have as many rows as events overlap. Nested events get a row for each level.
	Lanes map[Key][]*Row
	// Device is all streams in one row, showing at each moment what began last.
	Device   *Row
	Counters []*Series // by name
	Labels   []Label
	Families [FamilyCount]bool // that occur
}

// Serves reports whether the sheet is enough to draw so many columns.
func (s *Sheet) Serves(axis Axis, columns int) bool {
	return s.Covers(axis, columns) && s.Grain <= axis.Width
}

// Covers reports whether the sheet spans them, however coarsely.
func (s *Sheet) Covers(axis Axis, columns int) bool {
	return s != nil && s.From <= axis.From && axis.At(columns) <= s.To
}
