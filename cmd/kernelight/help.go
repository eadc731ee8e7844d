package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// placeholders stand for a flag's value in the help, where Go's names of types would.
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

func shapeHelp(root *cobra.Command) {
	cobra.AddTemplateFunc("listFlags", listFlags)
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".LocalFlags.FlagUsages", "listFlags .LocalFlags"))
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "help":
			command.Args = func(_ *cobra.Command, args []string) error {
				_, _, err := root.Find(args)
				return err
			}
		case "completion": // with nothing to run, its arguments would go unchecked
			command.Args, command.RunE = cobra.ArbitraryArgs, func(_ *cobra.Command, args []string) error {
				if len(args) == 0 {
					return command.Help()
				}
				return fmt.Errorf("there are no completions for %q; choose bash, zsh, fish or powershell", args[0])
			}
		}
	}
}

// namedValue gives a flag's value another name in the help.
type namedValue struct {
	pflag.Value
	name string
}

func (v namedValue) Type() string { return v.name }

func listFlags(flags *pflag.FlagSet) string {
	const width = 100
	shown := pflag.NewFlagSet("", pflag.ContinueOnError)
	shown.SortFlags = flags.SortFlags
	flags.VisitAll(func(original *pflag.Flag) {
		flag := *original
		if name, _ := pflag.UnquoteUsage(original); placeholders[name] != "" {
			flag.Value = namedValue{flag.Value, placeholders[name]}
			if flag.DefValue == "[]" || flag.DefValue == "0s" { // which only the plain types know to be no default
				flag.DefValue = ""
			}
		}
		shown.AddFlag(&flag)
	})
	return shown.FlagUsagesWrapped(width)
}

var exclusiveFlags = regexp.MustCompile(`^if any flags in the group .*\[(\S+) (\S+)\] were all set$`)

// oneLine puts Cobra's lists into sentences.
func oneLine(usageError error) string {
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
