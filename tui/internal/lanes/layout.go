// Package lanes lays out a worker's events in rows, which can be drawn in a time that does not depend on how many
// events there are. It also searches and measures ranges of a trace for the timeline.
//
// A Layout covers one worker over a range of time, and has a limit on its number of spans. While the events fit the
// limit, each is one span. Beyond that, neighbours that together last no longer than the layout's resolution are merged
// into one span, which keeps only how busy it was and with what class of work. The resolution grows until the limit is
// met. So an event longer than the resolution is always exact, and a layout is correct to within a column wherever the
// columns are wider than its resolution. For a closer look, the browser loads a layout of a shorter range.
package lanes

import (
	"cmp"

	"github.com/kernelight/kernelight/trace"
)

// Type says what a lane holds. Lanes are shown in the order of their types.
type Type uint8

// These are the types of lane.
const (
	Stream Type = iota + 1
	Requests
	Thread
	PythonThread // Python frames have their own lane, because they need not nest with operators.
	Syncs
	Overhead
)

// Key identifies a lane of one worker.
type Key struct {
	Type Type
	ID   trace.Optional // It is the number of the stream or the thread.
}

// KeyOf returns the lane in which an event lies.
func KeyOf(kind trace.Kind, stream, thread trace.Optional) Key {
	switch {
	case kind.OnDevice():
		return Key{Stream, stream}
	case kind == trace.Request:
		return Key{Type: Requests}
	case kind == trace.PythonFrame:
		return Key{PythonThread, thread}
	case kind == trace.Sync:
		return Key{Type: Syncs}
	case kind == trace.Overhead:
		return Key{Type: Overhead}
	}
	return Key{Thread, thread}
}

// Kinds returns the kinds of event that lanes of this type hold.
func (s Type) Kinds() (kinds []trace.Kind) {
	for _, kind := range eventKinds {
		if KeyOf(kind, trace.Optional{}, trace.Optional{}).Type == s {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// eventKinds lists every kind of event but counter samples.
var eventKinds = []trace.Kind{
	trace.Kernel, trace.Collective, trace.Memcpy, trace.Memset, trace.Launch, trace.Operator,
	trace.PythonFrame, trace.Annotation, trace.Step, trace.Request, trace.Sync, trace.Overhead,
}

// Compare orders lanes, keeping each thread's Python frames next to its operators.
func (k Key) Compare(other Key) int {
	group := func(k Key) Type {
		if k.Type == PythonThread {
			return Thread
		}
		return k.Type
	}
	return cmp.Or(cmp.Compare(group(k), group(other)), cmp.Compare(k.ID.Or(-1), other.ID.Or(-1)),
		cmp.Compare(k.Type, other.Type))
}

// Layout holds one worker's events that overlap [From, To), ready to be drawn. It never changes once it is built.
type Layout struct {
	From, To int64
	// Resolution is the longest that a merged span can be, in nanoseconds. It is 0 if every event is its own span.
	Resolution int64
	// Lanes holds each lane's rows. Events that overlap or nest get separate rows.
	Lanes map[Key][]*Row
	// Device is all the streams in one row. At each moment it shows the event that began last.
	Device *Row
	// Counters is sorted by name.
	Counters []*Series
	// Labels is indexed by Span.Label.
	Labels []Label
	// HasFamily says which kernel families occur.
	HasFamily [FamilyCount]bool
}

// IsExactFor reports whether the layout covers so many columns of an axis, and is correct to within a column.
func (l *Layout) IsExactFor(axis Axis, columns int) bool {
	return l.Covers(axis, columns) && l.Resolution <= axis.ColumnNS
}

// Covers reports whether the layout's range includes so many columns of an axis. A nil layout covers nothing.
func (l *Layout) Covers(axis Axis, columns int) bool {
	return l != nil && l.From <= axis.From && axis.TimeAt(columns) <= l.To
}
