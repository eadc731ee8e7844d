package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

// doctorCommand returns `kernelight doctor`, which finds the step that keeps a worker from being recorded.
func doctorCommand(out *console.Console) *cobra.Command {
	var route capture.Route
	var pids []int
	var style report.Style
	command := &cobra.Command{
		Use:   "doctor [PID...]",
		Short: "Check the connection to the workers, and name the first check that fails",
		Long: `Check everything that a capture needs: the host's name, TCP, the host key, the login,
the Slurm job, sudo, the container, the agent, the worker, the probe, the driver, CUPTI
and permissions. It stops at the first check that fails, gives the cause and the fix,
and exits with status 1. It records nothing.`,
		Example: `  kernelight doctor --ssh ops@n41 --container sglang`,
		Args:    pidArguments(&pids),
		PreRunE: func(*cobra.Command, []string) error { return route.Validate() },
		RunE: runAction(func(ctx context.Context, _ []string) error {
			checks, err := capture.Doctor(ctx, route, pids, out)
			if err == nil {
				err = style.Print(checks)
			}
			if err != nil {
				return err
			}
			return checks.Err()
		}),
	}
	addJSONFlag(command, &style.JSON)
	addWhereFlags(command, &route)
	return command
}
