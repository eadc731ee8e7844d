package inspect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/analyze/internal/pieces"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/analyze/kernels"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// maxClockErrorNS is by how much device work can seem to begin before its own launch.
const maxClockErrorNS = int64(10 * time.Millisecond)

// Explanation is what the rest of a trace says about one event.
type Explanation struct {
	// Counterpart is the launch of device work, or the first device work of a launch. It is nil if the trace lacks it.
	Counterpart *trace.Event
	// Stack leads to device work as in a flame graph, from its step's phase to its innermost operator.
	Stack []string
	// Facts give a kernel's launch shape, its occupancy and its place on the roofline.
	Facts []format.Fact
}

// Explain describes one event, which must have all its columns. It reads only the events around it.
func Explain(
	ctx context.Context, reader *trace.Reader, e trace.Event, options kernels.Options,
) (*Explanation, error) {
	c := eventContext{reader: reader, event: e}
	for _, process := range layout.Processes(reader.Workers()) {
		if slices.Contains(process, e.Worker) {
			c.process = process
		}
	}
	counterpart, err := c.findCounterpart(ctx)
	if err != nil {
		return nil, err
	}
	result := &Explanation{Counterpart: counterpart}
	if !e.Kind.OnDevice() {
		return result, nil
	}
	launchedAt := e.Start
	if counterpart != nil {
		launchedAt = counterpart.Start
	}
	result.Stack, err = c.findStack(ctx, launchedAt)
	if err != nil {
		return nil, err
	}
	if e.Kind == trace.Kernel || e.Kind == trace.Collective {
		result.Facts, err = c.describeKernel(ctx, launchedAt, options)
	}
	return result, err
}

// eventContext is an event, the trace that it is in, and the workers of its process.
type eventContext struct {
	reader  *trace.Reader
	event   trace.Event
	process []int32
}

// timeRange is a range of time that includes both its ends.
type timeRange struct{ first, last int64 }

// include widens the range to contain a moment.
func (r *timeRange) include(moment int64) {
	r.first = min(r.first, moment)
	r.last = max(r.last, moment)
}

// query returns a query for the given workers' events of the given kinds that overlap the range.
func (r timeRange) query(workers []int32, kinds ...trace.Kind) trace.Query {
	return trace.Query{Workers: workers, Kinds: kinds, From: trace.Some(r.first), To: trace.Some(r.last + 1)}
}

// narrow returns a reader of the event's device in one range of time, and of its process's host events in another.
func (c eventContext) narrow(onDevice, onHost timeRange) *trace.Reader {
	return c.reader.Narrow(
		onDevice.query([]int32{c.event.Worker}, timeline.DeviceKinds...),
		onHost.query(c.process, stackKinds...),
	)
}

// findCounterpart returns the launch of device work, or the first device work of a launch. It returns nil for
// any other event, and if the trace lacks the counterpart.
func (c eventContext) findCounterpart(ctx context.Context) (*trace.Event, error) {
	e := c.event
	wasLaunched := e.Kind.OnDevice() && !e.Thread.Known()
	if !e.Correlation.Known() || e.Kind != trace.Launch && !wasLaunched {
		return nil, nil
	}
	var earliest *trace.Event
	for _, lead := range pieces.LaunchLeads {
		query := timeRange{e.Start - lead, e.Start + maxClockErrorNS}.query(c.process, trace.Launch)
		if e.Kind == trace.Launch {
			query = timeRange{e.Start - maxClockErrorNS, e.Start + lead}.query(c.process, timeline.DeviceKinds...)
		}
		query.Columns = trace.AllColumns
		err := c.reader.Scan(ctx, query, func(b *trace.Batch) error {
			for row, correlation := range b.Correlation {
				if correlation == e.Correlation && (earliest == nil || b.Start[row] < earliest.Start) {
					earliest = new(b.Event(row))
				}
			}
			return nil
		})
		if err != nil || earliest != nil {
			return earliest, err
		}
	}
	return nil, nil
}

// findStack returns the flame graph frames between the worker and the event. If other kernels of the same name
// overlap the event, it prefers the stack that has exactly the event's duration.
func (c eventContext) findStack(ctx context.Context, launchedAt int64) (stack []string, err error) {
	e := c.event
	surroundings := c.narrow(timeRange{e.Start, e.Start}, timeRange{launchedAt, launchedAt})
	graph, err := flame.Build(ctx, surroundings, flame.Options{FullNames: true})
	if err != nil {
		return nil, err
	}
	for frames, nanoseconds := range graph.Stacks() {
		if frames[len(frames)-1] == e.Name && (stack == nil || nanoseconds == e.Duration) {
			stack = slices.Clone(frames[1 : len(frames)-1])
		}
	}
	return stack, nil
}

// narrowToSiblings returns a reader of all the kernels of the event's operator or graph, and of their launches.
// An operator's work is divided among its kernels, and a graph's kernels are identified by their neighbours.
func (c eventContext) narrowToSiblings(ctx context.Context, launchedAt int64) (*trace.Reader, error) {
	e, margin := c.event, pieces.LaunchLeads[0]
	onDevice, onHost := timeRange{e.Start, e.Start}, timeRange{launchedAt, launchedAt}
	searched := timeRange{min(e.Start, launchedAt) - margin, e.Start + e.Duration + margin}
	query := searched.query(c.process, trace.Kernel, trace.Collective, trace.Launch)
	query.Columns = trace.ColumnCorrelation | trace.ColumnOperator
	err := c.reader.Scan(ctx, query, func(b *trace.Batch) error {
		for row, start := range b.Start {
			sameLaunch := e.Correlation.Known() && b.Correlation[row] == e.Correlation
			sameOperator := e.Operator.Known() && b.Operator[row] == e.Operator
			if !sameLaunch && !sameOperator {
				continue
			}
			if b.Kind[row] == trace.Launch {
				onHost.include(start)
			} else {
				onDevice.include(start)
			}
		}
		return nil
	})
	return c.narrow(onDevice, onHost), err
}

// describeKernel returns what `kernelight kernels` says about the event's kernel.
// If that kernel ran with several shapes, it picks the shape whose durations fit the event best.
func (c eventContext) describeKernel(
	ctx context.Context, launchedAt int64, options kernels.Options,
) ([]format.Fact, error) {
	siblings, err := c.narrowToSiblings(ctx, launchedAt)
	if err != nil {
		return nil, err
	}
	options.Top = 0
	options.Name = nil
	report, err := kernels.Analyze(ctx, siblings, options)
	if err != nil {
		return nil, err
	}
	rows := slices.DeleteFunc(report.Kernels, func(r *kernels.Row) bool { return r.Name != c.event.Name })
	if len(rows) == 0 {
		return nil, nil
	}
	duration := c.event.Duration
	distanceFromRange := func(r *kernels.Row) int64 {
		if !r.MinNS.Known() {
			return 0
		}
		return max(r.MinNS.Or(0)-duration, duration-r.MaxNS.Or(0), 0)
	}
	distanceFromMean := func(r *kernels.Row) int64 { return stats.Abs(r.TotalNS/r.Count - duration) }
	closest := slices.MinFunc(rows, func(a, b *kernels.Row) int {
		return cmp.Or(
			cmp.Compare(distanceFromRange(a), distanceFromRange(b)),
			cmp.Compare(distanceFromMean(a), distanceFromMean(b)),
		)
	})
	return closest.LaunchFacts(), nil
}
