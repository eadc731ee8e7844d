// Package analyzer defines what an analyzer is, and runs a list of them over a trace.
//
// An analyzer is a package that has a Constructor, and one line in the list in package suite. It gives its figures,
// findings and tables once; text, Markdown, JSON, the terminal browser and the HTML page all draw from those.
//
// A run has four stages. In each, the analyzers take their turns in the order of the list.
//
//  1. Each Preparer reads what it needs before the timelines.
//  2. Each worker's timeline is loaded once, shown to every WorkerReader, and released. Workers are read
//     concurrently, so an analyzer keeps a small summary of each in a slice indexed by Worker.Index.
//  3. Analyze compares the workers.
//  4. Figures, Findings and Sections give the results.
//
// An analyzer reaches an earlier one with Get. No finding is built until every Analyze has returned, so a later
// analyzer can hand an earlier one an Explanation to include in its finding.
package analyzer

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sort"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// Analyzer answers one question about a trace. Embed Base to leave out the methods that have nothing to do.
type Analyzer interface {
	// Analyze computes the result for the whole trace, after every worker has been read.
	Analyze(ctx context.Context) error
	// Figures returns a struct whose fields become top-level fields of the report's JSON.
	Figures() any
	// WorkerFigures returns a struct whose fields become fields of the worker's entry in the JSON's ranks.
	WorkerFigures(w *Worker) any
	// Findings returns the problems that the analyzer found.
	Findings() []finding.Finding
	// Sections returns the analyzer's tables and notes. Empty sections are left out of the report.
	Sections(view *View) []format.Section
}

// Constructor makes an analyzer for one run. It must not read events.
type Constructor func(*Run) Analyzer

// Preparer is an analyzer that reads something from the trace before the workers' timelines are read.
type Preparer interface {
	Prepare(ctx context.Context) error
}

// BatchReader is an analyzer that needs columns of the device events that a timeline does not keep.
type BatchReader interface {
	// ReadBatch is called for each batch of a worker's device events, before ReadWorker is called for that worker.
	ReadBatch(w *Worker, batch *trace.Batch)
}

// WorkerReader is an analyzer that looks at each worker's timeline.
type WorkerReader interface {
	// ReadWorker is called once for each worker, concurrently. It must not keep the pass or its timeline.
	ReadWorker(pass *Pass)
}

// CoverageReporter is an analyzer that can tell when a fault could be hidden by what the trace lacks.
type CoverageReporter interface {
	// IsIncomplete reports whether the trace lacks workers that the analyzer would have to compare.
	IsIncomplete() bool
}

// Base is an analyzer that does nothing. Analyzers embed it, and define only the methods that they need.
type Base struct{}

// Analyze does nothing.
func (Base) Analyze(context.Context) error { return nil }

// Figures returns no fields.
func (Base) Figures() any { return struct{}{} }

// WorkerFigures returns no fields.
func (Base) WorkerFigures(*Worker) any { return struct{}{} }

// Findings returns none.
func (Base) Findings() []finding.Finding { return nil }

// Sections returns none.
func (Base) Sections(*View) []format.Section { return nil }

// Get returns the run's analyzer of type A. A constructor calls it to reach an analyzer that it depends on.
// It panics unless A comes earlier in the list.
func Get[A Analyzer](run *Run) A {
	return findByType[A](run.analyzers, "analyzer")
}

// Pass is one worker's timeline while the analyzers read it.
type Pass struct {
	Worker   *Worker
	Timeline *timeline.Timeline

	shared []any
}

// TimedTimeline returns the timeline, or an empty one if the worker's kernels have no start times.
func (p *Pass) TimedTimeline() *timeline.Timeline {
	if p.Worker.Untimed {
		return &timeline.Timeline{Worker: p.Worker.Worker}
	}
	return p.Timeline
}

// Share makes a value available to the later analyzers of this pass, which fetch it by its type with Shared.
// The value is released with the timeline, so it may be large.
func (p *Pass) Share(value any) { p.shared = append(p.shared, value) }

// Shared returns the value of type T that an earlier analyzer shared in this pass. It panics if there is none.
func Shared[T any](pass *Pass) T {
	return findByType[T](pass.shared, "shared value")
}

// findByType returns the first value of type T. If there is none, the list of analyzers is in the wrong order,
// and it panics.
func findByType[T, E any](values []E, what string) T {
	for _, value := range values {
		if match, ok := any(value).(T); ok {
			return match
		}
	}
	panic(fmt.Sprintf("no %s of type %v comes earlier in the list of analyzers", what, reflect.TypeFor[T]()))
}

// View says how much of a report the reader wants to see.
type View struct {
	format.Limiter
	// Workers limits the tables that have a row for each worker. It is nil for all workers.
	Workers []int32
	// Phase limits the table of steps to one phase. It is "" for all phases.
	Phase string
}

// Shows reports whether the view includes the worker.
func (v *View) Shows(worker int32) bool {
	return v.Workers == nil || slices.Contains(v.Workers, worker)
}

// Interval is a range of time in nanoseconds.
type Interval struct{ Start, End int64 }

// Overlap returns how much of the range from start to end the intervals cover. They must be sorted and disjoint.
func Overlap(intervals []Interval, start, end int64) (nanoseconds int64) {
	first := sort.Search(len(intervals), func(i int) bool { return intervals[i].End > start })
	for _, interval := range intervals[first:] {
		if interval.Start >= end {
			break
		}
		nanoseconds += min(interval.End, end) - max(interval.Start, start)
	}
	return nanoseconds
}

// DurationOrUnknown formats a time in nanoseconds for a table, or returns format.Unknown.
func DurationOrUnknown(nanoseconds trace.Optional) string {
	return format.OrUnknown(nanoseconds.Pointer(), format.Duration)
}

// CountOrUnknown formats an integer for a table, or returns format.Unknown.
func CountOrUnknown(count trace.Optional) string {
	return format.OrUnknown(count.Pointer(), format.Count[int64])
}

// ShareOrUnknown formats a fraction of one for a table, or returns format.Unknown.
func ShareOrUnknown(share *float64) string { return format.OrUnknown(share, format.PrecisePercent) }
