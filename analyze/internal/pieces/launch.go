package pieces

import (
	"context"
	"math"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/trace"
)

// LaunchLeads are the distances, in nanoseconds, at which a launch is searched for before its device work.
// They are tried in turn, because a host is usually only a little ahead of its device.
var LaunchLeads = []int64{int64(50 * time.Millisecond), int64(time.Second), int64(10 * time.Second)}

// FirstLaunch returns when a process began to launch the device work that overlaps [from, to).
// It returns from if the trace has no earlier launch of that work.
func FirstLaunch(ctx context.Context, reader *trace.Reader, process []int32, from, to int64) (int64, error) {
	lowest, highest, err := correlationRange(ctx, reader, process, from, to)
	if err != nil || lowest > highest {
		return from, err
	}
	first := from
	reachedLowest := false
	for _, lead := range LaunchLeads {
		query := trace.Query{
			Workers: process,
			Kinds:   []trace.Kind{trace.Launch},
			Columns: trace.ColumnCorrelation,
			From:    trace.Some(from - lead),
			To:      trace.Some(from),
		}
		err = reader.Scan(ctx, query, func(b *trace.Batch) error {
			for row, correlation := range b.Correlation {
				if !correlation.Known() {
					continue
				}
				id := correlation.Or(0)
				reachedLowest = reachedLowest || id <= lowest
				if id >= lowest && id <= highest {
					first = min(first, b.Start[row])
				}
			}
			return nil
		})
		if err != nil || reachedLowest {
			break
		}
	}
	return first, err
}

// correlationRange returns the lowest and highest correlation ids of a process's device work in [from, to).
// If there are none, lowest is greater than highest.
func correlationRange(
	ctx context.Context, reader *trace.Reader, process []int32, from, to int64,
) (lowest, highest int64, err error) {
	lowest, highest = math.MaxInt64, math.MinInt64
	query := trace.Query{
		Workers: process,
		Kinds:   timeline.DeviceKinds,
		Columns: trace.ColumnCorrelation,
		From:    trace.Some(from),
		To:      trace.Some(to),
	}
	err = reader.Scan(ctx, query, func(b *trace.Batch) error {
		for _, correlation := range b.Correlation {
			lowest = min(lowest, correlation.Or(lowest))
			highest = max(highest, correlation.Or(highest))
		}
		return nil
	})
	return lowest, highest, err
}
