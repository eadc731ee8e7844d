package main

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

func diffCommand(out *console.Console) *cobra.Command {
	f := report.Diff{Opener: report.Opener{Out: out}}
	command := &cobra.Command{
		Use:   "diff BEFORE AFTER",
		Short: "Report what changed between two traces",
		Long: `Report the versions and arguments that differ, and what changed in a step, by kernel family
and by kernel. Each input is a trace, a profiler's file, or a folder of them.
It compares the typical step, the mean, the tail and the step period. Slower steps are an error.
Too much noise to tell, and loads that cannot be compared, are warnings.`,
		Example: "  kernelight diff old.trace new.trace\n  kernelight diff main.trace change.trace --min-change 5% --fail-on warning",
		Args: func(command *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("name two inputs, the earlier first; put the files of several ranks in a folder")
			}
			return inputArguments(command, args)
		},
		RunE: interruptible(
			func(ctx context.Context, inputs []string) error { return f.Print(ctx, inputs[0], inputs[1]) },
		),
	}
	command.Flags().Var(percentFlag(&f.LeastChange, "3%"), "min-change", "a smaller difference is no change")
	command.Flags().BoolVar(&f.Detail, "detail", false, "list every family and kernel, not only what fits a screen")
	addJSONFlag(command, &f.Style.JSON)
	addCollectiveFlag(command, &f.Opener.Collectives)
	addFailOnFlag(command, &f.Style.FailOn)
	return command
}

func percentFlag(share *float64, initial string) *parsedFlag {
	return &parsedFlag{kind: "PERCENT", text: initial, parse: func(text string) error {
		number, hasSign := strings.CutSuffix(text, "%")
		percent, err := strconv.ParseFloat(number, 64)
		*share = percent / 100
		if err != nil || !(percent > 0 && percent < 1e4) || !hasSign && percent < 1 {
			return errors.New("give a percentage above 0, such as 5% or 0.5%")
		}
		return nil
	}}
}
