package analyze

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/verdict"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// DiagnoseDuring is Diagnose for logs that were written while a trace was recorded. Each line
// with a time gets its place on the trace's timeline, and its worker if its rank names only one.
func (d *Diagnoser) DiagnoseDuring(ctx context.Context, reader *trace.Reader) (*Diagnosis, error) {
	const near = time.Hour
	span, err := spanOf(ctx, reader)
	if err != nil {
		return nil, err
	}
	diagnosis := d.diagnose(span)
	timed, placed := false, false
	for _, f := range diagnosis.Findings { // the root cause shares its evidence with the first
		for i := range f.Evidence {
			e := &f.Evidence[i]
			at := time.Unix(0, trace.OptionalFrom(e.StartNS).Or(0))
			timed = timed || e.StartNS != nil
			if e.StartNS != nil && at.After(span.Start.Add(-near)) && at.Before(span.End.Add(near)) {
				e.TraceOffsetNS, e.Worker, placed = new(
					int64(at.Sub(span.Start)),
				), workerWith(
					trace.OptionalFrom(e.Rank),
					reader.Workers(),
				).Pointer(), true
			}
		}
	}
	switch {
	case placed || !slices.ContainsFunc(diagnosis.Findings, quotesLines):
	case span.Start.IsZero():
		diagnosis.Caveats = append(
			diagnosis.Caveats,
			"The trace has no times of day, so the lines cannot be placed on it.",
		)
	case timed:
		diagnosis.Caveats = append(
			diagnosis.Caveats,
			"These lines are not from the time of the trace, "+span.Start.Format(time.RFC3339)+".",
		)
	default:
		diagnosis.Caveats = append(
			diagnosis.Caveats,
			"These lines have no times, so they cannot be placed on the trace.",
		)
	}
	return diagnosis, nil
}

// spanOf returns the zero span for a trace whose clock does not count from the epoch.
func spanOf(ctx context.Context, reader *trace.Reader) (verdict.Span, error) {
	const earliestYear = 2010
	start, end := int64(math.MaxInt64), int64(0)
	err := reader.Scan(ctx, trace.Query{}, func(batch *trace.Batch) error {
		for row, at := range batch.Start {
			start, end = min(start, at), max(end, at+batch.Duration[row])
		}
		return nil
	})
	if start > end || time.Unix(0, start).Year() < earliestYear {
		return verdict.Span{}, err
	}
	return verdict.Span{Start: time.Unix(0, start), End: time.Unix(0, end)}, err
}

func workerWith(rank trace.Optional, workers []trace.Worker) trace.Optional {
	workers = slices.DeleteFunc(workers, func(w trace.Worker) bool { return w.Rank != rank })
	if rank.Known() && len(workers) == 1 {
		return trace.Some(int64(workers[0].ID))
	}
	return trace.Optional{}
}

func quotesLines(f finding.Finding) bool { return f.ID != LogNotRead && f.ID != MaskedError }
