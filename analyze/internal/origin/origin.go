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

	"github.com/kernelight/kernelight/trace"
)

// DeviceKinds are the kinds of event that keep a device busy.
var DeviceKinds = []trace.Kind{trace.Kernel, trace.Collective, trace.Memcpy, trace.Memset}

// Origin is where on the host a piece of device work came from.
type Origin struct {
	Known             bool // false if the trace lacks the launch
	InStep            bool
	Phase             Name // 0 if the step does not say
	Python, Operators Path
}

// Work is the device events of one name and origin.
type Work struct {
	Origin
	Worker int32
	Name   Name
}

type launch struct {
	correlation int64
	origin      Origin
}

// unplaced is work that no operator enclosed, though it carries an operator's id.
type unplaced struct {
	Work
	operator trace.Optional
}

// DeviceTime returns the nanoseconds of all device work of one process's workers.
func DeviceTime(ctx context.Context, reader *trace.Reader, workers []int32, tree *Tree) (map[Work]int64, error) {
	totals := map[Work]int64{}
	var launches []launch
	err := sweepHost(ctx, reader, workers, tree, func(s *sweep, e span) {
		if e.kind.OnDevice() { // it ran on the thread itself
			totals[Work{s.origin(e), e.worker, e.name}] += e.duration
		} else if e.kind == trace.Launch && e.correlation.Known() {
			launches = append(launches, launch{e.correlation.Or(0), s.origin(e)})
		}
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(launches, func(a, b launch) int { return cmp.Compare(a.correlation, b.correlation) })

	leftOver := map[unplaced]int64{}
	query := trace.Query{
		Workers: workers, Kinds: DeviceKinds,
		Columns: trace.ColumnName | trace.ColumnThread | trace.ColumnCorrelation | trace.ColumnOperator,
	}
	err = reader.Scan(ctx, query, func(b *trace.Batch) error {
		name := tree.namer(&b.Name)
		for row, thread := range b.Thread {
			if thread.Known() {
				continue
			}
			work := Work{originOf(launches, b.Correlation[row]), b.Worker[row], name(row)}
			if work.Operators == 0 && b.Operator[row].Known() {
				leftOver[unplaced{work, b.Operator[row]}] += b.Duration[row]
			} else {
				totals[work] += b.Duration[row]
			}
		}
		return nil
	})
	if err == nil && len(leftOver) > 0 {
		err = placeByOperatorID(ctx, reader, workers, tree, leftOver, totals)
	}
	return totals, err
}

func originOf(launches []launch, correlation trace.Optional) Origin {
	i, found := slices.BinarySearchFunc(launches, correlation.Or(0), func(l launch, wanted int64) int {
		return cmp.Compare(l.correlation, wanted)
	})
	if !found || !correlation.Known() {
		return Origin{}
	}
	return launches[i].origin
}

// placeByOperatorID serves when the launch is missing, or has a thread id of
// another sort than the operators have. It is rare, so it may sweep again.
func placeByOperatorID(ctx context.Context, reader *trace.Reader, workers []int32, tree *Tree, leftOver map[unplaced]int64, totals map[Work]int64) error {
	origins := map[trace.Optional]Origin{}
	for work := range leftOver {
		origins[work.operator] = Origin{}
	}
	err := sweepHost(ctx, reader, workers, tree, func(s *sweep, e span) {
		if origin, wanted := origins[e.operator]; wanted && !origin.Known && e.encloses() {
			origins[e.operator] = s.origin(e)
		}
	})
	for work, nanoseconds := range leftOver {
		if origin := origins[work.operator]; origin.Known {
			work.Origin = origin
		}
		totals[work.Work] += nanoseconds
	}
	return err
}
