// Package origin traces device work back to the host code that launched it.
//
// Device work is joined to its launch by its correlation id and never by time, because a GPU can run a step's work
// entirely after the host has left that step. The spans that enclose the launch on its thread then give the
// operators, the Python stack and the step.
package origin

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// Origin is what the host was doing when it launched a piece of device work.
type Origin struct {
	// Known is false if the trace lacks the launch.
	Known bool
	// InStep is set if the launch was inside a step that the program marked.
	InStep bool
	// Phase is that step's phase, or 0 if the step does not give one.
	Phase Name
	// Python is the stack of Python frames, and Operators is the stack of operators and annotations.
	Python, Operators Path
}

// Origins holds the origin of each event of a timeline.
type Origins struct {
	// Distinct has each origin once. The first is the unknown origin.
	Distinct []Origin
	// OfEvent has an index in Distinct for each of the timeline's events.
	OfEvent []int32

	indexes map[Origin]int32
}

// intern returns the index of an origin in Distinct, and adds the origin if it is new.
func (o *Origins) intern(origin Origin) int32 {
	index, known := o.indexes[origin]
	if !known {
		index = int32(len(o.Distinct))
		o.Distinct = append(o.Distinct, origin)
		o.indexes[origin] = index
	}
	return index
}

// launchOrigin is the correlation id of a launch, and the index of its origin.
type launchOrigin struct {
	correlation int64
	origin      int32
}

// Find returns the origins of all the device work in a timeline. Their names and stacks are added to the tree.
func Find(ctx context.Context, reader *trace.Reader, t *timeline.Timeline, tree *Tree) (*Origins, error) {
	origins := &Origins{
		Distinct: []Origin{{}},
		OfEvent:  make([]int32, len(t.Events)),
		indexes:  map[Origin]int32{{}: 0},
	}
	if len(t.Events) == 0 {
		return origins, nil
	}
	var launches []launchOrigin
	err := scanHost(ctx, reader, t, tree, func(scan *hostScan, span hostSpan) {
		ranOnThread := span.kind.OnDevice() && span.worker == t.Worker.ID
		if ranOnThread {
			origins.setForThreadWork(t, span, origins.intern(scan.originOf(span)))
		} else if span.kind == trace.Launch && span.correlation.Known() {
			launches = append(launches, launchOrigin{span.correlation.Or(0), origins.intern(scan.originOf(span))})
		}
	})
	if err != nil {
		return nil, err
	}
	origins.setFromLaunches(t, launches)
	return origins, origins.setFromOperatorIDs(ctx, reader, t, tree)
}

// setForThreadWork sets the origin of the timeline's event for a span of work that ran on the host thread itself.
func (o *Origins) setForThreadWork(t *timeline.Timeline, span hostSpan, origin int32) {
	first := sort.Search(len(t.Events), func(i int) bool { return t.Events[i].Start >= span.start })
	for i := first; i < len(t.Events) && t.Events[i].Start == span.start; i++ {
		if t.Events[i].OnThread && t.Events[i].Duration() == span.duration && o.OfEvent[i] == 0 {
			o.OfEvent[i] = origin
			return
		}
	}
}

// setFromLaunches gives each event the origin of the first launch that has its correlation id.
func (o *Origins) setFromLaunches(t *timeline.Timeline, launches []launchOrigin) {
	slices.SortStableFunc(launches, func(a, b launchOrigin) int { return cmp.Compare(a.correlation, b.correlation) })
	compareToID := func(launch launchOrigin, id int64) int { return cmp.Compare(launch.correlation, id) }
	for i := range t.Events {
		event := &t.Events[i]
		if event.OnThread || event.Launch == timeline.None {
			continue
		}
		// All the kernels of a graph have one launch, so they need only one search.
		if i > 0 && t.Events[i-1].Launch == event.Launch {
			o.OfEvent[i] = o.OfEvent[i-1]
		} else if index, found := slices.BinarySearchFunc(launches, event.Correlation.Or(0), compareToID); found {
			o.OfEvent[i] = launches[index].origin
		}
	}
}

// lacksOperator reports whether the i-th event carries an operator's id, although its origin has no operator.
func (o *Origins) lacksOperator(t *timeline.Timeline, i int) bool {
	return t.Events[i].Operator.Known() && !t.Events[i].OnThread && o.Distinct[o.OfEvent[i]].Operators == 0
}

// setFromOperatorIDs gives each event that lacks an operator the origin of the operator whose id it carries.
// That is needed when the launch is missing, or has another kind of thread id than the operators have.
// This is rare, so a second scan of the host events is acceptable.
func (o *Origins) setFromOperatorIDs(
	ctx context.Context, reader *trace.Reader, t *timeline.Timeline, tree *Tree,
) error {
	byOperator := map[trace.Optional]int32{}
	for i := range t.Events {
		if o.lacksOperator(t, i) {
			byOperator[t.Events[i].Operator] = 0
		}
	}
	if len(byOperator) == 0 {
		return nil
	}
	err := scanHost(ctx, reader, t, tree, func(scan *hostScan, span hostSpan) {
		if origin, wanted := byOperator[span.operator]; wanted && origin == 0 && span.canEnclose() {
			byOperator[span.operator] = o.intern(scan.originOf(span))
		}
	})
	for i := range t.Events {
		if o.lacksOperator(t, i) {
			o.OfEvent[i] = cmp.Or(byOperator[t.Events[i].Operator], o.OfEvent[i])
		}
	}
	return err
}
