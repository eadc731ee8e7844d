package main

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

// analyzeCommand returns `kernelight analyze`.
func analyzeCommand(out *console.Console) *cobra.Command {
	var flags report.Analysis
	var splitLogs func(args []string) []string
	command := &cobra.Command{
		Use:   "analyze INPUT...",
		Short: "Find what is slow: a straggler, an imbalanced pipeline, a host-bound GPU",
		Long: `Print findings, the costliest first, and then the figures behind them: steps, waiting in
collectives, pipeline bubbles, time to first token (TTFT), idle time and the top kernels.
INPUT is a trace, any file that import reads, or a directory or archive of them.`,
		Example: "  kernelight analyze run.trace\n  kernelight analyze profiler_output/ --json",
		Args:    inputArguments,
		PreRunE: func(*cobra.Command, []string) error {
			if flags.TopKernels < 0 {
				return errors.New("--top cannot be negative")
			}
			flags.TopKernels = cmp.Or(flags.TopKernels, math.MaxInt)
			return nil
		},
		RunE: interruptible(func(ctx context.Context, args []string) error {
			inputs := splitLogs(args)
			return flags.Print(ctx, inputs, out)
		}),
	}
	set := command.Flags()
	set.IntVar(&flags.TopKernels, "top", 10, "Number of kernels to list; 0 lists all")
	set.BoolVar(&flags.Detail, "detail", false, "List every worker, group and pipeline, not only what fits a screen")
	set.BoolVar(&flags.Markdown, "markdown", false, "Print the report as Markdown")
	splitLogs = addLogsFlag(command, &flags.Logs)
	addJSONFlag(command, &flags.Style.JSON)
	addCollectiveFlag(command, &flags.Collectives)
	addEncodingFlag(command, &flags.Encoding)
	addFailOnFlag(command, &flags.Style.FailOn)
	command.MarkFlagsMutuallyExclusive("json", "markdown")
	return command
}
