package lanes

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strings"

	"github.com/kernelight/kernelight/trace"
)

// Search chooses events for Seek. Its zero fields mean any.
type Search struct {
	Workers []int32
	Kinds   []trace.Kind
	Lane    Key
	Name    func(kind trace.Kind, name string) bool
	// Times, if set, chooses by start and end.
	Times func(start, end int64) bool
	// From and To bound the events' starts, and must be set.
	From, To int64
	// Beyond, if set, is the event to go on from.
	Beyond   *trace.Event
	Backward bool
}

var errSettled = errors.New("no later batch can hold an earlier event")

// inOrder is the order in which Seek steps through events.
func inOrder(a, b *trace.Event) int {
	return cmp.Or(
		cmp.Compare(
			a.Start,
			b.Start,
		),
		cmp.Compare(b.Duration, a.Duration),
		cmp.Compare(a.Worker, b.Worker),
		cmp.Compare(b.Kind, a.Kind),
		cmp.Compare(
			a.Stream.Or(-1),
			b.Stream.Or(-1),
		),
		cmp.Compare(a.Thread.Or(-1), b.Thread.Or(-1)),
		strings.Compare(a.Name, b.Name),
	)
}

// Seek returns the first chosen event with all its columns, or the last if Backward. It is nil if there is none.
// It reads the trace and not a sheet, so it finds what a run hides.
func Seek(ctx context.Context, reader *trace.Reader, s Search) (found *trace.Event, err error) {
	if s.Kinds == nil {
		s.Kinds = eventKinds
	}
	if s.Beyond != nil && s.Backward {
		s.To = min(s.To, s.Beyond.Start+1)
	} else if s.Beyond != nil {
		s.From = max(s.From, s.Beyond.Start)
	}
	if !s.Backward {
		found, err = s.scan(ctx, reader, trace.ColumnName|trace.ColumnStream|trace.ColumnThread)
	}
	// A scan only goes forward, so going back takes ever longer stretches.
	for first, reach := s.From, int64(1e6); s.Backward && s.To > first && found == nil && err == nil; reach = min(reach, math.MaxInt64/16) * 16 {
		s.From = s.To - min(reach, s.To-first)
		found, err = s.scan(ctx, reader, trace.ColumnName|trace.ColumnStream|trace.ColumnThread)
		s.To = s.From
	}
	if found == nil || err != nil {
		return nil, err
	}
	s.Workers, s.Kinds, s.From, s.To = []int32{found.Worker}, []trace.Kind{found.Kind}, found.Start, found.Start+1
	return s.scan(ctx, reader, trace.AllColumns)
}

func (s *Search) scan(
	ctx context.Context,
	reader *trace.Reader,
	columns trace.Columns,
) (found *trace.Event, err error) {
	direction := 1
	if s.Backward {
		direction = -1
	}
	query := trace.Query{
		Workers: s.Workers,
		Kinds:   s.Kinds,
		Columns: columns,
		From:    trace.Some(s.From),
		To:      trace.Some(s.To),
	}
	err = reader.Scan(ctx, query, func(b *trace.Batch) error {
		if found != nil && !s.Backward && b.Horizon > found.Start {
			return errSettled
		}
		named := map[[2]int32]bool{}
		for row, start := range b.Start {
			if start < s.From || found != nil && direction*cmp.Compare(start, found.Start) > 0 ||
				!s.chooses(b, row, named) {
				continue
			}
			e := b.Event(row)
			if (s.Beyond == nil || direction*inOrder(&e, s.Beyond) > 0) &&
				(found == nil || direction*inOrder(&e, found) < 0) {
				if found == nil {
					found = new(trace.Event)
				}
				*found = e
			}
		}
		return nil
	})
	if errors.Is(err, errSettled) {
		err = nil
	}
	return found, err
}

func (s *Search) chooses(b *trace.Batch, row int, named map[[2]int32]bool) bool {
	switch {
	case s.Lane != Key{} && KeyOf(b.Kind[row], b.Stream[row], b.Thread[row]) != s.Lane:
		return false
	case s.Times != nil && !s.Times(b.Start[row], b.Start[row]+max(b.Duration[row], 1)):
		return false
	case s.Name == nil:
		return true
	}
	key := [2]int32{int32(b.Kind[row]), b.Name.IDs[row]}
	chosen, known := named[key]
	if !known {
		chosen = s.Name(b.Kind[row], b.Name.At(row))
		named[key] = chosen
	}
	return chosen
}
