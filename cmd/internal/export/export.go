// Package export writes a trace, or a part of it, in any format. It serves the export command and the terminal browser.
package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/klauspost/compress/gzip"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/outfile"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/textio"
	"github.com/kernelight/kernelight/trace"
)

// OpenFunc opens some inputs as one trace, calls use with it, and then closes it.
type OpenFunc func(ctx context.Context, inputs []string, use func(*trace.Reader) error) error

// FromInputs exports traces, or other profilers' files. The options must have been resolved.
func FromInputs(ctx context.Context, inputs []string, open OpenFunc, options Options, out *console.Console) error {
	e := &traceExport{Options: options, out: out}
	if e.Name == "" {
		e.Name = traceName(inputs)
	}
	if e.Format == "html" {
		if err := e.AddFilesSavedInTrace(inputs); err != nil {
			return err
		}
	}
	allInputs := slices.Concat(inputs, e.Logs.Paths, e.Logs.Rules, []string{e.Baseline, e.Bench})
	if err := e.checkOutput(allInputs); err != nil {
		return err
	}
	if e.Baseline != "" {
		err := open(ctx, []string{e.Baseline}, func(reader *trace.Reader) error {
			setMemoryLimit(reader)
			return e.loadBaseline(ctx, reader)
		})
		if err != nil {
			return fmt.Errorf("the baseline: %w", err)
		}
	}
	return open(ctx, inputs, func(reader *trace.Reader) error {
		setMemoryLimit(reader)
		return e.run(ctx, reader)
	})
}

// FromReader exports the selection's time range of an open trace, in the format that the output's extension names.
func FromReader(
	ctx context.Context, reader *trace.Reader, selection analyze.Selection, options Options, out *console.Console,
) error {
	e := &traceExport{Options: options, out: out}
	first, _ := timeRangeOf(reader)
	e.Filter = Filter{From: timeFlagAt(selection.From, first), To: timeFlagAt(selection.To, first)}
	e.Format = formatForPath(e.Output)
	if e.Format == "" {
		return fmt.Errorf("no format has the extension of %s", e.Output)
	}
	if err := e.checkOutput(nil); err != nil {
		return err
	}
	return e.run(ctx, reader)
}

const (
	// minMemoryLimit keeps an export of any ordinary trace within 512 MB.
	minMemoryLimit = 400e6
	// memoryPerEvent lets the limit grow for a very long trace, so that the garbage collector does not run constantly.
	memoryPerEvent = 16
)

// setMemoryLimit sets Go's soft memory limit, unless the user has. The analyzers then hold fewer workers at once.
func setMemoryLimit(reader *trace.Reader) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(minMemoryLimit, memoryPerEvent*reader.Len()))
	}
}

var traceExtensions = regexp.MustCompile(`(?i)(\.(pt|trace|json|sqlite|nsys-rep|db|csv|zip|tar|tgz))+$`)

// traceName returns a name for a trace: that of its first input, without the extensions.
func traceName(inputs []string) string {
	absolute, _ := filepath.Abs(inputs[0]) // If it fails, the name is ".".
	name := filepath.Base(absolute)
	name = cmp.Or(traceExtensions.ReplaceAllString(textio.TrimCompressionSuffix(name), ""), name)
	if len(inputs) > 1 {
		name += fmt.Sprintf(" and %d more", len(inputs)-1)
	}
	return name
}

// traceExport is one export in progress.
type traceExport struct {
	Options
	out    *console.Console
	reader *trace.Reader
	// originNS is the start of the whole trace's first event.
	originNS int64
	// selection is Filter, resolved against the trace.
	selection     analyze.Selection
	baselineFlame *flame.Graph
	// outline is nil until it is needed.
	outline *inspect.Outline
}

// checkOutput returns an error if the output cannot be written, or if it would replace one of the inputs.
func (e *traceExport) checkOutput(inputs []string) error {
	switch {
	case e.writesToStdout() || e.sendsToCollector():
		return nil
	case e.Format == "parquet":
		return checkDatasetDirectory(e.Output, inputs)
	}
	inputs = slices.DeleteFunc(inputs, func(path string) bool { return path == "" })
	return cmp.Or(outfile.CheckInputsAreSafe(e.Output, inputs), outfile.Check(e.Output, e.Force))
}

// run writes a trace in the chosen format, and warns of any records that the trace has lost.
func (e *traceExport) run(ctx context.Context, reader *trace.Reader) (err error) {
	e.reader = reader
	e.selection, e.originNS, err = e.Filter.resolve(reader)
	if err != nil {
		return err
	}
	err = formatNamed(e.Format).write(e, ctx)
	e.out.Warn(inspect.Losses(reader))
	if e.writesToStdout() && errors.Is(err, syscall.EPIPE) { // A reader such as head has seen enough.
		return nil
	}
	return err
}

// loadBaseline builds the flame graph of the baseline trace, with the same filter.
func (e *traceExport) loadBaseline(ctx context.Context, reader *trace.Reader) (err error) {
	baseline := *e
	baseline.reader = reader
	baseline.selection, _, err = e.Filter.resolve(reader)
	if err == nil {
		e.baselineFlame, err = baseline.buildFlame(ctx)
	}
	for _, loss := range inspect.Losses(reader) {
		loss.Summary = "the baseline: " + loss.Summary
		e.out.Warn([]finding.Finding{loss})
	}
	return err
}

// writeOutput calls write with the output. A file appears whole or not at all, and is gzipped if its name ends in .gz.
func (e *traceExport) writeOutput(write func(io.Writer) error) error {
	if e.writesToStdout() {
		return write(os.Stdout)
	}
	needsGzip := strings.EqualFold(filepath.Ext(e.Output), ".gz") && e.Format != "pprof" // pprof is always gzipped.
	if !needsGzip {
		return outfile.Write(e.Output, e.Force, write)
	}
	return outfile.Write(e.Output, e.Force, func(w io.Writer) error {
		compressor := gzip.NewWriter(w)
		return cmp.Or(write(compressor), compressor.Close())
	})
}
