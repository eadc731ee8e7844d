//go:build integration

package main

// These tests run the commands that the pages in docs/howto show, against hosts and containers in the lab.
// Each page has a script of the same name in testdata/howto, which says what each of its commands must print or write.

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// The page after-an-upgrade needs Kubernetes, so TestClusterKubernetes runs it.
func TestTheCommandsInTheHowTosWork(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"BENCHMARK_LOG": testenv.Shared(t, "incidents/mindie-benchmark.log"),
		"PROFILER_LOG":  testenv.Shared(t, "incidents/mcprofiler-thread.txt"),
	}
	s := newTestLab(t)
	s.startDockerHost()
	s.startContainer("server")
	s.startEngineIn("server")

	// The lab has one Docker daemon. On n42, a wrapper makes the name "server" mean a second container.
	const dockerWrapper = "#!/bin/bash\nexec /usr/bin/docker \"${@/#server/server2}\"\n"
	testenv.Must(t, os.MkdirAll(s.Path("n42"), 0o755))
	testenv.Must(t, os.WriteFile(s.Path("n42", "docker"), []byte(dockerWrapper), 0o755))
	s.startHost(
		"n42",
		lab.HostOptions{SharesPIDs: true, Variables: []string{"PATH=" + s.Path("n42") + ":/usr/bin:/bin"}},
	)
	s.startContainer("server2")
	s.startEngineIn("server2")

	router, err := s.StartRelay(s.IntoContainer("server", 8000))
	testenv.Must(t, err)
	useLabRouter := func(args []string) []string {
		if args[0] == "bench" {
			args[1] = fmt.Sprint("127.0.0.1:", router.Port)
			return append(args[:4], strings.Fields(smallAgentWorkload)...)
		}
		return args
	}
	for _, page := range []string{"failed-benchmark", "slow-cluster", "remote-container"} {
		runHowTo(t, s, page, files, useLabRouter)
	}
}

// smallAgentWorkload replaces the load in the page slow-cluster with one that the built-in engine can serve.
// It counts requests, not seconds, so that conversations reach their later turns on a busy machine too.
const smallAgentWorkload = "-c 1,2 -n 6 --input-tokens 40 --turn-tokens 8 --output-tokens 4 --max-context 99 " +
	"--pause 10ms --drain-timeout 1s"

// runHowTo runs a page's script in the lab, and returns when it has finished. The script gets the given variables.
// Its command "next NAME [FLAGS...]" runs the page's next kernelight command, which must be the subcommand NAME,
// after adapt has changed its arguments and the flags have been added. The script must run every command of the page.
func runHowTo(t *testing.T, s testLab, page string, variables map[string]string, adapt func(args []string) []string) {
	remaining := commandsInHowTo(t, page)
	next := func(script *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) == 0 {
			script.Fatalf("usage: next NAME [FLAGS...]")
		}
		if len(remaining) == 0 {
			script.Fatalf("the page has no more commands")
		}
		documented := remaining[0]
		remaining = remaining[1:]
		if documented[0] != args[0] {
			script.Fatalf("the page's next command is %v, want %s", documented, args[0])
		}
		command := s.command(append(adapt(documented), args[1:]...)...)
		command.Dir = script.MkAbs(".")
		command.Env = append(command.Env, "TMPDIR="+script.Getenv("TMPDIR"))
		command.Stdout = script.Stdout()
		command.Stderr = script.Stderr()
		command.WaitDelay = 5 * time.Second // An ssh that it started may keep its pipes open.
		script.Logf("%v", command.Args[1:])
		script.Check(command.Start())
		timeout := time.AfterFunc(waitTimeout, func() { _ = command.Process.Kill() })
		defer timeout.Stop()
		script.Check(command.Wait())
	}
	// testscript makes each script a parallel subtest. This outer subtest waits for it,
	// because two pages cannot record the same workers at once.
	t.Run(page, func(t *testing.T) {
		t.Cleanup(func() {
			if len(remaining) > 0 {
				t.Errorf("the script did not run these commands of the page: %v", remaining)
			}
		})
		testscript.Run(t, testscript.Params{
			Files: []string{filepath.Join("testdata", "howto", page+".txtar")},
			Cmds:  map[string]func(*testscript.TestScript, bool, []string){"next": next},
			Setup: func(env *testscript.Env) error {
				for name, value := range variables {
					env.Setenv(name, value)
				}
				return nil
			},
		})
	})
}

// commandsInHowTo returns the arguments of each line in a page that starts with "kernelight".
// It removes single quotes, and shortens each duration to one second.
func commandsInHowTo(t *testing.T, page string) (commands [][]string) {
	t.Helper()
	text, err := os.ReadFile(testenv.Fixture("../docs/howto/" + page + ".md"))
	testenv.Must(t, err)
	durationFlag := regexp.MustCompile(` -d \w+`)
	for line := range strings.Lines(string(text)) {
		if arguments, ok := strings.CutPrefix(line, "kernelight "); ok {
			arguments = durationFlag.ReplaceAllString(arguments, " -d 1s")
			arguments = strings.ReplaceAll(arguments, "'", "")
			commands = append(commands, strings.Fields(arguments))
		}
	}
	return commands
}
