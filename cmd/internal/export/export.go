// Package export writes a trace, or a part of it, in any format, for the export command and the browser.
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
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/cmd/internal/outfile"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// Options says what to write, and where.
type Options struct {
	Format string
	// Output is a file, a folder for parquet, a URL for otlp, or "" for standard output.
	Output string
	Force  bool
	Name   string // of the trace, for titles and partitions
	Part   Part

	FullNames, Layers bool
	Kernels           bool // as spans
	// Baseline is the input that a differential flame graph compares with.
	Baseline string

	Logs diagnose.Options
	// Diagnose, if set, takes the place of Logs.
	Diagnose func(context.Context, *trace.Reader) (*analyze.Diagnosis, error)
	Bench    string // a file of `bench --json`

	// What was found in the trace, and not asked for, may fail to read with only a warning.
	logsFound, benchFound bool
}

// Opener lends a reader of some inputs.
type Opener func(ctx context.Context, inputs []string, use func(*trace.Reader) error) error

func (o *Options) toStdout() bool {
	return o.Output == "" && !o.toCollector() || o.Output == "-" || o.Output == "/dev/stdout"
}

var urlScheme = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+]+://`)

func (o *Options) toCollector() bool {
	return o.Format == "otlp" && (urlScheme.MatchString(o.Output) ||
		o.Output == "" && os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != "")
}

// Resolve fills in the format, and says what is wrong with the options, whatever the trace.
func (o *Options) Resolve() error {
	o.Format = cmp.Or(o.Format, formatOf(o.Output))
	switch {
	case o.Format == "":
		return errors.New("choose a --format: " + oneOf(FormatNames()))
	case formatNamed(o.Format) == nil:
		return fmt.Errorf("there is no format %q; choose %s", o.Format, oneOf(FormatNames()))
	case o.Format == "pprof" && o.toStdout() && console.IsTerminal(os.Stdout):
		return errors.New("pprof is a binary format; name a file with -o")
	case o.Format == "parquet" && o.toStdout():
		return errors.New("parquet is written to a folder; name one with -o")
	case o.Format != "otlp" && urlScheme.MatchString(o.Output):
		return errors.New("only otlp can be sent to a URL; name a file with -o")
	}
	flames := []string{"svg", "html", "pprof", "folded"}
	for _, flag := range []struct {
		name    string
		given   bool
		formats []string
	}{
		{"full-names", o.FullNames, flames}, {"layers", o.Layers, flames}, {"baseline", o.Baseline != "", []string{"svg"}}, {"kernels", o.Kernels, []string{"otlp"}},
		{"logs", len(o.Logs.Paths) > 0, []string{"html"}}, {"rules", len(o.Logs.Rules) > 0, []string{"html"}}, {"bench", o.Bench != "", []string{"html"}},
	} {
		if flag.given && !slices.Contains(flag.formats, o.Format) {
			return fmt.Errorf("--%s goes with --format %s", flag.name, oneOf(flag.formats))
		}
	}
	return o.Part.validate()
}

// Inputs exports traces, or other profilers' files.
func Inputs(ctx context.Context, inputs []string, open Opener, options Options, out *console.Console) error {
	j := &job{Options: options, out: out}
	if j.Name == "" {
		j.Name = NameOf(inputs)
	}
	if j.Format == "html" {
		if err := j.FindBeside(inputs); err != nil {
			return err
		}
	}
	if err := j.checkOutput(
		slices.Concat(inputs, j.Logs.Paths, j.Logs.Rules, []string{j.Baseline, j.Bench}),
	); err != nil {
		return err
	}
	if j.Baseline != "" {
		err := open(ctx, []string{j.Baseline}, func(reader *trace.Reader) error {
			limitMemory(reader)
			return j.readBaseline(ctx, reader)
		})
		if err != nil {
			return fmt.Errorf("the baseline: %w", err)
		}
	}
	return open(ctx, inputs, func(reader *trace.Reader) error {
		limitMemory(reader)
		return j.run(ctx, reader)
	})
}

// limitMemory is a soft limit, which makes the analyzers hold fewer workers at once.
func limitMemory(reader *trace.Reader) {
	const least, perEvent = 400e6, 16
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(least, perEvent*reader.Len()))
	}
}

// Reader exports an open trace, or the selection's range of it, in the format that its output's extension names.
func Reader(
	ctx context.Context,
	reader *trace.Reader,
	only analyze.Selection,
	options Options,
	out *console.Console,
) error {
	j := &job{Options: options, out: out}
	first, _ := extentOf(reader)
	j.Part = Part{From: momentOf(only.From, first), To: momentOf(only.To, first)}
	j.Format = formatOf(j.Output)
	if j.Format == "" {
		return fmt.Errorf("no format has the extension of %s", j.Output)
	}
	if err := j.checkOutput(nil); err != nil {
		return err
	}
	return j.run(ctx, reader)
}

var traceExtension = regexp.MustCompile(`(?i)(\.(pt|trace|json|gz|sqlite|nsys-rep|db|csv))+$`)

// NameOf names a trace after its first input.
func NameOf(inputs []string) string {
	absolute, _ := filepath.Abs(inputs[0]) // on failure it is "."
	name := filepath.Base(absolute)
	name = cmp.Or(traceExtension.ReplaceAllString(name, ""), name)
	if len(inputs) > 1 {
		name += fmt.Sprintf(" and %d more", len(inputs)-1)
	}
	return name
}

// FindBeside takes the logs and the load's figures that lie in a trace's folder, unless others are named.
func (o *Options) FindBeside(inputs []string) (err error) {
	o.Logs, o.logsFound, err = o.Logs.OrOwn(inputs)
	if len(inputs) != 1 || !trace.IsTrace(inputs[0]) {
		return err
	}
	bench := filepath.Join(inputs[0], "bench.json")
	if _, err := os.Stat(bench); err == nil && o.Bench == "" {
		o.Bench, o.benchFound = bench, true
	}
	return err
}

// job is one export.
type job struct {
	Options
	out      *console.Console
	reader   *trace.Reader
	origin   int64
	only     analyze.Selection
	baseline *analyze.Flame
	outline  *inspect.Outline // nil until it is needed
}

func (j *job) checkOutput(inputs []string) error {
	switch {
	case j.toStdout() || j.toCollector():
		return nil
	case j.Format == "parquet":
		return checkDataset(j.Output, inputs)
	}
	return cmp.Or(
		outfile.SparesInputs(j.Output, slices.DeleteFunc(inputs, func(path string) bool { return path == "" })),
		outfile.Check(j.Output, j.Force),
	)
}

func (j *job) run(ctx context.Context, reader *trace.Reader) (err error) {
	j.reader = reader
	j.only, j.origin, err = j.Part.resolve(reader)
	if err != nil {
		return err
	}
	err = formatNamed(j.Format).write(j, ctx)
	j.out.Warn(inspect.Losses(reader))
	if j.toStdout() && errors.Is(err, syscall.EPIPE) { // as under head
		return nil
	}
	return err
}

func (j *job) readBaseline(ctx context.Context, reader *trace.Reader) (err error) {
	before := *j
	before.reader = reader
	before.only, _, err = j.Part.resolve(reader)
	if err == nil {
		j.baseline, err = before.flame(ctx)
	}
	for _, loss := range inspect.Losses(reader) {
		loss.Summary = "the baseline: " + loss.Summary
		j.out.Warn([]finding.Finding{loss})
	}
	return err
}

// emit writes the output whole or not at all, and packs it if its name asks for that.
func (j *job) emit(fill func(io.Writer) error) error {
	switch {
	case j.toStdout():
		return fill(os.Stdout)
	case !strings.EqualFold(filepath.Ext(j.Output), ".gz") || j.Format == "pprof":
		return outfile.Write(j.Output, j.Force, fill)
	}
	return outfile.Write(j.Output, j.Force, func(w io.Writer) error {
		packed := gzip.NewWriter(w)
		return cmp.Or(fill(packed), packed.Close())
	})
}
