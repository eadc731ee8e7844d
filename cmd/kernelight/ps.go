package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
)

func psCommand(out *console.Console) *cobra.Command {
	var pids []int
	var asJSON bool
	command := &cobra.Command{
		Use:   "ps [PID...]",
		Short: "List the workers that can be recorded",
		Long:  "List the workers on this machine, or those among the given processes and their descendants.",
		Args:  pidArguments(&pids),
		RunE: work(func(ctx context.Context, _ []string) error {
			listing, err := capture.List(ctx, pids)
			if err != nil {
				return err
			}
			if len(listing.Workers) == 0 && !asJSON {
				out.Say("No workers found. Launch one with `kernelight run -- vllm serve ...`, or try `kernelight serve`.")
				return nil
			}
			return printResult(listing, asJSON)
		}),
	}
	addJSONFlag(command, &asJSON)
	return command
}
