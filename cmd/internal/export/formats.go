package export

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace/exporter"
)

// outputFormat is one value of --format.
type outputFormat struct {
	name, extension string
	write           func(*traceExport, context.Context) error
}

var formats = []outputFormat{
	{"svg", ".svg", (*traceExport).writeSVG},
	{"html", ".html", (*traceExport).writeHTML},
	{"pprof", ".pprof", (*traceExport).writePprof},
	{"folded", ".folded", (*traceExport).writeFolded},
	{"perfetto", ".json", (*traceExport).writePerfetto},
	{"otlp", ".jsonl", (*traceExport).writeOTLP},
	{"parquet", ".parquet", (*traceExport).writeParquet},
	{"csv", ".csv", (*traceExport).writeCSV},
}

// formatNamed returns the format with a name, or nil.
func formatNamed(name string) *outputFormat {
	if i := slices.IndexFunc(formats, func(f outputFormat) bool { return f.name == name }); i >= 0 {
		return &formats[i]
	}
	return nil
}

// formatForPath returns the name of the format with a file's extension, which .gz may follow.
// It returns "" if there is none, and for a URL.
func formatForPath(path string) string {
	extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(path), ".gz"))
	i := slices.IndexFunc(formats, func(f outputFormat) bool { return f.extension == extension })
	if i < 0 || urlScheme.MatchString(path) {
		return ""
	}
	return formats[i].name
}

// FormatNames returns the values that --format takes.
func FormatNames() []string { return stats.Map(formats, func(f outputFormat) string { return f.name }) }

// Extensions returns the file extensions from which a format can be chosen.
func Extensions() []string {
	return stats.Map(formats, func(f outputFormat) string { return f.extension })
}

func joinWithOr(choices []string) string { return english.WordSeries(choices, "or") }

// buildFlame returns the flame graph of the selection. If that is empty, it tells the user why.
func (e *traceExport) buildFlame(ctx context.Context) (*flame.Graph, error) {
	options := flame.Options{FullNames: e.FullNames, Layers: e.Layers, Only: e.selection}
	graph, err := flame.Build(ctx, e.reader, options)
	if err != nil || !graph.Empty() {
		return graph, err
	}
	if e.Filter.isEmpty() {
		e.out.Printf("The trace has no device time, so the flame graph is empty.")
		return graph, nil
	}
	if _, err := e.selectedSource(ctx); err != nil { // This fails for a phase that the trace lacks.
		return nil, err
	}
	e.out.Printf("The chosen part has no device time, so the flame graph is empty.")
	return graph, nil
}

// writeFlame builds the flame graph, and writes it to the output with the given function.
func (e *traceExport) writeFlame(ctx context.Context, write func(*flame.Graph, io.Writer) error) error {
	graph, err := e.buildFlame(ctx)
	if err != nil {
		return err
	}
	return e.writeOutput(func(w io.Writer) error { return write(graph, w) })
}

func (e *traceExport) writePprof(ctx context.Context) error {
	return e.writeFlame(ctx, (*flame.Graph).WritePprof)
}

func (e *traceExport) writeFolded(ctx context.Context) error {
	return e.writeFlame(ctx, (*flame.Graph).WriteFolded)
}

// writeSVG writes the flame graph, with a title that names the trace, the baseline and the filter.
func (e *traceExport) writeSVG(ctx context.Context) error {
	options := flame.SVGOptions{Title: e.Name, Baseline: e.baselineFlame}
	if e.baselineFlame != nil {
		options.Title += " against " + traceName([]string{e.Baseline})
	}
	if !e.Filter.isEmpty() {
		options.Title += ": " + e.Filter.String()
	}
	return e.writeFlame(ctx, func(graph *flame.Graph, w io.Writer) error { return graph.WriteSVG(w, options) })
}

// writeCSV writes a row for each selected event.
func (e *traceExport) writeCSV(ctx context.Context) error {
	source, err := e.selectedSource(ctx)
	if err != nil {
		return err
	}
	return e.writeOutput(func(w io.Writer) error { return exporter.CSV(ctx, w, source) })
}

// maxBrowserEvents is about 1 GB of JSON, past which Perfetto in a web browser may run out of memory.
const maxBrowserEvents = 5_000_000

// writePerfetto writes the timeline, and tells the user if clocks were aligned or the file may be too large to open.
func (e *traceExport) writePerfetto(ctx context.Context) error {
	source, err := e.selectedSource(ctx)
	if err != nil {
		return err
	}
	var shiftedWorkers, maxShift int64
	for _, w := range source.Workers {
		if w.ShiftNS != 0 {
			shiftedWorkers++
			maxShift = max(maxShift, stats.Abs(w.ShiftNS))
		}
	}
	if shiftedWorkers > 0 {
		e.out.Printf("note: the clocks disagree, so %d worker(s) are moved by up to %s "+
			"to make their collectives end with their peers'", shiftedWorkers, format.Duration(maxShift))
	}
	if e.Filter.isEmpty() && source.Reader.Len() > maxBrowserEvents {
		events := source.Reader.Len()
		e.out.Printf("note: a browser may not hold %d events; --from, --to and --rank choose fewer", events)
	}
	return e.writeOutput(func(w io.Writer) error { return exporter.Perfetto(ctx, w, source) })
}

// writeOTLP sends spans to a collector or writes them to the output, and reports how many there were.
func (e *traceExport) writeOTLP(ctx context.Context) error {
	source, err := e.selectedSource(ctx)
	if err != nil {
		return err
	}
	var result exporter.OTLPResult
	exportTo := func(file io.Writer) (err error) {
		options := exporter.OTLPOptions{Kernels: e.Kernels, File: file, Endpoint: e.Output}
		result, err = exporter.OTLP(ctx, source, options)
		return err
	}
	outcome := "Wrote"
	if e.sendsToCollector() {
		outcome = "The collector took"
		err = exportTo(nil)
	} else {
		err = e.writeOutput(exportTo)
	}
	if err != nil {
		return err
	}
	for _, note := range result.Notes {
		e.out.Printf("warning: %s", note)
	}
	e.out.Printf("%s %d span(s).", outcome, result.Spans)
	if result.Spans == 0 && len(result.Notes) == 0 && !e.Kernels {
		e.out.Printf("There are no requests and no steps. --kernels makes spans of device work.")
	}
	return nil
}
