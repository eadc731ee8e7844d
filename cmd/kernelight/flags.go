package main

import (
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/view"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/textio"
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

// patternFlag takes a regular expression that matches in any case.
func patternFlag(store func(*regexp.Regexp)) *parsedFlag {
	return &parsedFlag{kind: "REGEXP", parse: func(text string) error {
		if text == "" {
			return errors.New("an empty pattern would match every kernel")
		}
		if _, err := regexp.Compile(text); err != nil { // first without our prefix, which would show in the error
			return err
		}
		store(regexp.MustCompile("(?i)" + text))
		return nil
	}}
}

func addCollectiveFlag(command *cobra.Command, patterns *[]*regexp.Regexp) {
	add := func(pattern *regexp.Regexp) { *patterns = append(*patterns, pattern) }
	command.Flags().Var(
		patternFlag(add),
		"collective",
		"also count kernels whose name matches as collectives (any case; repeatable)",
	)
}

// addEncodingFlag adds --encoding, and stores the name for textio. The name stays empty if the flag is not given.
func addEncodingFlag(command *cobra.Command, name *string) {
	parse := func(text string) error {
		*name = text
		return textio.CheckEncoding(text)
	}
	command.Flags().Var(&parsedFlag{kind: "NAME", parse: parse}, "encoding",
		"encoding of input text with no byte order mark, such as gbk or utf-16le (default: utf-8)")
	completeWith(command, "encoding", "utf-8", "utf-16le", "utf-16be", "gbk", "gb18030", "big5", "shift_jis", "euc-kr",
		"windows-1252")
}

// addChoiceFlag adds a flag with a few values, which a shell can complete.
func addChoiceFlag(command *cobra.Command, name, kind, initial, usage string, choices []string, store func(string)) {
	command.Flags().Var(&parsedFlag{kind: kind, text: initial, parse: func(text string) error {
		if !slices.Contains(choices, text) {
			return errors.New("choose " + english.WordSeries(choices, "or"))
		}
		store(text)
		return nil
	}}, name, usage)
	completeWith(command, name, choices...)
}

func completeWith(command *cobra.Command, flag string, choices ...string) {
	_ = command.RegisterFlagCompletionFunc(
		flag,
		cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp),
	) // it has that flag
}

func durationFlag(duration *time.Duration, initial time.Duration) *parsedFlag {
	*duration = initial
	return &parsedFlag{kind: "duration", text: initial.String(), parse: func(text string) (err error) {
		*duration, err = time.ParseDuration(text)
		if err != nil || *duration <= 0 {
			return errors.New("give a positive time with its unit, such as 10s or 2m")
		}
		return nil
	}}
}

func addDurationFlag(command *cobra.Command, duration *time.Duration, initial time.Duration) {
	command.Flags().VarP(durationFlag(duration, initial), "duration", "d", "how long to record")
}

func addLevelFlag(command *cobra.Command, deviceOnly *bool) {
	addChoiceFlag(
		command,
		"level",
		"LEVEL",
		"full",
		"full, or device for kernels, copies and fills alone",
		[]string{"full", "device"},
		func(level string) { *deviceOnly = level == "device" },
	)
}

func addFailOnFlag(command *cobra.Command, severity *finding.Severity) {
	addChoiceFlag(
		command,
		"fail-on",
		"SEVERITY",
		"",
		"exit 3 on a finding this severe or more: info, warning or error",
		[]string{"info", "warning", "error"},
		func(text string) { *severity = finding.Severity(text) },
	)
}

func addBrowserFlags(command *cobra.Command, options *view.Options) {
	addChoiceFlag(
		command,
		"theme",
		"NAME",
		"",
		"light or dark, for a terminal that does not say which it is",
		[]string{"light", "dark"},
		func(theme string) { options.Theme = theme },
	)
	command.Flags().Var(durationFlag(&options.Keep, time.Minute), "keep", "how far back a live view can scroll")
}

func defaultTraceName(now time.Time) string { return now.Format("kernelight-20060102-150405.trace") }

// addTraceOutputFlags is for an output that is a folder.
func addTraceOutputFlags(command *cobra.Command, path *string, force *bool, usage string) {
	command.Flags().VarP(folderFlag(path, "TRACE"), "output", "o", usage)
	addForceFlag(command, force)
}

func folderFlag(path *string, kind string) *parsedFlag {
	return &parsedFlag{kind: kind, text: *path, parse: func(text string) error {
		*path = text
		if text == "-" {
			return errors.New("this output is a folder, so it cannot go to standard output")
		}
		return nil
	}}
}

func addForceFlag(command *cobra.Command, force *bool) {
	command.Flags().BoolVar(force, "force", false, "replace the output if it exists")
}

func addJSONFlag(command *cobra.Command, asJSON *bool) {
	command.Flags().BoolVar(asJSON, "json", false, "print JSON")
}
