package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/export"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

// exportCommand returns `kernelight export`.
func exportCommand(out *console.Console) *cobra.Command {
	var options export.Options
	var takeLogs func(args []string) []string
	opener := report.Opener{Out: out}
	command := &cobra.Command{
		Use:   "export INPUT... [--format FORMAT] [-o OUT]",
		Short: "Write a trace as a flame graph, an HTML page, a timeline, spans or a table",
		Long: `Write a trace, or a range, rank or phase of it, for other tools. INPUT is a trace, any
file that import reads, or a directory or archive of them. The formats are:

  svg       a flame graph with zoom and search; with --baseline, a differential one
  html      one offline page: findings, charts, steps, kernels and the flame graph
  pprof     a flame graph, with rank, stream and phase as labels
  folded    a flame graph as lines of text
  perfetto  all ranks on one timeline, as JSON
  otlp      requests and steps as OpenTelemetry spans, to a file or to a collector's URL
  parquet   every event, in a directory that many traces can share
  csv       every event

In a flame graph, each stack has the rank, the step's phase, the Python frames, the
operators and the kernel. Its weight is nanoseconds of device time.`,
		Example: `  kernelight export run.trace -o run.html
  kernelight export new.trace --baseline old.trace -o change.svg
  kernelight export run.trace --from 2s --to 2.5s --rank 0-3 --format perfetto -o run.json.gz
  kernelight export run.trace --format otlp -o http://localhost:4318`,
		Args:    inputArguments,
		PreRunE: func(*cobra.Command, []string) error { return options.Resolve() },
		RunE: interruptible(func(ctx context.Context, args []string) error {
			// A closed pipe must not kill the process while an import's temporary trace is still there to remove.
			ignoreBrokenPipes()
			inputs := takeLogs(args)
			options.Logs.Encoding = opener.Encoding
			options.BenchEncoding = opener.Encoding
			return export.FromInputs(ctx, inputs, opener.WithTrace, options, out)
		}),
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&options.Format, "format", "",
		"Write in `FORMAT`, one of those above (default: chosen by the extension of OUT)")
	completeWith(command, "format", export.FormatNames()...)
	flags.StringVarP(&options.Output, "output", "o", "",
		"Write to `OUT`: a file, a directory for parquet, or a collector's URL for otlp (default: standard output)")
	addForceFlag(command, &options.Force)
	flags.Var(&options.Filter.From, "from", "Start this long after the first event, such as 1.5s, or at this start_ns")
	flags.Var(&options.Filter.To, "to", "End this long after the first event, or at this start_ns")
	flags.Var(&options.Filter.Ranks, "rank", "Keep only these ranks of every replica, such as 0,4-7")
	flags.Var(&options.Filter.Workers, "worker", "Keep only the workers with these ids, such as 0,4-7")
	flags.StringVar(&options.Filter.Phase, "phase", "", "Keep only the steps of `PHASE`: prefill, decode or mixed")
	completeWith(command, "phase", "prefill", "decode", "mixed")
	flags.StringVar(&options.Name, "name", "",
		"Call the trace `NAME` in titles, spans and partitions (default: the input's name)")
	flags.BoolVar(&options.FullNames, "full-names", false,
		"In a flame graph, keep the template arguments and parameters of kernels")
	flags.BoolVar(&options.Layers, "layers", false,
		"In a flame graph, split each CUDA graph replay by the model's layers")
	flags.StringVar(&options.Baseline, "baseline", "", "For svg, colour each frame by its change since `INPUT`")
	flags.BoolVar(&options.Kernels, "kernels", false, "For otlp, add a span for each kernel, memcpy and memset")
	flags.StringVar(&options.Bench, "bench", "", "For html, also show `FILE`, the output of bench --json")
	addCollectiveFlag(command, &opener.Collectives)
	addEncodingFlag(command, &opener.Encoding)
	takeLogs = addLogsFlag(command, &options.Logs)
	return command
}
