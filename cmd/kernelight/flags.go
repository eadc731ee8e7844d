package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/analyze"
)

// parsedFlag is a flag whose text is checked as it is read, so that a bad
// value is wrong usage.
type parsedFlag struct {
	kind, text string
	parse      func(string) error
}

func (f *parsedFlag) Type() string   { return f.kind }
func (f *parsedFlag) String() string { return f.text }

func (f *parsedFlag) Set(text string) error {
	f.text = text
	return f.parse(text)
}

func addCollectiveFlag(command *cobra.Command, patterns *[]*regexp.Regexp) {
	command.Flags().Var(&parsedFlag{kind: "regexp", parse: func(text string) error {
		if text == "" {
			return errors.New("an empty pattern would match every kernel")
		}
		if _, err := regexp.Compile(text); err != nil { // first without our prefix, which would show in the error
			return err
		}
		*patterns = append(*patterns, regexp.MustCompile("(?i)"+text))
		return nil
	}}, "collective", "also count kernels whose name matches as collectives (any case; repeatable)")
}

func durationFlag(duration *time.Duration, initial time.Duration) *parsedFlag {
	*duration = initial
	return &parsedFlag{kind: "duration", text: initial.String(), parse: func(text string) (err error) {
		if *duration, err = time.ParseDuration(text); err != nil || *duration <= 0 {
			return errors.New("give a positive time with its unit, such as 10s or 2m")
		}
		return nil
	}}
}

func addDurationFlag(command *cobra.Command, duration *time.Duration, initial time.Duration) {
	command.Flags().VarP(durationFlag(duration, initial), "duration", "d", "how long to record")
}

func addLevelFlag(command *cobra.Command, deviceOnly *bool) {
	command.Flags().Var(&parsedFlag{kind: "level", text: "full", parse: func(text string) error {
		if *deviceOnly = text == "device"; text != "full" && text != "device" {
			return errors.New("choose full or device")
		}
		return nil
	}}, "level", "full, or device for kernels, copies and fills alone")
}

func defaultTraceName(now time.Time) string { return now.Format("kernelight-20060102-150405.trace") }

func addFailOnFlag(command *cobra.Command, severity *analyze.Severity) {
	command.Flags().Var(&parsedFlag{kind: "severity", parse: func(text string) error {
		if *severity = analyze.Severity(text); !severity.Valid() {
			return errors.New("choose info, warning or error")
		}
		return nil
	}}, "fail-on", "exit 3 on a finding this severe or more: info, warning or error")
}

func addOutputFlags(command *cobra.Command, path *string, force *bool, usage string) {
	command.Flags().StringVarP(path, "output", "o", "", usage)
	command.Flags().BoolVar(force, "force", false, "replace the output if it exists")
}

func addJSONFlag(command *cobra.Command, asJSON *bool) {
	command.Flags().BoolVar(asJSON, "json", false, "print JSON")
}

// pidArguments checks a command's arguments, and stores them as pids.
func pidArguments(pids *[]int) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		for _, arg := range args {
			pid, err := strconv.Atoi(arg)
			if err != nil || pid <= 0 {
				return fmt.Errorf("%q is not a process id", arg)
			}
			*pids = append(*pids, pid)
		}
		return nil
	}
}

func inputArguments(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name at least one input: a trace, a profiler's file, or a folder of them")
	}
	if i := slices.Index(args, "-"); i >= 0 {
		args[i] = "/dev/stdin"
	}
	return nil
}
