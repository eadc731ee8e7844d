package export

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace/exporter"
)

type outputFormat struct {
	name, extension string
	write           func(*job, context.Context) error
}

var formats = []outputFormat{
	{"svg", ".svg", (*job).writeSVG},
	{"html", ".html", (*job).writeHTML},
	{"pprof", ".pprof", ofFlame((*analyze.Flame).WritePprof)},
	{"folded", ".folded", ofFlame((*analyze.Flame).WriteFolded)},
	{"perfetto", ".json", (*job).writePerfetto},
	{"otlp", ".jsonl", (*job).writeOTLP},
	{"parquet", ".parquet", (*job).writeParquet},
	{"csv", ".csv", (*job).writeCSV},
}

func formatNamed(name string) *outputFormat {
	if at := slices.IndexFunc(formats, func(f outputFormat) bool { return f.name == name }); at >= 0 {
		return &formats[at]
	}
	return nil
}

// formatOf goes by a file's extension, under a .gz too. It returns "" if that names none.
func formatOf(path string) string {
	extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(path), ".gz"))
	if at := slices.IndexFunc(
		formats,
		func(f outputFormat) bool { return f.extension == extension },
	); at >= 0 &&
		!urlScheme.MatchString(path) {
		return formats[at].name
	}
	return ""
}

// FormatNames lists them.
func FormatNames() (names []string) {
	for _, f := range formats {
		names = append(names, f.name)
	}
	return names
}

// Extensions lists those that Reader knows.
func Extensions() (extensions []string) {
	for _, f := range formats {
		extensions = append(extensions, f.extension)
	}
	return extensions
}

func oneOf(choices []string) string { return english.WordSeries(choices, "or") }

func (j *job) flame(ctx context.Context) (*analyze.Flame, error) {
	flame, err := analyze.BuildFlame(
		ctx,
		j.reader,
		analyze.FlameOptions{FullNames: j.FullNames, Layers: j.Layers, Only: j.only},
	)
	if err != nil || !flame.Empty() {
		return flame, err
	}
	if j.Part.String() == "" {
		j.out.Say("The trace has no device time, so the flame graph is empty.")
	} else if _, err = j.source(ctx); err == nil { // it names a phase that is not there
		j.out.Say("The chosen part has no device time, so the flame graph is empty.")
	}
	return flame, err
}

func ofFlame(write func(*analyze.Flame, io.Writer) error) func(*job, context.Context) error {
	return func(j *job, ctx context.Context) error {
		flame, err := j.flame(ctx)
		if err != nil {
			return err
		}
		return j.emit(func(w io.Writer) error { return write(flame, w) })
	}
}

func (j *job) writeSVG(ctx context.Context) error {
	options := analyze.SVGOptions{Title: j.Name, Baseline: j.baseline}
	if j.baseline != nil {
		options.Title += " against " + NameOf([]string{j.Baseline})
	}
	if part := j.Part.String(); part != "" {
		options.Title += ": " + part
	}
	return ofFlame(func(flame *analyze.Flame, w io.Writer) error { return flame.WriteSVG(w, options) })(j, ctx)
}

func (j *job) writeCSV(ctx context.Context) error {
	source, err := j.source(ctx)
	if err != nil {
		return err
	}
	return j.emit(func(w io.Writer) error { return exporter.CSV(ctx, w, source) })
}

func (j *job) writePerfetto(ctx context.Context) error {
	source, err := j.source(ctx)
	if err != nil {
		return err
	}
	var moved, most int64
	for _, w := range source.Workers {
		if w.ShiftNS != 0 {
			moved, most = moved+1, max(most, w.ShiftNS, -w.ShiftNS)
		}
	}
	if moved > 0 {
		j.out.Say(
			"note: the clocks disagree, so %d worker(s) are moved by up to %s to make their collectives end with their peers'",
			moved,
			format.Scaled(float64(most), "ns", "µs", "ms", "s"),
		)
	}
	const manyEvents = 5_000_000
	if j.Part.String() == "" && source.Reader.Len() > manyEvents {
		j.out.Say("note: a browser may not hold %d events; --from, --to and --rank choose fewer", source.Reader.Len())
	}
	return j.emit(func(w io.Writer) error { return exporter.Perfetto(ctx, w, source) })
}

func (j *job) writeOTLP(ctx context.Context) error {
	source, err := j.source(ctx)
	if err != nil {
		return err
	}
	var result exporter.OTLPResult
	send := func(file io.Writer) (err error) {
		result, err = exporter.OTLP(
			ctx,
			source,
			exporter.OTLPOptions{Kernels: j.Kernels, File: file, Endpoint: j.Output},
		)
		return err
	}
	verb := "Wrote"
	if j.toCollector() {
		verb = "The collector took"
		err = send(nil)
	} else {
		err = j.emit(send)
	}
	if err != nil {
		return err
	}
	for _, note := range result.Notes {
		j.out.Say("warning: %s", note)
	}
	j.out.Say("%s %d span(s).", verb, result.Spans)
	if result.Spans == 0 && len(result.Notes) == 0 && !j.Kernels {
		j.out.Say("There are no requests and no steps. --kernels makes spans of device work.")
	}
	return nil
}
