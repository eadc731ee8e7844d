// Package origin traces device work back to the host code that started it.
//
// Work is joined to its launch by correlation, never by time: a GPU can run
// wholly after the step that fed it has ended. The launch's place on its thread
// then gives the operators, the Python stack and the step.
package origin

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// Origin is where on the host a piece of device work came from.
type Origin struct {
	Known             bool // false if the trace lacks the launch
	InStep            bool
	Phase             Name // 0 if the step does not say
	Python, Operators Path
}

type launch struct {
	correlation int64
	origin      int32
}

// Origins is where each event of a timeline came from.
type Origins struct {
	Distinct []Origin
	OfEvent  []int32 // in Distinct
	ids      map[Origin]int32
}

func (o *Origins) number(origin Origin) int32 {
	id, seen := o.ids[origin]
	if !seen {
		id, o.Distinct = int32(len(o.Distinct)), append(o.Distinct, origin)
		o.ids[origin] = id
	}
	return id
}

// Of finds the origins of a worker's device work.
func Of(ctx context.Context, reader *trace.Reader, t *timeline.Timeline, tree *Tree) (*Origins, error) {
	o := &Origins{Distinct: []Origin{{}}, OfEvent: make([]int32, len(t.Events)), ids: map[Origin]int32{{}: 0}}
	if len(t.Events) == 0 {
		return o, nil
	}
	var launches []launch
	err := sweepHost(ctx, reader, t, tree, func(s *sweep, e span) {
		if e.kind.OnDevice() && e.worker == t.Worker.ID { // it ran on the thread itself
			o.placeOnThread(t, e, o.number(s.origin(e)))
		} else if e.kind == trace.Launch && e.correlation.Known() {
			launches = append(launches, launch{e.correlation.Or(0), o.number(s.origin(e))})
		}
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(launches, func(a, b launch) int { return cmp.Compare(a.correlation, b.correlation) })

	unplaced := map[trace.Optional]int32{}
	for i := range t.Events {
		e := &t.Events[i]
		switch {
		case e.OnThread:
			continue
		case e.Launch == timeline.None:
		case i > 0 && t.Events[i-1].Launch == e.Launch:
			o.OfEvent[i] = o.OfEvent[i-1]
		default:
			if at, found := slices.BinarySearchFunc(
				launches,
				e.Correlation.Or(0),
				func(l launch, wanted int64) int { return cmp.Compare(l.correlation, wanted) },
			); found {
				o.OfEvent[i] = launches[at].origin
			}
		}
		if o.lacksOperator(t, i) {
			unplaced[e.Operator] = 0
		}
	}
	if len(unplaced) > 0 {
		err = o.placeByOperatorID(ctx, reader, t, tree, unplaced)
	}
	return o, err
}

func (o *Origins) placeOnThread(t *timeline.Timeline, e span, origin int32) {
	for i := sort.Search(len(t.Events), func(i int) bool { return t.Events[i].Start >= e.start }); i < len(t.Events) && t.Events[i].Start == e.start; i++ {
		if t.Events[i].OnThread && t.Events[i].Duration() == e.duration && o.OfEvent[i] == 0 {
			o.OfEvent[i] = origin
			return
		}
	}
}

// lacksOperator is true of work that no operator enclosed, though it carries an operator's id.
func (o *Origins) lacksOperator(t *timeline.Timeline, i int) bool {
	return t.Events[i].Operator.Known() && !t.Events[i].OnThread && o.Distinct[o.OfEvent[i]].Operators == 0
}

// placeByOperatorID serves when the launch is missing, or has a thread id of
// another sort than the operators have. It is rare, so it may sweep again.
func (o *Origins) placeByOperatorID(
	ctx context.Context,
	reader *trace.Reader,
	t *timeline.Timeline,
	tree *Tree,
	origins map[trace.Optional]int32,
) error {
	err := sweepHost(ctx, reader, t, tree, func(s *sweep, e span) {
		if origin, wanted := origins[e.operator]; wanted && origin == 0 && e.encloses() {
			origins[e.operator] = o.number(s.origin(e))
		}
	})
	for i := range t.Events {
		if o.lacksOperator(t, i) {
			o.OfEvent[i] = cmp.Or(origins[t.Events[i].Operator], o.OfEvent[i])
		}
	}
	return err
}
