package main

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
)

func attachCommand(out *console.Console) *cobra.Command {
	var options capture.Options
	var asJSON bool
	command := &cobra.Command{
		Use:   "attach [PID...]",
		Short: "Record running workers into a trace",
		Long: `Record running workers. A PID takes its descendants too; with no PID, every worker
that 'kernelight ps' lists is recorded. Ctrl-C ends the capture early and keeps it.`,
		Example: "  kernelight attach -d 10s -o run.trace",
		Args:    pidArguments(&options.PIDs),
		RunE: work(func(ctx context.Context, _ []string) error {
			outliveReaders()
			options.Output = cmp.Or(options.Output, time.Now().Format("kernelight-20060102-150405.trace"))
			if err := capture.Run(ctx, options, out); err != nil {
				return err
			}
			return printWritten(out, options.Output, asJSON)
		}),
	}
	addDurationFlag(command, &options.Duration, 10*time.Second)
	addOutputFlags(command, &options.Output, &options.Replace, "the trace to write (default: kernelight-DATE-TIME.trace)")
	addJSONFlag(command, &asJSON)
	return command
}
