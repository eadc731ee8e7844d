// Package otlp exports requests, steps and kernels as spans, through the OpenTelemetry SDK.
package otlp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"

	"github.com/kernelight/kernelight/trace/internal/outlet"
)

// Options says which spans to make, and where they go.
type Options struct {
	// Kernels adds a span for each piece of device work, under its step's.
	Kernels bool
	// File, if set, takes the spans as lines of OTLP JSON.
	File io.Writer
	// Endpoint is otherwise a collector's URL. If it is empty, the OTEL_EXPORTER_OTLP_* variables give it.
	Endpoint string
}

// Result counts what became of the spans.
type Result struct {
	Spans int64 // written, or taken by the collector
	// Notes say what was left out or cut short, and what the collector warned of.
	Notes []string
}

// Export fails, and says how far it came, unless every span that is sampled is delivered.
func Export(ctx context.Context, s outlet.Source, options Options) (Result, error) {
	switch {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"):
		return Result{}, errors.New("OTEL_SDK_DISABLED is true, so no span would be exported")
	case strings.EqualFold(os.Getenv("OTEL_TRACES_EXPORTER"), "none"):
		return Result{}, errors.New("OTEL_TRACES_EXPORTER is none, so no span would be exported")
	}
	client, err := newClient(options)
	if err != nil {
		return Result{}, err
	}
	exporter, err := otlptrace.New(ctx, client)
	if err != nil {
		return Result{}, err
	}
	m := &maker{source: s, batcher: newBatcher(ctx, exporter), kernels: options.Kernels}
	err = cmp.Or(m.addAll(ctx), m.flush(), exporter.Shutdown(ctx))
	if err != nil && options.File == nil && ctx.Err() == nil {
		err = fmt.Errorf("stopped after %d spans were delivered: %s", m.delivered, withoutHeaders(err.Error()))
	}
	return Result{m.delivered, m.notes()}, err
}

func (m *maker) notes() (notes []string) {
	for _, note := range []struct {
		count int64
		text  string
	}{
		{m.unsampled, "were left out by OTEL_TRACES_SAMPLER"},
		{m.abridged, "lost attributes or events to the OTEL_*_COUNT_LIMIT variables"},
		{m.untimed, "were left out, since their kernels were measured one by one and have no times"},
		{m.undated, "are dated before 2001, since the trace's times do not count from the epoch; a backend may refuse or hide them"},
	} {
		if note.count > 0 {
			notes = append(notes, fmt.Sprintf("%d span(s) %s", note.count, note.text))
		}
	}
	if m.warning != nil {
		notes = append(notes, withoutHeaders(m.warning.Error()))
	}
	return notes
}
