package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

// diagnoseCommand returns `kernelight diagnose`.
func diagnoseCommand(out *console.Console) *cobra.Command {
	var options diagnose.Options
	var style report.Style
	command := &cobra.Command{
		Use:   "diagnose LOG...",
		Short: "Find the root cause of a failure in logs, and say what to do",
		Long: `Read the client's and the servers' logs together, and say what went wrong first,
what only followed from that, and what to do. If no rule fits, it says so.

LOG is a file, a directory, or a zip or tar archive on this machine, or - for
standard input. A file may be compressed with gzip, zstd, xz or bzip2.
--container, --pod and --selector add the logs of containers, even of those that
have stopped. --ssh without them adds each host's kernel log.

Prompts, answers and secrets are masked. If a log cannot be read in full, the
rest is still diagnosed, and the exit status is 1.`,
		Example: `  kernelight diagnose client.log server.log
  kernelight diagnose client.log --ssh 'n[41-44]' --container sglang
  kernelight diagnose logs.tar.gz --encoding gbk
  dmesg -T | kernelight diagnose - logs/ --json`,
		PreRunE: func(_ *cobra.Command, paths []string) error {
			switch route := options.Route; {
			case len(paths) == 0 && route.IsLocal():
				return errors.New("name at least one log: a file, a directory, - for standard input, " +
					"or a --container or --pod")
			case route.SlurmJob != "" && len(route.Containers) == 0:
				return errors.New("name the job's output file, which `scontrol show job` gives as StdOut; " +
					"diagnose takes --slurm-job only with --container")
			}
			return options.Route.Validate()
		},
		RunE: interruptible(func(ctx context.Context, paths []string) error {
			options.Paths = paths
			diagnoser, err := diagnose.Read(ctx, options, out)
			if err != nil {
				return err
			}
			diagnosis := diagnoser.Diagnose()
			return cmp.Or(style.Print(diagnosis), diagnose.UnreadError(diagnosis),
				style.CheckFailOn(diagnosis.Findings))
		}),
	}
	addRulesFlag(command, &options.Rules)
	addEncodingFlag(command, &options.Encoding)
	addJSONFlag(command, &style.JSON)
	addFailOnFlag(command, &style.FailOn)
	addWhereFlags(command, &options.Route)
	return command
}
