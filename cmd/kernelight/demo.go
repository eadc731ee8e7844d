package main

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/demo"
)

func demoCommand(out *console.Console) *cobra.Command {
	var options capture.Options
	var report reportFlags
	command := &cobra.Command{
		Use:   "demo",
		Short: "Start the integrated engine, load it, record it and report",
		Long: `Start the integrated engine on two ranks, send it requests, attach to the running
workers, and print the report. It needs no GPU, network or root.`,
		Args: cobra.NoArgs,
		RunE: work(func(ctx context.Context, _ []string) error {
			options.Output = cmp.Or(options.Output, demo.DefaultOutput())
			if err := demo.Record(ctx, options, out); err != nil {
				return err
			}
			// A capture that Ctrl-C ended early still gets its report.
			if err := report.print(context.WithoutCancel(ctx), out, []string{options.Output}); err != nil {
				return err
			}
			advice := os.Stdout
			if report.asJSON {
				advice = os.Stderr
			}
			return demo.WriteNextSteps(advice, os.Args[0], options.Output)
		}),
	}
	addDurationFlag(command, &options.Duration, 3*time.Second)
	addOutputFlags(command, &options.Output, &options.Replace, "the trace to write (default: a new one in the temporary folder)")
	addJSONFlag(command, &report.asJSON)
	return command
}
