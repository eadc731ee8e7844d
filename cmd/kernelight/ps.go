package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
)

func psCommand(out *console.Console) *cobra.Command {
	var route capture.Route
	var pids []int
	var asJSON bool
	command := &cobra.Command{
		Use:     "ps [PID...]",
		Short:   "List the workers that can be recorded",
		Long:    "List the workers here or elsewhere: all, or those among the given processes and their descendants.",
		Example: `  kernelight ps --ssh 'n[41-44]' --container sglang`,
		Args:    pidArguments(&pids),
		PreRunE: func(*cobra.Command, []string) error { return route.Validate() },
		RunE: work(func(ctx context.Context, _ []string) error {
			listing, err := capture.List(ctx, route, pids, out)
			if err != nil {
				return err
			}
			if len(listing.Workers) == 0 && !asJSON {
				out.Say("No workers found. `kernelight doctor`, with the same flags, says what is missing; `kernelight serve` is one to try.")
				return nil
			}
			return printResult(listing, asJSON)
		}),
	}
	addJSONFlag(command, &asJSON)
	addWhereFlags(command, &route)
	return command
}
