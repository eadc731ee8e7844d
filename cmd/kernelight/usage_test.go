package main

import (
	"io"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/kernelight/kernelight/cmd/internal/console"
)

func TestHelpFitsATerminalAndNamesNoGoType(t *testing.T) {
	t.Parallel()
	goType := regexp.MustCompile(`--[\w-]+ [a-z]\w*  `)
	for _, command := range rootCommand(console.New(io.Discard)).Commands() {
		for line := range strings.SplitSeq(start(t, "help", command.Name()).exits(0).stdout.String(), "\n") {
			if utf8.RuneCountInString(line) > 100 || goType.MatchString(line) ||
				strings.Contains(line, "(default [])") {
				t.Errorf("%s: %s", command.Name(), line)
			}
		}
	}
}

func TestWrongUsageSaysWhatWouldBeRight(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"analyse x": "did you mean analyze?", "help nosuch": "unknown command", "completion nosuch": "choose bash",
		"rails n41": "--ssh n41", "serve 8000": "--port 8000", "demo healthy": "--scenario healthy", "bench": "name one server",
		"bench x --json --markdown": "choose --json or --markdown", "demo --theme dark": "--view", "demo --scenario x": "hot-experts",
		"attach 1 -o -": "is a folder", "demo -o -": "is a folder", "bench x --attach -o -": "is a folder", "watch 1 -o -": "is a folder", "import x -o -": "is a folder",
		"export x -o x.gif": "choose a --format", "watch a.log": "not a process id",
	} {
		start(t, strings.Fields(line)...).exits(2, want)
	}
}
