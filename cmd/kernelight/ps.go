package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

// psCommand returns `kernelight ps`, which lists the workers and how each can be recorded.
func psCommand(out *console.Console) *cobra.Command {
	var route capture.Route
	var pids []int
	var style report.Style
	command := &cobra.Command{
		Use:   "ps [PID...]",
		Short: "List the workers that can be recorded",
		Long: `List the workers on this machine, or on other hosts and in containers, and how each can
be recorded. With PIDs, list only those processes and their descendants.`,
		Example: `  kernelight ps --ssh 'n[41-44]' --container sglang`,
		Args:    pidArguments(&pids),
		PreRunE: func(*cobra.Command, []string) error { return route.Validate() },
		RunE: runAction(func(ctx context.Context, _ []string) error {
			listing, err := capture.ListWorkers(ctx, route, pids, out)
			if err != nil {
				return err
			}
			if len(listing.Workers) == 0 && !style.JSON {
				out.Printf("No workers found. `kernelight doctor`, with the same flags, says what is missing. " +
					"`kernelight serve` starts a worker to try.")
				return nil
			}
			return style.Print(listing)
		}),
	}
	addJSONFlag(command, &style.JSON)
	addWhereFlags(command, &route)
	return command
}
