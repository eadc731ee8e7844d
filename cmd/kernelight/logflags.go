package main

import (
	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/diagnose"
)

// addLogsFlag adds --logs and --rules to a command that also takes traces as arguments.
//
// A shell expands `--logs *.log` to one flag value and several arguments. The returned function moves those arguments
// to logs.Paths, and returns the rest. If the traces come after --logs too, it tells logs from traces by their names.
func addLogsFlag(command *cobra.Command, logs *diagnose.Options) (takeLogs func(args []string) []string) {
	argsBeforeFlag := 0
	addPath := func(path string) error {
		logs.Paths = append(logs.Paths, path)
		if argsBeforeFlag == 0 {
			argsBeforeFlag = command.Flags().NArg()
		}
		return nil
	}
	command.Flags().Var(&parsedFlag{kind: "LOG...", parse: addPath}, "logs",
		"Also diagnose these logs, directories or archives, and show their lines on the trace's timeline")
	addRulesFlag(command, &logs.Rules)
	return func(args []string) []string {
		if argsBeforeFlag > 0 {
			logs.Paths = append(logs.Paths, args[argsBeforeFlag:]...)
			args = args[:argsBeforeFlag]
		}
		for len(logs.Paths) > 0 && len(args) > 1 && diagnose.NamedLikeALog(args[0]) {
			logs.Paths = append(logs.Paths, args[0])
			args = args[1:]
		}
		return args
	}
}

// addRulesFlag adds --rules, which names files of rules for diagnosing logs.
func addRulesFlag(command *cobra.Command, paths *[]string) {
	command.Flags().StringArrayVar(paths, "rules", nil, "Add the log rules in `FILE` (YAML; repeatable)")
}
