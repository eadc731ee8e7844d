package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/export"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

func exportCommand(out *console.Console) *cobra.Command {
	var options export.Options
	var splitLogs func(args []string) []string
	opener := report.Opener{Out: out}
	command := &cobra.Command{
		Use:   "export INPUT... [--format FORMAT] [-o OUT]",
		Short: "Write a flame graph, a page to send, a timeline, spans or a table",
		Long: `Write a trace, or a range, rank or phase of it, for other tools. INPUT is as for analyze.

  svg       a flame graph with zoom and search; with --baseline, a differential one
  html      one offline page: findings, charts, steps, kernels and the flame graph
  pprof     a flame graph, with rank, stream and phase as labels
  folded    a flame graph as lines of text
  perfetto  all ranks on one timeline, as JSON
  otlp      requests and steps as spans, to a file or to a collector's URL
  parquet   every event, in a folder that many traces can share
  csv       every event

A flame graph's stack runs rank, step phase, Python frames, operators, kernel, and is
weighted by nanoseconds of device time.`,
		Example: `  kernelight export run.trace -o run.html
  kernelight export new.trace --baseline old.trace -o change.svg
  kernelight export run.trace --from 2s --to 2.5s --rank 0-3 --format perfetto -o run.json.gz
  kernelight export run.trace --format otlp -o http://localhost:4318`,
		Args:    inputArguments,
		PreRunE: func(*cobra.Command, []string) error { return options.Resolve() },
		RunE: interruptible(func(ctx context.Context, args []string) error {
			outliveReaders() // it writes while an import's temporary trace is still there to remove
			inputs := splitLogs(args)
			return export.Inputs(ctx, inputs, opener.With, options, out)
		}),
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(
		&options.Format,
		"format",
		"",
		"the `FORMAT`, from the list above (default: by the extension of OUT)",
	)
	completeWith(command, "format", export.FormatNames()...)
	flags.StringVarP(
		&options.Output,
		"output",
		"o",
		"",
		"`OUT` is a file, parquet's folder or a collector's URL (default: standard output)",
	)
	addForceFlag(command, &options.Force)
	flags.Var(&options.Part.From, "from", "begin this long after the first event, such as 1.5s, or at this start_ns")
	flags.Var(&options.Part.To, "to", "end there")
	flags.Var(&options.Part.Ranks, "rank", "only these ranks, such as 0,4-7")
	flags.Var(&options.Part.Workers, "worker", "only the workers with these ids")
	flags.StringVar(&options.Part.Phase, "phase", "", "only steps of this `PHASE`: prefill, decode or mixed")
	completeWith(command, "phase", "prefill", "decode", "mixed")
	flags.StringVar(
		&options.Name,
		"name",
		"",
		"the trace's name in titles, spans and partitions (default: the input's)",
	)
	flags.BoolVar(
		&options.FullNames,
		"full-names",
		false,
		"flame graphs: keep kernels' template arguments and parameters",
	)
	flags.BoolVar(&options.Layers, "layers", false, "flame graphs: part each graph replay by the model's layers")
	flags.StringVar(&options.Baseline, "baseline", "", "svg: colour each frame by its change since this `INPUT`")
	flags.BoolVar(&options.Kernels, "kernels", false, "otlp: add a span for each kernel, copy and fill")
	flags.StringVar(&options.Bench, "bench", "", "html: also show this `FILE` from bench --json")
	addCollectiveFlag(command, &opener.Collectives)
	splitLogs = addLogsFlag(command, &options.Logs)
	return command
}
