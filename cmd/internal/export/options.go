package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/trace"
)

// Options says what to write, and where.
type Options struct {
	Format string
	// Output is a file, a directory for parquet, a URL for otlp, or "" for standard output.
	Output string
	// Force allows an existing output to be replaced.
	Force bool
	// Name names the trace in titles, spans and partitions.
	Name   string
	Filter Filter

	// FullNames keeps kernels' template arguments in a flame graph, and Layers splits it by the model's layers.
	FullNames, Layers bool
	// Kernels adds device work to the spans of otlp.
	Kernels bool
	// Baseline is the input that a differential flame graph compares with.
	Baseline string

	// The remaining fields add to the HTML page.

	Logs diagnose.Options
	// Diagnose, if it is set, is used in place of Logs.
	Diagnose func(context.Context, *trace.Reader) (*analyze.Diagnosis, error)
	// Bench is the path of a file that `bench --json` printed, and BenchEncoding is its encoding.
	Bench, BenchEncoding string

	// These are set for what was found inside the trace and not asked for. A failure to read it is only a warning.
	logsAreOptional, benchIsOptional bool
	// benchIsInArchive is set if Bench is a zip or tar archive of a trace that holds the report.
	benchIsInArchive bool
}

// writesToStdout reports whether the output goes to standard output.
func (o *Options) writesToStdout() bool {
	return o.Output == "" && !o.sendsToCollector() || o.Output == "-" || o.Output == "/dev/stdout"
}

var urlScheme = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+]+://`)

// sendsToCollector reports whether spans go to a URL, from -o or else from the environment.
func (o *Options) sendsToCollector() bool {
	hasEndpoint := os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != "" ||
		os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") != ""
	return o.Format == "otlp" && (urlScheme.MatchString(o.Output) || o.Output == "" && hasEndpoint)
}

// Resolve takes the format from the output's extension if none is given. It returns an error for options that are
// wrong whatever the trace holds.
func (o *Options) Resolve() error {
	o.Format = cmp.Or(o.Format, formatForPath(o.Output))
	switch {
	case o.Format == "":
		return errors.New("choose a --format: " + joinWithOr(FormatNames()))
	case formatNamed(o.Format) == nil:
		return fmt.Errorf("there is no format %q; choose %s", o.Format, joinWithOr(FormatNames()))
	case o.Format == "pprof" && o.writesToStdout() && console.IsTerminal(os.Stdout):
		return errors.New("pprof is a binary format; name a file with -o")
	case o.Format == "parquet" && o.writesToStdout():
		return errors.New("parquet is written to a directory; name one with -o")
	case o.Format != "otlp" && urlScheme.MatchString(o.Output):
		return errors.New("only otlp can be sent to a URL; name a file with -o")
	}
	return cmp.Or(o.checkFlagsSuitFormat(), o.Filter.validate())
}

// checkFlagsSuitFormat returns an error if a flag was given that has no effect on the chosen format.
func (o *Options) checkFlagsSuitFormat() error {
	flameFormats := []string{"svg", "html", "pprof", "folded"}
	for _, flag := range []struct {
		name    string
		isGiven bool
		formats []string
	}{
		{"full-names", o.FullNames, flameFormats},
		{"layers", o.Layers, flameFormats},
		{"baseline", o.Baseline != "", []string{"svg"}},
		{"kernels", o.Kernels, []string{"otlp"}},
		{"logs", len(o.Logs.Paths) > 0, []string{"html"}},
		{"rules", len(o.Logs.Rules) > 0, []string{"html"}},
		{"bench", o.Bench != "", []string{"html"}},
	} {
		if flag.isGiven && !slices.Contains(flag.formats, o.Format) {
			return fmt.Errorf("--%s goes with --format %s", flag.name, joinWithOr(flag.formats))
		}
	}
	return nil
}
