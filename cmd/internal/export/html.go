package export

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/kernelight/kernelight/analyze/htmlreport"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/analyze/kernels"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/internal/textio"
	"github.com/kernelight/kernelight/trace"
)

// savedBenchFile is the name under which `bench --attach` and `demo` save their report inside a trace.
const savedBenchFile = "bench.json"

// AddFilesSavedInTrace adds to the page the logs and the benchmark report that are saved inside a trace,
// unless the user has named others.
func (o *Options) AddFilesSavedInTrace(inputs []string) (err error) {
	o.Logs, o.logsAreOptional, err = o.Logs.WithTraceLogs(inputs)
	if err != nil || o.Bench != "" || len(inputs) != 1 {
		return err
	}
	bench := filepath.Join(inputs[0], savedBenchFile)
	_, statErr := os.Stat(bench)
	switch {
	case statErr == nil && trace.IsTrace(inputs[0]):
		o.Bench = bench
	case diagnose.ArchivedTraceHas(inputs[0], savedBenchFile):
		o.Bench = inputs[0]
		o.benchIsInArchive = true
	default:
		return nil
	}
	o.BenchEncoding = "" // Kernelight saved it, in UTF-8.
	o.benchIsOptional = true
	return nil
}

// readBench reads the benchmark report that the user named, or else the one that is saved in the trace.
func (o *Options) readBench(ctx context.Context) (*htmlreport.Benchmark, error) {
	if !o.benchIsInArchive {
		return readBenchReport(o.Bench, o.BenchEncoding)
	}
	var unpacker textio.Unpacker
	defer unpacker.Close()
	archive, err := unpacker.Unpack(ctx, o.Bench)
	if err != nil {
		return nil, err
	}
	benchmark, err := readBenchReport(filepath.Join(archive.Dir, savedBenchFile), o.BenchEncoding)
	if err != nil {
		return nil, errors.New(unpacker.DisplayText(err.Error()))
	}
	return benchmark, nil
}

// writeHTML writes the page with the report, the kernels, the flame graph, and any benchmark and logs.
func (e *traceExport) writeHTML(ctx context.Context) (err error) {
	content := htmlreport.Content{Name: e.Name, Part: e.Filter.String(), OriginNS: e.originNS, Only: e.selection}
	if err := e.addBenchAndLogs(ctx, &content); err != nil {
		return err
	}
	selected := e.reader
	if !e.Filter.isEmpty() {
		source, err := e.selectedSource(ctx)
		if err != nil {
			return err
		}
		selected = source.Reader
	}
	content.Inspection, err = e.inspectTimeRange(ctx)
	if err != nil {
		return err
	}
	kernelReport, err := kernels.Analyze(ctx, selected, kernels.Options{})
	if err != nil {
		return err
	}
	content.Kernels = kernelReport.Kernels
	content.Flame, err = e.buildFlame(ctx)
	if err != nil {
		return err
	}
	return e.writeOutput(func(w io.Writer) error { return htmlreport.Write(w, content) })
}

// inspectTimeRange analyzes the selected time range. It keeps all ranks and phases, because waiting and idle time show
// only by comparing them.
func (e *traceExport) inspectTimeRange(ctx context.Context) (*inspect.Inspection, error) {
	from, to := e.selection.From, e.selection.To
	if !from.Known() && !to.Known() {
		return inspect.Inspect(ctx, e.reader, inspect.Options{})
	}
	outline, err := e.wholeTraceOutline(ctx)
	if err != nil {
		return nil, err
	}
	excerpt, err := inspect.Excerpt(ctx, e.reader, from.Or(e.originNS), to.Or(math.MaxInt64))
	if err != nil {
		return nil, err
	}
	return inspect.Inspect(ctx, excerpt, inspect.Options{Outline: outline})
}

// addBenchAndLogs adds the benchmark's report and the diagnosis of the logs to a page, if there are any.
func (e *traceExport) addBenchAndLogs(ctx context.Context, content *htmlreport.Content) (err error) {
	warnIfOptional := func(err error, isOptional bool) error {
		if err != nil && isOptional && ctx.Err() == nil {
			e.out.Printf("warning: a section is left out of the page: %v", err)
			return nil
		}
		return err
	}
	if e.Bench != "" {
		content.Bench, err = e.readBench(ctx)
		if warnIfOptional(err, e.benchIsOptional) != nil {
			return err
		}
	}
	diagnoseLogs := e.Diagnose
	if diagnoseLogs == nil {
		diagnoseLogs = e.Logs.DiagnoseFunc(e.out)
	}
	if diagnoseLogs == nil {
		return nil
	}
	content.Diagnosis, err = diagnoseLogs(ctx, e.reader)
	return warnIfOptional(err, e.logsAreOptional || e.Diagnose != nil)
}

// maxBenchReportBytes is far more than any report of bench. It stops a trace that is given to --bench by mistake.
const maxBenchReportBytes = 64 << 20

// readBenchReport reads a file that `kernelight bench --json` printed.
func readBenchReport(path, encoding string) (*htmlreport.Benchmark, error) {
	text, err := textio.ReadFile(path, encoding, maxBenchReportBytes)
	if err != nil {
		return nil, err
	}
	var report load.Report
	err = json.Unmarshal(text, &report)
	lacksLoad := func(level load.LevelReport) bool { return level.Concurrency == nil && level.Rate == nil }
	if err == nil && (report.Levels == nil || slices.ContainsFunc(report.Levels, lacksLoad)) {
		err = errors.New("it has no levels of load")
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not what `kernelight bench --json` prints: %w", path, err)
	}
	return &htmlreport.Benchmark{Section: report.Section(), Findings: report.Findings}, nil
}
