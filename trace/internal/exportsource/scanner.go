package exportsource

import (
	"context"

	"github.com/kernelight/kernelight/trace"
)

// These bound how much a GroupScanner reads ahead.
const maxBufferedEvents, maxBufferedWorkers = 1 << 16, 1 << 10

// GroupScanner reads a trace one group of workers after another. Each scan goes through the index of the whole trace,
// so a scan for each of thousands of small groups would take quadratic time. It therefore reads small groups many at
// a time, and buffers their events.
type GroupScanner struct {
	reader         *trace.Reader
	groups         [][]int32
	kinds          []trace.Kind
	eventsByWorker map[int32]int

	// buffered holds the batches of the groups that were read ahead, by the group's index.
	buffered map[int][]*trace.Batch
}

// NewGroupScanner takes the groups in the order in which they will be read, and the kinds to read, or nil for all.
func NewGroupScanner(reader *trace.Reader, groups [][]int32, kinds []trace.Kind) *GroupScanner {
	s := &GroupScanner{reader: reader, groups: groups, kinds: kinds, eventsByWorker: map[int32]int{}}
	for _, extent := range reader.Extents() {
		s.eventsByWorker[extent.Worker] += extent.Events
	}
	return s
}

// Scan is Reader.Scan for all columns of the group with an index.
func (s *GroupScanner) Scan(ctx context.Context, group int, visit func(*trace.Batch) error) error {
	if _, isBuffered := s.buffered[group]; !isBuffered {
		end := s.endOfSmallGroups(group)
		if end <= group+1 {
			return s.reader.Scan(ctx, s.query(s.groups[group]), visit)
		}
		if err := s.readAhead(ctx, group, end); err != nil {
			return err
		}
	}
	for _, batch := range s.buffered[group] {
		if err := visit(batch); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *GroupScanner) query(workers []int32) trace.Query {
	return trace.Query{Workers: workers, Kinds: s.kinds, Columns: trace.AllColumns}
}

// endOfSmallGroups returns the largest end for which the groups [first, end) fit in the buffer together.
func (s *GroupScanner) endOfSmallGroups(first int) (end int) {
	events, workers := 0, 0
	for end = first; end < len(s.groups); end++ {
		for _, id := range s.groups[end] {
			events += s.eventsByWorker[id]
			workers++
		}
		if events > maxBufferedEvents || workers > maxBufferedWorkers {
			break
		}
	}
	return end
}

// readAhead replaces the buffer with the events of the groups [first, end), in one scan.
func (s *GroupScanner) readAhead(ctx context.Context, first, end int) error {
	s.buffered = map[int][]*trace.Batch{}
	groupOf := map[int32]int{}
	var workers []int32
	for group := first; group < end; group++ {
		s.buffered[group] = nil
		workers = append(workers, s.groups[group]...)
		for _, id := range s.groups[group] {
			groupOf[id] = group
		}
	}
	return s.reader.Scan(ctx, s.query(workers), func(batch *trace.Batch) error {
		copied := &trace.Batch{Horizon: batch.Horizon}
		for row := range batch.Len() {
			e := batch.Event(row)
			copied.Append(&e)
		}
		group := groupOf[batch.Worker[0]]
		s.buffered[group] = append(s.buffered[group], copied)
		return nil
	})
}
