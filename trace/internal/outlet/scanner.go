package outlet

import (
	"context"

	"github.com/kernelight/kernelight/trace"
)

// These bound how much a Scanner reads ahead.
const maxHeldEvents, maxHeldWorkers = 1 << 16, 1 << 10

// Scanner reads a trace one group of workers after another. A scan goes through the index of the whole trace, so one
// for each of thousands of small groups would take quadratic time. Small groups are read many at a time, and held.
type Scanner struct {
	reader *trace.Reader
	groups [][]int32
	kinds  []trace.Kind
	events map[int32]int // by worker

	held map[int][]*trace.Batch // by the group's place
}

// NewScanner takes the groups in the order in which they will be read, and the kinds to read, or nil for all.
func NewScanner(reader *trace.Reader, groups [][]int32, kinds []trace.Kind) *Scanner {
	s := &Scanner{reader: reader, groups: groups, kinds: kinds, events: map[int32]int{}}
	for _, extent := range reader.Extents() {
		s.events[extent.Worker] += extent.Events
	}
	return s
}

// Scan is Reader.Scan for all columns of the group at a place.
func (s *Scanner) Scan(ctx context.Context, place int, visit func(*trace.Batch) error) error {
	if _, isHeld := s.held[place]; !isHeld {
		end := s.endOfSmallGroups(place)
		if end <= place+1 {
			return s.reader.Scan(ctx, s.query(s.groups[place]), visit)
		}
		if err := s.hold(ctx, place, end); err != nil {
			return err
		}
	}
	for _, batch := range s.held[place] {
		if err := visit(batch); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *Scanner) query(workers []int32) trace.Query {
	return trace.Query{Workers: workers, Kinds: s.kinds, Columns: trace.AllColumns}
}

// endOfSmallGroups returns the place of the first group that cannot be held with those from the given one on.
func (s *Scanner) endOfSmallGroups(place int) int {
	events, workers := 0, 0
	for ; place < len(s.groups); place++ {
		for _, id := range s.groups[place] {
			events += s.events[id]
			workers++
		}
		if events > maxHeldEvents || workers > maxHeldWorkers {
			break
		}
	}
	return place
}

func (s *Scanner) hold(ctx context.Context, from, end int) error {
	s.held = map[int][]*trace.Batch{}
	places := map[int32]int{}
	var workers []int32
	for place := from; place < end; place++ {
		s.held[place], workers = nil, append(workers, s.groups[place]...)
		for _, id := range s.groups[place] {
			places[id] = place
		}
	}
	return s.reader.Scan(ctx, s.query(workers), func(batch *trace.Batch) error {
		copied := &trace.Batch{Horizon: batch.Horizon}
		for row := range batch.Len() {
			e := batch.Event(row)
			copied.Append(&e)
		}
		place := places[batch.Worker[0]]
		s.held[place] = append(s.held[place], copied)
		return nil
	})
}
