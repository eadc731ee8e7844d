package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
)

func analyzeCommand(out *console.Console) *cobra.Command {
	var flags reportFlags
	command := &cobra.Command{
		Use:   "analyze INPUT...",
		Short: "Report where each device's time went",
		Long: `Report each worker's compute, collective, copy and idle time, and the top kernels.
INPUT is a trace, a PyTorch profiler file (.json or .json.gz), or a folder of them.`,
		Example: "  kernelight analyze run.trace\n  kernelight analyze profiler_output/ --json",
		Args:    inputArguments,
		PreRunE: func(*cobra.Command, []string) error {
			if flags.TopKernels < 1 {
				return errors.New("--top must be at least 1")
			}
			return nil
		},
		RunE: work(func(ctx context.Context, inputs []string) error { return flags.print(ctx, out, inputs) }),
	}
	command.Flags().IntVar(&flags.TopKernels, "top", 10, "how many kernels to list")
	addJSONFlag(command, &flags.asJSON)
	addCollectiveFlag(command, &flags.Collectives)
	addFailOnFlag(command, &flags.failOn)
	return command
}
