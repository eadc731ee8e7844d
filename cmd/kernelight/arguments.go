package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
)

// noArguments returns a check that refuses positional arguments. Its error suggests likelyFlag, unless that is
// empty.
func noArguments(likelyFlag string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return nil
		case likelyFlag == "":
			return fmt.Errorf("%s takes no arguments", command.Name())
		}
		return fmt.Errorf("%s takes only flags, such as --%s %s", command.Name(), likelyFlag, args[0])
	}
}

// pidArguments returns a check that parses a command's arguments as process ids, and stores them in pids.
func pidArguments(pids *[]int) cobra.PositionalArgs { return pidsOrLogs(pids, new([]string)) }

// pidsOrLogs is pidArguments for a command that has --logs. A shell expands `--logs *.log` into one flag value and
// further arguments, so once --logs is given, an argument that is not a number is another log.
func pidsOrLogs(pids *[]int, logs *[]string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		for _, arg := range args {
			pid, err := strconv.Atoi(arg)
			switch {
			case err != nil && len(*logs) > 0:
				*logs = append(*logs, arg)
			case err != nil || pid <= 0:
				return fmt.Errorf("%q is not a process id", arg)
			default:
				*pids = append(*pids, pid)
			}
		}
		return nil
	}
}

// inputArguments requires at least one input, and replaces "-" with standard input.
func inputArguments(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name at least one input: a trace, a profiler's file, or a directory of them")
	}
	if i := slices.Index(args, "-"); i >= 0 {
		args[i] = "/dev/stdin"
	}
	return nil
}
