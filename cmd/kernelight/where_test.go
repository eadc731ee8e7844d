package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// unusedPort returns a port on loopback that nothing listens on.
func unusedPort(t *testing.T) int {
	t.Helper()
	port, err := lab.FreePort()
	testenv.Must(t, err)
	return port
}

func TestAPasswordInTheHostListIsRefusedAndNotPrinted(t *testing.T) {
	t.Parallel()
	for _, list := range []string{"ops:hunter2@n41", "n1,ops:hunter2,x@n41:22", "ssh://ops:hunter2[@n41"} {
		client := start(t, "ps", "--ssh", list).wantExit(2, "leave the password out")
		if got := client.stderr.String(); strings.Contains(got, "hunter2") {
			t.Errorf("got %q, want it without the password", got)
		}
	}
}

func TestAKeyInAnEnginesURLIsNotPrinted(t *testing.T) {
	t.Parallel()
	url := fmt.Sprintf("http://me:hunter2@127.0.0.1:%d/?api_key=hunter2", unusedPort(t))
	client := start(t, "attach", "-o", filepath.Join(t.TempDir(), "t"), "--engine-url", url)
	client.wantExit(1, "no answer from the engine")
	if got := client.stderr.String(); strings.Contains(got, "hunter2") {
		t.Errorf("got %q, want it without the key", got)
	}
}

func TestHopsThatDoNotFitAreWrongUsage(t *testing.T) {
	t.Parallel()
	for flags, phrase := range map[string]string{
		"--ssh=":                      "it is empty",
		"--container=":                "it is empty",
		"--ssh n[1-99999]":            "limit of 4096",
		"--namespace a":               "go with --pod",
		"--pod a --selector b":        "either",
		"--pod a --slurm-job 1":       "either",
		"--pod=--all":                 "not a pod's name",
		"--slurm-job=$(id)":           "not a job id",
		"--container a --runtime lxc": "docker or podman",
		"--parallel 0":                "from 1 up",
	} {
		for _, command := range []string{"ps", "attach", "doctor"} {
			start(t, append([]string{command}, strings.Fields(flags)...)...).wantExit(2, phrase)
		}
	}
}
