package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/demo"
	"github.com/kernelight/kernelight/cmd/internal/report"
	"github.com/kernelight/kernelight/cmd/internal/view"
)

// reportDemo prints the report of a capture that Ctrl-C ended too, unless that would take long.
func reportDemo(ctx context.Context, analysis report.Analysis, path string, out *console.Console) error {
	const reportTime = 400 * time.Millisecond // It suits a few seconds of the demo.
	reporting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(reportTime, cancel) })()
	err := analysis.Print(reporting, []string{path}, out)
	if errors.Is(err, context.Canceled) {
		out.Say("The trace is kept. For its report, run: kernelight analyze %s", console.QuotePath(path))
	}
	return err
}

func demoCommand(out *console.Console) *cobra.Command {
	var options capture.Options
	var analysis report.Analysis
	var browse bool
	var viewing view.Options
	scenario, names, list := demo.Scenarios[0], []string{}, ""
	for _, s := range demo.Scenarios {
		names, list = append(names, s.Name), list+fmt.Sprintf("\n  %-16s %s", s.Name, s.About)
	}
	chosen := false
	command := &cobra.Command{
		Use:   "demo",
		Short: "Start the integrated engine, load it, record it and report",
		Long: `Start the integrated engine on two ranks, send it requests, attach to the running
workers, and print the report. It needs no GPU, network or root.

--scenario reproduces an incident, and also prints what the client saw:` + list,
		Args: noArguments("scenario"),
		RunE: work(func(ctx context.Context, _ []string) error {
			if browse {
				return demo.View(ctx, scenario, options, viewing, out)
			}
			options.Output = cmp.Or(options.Output, demo.DefaultOutput())
			seen, err := demo.Record(ctx, scenario, options, out)
			if err != nil {
				return err
			}
			if err := reportDemo(ctx, analysis, options.Output, out); err != nil {
				return err
			}
			advice := os.Stdout
			if analysis.Style.JSON {
				advice = os.Stderr
			}
			if chosen {
				fmt.Fprint(advice, "\nWhat the client saw of ")
				if err := seen.WriteText(advice); err != nil {
					return err
				}
			}
			return demo.WriteNextSteps(advice, os.Args[0], options.Output)
		}),
	}
	addChoiceFlag(
		command,
		"scenario",
		"NAME",
		"",
		"the incident to reproduce",
		names,
		func(name string) { scenario, chosen = demo.Find(name) },
	)
	addDurationFlag(command, &options.Duration, 3*time.Second)
	addTraceOutputFlags(
		command,
		&options.Output,
		&options.Replace,
		"the trace to write (default: a new one in the temporary folder)",
	)
	addJSONFlag(command, &analysis.Style.JSON)
	command.Flags().BoolVar(&browse, "view", false, "watch it live in the terminal browser, until you leave")
	addBrowserFlags(command, &viewing)
	command.PreRunE = func(*cobra.Command, []string) error {
		if browse && (analysis.Style.JSON || options.Output != "") {
			return errors.New("--view prints no report and takes no --json or -o; in the browser, e saves a trace")
		}
		if !browse && (command.Flags().Changed("theme") || command.Flags().Changed("keep")) {
			return errors.New("--theme and --keep go with --view")
		}
		if browse && !command.Flags().Changed("duration") {
			options.Duration = 0
		}
		return nil
	}
	return command
}
