package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kernelight/kernelight/cmd/internal/console"
)

// TestScripts runs each file in testdata/script. Those are lists of commands and the output that they must give,
// in the language of the testscript package. The program under test is first on their PATH.
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join("testdata", "script"),
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(binary)+string(os.PathListSeparator)+env.Getenv("PATH"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": execWithStatus},
	})
}

// execWithStatus is the script command "status N PROGRAM ARGS...". It is like testscript's "exec",
// but requires the exit status N, where "! exec" would accept any failure.
func execWithStatus(script *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		script.Fatalf("usage: status N PROGRAM ARGS...")
	}
	want, err := strconv.Atoi(args[0])
	script.Check(err)
	got := 0
	err = script.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got = exit.ExitCode()
	} else {
		script.Check(err)
	}
	if got != want {
		script.Fatalf("got exit status %d, want %d", got, want)
	}
}

func TestHelpFitsATerminalAndNamesNoGoType(t *testing.T) {
	t.Parallel()
	const maxColumns = 100
	// Without a placeholder of ours, such as N, the flag library prints a Go type: "--count int".
	goType := regexp.MustCompile(`--[\w-]+ [a-z]\w*  `)
	for _, command := range rootCommand(console.New(io.Discard)).Commands() {
		name := command.Name()
		help := stdoutOf(t, "help", name)
		wantPhrases(t, "the help for "+name, help, "kernelight "+name)
		for line := range strings.SplitSeq(help, "\n") {
			if utf8.RuneCountInString(line) > maxColumns {
				t.Errorf("the help for %s has a line of over %d columns: %s", name, maxColumns, line)
			}
			if goType.MatchString(line) {
				t.Errorf("the help for %s names a Go type: %s", name, line)
			}
			if strings.Contains(line, "(default [])") {
				t.Errorf("the help for %s shows an empty Go slice: %s", name, line)
			}
		}
	}
}
