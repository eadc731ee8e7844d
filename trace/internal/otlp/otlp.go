// Package otlp exports requests, steps and kernels as spans in the OpenTelemetry protocol (OTLP), through the
// OpenTelemetry SDK.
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

	"github.com/kernelight/kernelight/trace/internal/exportsource"
)

// Options says which spans to make, and where they go. exporter.OTLPOptions is its public form.
type Options struct {
	Kernels  bool
	File     io.Writer
	Endpoint string
}

// Result says what became of the spans. exporter.OTLPResult is its public form.
type Result struct {
	Spans int64
	Notes []string
}

// Export sends or writes a trace's spans. Unless every sampled span is delivered, it fails and says how many were.
func Export(ctx context.Context, source *exportsource.Source, options Options) (Result, error) {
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
	batcher := newBatcher(ctx, exporter)
	w := &spanWriter{source: source, batcher: batcher, withKernels: options.Kernels}
	err = cmp.Or(w.writeAll(ctx), batcher.flush(), exporter.Shutdown(ctx))
	if err != nil && options.File == nil && ctx.Err() == nil {
		err = fmt.Errorf("stopped after %d spans were delivered: %s", batcher.delivered, maskHeaderValues(err.Error()))
	}
	return Result{Spans: batcher.delivered, Notes: w.notes()}, err
}

// notes returns a sentence for each reason for which spans were left out or may be hidden, and the collector's warning.
func (w *spanWriter) notes() (notes []string) {
	for _, note := range []struct {
		count int64
		text  string
	}{
		{w.unsampled, "were left out by OTEL_TRACES_SAMPLER"},
		{w.batcher.truncated, "lost attributes or events to the OTEL_*_COUNT_LIMIT variables"},
		{w.untimed, "were left out, since their kernels were measured one by one and have no times"},
		{w.undated, "are dated before 2001, since the trace's times do not count from the epoch; " +
			"a backend may refuse or hide them"},
	} {
		if note.count > 0 {
			notes = append(notes, fmt.Sprintf("%d span(s) %s", note.count, note.text))
		}
	}
	if w.batcher.warning != nil {
		notes = append(notes, maskHeaderValues(w.batcher.warning.Error()))
	}
	return notes
}
