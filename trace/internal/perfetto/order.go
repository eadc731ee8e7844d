package perfetto

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/kernelight/kernelight/trace"
)

// run is what remains of a batch, sorted.
type run struct {
	events []trace.Event
	order  []place
}

type place struct {
	start, duration int64
	row             int32
	inner           int8 // a launch or a kernel, which lies inside a range of the same times
}

func outerFirst(a, b place) int {
	if a.start != b.start {
		return cmp.Compare(a.start, b.start)
	}
	return cmp.Or(cmp.Compare(b.duration, a.duration), cmp.Compare(a.inner, b.inner))
}

// scanFunc visits batches as Reader.Scan does.
type scanFunc func(visit func(*trace.Batch) error) error

// inOrder visits events by start, and the outer before the inner. It holds only those that a later batch could precede.
func inOrder(ctx context.Context, scan scanFunc, visit func(*trace.Event) error) error {
	var q queue
	err := scan(func(b *trace.Batch) error {
		err := q.drain(ctx, b.Horizon, visit)
		q.add(b)
		return err
	})
	if err != nil {
		return err
	}
	return q.drain(ctx, math.MaxInt64, visit)
}

type queue []*run

func (q *queue) add(b *trace.Batch) {
	r := &run{make([]trace.Event, b.Len()), make([]place, b.Len())}
	for row, kind := range b.Kind {
		r.events[row], r.order[row] = b.Event(
			row,
		), place{
			start:    b.Start[row],
			duration: b.Duration[row],
			row:      int32(row),
		}
		if kind == trace.Launch || kind.OnDevice() {
			r.order[row].inner = 1
		}
	}
	slices.SortFunc(r.order, func(a, b place) int { return cmp.Or(outerFirst(a, b), cmp.Compare(a.row, b.row)) })
	*q = append(*q, r)
}

func (q *queue) drain(ctx context.Context, horizon int64, visit func(*trace.Event) error) error {
	for ctx.Err() == nil {
		var next *run
		for _, r := range *q {
			if len(r.order) > 0 && r.order[0].start < horizon &&
				(next == nil || outerFirst(r.order[0], next.order[0]) < 0) {
				next = r
			}
		}
		if next == nil {
			break
		}
		if err := visit(&next.events[next.order[0].row]); err != nil {
			return err
		}
		next.order = next.order[1:]
	}
	*q = slices.DeleteFunc(*q, func(r *run) bool { return len(r.order) == 0 })
	for _, r := range *q {
		r.shrink()
	}
	return ctx.Err()
}

// shrink keeps a few late events from holding their whole batch in memory.
func (r *run) shrink() {
	if 2*len(r.order) > len(r.events) {
		return
	}
	events := make([]trace.Event, len(r.order))
	r.order = slices.Clone(r.order)
	for i := range r.order {
		events[i], r.order[i].row = r.events[r.order[i].row], int32(i)
	}
	r.events = events
}
