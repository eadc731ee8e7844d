package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// walkThrough runs a how-to's commands in a folder, each for a second, and wants each to print its phrase.
// adapt may change their words to suit the lab.
func (s site) walkThrough(page, folder string, adapt func(words []string) []string, phrases ...string) {
	s.t.Helper()
	text, err := os.ReadFile(testenv.Fixture("../docs/howto/" + page))
	testenv.Must(s.t, err)
	lines := regexp.MustCompile(`(?m)^kernelight (.*)$`).FindAllStringSubmatch(string(text), -1)
	if len(lines) != len(phrases) {
		s.t.Fatalf("%s has %d commands", page, len(lines))
	}
	for i, line := range lines {
		command := s.command(
			adapt(
				strings.Fields(
					strings.ReplaceAll(regexp.MustCompile(` -d \w+`).ReplaceAllString(line[1], " -d 1s"), "'", ""),
				),
			)...)
		command.Dir, command.Env = folder, append(command.Env, "TMPDIR="+folder)
		if p := startCommand(
			s.t,
			command,
		).exits(
			0,
		); !strings.Contains(
			p.stdout.String()+p.stderr.String(),
			phrases[i],
		) {
			s.t.Errorf("%s does not say %q:\n%s%s", line[0], phrases[i], &p.stdout, &p.stderr)
		}
	}
}

// The fourth needs Kubernetes, so it is in cluster_test.go.
func TestTheHowTosWork(t *testing.T) {
	t.Parallel()
	s, folder := newSite(t), t.TempDir()
	s.dockerHost()
	s.container("server")
	s.engineIn("server")
	// n42 is n41 under another name, with a container of its own.
	testenv.Must(t, os.MkdirAll(s.Path("n42"), 0o755))
	testenv.Must(
		t,
		os.WriteFile(
			s.Path("n42", "docker"),
			[]byte("#!/bin/bash\nexec /usr/bin/docker \"${@/#server/server2}\"\n"),
			0o755,
		),
	)
	s.host("n42", lab.HostOptions{SharesPIDs: true, Variables: []string{"PATH=" + s.Path("n42") + ":/usr/bin:/bin"}})
	s.container("server2")
	s.engineIn("server2")
	router, err := s.StartRelay(s.IntoContainer("server", 8000))
	testenv.Must(t, err)
	for name, original := range map[string]string{"benchmark.log": "mindie-benchmark.log", "profiler.log": "mcprofiler-thread.txt"} {
		testenv.Must(t, os.Symlink(testenv.Shared(t, "incidents/"+original), folder+"/"+name))
	}
	adapt := func(words []string) []string {
		switch words[0] {
		case "watch":
			return append(words, "--listen", "0")
		case "bench": // our engine is small
			words[1] = fmt.Sprint("127.0.0.1:", router.Port)
			return append(
				words[:4],
				"-c",
				"1,2",
				"-d",
				"1s",
				"--input-tokens",
				"40",
				"--turn-tokens",
				"8",
				"--output-tokens",
				"4",
				"--max-context",
				"99",
				"--pause",
				"10ms",
				"--drain-timeout",
				"1s",
			)
		case "demo":
			return append(words, "-o", "demo.trace")
		}
		return words
	}
	s.walkThrough(
		"failed-benchmark.md",
		folder,
		adapt,
		"Root cause: e2e-timeout",
		"in 2 logs",
		"Found rank 1",
		"Root cause: e2e-timeout",
	)
	s.walkThrough("slow-cluster.md", folder, adapt, "n42", "4 workers", "Collectives:", "rail", "later turns", "")
	s.walkThrough("remote-container.md", folder, adapt, "Ready", "2 workers", "gemm", "profiler-port-missing")
}
