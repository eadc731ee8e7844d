//go:build integration

package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/rpc"
)

// These subtests of TestDockerTargets check where the agent is kept in a container, and which agent is sent.

var (
	// readOnlyFlags make a container in which only /dev can hold a program.
	readOnlyFlags = []string{"--read-only", "--tmpfs", "/tmp:noexec,mode=1777"}
	// dashFlags give a container another shell, since BusyBox's own runs its built-in tools whatever is on the PATH.
	dashFlags = slices.Concat([]string{"-v", "/usr/bin/dash:/usr/bin/sh:ro"}, lab.WithLibraries)
)

// agentLocation starts the agent in a container that has no worker, and returns what doctor says of where it is kept.
func (s testLab) agentLocation(container string, flags ...string) string {
	s.t.Helper()
	checks := s.doctor(1, append(flags, "--container", container)...)
	if len(checks) != 4 || checks[3].Name != "worker" {
		s.t.Fatalf("got the checks %+v, want the fourth to fail for lack of a worker", checks)
	}
	return checks[2].Detail
}

func testAgentDirectories(_ *testing.T, s testLab) {
	const (
		inHome = "/root/.cache/kernelight-agent-0"
		// This makes the usual directories open to all, another user's, and a link.
		spoilDirectories = `mkdir -p /root/.cache; mkdir -m 777 /root/.cache/kernelight-agent-0
			mkdir -m 700 /tmp/kernelight-agent-0; chown 7 /tmp/kernelight-agent-0
			ln -s /root /dev/shm/kernelight-agent-0`
	)
	for name, c := range map[string]struct {
		flags       []string
		setup, want string
	}{
		"plain":           {want: inHome},
		"read-only":       {flags: readOnlyFlags, want: "/dev/kernelight-agent-0"},
		"no-home":         {flags: []string{"--user", "1234"}, want: "/tmp/kernelight-agent-1234"},
		"full":            {flags: []string{"--tmpfs", "/root:exec,size=1m"}, want: "/tmp/kernelight-agent-0"},
		"spoilt":          {setup: spoilDirectories, want: "/run/kernelight-agent-0"},
		"almost-no-tools": {flags: dashFlags, setup: "cd /bin; rm tar gzip sha256sum uname id find", want: inHome},
	} {
		s.run(name, func(t *testing.T, s testLab) {
			s.startContainer(name, c.flags...)
			s.mustRun(s.Docker("exec", name, "sh", "-ec", c.setup))
			wantPhrases(t, "the first agent check", s.agentLocation(name), "sent to "+c.want+";")
			wantPhrases(t, "the second agent check", s.agentLocation(name), "cached in "+c.want+";")
			const printModesAndCount = `stat -c %a "$0" "$0"/*; ls -A "$0" | wc -l`
			if got := s.mustRun(s.Docker("exec", name, "sh", "-c", printModesAndCount, c.want)); got != "700\n700\n1" {
				t.Errorf("got the modes and count %q, want a directory and one file, both of mode 700", got)
			}
		})
	}
	s.run("a changed agent is never run", func(t *testing.T, s testLab) {
		s.mustRun(s.Docker("exec", "plain", "sh", "-c", `printf '#!/bin/sh\ntouch /ran\n' >$(ls /root/.cache/*/*)`))
		wantPhrases(t, "the agent check", s.agentLocation("plain"), "sent to")
		if s.Docker("exec", "plain", "test", "-e", "/ran").Run() == nil {
			t.Error("the changed file was run")
		}
	})
}

func testAgentWithNoDirectory(t *testing.T, s testLab) {
	flags := []string{"--user", "1234", "--tmpfs", "/odd name's:exec,mode=1777"}
	s.startContainer("nowhere", append(flags, readOnlyFlags...)...)
	s.wantDoctorAndAttachFailure("agent", []string{"/tmp is mounted noexec", "/run is not writable", "--agent-dir"},
		"--container", "nowhere")
	location := s.agentLocation("nowhere", "--agent-dir", "/odd name's")
	wantPhrases(t, "the agent check", location, "/odd name's/kernelight-agent-1234")
}

func testAgentFromMemory(t *testing.T, s testLab) {
	prefix := s.mustRun(exec.Command(testenv.Python(t, "ctypes"), "-c", "import sys; print(sys.base_prefix)"))
	python := []string{"-v", prefix + ":/python:ro", "-e", "PATH=/bin:/python/bin", "-e", "LD_LIBRARY_PATH=/python/lib"}
	s.startContainer("python", slices.Concat(readOnlyFlags, lab.WithLibraries, python, []string{"--user", "1234"})...)
	s.startEngineIn("python")
	wantPhrases(t, "the agent check", s.doctor(0, "--container", "python")[2].Detail, "from memory")
	checkBothRanks(t, s.record(2, "--container", "python"))
}

func testUnsuitableAgents(_ *testing.T, s testLab) {
	s.run("a build that needs a C library points to the release", func(t *testing.T, s testLab) {
		s.startContainer("no-libc")
		// Any dynamically linked program fails there as such a build does, before it reads its arguments.
		where := rpc.Where{SSH: []string{"n41"}, SSHConfig: s.SSHConfig(), Containers: []string{"no-libc"}}
		cluster, err := rpc.Connect(t.Context(), where, rpc.ConnectOptions{Program: "/usr/bin/dash"})
		testenv.Must(t, err)
		defer cluster.Close()
		wantPhrases(t, "the link's error", fmt.Sprint(cluster[0].Err()), "needs a C library", "release archive")
	})
	for processor, want := range map[string]string{
		"aarch64": "needs the agent for linux/arm64",
		"riscv64": `"riscv64"`,
	} {
		s.run(processor, func(t *testing.T, s testLab) {
			uname := testenv.WriteFile(t, t.TempDir(), "uname", []byte("#!/bin/sh\necho Linux "+processor+"\n"))
			testenv.Must(t, os.Chmod(uname, 0o755))
			s.startContainer(processor, append([]string{"-v", uname + ":/usr/bin/uname"}, dashFlags...)...)
			s.wantDoctorAndAttachFailure("agent", []string{want}, "--container", processor)
		})
	}
}
