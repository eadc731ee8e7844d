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

// diffCommand returns the command `kernelight diff`.
func diffCommand(out *console.Console) *cobra.Command {
	diff := report.Diff{Opener: report.Opener{Out: out}}
	command := &cobra.Command{
		Use:   "diff BEFORE AFTER",
		Short: "Report what changed between two traces, and whether it is a regression",
		Long: `Report the versions and arguments that differ between two traces, and how the latency of a step
changed, by kernel family and by kernel. Each input is a trace, a profiler's file, or a
directory of them.

It compares the typical step, the mean, the tail (p99) and the step period, for steps with the
same phase and batch size. Slower steps are an error. Too much noise to tell is a warning, and so
are loads that cannot be compared.`,
		Example: `  kernelight diff old.trace new.trace
  kernelight diff main.trace change.trace --min-change 5% --fail-on warning`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("name two inputs, the earlier first; put the files of several ranks in a directory")
			}
			return inputArguments(command, args)
		},
		RunE: interruptible(func(ctx context.Context, inputs []string) error {
			return diff.Print(ctx, inputs[0], inputs[1])
		}),
	}
	flags := command.Flags()
	flags.Var(percentFlag(&diff.MinChange, "3%"), "min-change", "Smallest difference that counts as a change")
	flags.BoolVar(&diff.Detail, "detail", false, "List every kernel family and kernel, not only what fits a screen")
	addJSONFlag(command, &diff.Style.JSON)
	addCollectiveFlag(command, &diff.Opener.Collectives)
	addEncodingFlag(command, &diff.Opener.Encoding)
	addFailOnFlag(command, &diff.Style.FailOn)
	return command
}

// maxPercent is far above any useful percentage. It rules out infinity.
const maxPercent = 10_000

// percentFlag returns a flag that takes a percentage, such as "5%" or "5", and stores it as a share of 1.
// defaultText is only what the help shows.
func percentFlag(share *float64, defaultText string) *parsedFlag {
	parse := func(text string) error {
		number, hasPercentSign := strings.CutSuffix(text, "%")
		percent, err := strconv.ParseFloat(number, 64)
		isInRange := percent > 0 && percent < maxPercent
		// Someone who writes 0.05 probably means 5%, so it is refused.
		isAmbiguous := !hasPercentSign && percent < 1
		if err != nil || !isInRange || isAmbiguous {
			return errors.New("give a percentage above 0, such as 5% or 0.5%")
		}
		*share = percent / 100
		return nil
	}
	return &parsedFlag{kind: "PERCENT", text: defaultText, parse: parse}
}
