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

// This file holds the flags that several commands share.

// parsedFlag is a pflag.Value whose text is checked while the command line is parsed, so that a bad value counts as
// wrong usage.
type parsedFlag struct {
	// kind stands for the value in the help, as NAME does in "--theme NAME".
	kind string
	// text is the value as it was given, or else the default.
	text string
	// parse checks the text and stores its meaning.
	parse func(text string) error
}

func (f *parsedFlag) Type() string   { return f.kind }
func (f *parsedFlag) String() string { return f.text }

func (f *parsedFlag) Set(text string) error {
	f.text = text
	return f.parse(text)
}

// patternFlag returns a flag that takes a regular expression, and calls store with one that ignores letter case.
func patternFlag(store func(*regexp.Regexp)) *parsedFlag {
	parse := func(text string) error {
		if text == "" {
			return errors.New("an empty pattern would match every kernel")
		}
		// It is compiled first without the prefix, which would otherwise show in the error.
		if _, err := regexp.Compile(text); err != nil {
			return err
		}
		store(regexp.MustCompile("(?i)" + text))
		return nil
	}
	return &parsedFlag{kind: "REGEXP", parse: parse}
}

// durationFlag sets a duration to its default, and returns a flag that stores a positive duration in it.
func durationFlag(duration *time.Duration, defaultValue time.Duration) *parsedFlag {
	*duration = defaultValue
	parse := func(text string) (err error) {
		*duration, err = time.ParseDuration(text)
		if err != nil || *duration <= 0 {
			return errors.New("give a positive time with its unit, such as 10s or 2m")
		}
		return nil
	}
	return &parsedFlag{kind: "duration", text: defaultValue.String(), parse: parse}
}

// outputDirectoryFlag returns a flag that stores the path of a directory to write. It refuses "-".
func outputDirectoryFlag(path *string, kind string) *parsedFlag {
	parse := func(text string) error {
		*path = text
		if text == "-" {
			return errors.New("this output is a directory, so it cannot go to standard output")
		}
		return nil
	}
	return &parsedFlag{kind: kind, text: *path, parse: parse}
}

// addChoiceFlag adds a flag that takes one of a few values, which a shell can complete. It calls store only if the
// flag is given.
func addChoiceFlag(command *cobra.Command, name, kind, defaultText, help string, choices []string, store func(string)) {
	parse := func(text string) error {
		if !slices.Contains(choices, text) {
			return errors.New("choose " + english.WordSeries(choices, "or"))
		}
		store(text)
		return nil
	}
	command.Flags().Var(&parsedFlag{kind: kind, text: defaultText, parse: parse}, name, help)
	completeWith(command, name, choices...)
}

// completeWith makes a shell offer the choices as the values of a flag that the command already has.
func completeWith(command *cobra.Command, flagName string, choices ...string) {
	complete := cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
	_ = command.RegisterFlagCompletionFunc(flagName, complete) // It fails only if the command lacks the flag.
}

// addCollectiveFlag adds --collective, which appends a pattern each time that it is given.
func addCollectiveFlag(command *cobra.Command, patterns *[]*regexp.Regexp) {
	add := func(pattern *regexp.Regexp) { *patterns = append(*patterns, pattern) }
	command.Flags().Var(patternFlag(add), "collective",
		"Also count kernels whose name matches as collectives (ignores case; repeatable)")
}

// addEncodingFlag adds --encoding, and stores the name for textio. The name stays empty if the flag is not given.
func addEncodingFlag(command *cobra.Command, name *string) {
	parse := func(text string) error {
		*name = text
		return textio.CheckEncoding(text)
	}
	command.Flags().Var(&parsedFlag{kind: "NAME", parse: parse}, "encoding",
		"Encoding of input text that has no byte order mark, such as gbk or utf-16le (default utf-8)")
	completeWith(command, "encoding",
		"utf-8", "utf-16le", "utf-16be", "gbk", "gb18030", "big5", "shift_jis", "euc-kr", "windows-1252")
}

// addDurationFlag adds -d, the length of a recording.
func addDurationFlag(command *cobra.Command, duration *time.Duration, defaultValue time.Duration) {
	command.Flags().VarP(durationFlag(duration, defaultValue), "duration", "d", "How long to record")
}

// addLevelFlag adds --level, which chooses whether the host's events are recorded too.
func addLevelFlag(command *cobra.Command, deviceOnly *bool) {
	const help = "What to record: full, or device for only kernels, memcpys and memsets"
	store := func(level string) { *deviceOnly = level == "device" }
	addChoiceFlag(command, "level", "LEVEL", "full", help, []string{"full", "device"}, store)
}

// addFailOnFlag adds --fail-on. The severity stays empty if the flag is not given.
func addFailOnFlag(command *cobra.Command, severity *finding.Severity) {
	const help = "Exit with status 3 if a finding has this severity or a higher one: info, warning or error"
	store := func(text string) { *severity = finding.Severity(text) }
	addChoiceFlag(command, "fail-on", "SEVERITY", "", help, []string{"info", "warning", "error"}, store)
}

// addBrowserFlags adds the terminal browser's --theme and --keep.
func addBrowserFlags(command *cobra.Command, options *view.Options) {
	const themeHelp = "The terminal's background, if it does not report it: light or dark"
	storeTheme := func(theme string) { options.Theme = theme }
	addChoiceFlag(command, "theme", "NAME", "", themeHelp, []string{"light", "dark"}, storeTheme)
	command.Flags().Var(durationFlag(&options.Keep, time.Minute), "keep", "How far back a live view can scroll")
}

// defaultTraceName returns the name of a trace that is recorded at the given time, if the user gives no -o.
func defaultTraceName(now time.Time) string { return now.Format("kernelight-20060102-150405.trace") }

// addTraceOutputFlags adds -o and --force to a command that writes a trace.
func addTraceOutputFlags(command *cobra.Command, path *string, force *bool, help string) {
	command.Flags().VarP(outputDirectoryFlag(path, "TRACE"), "output", "o", help)
	addForceFlag(command, force)
}

func addForceFlag(command *cobra.Command, force *bool) {
	command.Flags().BoolVar(force, "force", false, "Replace the output if it exists")
}

func addJSONFlag(command *cobra.Command, asJSON *bool) {
	command.Flags().BoolVar(asJSON, "json", false, "Print the result as JSON")
}
