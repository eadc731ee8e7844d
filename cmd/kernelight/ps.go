package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

func psCommand(out *console.Console) *cobra.Command {
	var route capture.Route
	var pids []int
	var style report.Style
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
			if len(listing.Workers) == 0 && !style.JSON {
				out.Say(
					"No workers found. `kernelight doctor`, with the same flags, says what is missing; `kernelight serve` is one to try.",
				)
				return nil
			}
			return style.Print(listing)
		}),
	}
	addJSONFlag(command, &style.JSON)
	addWhereFlags(command, &route)
	return command
}
