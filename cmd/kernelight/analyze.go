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

func analyzeCommand(out *console.Console) *cobra.Command {
	var flags report.Analysis
	var splitLogs func(args []string) []string
	command := &cobra.Command{
		Use:   "analyze INPUT...",
		Short: "Name what is slow: a late rank, an uneven stage, an idle GPU",
		Long: `Print findings, the costliest first, and then the figures behind them: steps, waiting in
collectives, pipeline stages, time to first token, idle time and the top kernels.
INPUT is a trace, any file that import reads, or a folder of them.`,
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
	command.Flags().IntVar(&flags.TopKernels, "top", 10, "how many kernels to list; 0 lists all")
	command.Flags().BoolVar(
		&flags.Detail,
		"detail",
		false,
		"list every worker, group and pipeline, not only what fits a screen",
	)
	splitLogs = addLogsFlag(command, &flags.Logs)
	addJSONFlag(command, &flags.Style.JSON)
	addCollectiveFlag(command, &flags.Collectives)
	addFailOnFlag(command, &flags.Style.FailOn)
	return command
}
