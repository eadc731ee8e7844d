package main

import (
	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/diagnose"
)

// addLogsFlag returns a function that moves the arguments after --logs to the logs, as from a shell's *.log,
// and returns the rest. Where the inputs come after --logs too, only their names can part them.
func addLogsFlag(command *cobra.Command, logs *diagnose.Options) func(args []string) []string {
	before := 0
	command.Flags().Var(&parsedFlag{kind: "LOG...", parse: func(path string) error {
		logs.Paths = append(logs.Paths, path)
		if before == 0 {
			before = command.Flags().NArg()
		}
		return nil
	}}, "logs", "also diagnose these logs or folders, on the trace's timeline")
	addRulesFlag(command, &logs.Rules)
	return func(args []string) []string {
		if before > 0 {
			args, logs.Paths = args[:before], append(logs.Paths, args[before:]...)
		}
		for len(logs.Paths) > 0 && len(args) > 1 && diagnose.NamedLikeALog(args[0]) {
			args, logs.Paths = args[1:], append(logs.Paths, args[0])
		}
		return args
	}
}

func addRulesFlag(command *cobra.Command, paths *[]string) {
	command.Flags().StringArrayVar(paths, "rules", nil, "add the rules for logs in this YAML `FILE` (repeatable)")
}
