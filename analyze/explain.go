package analyze

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/kernels"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// Fact is a line for a person to read. One with no label continues the one before.
type Fact struct{ Label, Text string }

// Explanation is what the rest of a trace says of one event.
type Explanation struct {
	// Counterpart is the launch of device work, or the first work of a launch. It is nil if the trace lacks it.
	Counterpart *trace.Event
	// Stack leads to device work as in a flame graph, from its step's phase to its innermost operator.
	Stack []string
	// Facts give a kernel's launch shape, its occupancy and what binds it.
	Facts []Fact
}

// Explain reads only the surroundings of the event, which must have all its columns.
func Explain(ctx context.Context, reader *trace.Reader, e trace.Event, options KernelOptions) (*Explanation, error) {
	x := &Explanation{}
	var process []int32
	for _, ids := range processes(reader.Workers()) {
		if slices.Contains(ids, e.Worker) {
			process = ids
		}
	}
	var err error
	x.Counterpart, err = counterpart(ctx, reader, process, e)
	if err != nil || !e.Kind.OnDevice() {
		return x, err
	}
	launched := e.Start
	if x.Counterpart != nil {
		launched = x.Counterpart.Start
	}
	around := func(device, host trace.Query) *trace.Reader {
		device.Workers, device.Kinds, host.Workers, host.Kinds = []int32{
			e.Worker,
		}, timeline.DeviceKinds, process, stackKinds
		return reader.Narrow(device, host)
	}
	flame, err := BuildFlame(
		ctx,
		around(between(e.Start, e.Start), between(launched, launched)),
		FlameOptions{FullNames: true},
	)
	if err != nil {
		return nil, err
	}
	for frames, nanoseconds := range flame.Stacks() {
		if frames[len(frames)-1] == e.Name && (x.Stack == nil || nanoseconds == e.Duration) {
			x.Stack = slices.Clone(frames[1 : len(frames)-1])
		}
	}
	if e.Kind != trace.Kernel && e.Kind != trace.Collective {
		return x, nil
	}
	device, host, err := siblings(ctx, reader, process, e, launched)
	if err == nil {
		x.Facts, err = kernelFacts(ctx, around(device, host), e, options)
	}
	return x, err
}

// between includes both ends.
func between(first, last int64) trace.Query {
	return trace.Query{From: trace.Some(first), To: trace.Some(last + 1)}
}

func counterpart(
	ctx context.Context,
	reader *trace.Reader,
	process []int32,
	e trace.Event,
) (found *trace.Event, err error) {
	if !e.Correlation.Known() || e.Kind != trace.Launch && (!e.Kind.OnDevice() || e.Thread.Known()) {
		return nil, nil
	}
	const clockError = int64(10 * time.Millisecond) // work can seem to precede its launch
	for i := 0; i < len(leads) && found == nil && err == nil; i++ {
		query := between(e.Start-int64(leads[i]), e.Start+clockError)
		query.Kinds = []trace.Kind{trace.Launch}
		if e.Kind == trace.Launch {
			query = between(e.Start-clockError, e.Start+int64(leads[i]))
			query.Kinds = timeline.DeviceKinds
		}
		query.Workers, query.Columns = process, trace.AllColumns
		err = reader.Scan(ctx, query, func(b *trace.Batch) error {
			for row, c := range b.Correlation {
				if c == e.Correlation && (found == nil || b.Start[row] < found.Start) {
					found = new(b.Event(row))
				}
			}
			return nil
		})
	}
	return found, err
}

// siblings returns when the kernels of the event's operator or graph ran, and when they were launched.
// An operator's work is divided among them, and a graph's kernels are known by their neighbours.
func siblings(
	ctx context.Context,
	reader *trace.Reader,
	process []int32,
	e trace.Event,
	launched int64,
) (device, host trace.Query, err error) {
	ran, called := [2]int64{e.Start, e.Start}, [2]int64{launched, launched}
	query := between(min(e.Start, launched)-int64(leads[0]), e.Start+e.Duration+int64(leads[0]))
	query.Workers, query.Kinds, query.Columns = process, []trace.Kind{
		trace.Kernel,
		trace.Collective,
		trace.Launch,
	}, trace.ColumnCorrelation|trace.ColumnOperator
	err = reader.Scan(ctx, query, func(b *trace.Batch) error {
		for row, start := range b.Start {
			if e.Correlation.Known() && b.Correlation[row] == e.Correlation ||
				e.Operator.Known() && b.Operator[row] == e.Operator {
				times := &ran
				if b.Kind[row] == trace.Launch {
					times = &called
				}
				times[0], times[1] = min(times[0], start), max(times[1], start)
			}
		}
		return nil
	})
	return between(ran[0], ran[1]), between(called[0], called[1]), err
}

func kernelFacts(
	ctx context.Context,
	around *trace.Reader,
	e trace.Event,
	options KernelOptions,
) (facts []Fact, err error) {
	options.Top, options.Name = 0, nil
	report, err := Kernels(ctx, around, options)
	if err != nil {
		return nil, err
	}
	rows := slices.DeleteFunc(report.report.Kernels, func(r *kernels.Row) bool { return r.Name != e.Name })
	if len(rows) == 0 {
		return nil, nil
	}
	distance := func(r *kernels.Row) (beyond, fromMean int64) {
		if r.MinNS != nil {
			beyond = max(*r.MinNS-e.Duration, e.Duration-*r.MaxNS, 0)
		}
		return beyond, max(r.TotalNS/r.Count-e.Duration, e.Duration-r.TotalNS/r.Count)
	}
	slices.MinFunc(rows, func(a, b *kernels.Row) int {
		beyondA, fromA := distance(a)
		beyondB, fromB := distance(b)
		return cmp.Or(cmp.Compare(beyondA, beyondB), cmp.Compare(fromA, fromB))
	}).DescribeWork(func(label, text string) { facts = append(facts, Fact{label, text}) })
	return facts, nil
}
