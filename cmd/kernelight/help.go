package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kernelight/kernelight/internal/format"
)

// placeholders maps pflag's names of Go types to the words that stand for a flag's value in the help.
var placeholders = map[string]string{
	"string":       "TEXT",
	"strings":      "TEXT",
	"stringArray":  "TEXT",
	"duration":     "TIME",
	"int":          "N",
	"uint":         "N",
	"uint16":       "N",
	"float":        "N",
	"ints":         "N,...",
	"float64Slice": "N,...",
}

// configureHelp makes the help show placeholders for flags' values, and makes Cobra's built-in commands refuse
// unknown arguments.
func configureHelp(root *cobra.Command) {
	cobra.AddTemplateFunc("flagUsages", flagUsages)
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".LocalFlags.FlagUsages", "flagUsages .LocalFlags"))
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "help":
			command.Args = func(_ *cobra.Command, args []string) error {
				_, _, err := root.Find(args)
				return err
			}
		case "completion":
			// Cobra does not check the arguments of a command that has nothing to run.
			command.Args = cobra.ArbitraryArgs
			command.RunE = func(_ *cobra.Command, args []string) error {
				if len(args) == 0 {
					return command.Help()
				}
				return fmt.Errorf("there are no completions for %q; choose bash, zsh, fish or powershell", args[0])
			}
		}
	}
}

// renamedValue gives a flag's value another name in the help.
type renamedValue struct {
	pflag.Value
	name string
}

func (v renamedValue) Type() string { return v.name }

// flagUsages returns the part of the help that lists the flags.
func flagUsages(flags *pflag.FlagSet) string {
	return withPlaceholders(flags).FlagUsagesWrapped(format.LineWidth)
}

// withPlaceholders returns a copy of the flags whose values are named by placeholders.
func withPlaceholders(flags *pflag.FlagSet) *pflag.FlagSet {
	shown := pflag.NewFlagSet("", pflag.ContinueOnError)
	shown.SortFlags = flags.SortFlags
	flags.VisitAll(func(original *pflag.Flag) {
		flag := *original
		if name, _ := pflag.UnquoteUsage(original); placeholders[name] != "" {
			flag.Value = renamedValue{flag.Value, placeholders[name]}
			// pflag hides these zero defaults only for its own value types.
			if flag.DefValue == "[]" || flag.DefValue == "0s" {
				flag.DefValue = ""
			}
		}
		shown.AddFlag(&flag)
	})
	return shown
}

var exclusiveFlags = regexp.MustCompile(`^if any flags in the group .*\[(\S+) (\S+)\] were all set$`)

// usageMessage rewrites one of Cobra's usage errors as a single plain sentence.
func usageMessage(usageError error) string {
	if pair := exclusiveFlags.FindStringSubmatch(usageError.Error()); pair != nil {
		return fmt.Sprintf("choose --%s or --%s, not both", pair[1], pair[2])
	}
	text, suggestions, found := strings.Cut(usageError.Error(), "Did you mean this?")
	text = strings.Join(strings.Fields(text), " ")
	if found {
		text += "; did you mean " + strings.Join(strings.Fields(suggestions), " or ") + "?"
	}
	return text
}
