package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/demo"
	"github.com/kernelight/kernelight/cmd/internal/report"
	"github.com/kernelight/kernelight/cmd/internal/view"
)

// demoFlags holds the flags of `kernelight demo`.
type demoFlags struct {
	scenario       demo.Scenario
	scenarioChosen bool
	capture        capture.Options
	analysis       report.Analysis
	useBrowser     bool
	browser        view.Options
}

func demoCommand(out *console.Console) *cobra.Command {
	flags := demoFlags{scenario: demo.Scenarios[0]}
	var names []string
	var scenarioHelp strings.Builder
	for _, s := range demo.Scenarios {
		names = append(names, s.Name)
		fmt.Fprintf(&scenarioHelp, "\n  %-16s %s", s.Name, s.About)
	}
	command := &cobra.Command{
		Use:   "demo",
		Short: "Start the integrated engine, load it, record it and report",
		Long: `Start the integrated engine on two ranks, send it requests, attach to the running
workers, and print the report. It needs no GPU, network or root.

--scenario reproduces an incident, and also prints what the client saw:` + scenarioHelp.String(),
		Args:    noArguments("scenario"),
		PreRunE: func(command *cobra.Command, _ []string) error { return flags.validate(command) },
		RunE:    runAction(func(ctx context.Context, _ []string) error { return flags.run(ctx, out) }),
	}
	chooseScenario := func(name string) { flags.scenario, flags.scenarioChosen = demo.Find(name) }
	addChoiceFlag(command, "scenario", "NAME", "", "The incident to reproduce, one of those above",
		names, chooseScenario)
	addDurationFlag(command, &flags.capture.Duration, 3*time.Second)
	addTraceOutputFlags(command, &flags.capture.Output, &flags.capture.Replace,
		"The trace to write (default: a new one in the temporary directory)")
	addJSONFlag(command, &flags.analysis.Style.JSON)
	command.Flags().BoolVar(&flags.useBrowser, "view", false, "Follow the engine live in the terminal browser")
	addBrowserFlags(command, &flags.browser)
	return command
}

// validate refuses flags that do not go together. It also removes the default time limit from --view.
func (f *demoFlags) validate(command *cobra.Command) error {
	if f.useBrowser && (f.analysis.Style.JSON || f.capture.Output != "") {
		return errors.New("--view prints no report and takes no --json or -o; in the browser, e saves a trace")
	}
	if !f.useBrowser && (command.Flags().Changed("theme") || command.Flags().Changed("keep")) {
		return errors.New("--theme and --keep go with --view")
	}
	if f.useBrowser && !command.Flags().Changed("duration") {
		f.capture.Duration = 0
	}
	return nil
}

// run records the scenario and prints its report, or opens the terminal browser on it.
func (f *demoFlags) run(ctx context.Context, out *console.Console) error {
	if f.useBrowser {
		return demo.View(ctx, f.scenario, f.capture, f.browser, out)
	}
	f.capture.Output = cmp.Or(f.capture.Output, demo.DefaultOutput())
	clientReport, err := demo.Record(ctx, f.scenario, f.capture, out)
	if err != nil {
		return err
	}
	if err := f.printReport(ctx, out); err != nil {
		return err
	}
	textOutput := os.Stdout
	if f.analysis.Style.JSON {
		textOutput = os.Stderr
	}
	if f.scenarioChosen {
		fmt.Fprint(textOutput, "\nWhat the client saw of ")
		if err := clientReport.WriteText(textOutput); err != nil {
			return err
		}
	}
	return demo.WriteNextSteps(textOutput, os.Args[0], f.capture.Output)
}

// printReport analyzes the demo's trace. After Ctrl-C it still prints the report, unless that would take long.
func (f *demoFlags) printReport(ctx context.Context, out *console.Console) error {
	const timeAfterInterrupt = 400 * time.Millisecond // This is enough for a few seconds of the demo.
	reporting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stopWatching := context.AfterFunc(ctx, func() { time.AfterFunc(timeAfterInterrupt, cancel) })
	defer stopWatching()
	err := f.analysis.Print(reporting, []string{f.capture.Output}, out)
	if errors.Is(err, context.Canceled) {
		out.Printf("The trace is kept. For its report, run: kernelight analyze %s", console.QuotePath(f.capture.Output))
	}
	return err
}
