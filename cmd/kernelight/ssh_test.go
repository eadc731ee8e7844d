package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

func (s site) relay(name string, serve func(context.Context, io.ReadWriter)) *lab.Relay {
	s.t.Helper()
	relay, err := s.StartRelay(serve)
	testenv.Must(s.t, err)
	testenv.Must(s.t, s.Alias(name, relay.Port))
	return relay
}

func mute(ctx context.Context, _ io.ReadWriter) { <-ctx.Done() }

func TestDoctorNamesTheStepOfALoginThatFails(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	n41 := s.host("n41", lab.HostOptions{})
	s.host("jump", lab.HostOptions{})
	s.host("wall", lab.HostOptions{Settings: []string{"AllowTcpForwarding no"}})
	closed, err := lab.FreePort()
	testenv.Must(t, err)
	s.relay("mute", mute)
	s.relay("web", func(_ context.Context, conn io.ReadWriter) {
		_, _ = conn.Read(make([]byte, 100))
		_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
	})
	s.output(exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", s.Path("other")))
	otherKey, _ := os.ReadFile(s.Path("other.pub"))
	changed := testenv.WriteFile(t, s.Folder, "changed", fmt.Appendf(nil, "[127.0.0.1]:%d %s", n41.Port, otherKey))
	s.host("stuck", lab.HostOptions{Settings: []string{"ForceCommand sleep 600"}})

	for name, c := range map[string]struct {
		settings, flags []string
		user, step      string
		phrases         []string
	}{
		// A label of over 63 bytes fails before any name server is asked.
		"unnamed":      {settings: []string{"HostName " + strings.Repeat("x", 70)}, step: "name", phrases: []string{"has no address", "--container"}},
		"refused":      {settings: []string{fmt.Sprint("Port ", closed)}, step: "TCP", phrases: []string{"refuses connections", "mapped into a container"}},
		"new":          {settings: []string{"UserKnownHostsFile " + s.Path("none")}, step: "host key", phrases: []string{"not known: ssh-ed25519 SHA256:"}},
		"changed":      {settings: []string{"UserKnownHostsFile " + changed}, step: "host key", phrases: []string{"has changed", "ssh-keygen -R '[127.0.0.1]:" + strconv.Itoa(n41.Port)}},
		"open-keys":    {user: "loose@", step: "login", phrases: []string{"as loose", "chmod 600 ~/.ssh/authorized_keys", "takes a password"}},
		"whose":        {user: "inside@", flags: []string{"--container", "c"}, step: "login", phrases: []string{"the host's, never the container's"}},
		"no-shell":     {user: "locked@", step: "login", phrases: []string{"logged in as locked, but cannot run sh"}},
		"behind":       {settings: []string{"ProxyJump jump", fmt.Sprint("Port ", closed)}, step: "TCP", phrases: []string{"refuses connections from the jump host jump"}},
		"walled":       {settings: []string{"ProxyJump wall"}, step: "TCP", phrases: []string{"the jump host wall does not forward"}},
		"jump-refuses": {settings: []string{"ProxyJump nobody@jump"}, step: "login", phrases: []string{"the jump host jump refused the login"}},
		"jump-down":    {settings: []string{fmt.Sprint("ProxyJump jump:", closed)}, step: "TCP", phrases: []string{"the jump host jump cannot be reached"}},
		"jump-mute":    {settings: []string{"ProxyJump mute"}, flags: []string{"--connect-timeout", "1s"}, step: "TCP", phrases: []string{"no answer through the jump host mute"}},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.Must(t, s.Alias(name, n41.Port))
			testenv.Must(t, s.Configure(name, c.settings...))
			s.within(t).failsAt(c.step, c.phrases, append(c.flags, "--ssh", c.user+name)...)
		})
	}
	s.failsAt("TCP", []string{"is not SSH", "HTTP/1.1", "--engine-url"}, "--ssh", "web")
	s.failsAt("TCP", []string{"no sshd has greeted us"}, "--ssh", "mute", "--connect-timeout", "1s")
	s.stopsAt("login", []string{"no shell started", "login script"}, "--ssh", "stuck", "--connect-timeout", "3s")
	start(t, "ps", "--ssh", "n41", "--ssh-config", s.Path("absent")).exits(1, "cannot use its configuration")
	if _, err := os.Stat(s.Path("none")); err == nil {
		t.Error("an unknown host key was accepted")
	}
	eventually(t, "no ssh is left", func() bool { return !anyProcessMentions(s.SSHConfig()) })
}

func anyProcessMentions(text string) bool {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), text) {
			return true
		}
	}
	return false
}

func TestPasswordsAndHostKeysAreAskedAtTheTerminal(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	jump := s.host("jump", lab.HostOptions{Settings: []string{"PubkeyAuthentication no"}})
	for _, name := range []string{"n1", "n2", "n3"} {
		s.host(name, lab.HostOptions{})
		s.engineOn(name)
	}
	testenv.Must(t, s.Configure("jump", "User ops"))
	testenv.Must(t, s.Configure("n?", "ProxyJump jump"))

	t.Run("a jump host's, once for all", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "run.trace")
		user := s.within(t).atTerminal("attach", "--ssh", "n[1-3]", "-d", "1h", "-o", path)
		user.givePassword("ops@127.0.0.1's password: ", "a slip")
		user.givePassword("ops@127.0.0.1's password: ", lab.Password)
		user.waitForKernels(path, 6)
		checkNoProcessShows(t, "horse")
		user.press("\x03") // which the terminal sends to ssh too
		user.exits(0)
		log, _ := os.ReadFile(jump.Log)
		if report := reportOf(
			t,
			path,
		); len(report.Findings) > 0 || strings.Count(string(log), "Failed password") != 1 ||
			strings.Contains(user.screen.String(), "horse") {
			t.Errorf("findings %+v; screen:\n%s\nsshd:\n%s", report.Findings, &user.screen, log)
		}
	})
	t.Run("a host that hangs with no question asked is given no extra time", func(t *testing.T) {
		s := s.within(t)
		s.host(
			"directory",
			lab.HostOptions{
				Settings: []string{
					"AuthorizedKeysFile none",
					"AuthorizedKeysCommand /usr/bin/sleep 100",
					"AuthorizedKeysCommandUser guest",
				},
			},
		)
		s.atTerminal("ps", "--ssh", "directory", "--connect-timeout", "2s").exits(1, "stopped answering")
	})
	t.Run("SIGTERM to the whole group ends a capture cleanly", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "run.trace")
		user := s.within(t).atTerminal("attach", "--ssh", "n3", "-d", "1h", "-o", path)
		user.givePassword("password: ", lab.Password)
		testenv.Must(t, syscall.Kill(-user.waitForKernels(path, 2).Process.Pid, syscall.SIGTERM))
		user.exits(0)
		checkBothRanks(t, path)
	})
	t.Run("Ctrl-C at the question", func(t *testing.T) {
		before, _ := os.ReadFile(jump.Log)
		user := s.within(t).atTerminal("ps", "--ssh", "n[1-3]")
		user.awaitQuestion("password: ", true)
		user.press("\x03")
		user.exits(1, "interrupted")
		if after, _ := os.ReadFile(
			jump.Log,
		); !user.echoes() ||
			strings.Contains(string(after[len(before):]), "Failed") {
			t.Errorf("echo is %v; sshd:\n%s", user.echoes(), after[len(before):])
		}
	})
	t.Run("a new host key, and a key file with bad modes", func(t *testing.T) {
		s := s.within(t)
		testenv.Must(t, s.Configure("n1", "ProxyJump none", "UserKnownHostsFile "+s.Path("fresh")))
		user := s.atTerminal("doctor", "--ssh", "loose@n1")
		user.awaitQuestion("continue connecting (yes/no", false)
		user.press("yes\n")
		user.givePassword("loose@127.0.0.1's password: ", lab.Password)
		user.exits(1, `n1 fails at "permissions"`)
		for _, want := range []string{"as loose, by password", "sshd ignored your key, because of bad ownership or modes for file", "chmod 600", "only its own user (uid 0)", "--sudo"} {
			if !strings.Contains(user.stdout.String(), want) {
				t.Errorf("doctor lacks %q:\n%s", want, &user.stdout)
			}
		}
	})
	t.Run("the user's own askpass is left alone", func(t *testing.T) {
		script := testenv.WriteFile(
			t,
			t.TempDir(),
			"askpass",
			[]byte("#!/bin/sh\ncat <<'END'\n"+lab.Password+"\nEND\n"),
		)
		testenv.Must(t, os.Chmod(script, 0o700))
		command := s.command("ps", "--ssh", "n2")
		command.Env = append(command.Env, "SSH_ASKPASS="+script, "SSH_ASKPASS_REQUIRE=force")
		if table := startCommand(t, command).exits(0).stdout.String(); strings.Count(table, "recorder") != 2 {
			t.Error(table)
		}
	})
}

func TestTheUsersSSHConfigurationIsHonouredButOpensNoPort(t *testing.T) {
	s := newSite(t)
	host := s.host("n41", lab.HostOptions{})
	s.engineOn("n41")
	// The forwarding would fail, since that port is taken.
	testenv.Must(
		t,
		s.Configure(
			"n41",
			"RequestTTY force",
			"LogLevel QUIET",
			"ExitOnForwardFailure yes",
			fmt.Sprintf("LocalForward 127.0.0.1:%d 127.0.0.1:1", host.Port),
			"ControlMaster auto",
			"ControlPersist 30",
			"ControlPath "+s.Path("shared"),
		),
	)
	t.Cleanup(func() { _ = exec.Command("ssh", "-F", s.SSHConfig(), "-O", "exit", "n41").Run() })
	for range 2 {
		checkBothRanks(t, s.record(2, "--ssh", "n41"))
	}
	if log, _ := os.ReadFile(host.Log); strings.Count(string(log), "Accepted publickey") != 2 {
		t.Errorf("want one login for the engine and one for both captures:\n%s", log)
	}
}

func TestAPasswordInTheHostListIsRefusedUnprinted(t *testing.T) {
	for _, list := range []string{"ops:hunter2@n41", "n1,ops:hunter2,x@n41:22", "ssh://ops:hunter2[@n41"} {
		if said := start(
			t,
			"ps",
			"--ssh",
			list,
		).exits(
			2,
			"leave the password out",
		).stderr.String(); strings.Contains(
			said,
			"hunter2",
		) {
			t.Error(said)
		}
	}
}

func TestAKeyInAnEnginesURLIsNotRepeated(t *testing.T) {
	port, err := lab.FreePort()
	testenv.Must(t, err)
	client := start(
		t,
		"attach",
		"-o",
		filepath.Join(t.TempDir(), "t"),
		"--engine-url",
		fmt.Sprintf("http://me:hunter2@127.0.0.1:%d/?api_key=hunter2", port),
	)
	if said := client.exits(1, "no answer from the engine").stderr.String(); strings.Contains(said, "hunter2") {
		t.Error(said)
	}
}

func TestChainsThatMakeNoSenseAreWrongUsage(t *testing.T) {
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
			start(t, append([]string{command}, strings.Fields(flags)...)...).exits(2, phrase)
		}
	}
}
