package analyze

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/parallel"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// stackKinds are the host events that say where device work came from.
var stackKinds = []trace.Kind{trace.Launch, trace.Operator, trace.PythonFrame, trace.Annotation, trace.Step}

// leads are how far ahead of its device a host is looked for, in turn.
var leads = []time.Duration{50 * time.Millisecond, time.Second, 10 * time.Second}

// Excerpt narrows a trace to the events that overlap [from, to). Since a host runs ahead of
// its device, it adds each process's host events back to the first launch of that work.
func Excerpt(ctx context.Context, reader *trace.Reader, from, to int64) (*trace.Reader, error) {
	within := trace.Query{From: trace.Some(from), To: trace.Some(to)}
	before, err := parallel.Map(
		ctx,
		processes(reader.Workers()),
		func(ctx context.Context, ids []int32) (trace.Query, error) {
			first, err := firstLaunch(ctx, reader, ids, from, to)
			return trace.Query{Workers: ids, Kinds: stackKinds, From: trace.Some(first), To: trace.Some(from)}, err
		},
	)
	if err != nil {
		return nil, err
	}
	queries := []trace.Query{within}
	for _, query := range before {
		if query.From != query.To {
			queries = append(queries, query)
		}
	}
	return reader.Narrow(queries...), nil
}

// processes groups the ids of the workers that share a process.
func processes(workers []trace.Worker) [][]int32 {
	byHolder := map[int32][]int32{}
	for _, w := range workers {
		byHolder[timeline.HostWorker(w)] = append(byHolder[timeline.HostWorker(w)], w.ID)
	}
	return slices.Collect(maps.Values(byHolder))
}

// firstLaunch returns when a process began to launch its work of [from, to), or else from.
func firstLaunch(ctx context.Context, reader *trace.Reader, workers []int32, from, to int64) (first int64, err error) {
	least, most := int64(math.MaxInt64), int64(math.MinInt64)
	query := trace.Query{
		Workers: workers,
		Kinds:   timeline.DeviceKinds,
		Columns: trace.ColumnCorrelation,
		From:    trace.Some(from),
		To:      trace.Some(to),
	}
	err = reader.Scan(ctx, query, func(b *trace.Batch) error {
		for _, c := range b.Correlation {
			least, most = min(least, c.Or(least)), max(most, c.Or(most))
		}
		return nil
	})
	first, reached := from, least > most
	for i := 0; i < len(leads) && !reached && err == nil; i++ {
		query.Kinds, query.From, query.To = []trace.Kind{
			trace.Launch,
		}, trace.Some(
			from-int64(leads[i]),
		), trace.Some(
			from,
		)
		err = reader.Scan(ctx, query, func(b *trace.Batch) error {
			for row, c := range b.Correlation {
				reached = reached || c.Known() && c.Or(0) <= least
				if c.Known() && c.Or(0) >= least && c.Or(0) <= most {
					first = min(first, b.Start[row])
				}
			}
			return nil
		})
	}
	return first, err
}
