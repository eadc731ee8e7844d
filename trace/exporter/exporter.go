// Package exporter writes a trace's events for other tools, as CSV, Parquet, Perfetto JSON or OpenTelemetry spans.
// Each format is written as a stream, and docs/export.md describes it. Flame graphs need an analysis, so they are
// under package analyze.
//
// This package serves the kernelight command. It is not a stable API.
package exporter

import (
	"context"
	"io"

	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/csv"
	"github.com/kernelight/kernelight/trace/internal/exportsource"
	"github.com/kernelight/kernelight/trace/internal/otlp"
	"github.com/kernelight/kernelight/trace/internal/parquet"
	"github.com/kernelight/kernelight/trace/internal/perfetto"
)

// Source is a trace to export, and what an analysis has found in it. Only Reader is required.
type Source struct {
	Reader *trace.Reader
	// Name names the trace in spans and in Parquet partitions.
	Name string
	// OriginNS is the time that offsets count from. Set it if Reader is only a part of a trace.
	// By default it is the start of the first event.
	OriginNS trace.Optional
	// Workers is keyed by the worker's id.
	Workers map[int32]Worker
	// StepOf returns the index in its worker's Steps of the step that an event belongs to, or -1.
	StepOf func(b *trace.Batch, row int) int
}

// Worker is what an analysis has found about one worker.
type Worker struct {
	// Label is the name to show for the worker.
	Label string
	// ShiftNS is added to the worker's times to align its clock with its peers'.
	ShiftNS int64
	Steps   []Step
	// CutSteps, if it is not nil, replaces the list in the trace's own record of the worker.
	CutSteps []trace.CutStep
}

// Step is one step of a worker.
type Step struct {
	trace.StepSpan
	// Omitted is set if the step lies outside the part of the trace that is exported.
	Omitted bool
}

// internal returns the source in the form that the packages of the formats take.
func (s Source) internal() *exportsource.Source {
	workers := make(map[int32]exportsource.Worker, len(s.Workers))
	for id, w := range s.Workers {
		steps := stats.Map(w.Steps, func(step Step) exportsource.Step { return exportsource.Step(step) })
		workers[id] = exportsource.Worker{Label: w.Label, ShiftNS: w.ShiftNS, Steps: steps, CutSteps: w.CutSteps}
	}
	return &exportsource.Source{
		Reader:   s.Reader,
		Name:     s.Name,
		OriginNS: s.OriginNS,
		Workers:  workers,
		StepOf:   s.StepOf,
	}
}

// CSV writes a header and a row for each event. Text that a spreadsheet would evaluate follows an apostrophe.
func CSV(ctx context.Context, w io.Writer, s Source) error { return csv.Write(ctx, w, s.internal()) }

// Parquet writes one Parquet file, with the same columns as CSV.
func Parquet(ctx context.Context, w io.Writer, s Source) error {
	return parquet.Write(ctx, w, s.internal())
}

// Partition returns the directory for a trace's Parquet file in a data set of many: date=DAY/trace=NAME.
func Partition(s Source) string { return parquet.Partition(s.internal()) }

// Perfetto writes JSON in the Trace Event Format. Package importer reads it back with nothing lost.
func Perfetto(ctx context.Context, w io.Writer, s Source) error {
	return perfetto.Write(ctx, w, s.internal())
}

// OTLPOptions says which spans to make, and where they go.
type OTLPOptions struct {
	// Kernels adds a span for each kernel, memcpy and memset, as a child of its step's span.
	Kernels bool
	// File, if it is set, receives the spans as lines of OTLP JSON.
	File io.Writer
	// Endpoint is otherwise a collector's URL. If it is empty, the OTEL_EXPORTER_OTLP_* variables give the URL.
	Endpoint string
}

// OTLPResult says what became of the spans.
type OTLPResult struct {
	// Spans counts those that were written, or that the collector accepted.
	Spans int64
	// Notes say what was left out or truncated, and what the collector warned of.
	Notes []string
}

// OTLP exports requests and steps as spans in the OpenTelemetry protocol, and follows the OTEL_* environment
// variables. It fails unless every sampled span is delivered.
func OTLP(ctx context.Context, s Source, options OTLPOptions) (OTLPResult, error) {
	result, err := otlp.Export(ctx, s.internal(), otlp.Options(options))
	return OTLPResult(result), err
}
