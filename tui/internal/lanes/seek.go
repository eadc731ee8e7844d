package lanes

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/kernelight/kernelight/trace"
)

// Search says which events Seek may return. A field with its zero value allows any event.
type Search struct {
	Workers    []int32
	Kinds      []trace.Kind
	Lane       Key
	MatchName  func(kind trace.Kind, name string) bool
	MatchTimes func(start, end int64) bool
	// From and To bound the events' starts. They must be set.
	From, To int64
	// After, if set, is the event from which to continue, in the search's direction.
	After    *trace.Event
	Backward bool
}

// errFound stops a forward scan once no later batch can hold an earlier match.
var errFound = errors.New("no later batch can hold an earlier event")

// compareEvents defines the order in which Seek steps through events: by start, and then an enclosing event first.
func compareEvents(a, b *trace.Event) int {
	return cmp.Or(
		cmp.Compare(a.Start, b.Start),
		cmp.Compare(b.Duration, a.Duration),
		cmp.Compare(a.Worker, b.Worker),
		cmp.Compare(b.Kind, a.Kind),
		cmp.Compare(a.Stream.Or(-1), b.Stream.Or(-1)),
		cmp.Compare(a.Thread.Or(-1), b.Thread.Or(-1)),
		strings.Compare(a.Name, b.Name),
	)
}

// searchColumns are the columns that matching and ordering events need.
const searchColumns = trace.ColumnName | trace.ColumnStream | trace.ColumnThread

// Seek returns the first matching event with all its columns, or the last one if Backward is set. It returns nil if
// there is none. It reads the trace and not a layout, so it also finds events that have been merged.
func Seek(ctx context.Context, reader *trace.Reader, s Search) (found *trace.Event, err error) {
	if s.Kinds == nil {
		s.Kinds = eventKinds
	}
	if s.Backward {
		if s.After != nil {
			s.To = min(s.To, s.After.Start+1)
		}
		found, err = s.findLast(ctx, reader)
	} else {
		if s.After != nil {
			s.From = max(s.From, s.After.Start)
		}
		found, err = s.findNearest(ctx, reader, searchColumns)
	}
	if found == nil || err != nil {
		return nil, err
	}
	// Read that one event again, with all its columns.
	s.Workers = []int32{found.Worker}
	s.Kinds = []trace.Kind{found.Kind}
	s.From, s.To = found.Start, found.Start+1
	return s.findNearest(ctx, reader, trace.AllColumns)
}

// findLast returns the last matching event, or nil. A scan only goes forward, so it scans ever longer ranges back
// from the end.
func (s *Search) findLast(ctx context.Context, reader *trace.Reader) (found *trace.Event, err error) {
	const growthFactor = 16
	part := *s
	length := int64(time.Millisecond)
	for part.To > s.From && found == nil && err == nil {
		part.From = part.To - min(length, part.To-s.From)
		found, err = part.findNearest(ctx, reader, searchColumns)
		part.To = part.From
		length = min(length, math.MaxInt64/growthFactor) * growthFactor
	}
	return found, err
}

// findNearest scans [From, To) once, and returns the matching event that comes first in the search's direction.
func (s *Search) findNearest(ctx context.Context, reader *trace.Reader, columns trace.Columns) (*trace.Event, error) {
	direction := 1
	if s.Backward {
		direction = -1
	}
	query := trace.Query{
		Workers: s.Workers, Kinds: s.Kinds, Columns: columns, From: trace.Some(s.From), To: trace.Some(s.To),
	}
	var nearest trace.Event
	found := false
	err := reader.Scan(ctx, query, func(b *trace.Batch) error {
		if found && !s.Backward && b.Horizon > nearest.Start {
			return errFound
		}
		nameMatches := map[nameInBatch]bool{}
		for row, start := range b.Start {
			isFarther := found && direction*cmp.Compare(start, nearest.Start) > 0
			if start < s.From || isFarther || !s.matchesRow(b, row, nameMatches) {
				continue
			}
			e := b.Event(row)
			isAhead := s.After == nil || direction*compareEvents(&e, s.After) > 0
			if isAhead && (!found || direction*compareEvents(&e, &nearest) < 0) {
				nearest = e
				found = true
			}
		}
		return nil
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	if !found {
		return nil, err
	}
	return &nearest, err
}

// nameInBatch identifies a kind and a name by the name's position in one batch's dictionary.
type nameInBatch struct {
	kind trace.Kind
	id   int32
}

// matchesRow reports whether an event has the wanted lane, times and name. nameMatches caches the result for each name.
func (s *Search) matchesRow(b *trace.Batch, row int, nameMatches map[nameInBatch]bool) bool {
	switch {
	case s.Lane != Key{} && KeyOf(b.Kind[row], b.Stream[row], b.Thread[row]) != s.Lane:
		return false
	case s.MatchTimes != nil && !s.MatchTimes(b.Start[row], b.Start[row]+max(b.Duration[row], 1)):
		return false
	case s.MatchName == nil:
		return true
	}
	key := nameInBatch{b.Kind[row], b.Name.IDs[row]}
	matches, known := nameMatches[key]
	if !known {
		matches = s.MatchName(b.Kind[row], b.Name.At(row))
		nameMatches[key] = matches
	}
	return matches
}
