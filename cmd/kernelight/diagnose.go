package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/cmd/internal/interrupt"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

func diagnoseCommand(out *console.Console) *cobra.Command {
	var options diagnose.Options
	var style report.Style
	command := &cobra.Command{
		Use:   "diagnose LOG...",
		Short: "Say from logs what went wrong first, and what to do",
		Long: `Read the client's and the servers' logs together, and say what went wrong first,
what merely followed, and what to do. If no rule fits, it says so.

LOG is a file (plain, .gz or .zst) or a folder on this machine, or - for standard
input. --container, --pod and --selector add containers' logs, even of those that
have stopped. --ssh without them adds each host's kernel log.

Prompts, answers and secrets are masked. If a log cannot be read to its end, the
rest is still diagnosed, and the exit status is 1.`,
		Example: `  kernelight diagnose client.log server.log
  kernelight diagnose client.log --ssh 'n[41-44]' --container sglang
  dmesg -T | kernelight diagnose - logs/ --json`,
		PreRunE: func(_ *cobra.Command, paths []string) error {
			switch route := options.Route; {
			case len(paths) == 0 && route.IsLocal():
				return errors.New(
					"name at least one log: a file, a folder, - for standard input, or a --container or --pod",
				)
			case route.SlurmJob != "" && len(route.Containers) == 0:
				return errors.New(
					"name the job's output file, which `scontrol show job` gives as StdOut; --slurm-job goes with --container here",
				)
			}
			return options.Route.Validate()
		},
		RunE: work(func(ctx context.Context, paths []string) error {
			options.Paths = paths
			diagnoser, err := diagnose.Read(ctx, options, out)
			if err != nil {
				return err
			}
			diagnosis := diagnoser.Diagnose()
			err = interrupt.Run(ctx, 0, func() error { return style.Print(diagnosis) })
			return cmp.Or(err, diagnose.Incomplete(diagnosis), style.Judge(diagnosis.Findings))
		}),
	}
	addRulesFlag(command, &options.Rules)
	addJSONFlag(command, &style.JSON)
	addFailOnFlag(command, &style.FailOn)
	addWhereFlags(command, &options.Route)
	return command
}
