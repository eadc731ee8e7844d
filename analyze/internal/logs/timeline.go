package logs

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/rootcause"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

const (
	// maxDistanceFromTrace is how long before or after a trace a line can be and still get an offset on its timeline.
	maxDistanceFromTrace = time.Hour
	// minWallClockYear tells times since the epoch from times since boot, which fall in the 1970s.
	minWallClockYear = 2010
)

// DiagnoseDuring is Diagnose for logs that were written while a trace was recorded. Each line of evidence with a time
// gets its offset on the trace's timeline, and its worker if only one has its rank.
func (d *Diagnoser) DiagnoseDuring(ctx context.Context, reader *trace.Reader) (*Diagnosis, error) {
	recorded, err := wallClockRange(ctx, reader)
	if err != nil {
		return nil, err
	}
	diagnosis := d.diagnose(recorded)
	var anyTimed, anyPlaced bool
	for _, f := range diagnosis.Findings { // RootCause shares its evidence with the first finding.
		for i := range f.Evidence {
			e := &f.Evidence[i]
			if e.StartNS == nil {
				continue
			}
			anyTimed = true
			at := time.Unix(0, *e.StartNS)
			if at.After(recorded.Start.Add(-maxDistanceFromTrace)) &&
				at.Before(recorded.End.Add(maxDistanceFromTrace)) {
				anyPlaced = true
				e.TraceOffsetNS = new(int64(at.Sub(recorded.Start)))
				e.Worker = onlyWorkerWithRank(trace.OptionalFrom(e.Rank), reader.Workers())
			}
		}
	}
	if !anyPlaced && slices.ContainsFunc(diagnosis.Findings, quotesLines) {
		diagnosis.Caveats = append(diagnosis.Caveats, whyNotOnTimeline(recorded, anyTimed))
	}
	return diagnosis, nil
}

// whyNotOnTimeline returns the caveat for evidence of which no line could be placed on a trace's timeline.
func whyNotOnTimeline(recorded rootcause.TimeRange, anyLineTimed bool) string {
	switch {
	case recorded.Start.IsZero():
		return "The trace has no times of day, so the lines cannot be placed on it."
	case anyLineTimed:
		return "These lines are not from the time of the trace, " + recorded.Start.Format(time.RFC3339) + "."
	}
	return "These lines have no times, so they cannot be placed on the trace."
}

// wallClockRange returns when a trace was recorded, or the zero range if its clock does not count from the epoch.
func wallClockRange(ctx context.Context, reader *trace.Reader) (rootcause.TimeRange, error) {
	start, end := int64(math.MaxInt64), int64(0)
	err := reader.Scan(ctx, trace.Query{}, func(batch *trace.Batch) error {
		for row, at := range batch.Start {
			start = min(start, at)
			end = max(end, at+batch.Duration[row])
		}
		return nil
	})
	if start > end || time.Unix(0, start).Year() < minWallClockYear {
		return rootcause.TimeRange{}, err
	}
	return rootcause.TimeRange{Start: time.Unix(0, start), End: time.Unix(0, end)}, err
}

// onlyWorkerWithRank returns the id of the worker with a rank, or nil unless there is exactly one.
func onlyWorkerWithRank(rank trace.Optional, workers []trace.Worker) *int64 {
	workers = slices.DeleteFunc(workers, func(w trace.Worker) bool { return w.Rank != rank })
	if !rank.Known() || len(workers) != 1 {
		return nil
	}
	return new(int64(workers[0].ID))
}

// quotesLines reports whether a finding's evidence is the text of log lines.
func quotesLines(f finding.Finding) bool { return f.ID != LogNotRead && f.ID != MaskedError }
