package inspect

import (
	"context"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/counters"
	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/analyze/internal/parallel"
	"github.com/kernelight/kernelight/analyze/internal/pieces"
	"github.com/kernelight/kernelight/analyze/internal/suite"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// stackKinds are the kinds of host event that say where device work came from.
var stackKinds = []trace.Kind{trace.Launch, trace.Operator, trace.PythonFrame, trace.Annotation, trace.Step}

// WorkerLabels returns the names that reports use for a trace's workers, by their ids.
func WorkerLabels(reader *trace.Reader) map[int32]string { return layout.Labels(reader.Workers()) }

// IsHostOnly reports whether a trace has no device work, so that its host operators are analyzed in place of kernels.
func IsHostOnly(reader *trace.Reader) bool { return timeline.IsHostOnly(reader) }

// Losses returns findings for everything that the trace is known to lack.
// Call it after reading the events, because damage is detected only then.
func Losses(reader *trace.Reader) []finding.Finding { return analyzer.Losses(reader) }

// MissingCounters returns the notes that say which counters a capture could not read, and why.
func MissingCounters(reader *trace.Reader) []string { return counters.Missing(reader) }

// Mark returns an event that puts a finding on a trace's timeline, and first in every report on that trace.
// The worker's role must be trace.HostRole.
func Mark(f finding.Finding, worker int32, atNS int64) trace.Event {
	return suite.MarkEvent(f, worker, atNS)
}

// Excerpt narrows a trace to the events that overlap [from, to). A host runs ahead of its device,
// so the excerpt also has each process's host events back to the first launch of that work.
func Excerpt(ctx context.Context, reader *trace.Reader, from, to int64) (*trace.Reader, error) {
	hostEventsBefore := func(ctx context.Context, process []int32) (trace.Query, error) {
		first, err := pieces.FirstLaunch(ctx, reader, process, from, to)
		return trace.Query{Workers: process, Kinds: stackKinds, From: trace.Some(first), To: trace.Some(from)}, err
	}
	leadIns, err := parallel.Map(ctx, layout.Processes(reader.Workers()), hostEventsBefore)
	if err != nil {
		return nil, err
	}
	queries := []trace.Query{{From: trace.Some(from), To: trace.Some(to)}}
	for _, leadIn := range leadIns {
		if leadIn.From != leadIn.To {
			queries = append(queries, leadIn)
		}
	}
	return reader.Narrow(queries...), nil
}
