//go:build integration

package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// passwordFragment is a part of lab.Password that no quoting changes, and that nothing else holds.
const passwordFragment = "horse"

// terminalUser plays a user who runs kernelight at a real terminal.
type terminalUser struct {
	*process
	keyboard *os.File
	screen   syncBuffer
	// answeredUpTo is how much of the screen holds questions that have been seen already.
	answeredUpTo int
}

// startAtTerminal starts kernelight with a pseudo-terminal as its controlling terminal.
func (s testLab) startAtTerminal(args ...string) *terminalUser {
	s.t.Helper()
	keyboard, tty, err := pty.Open()
	testenv.Must(s.t, err)
	s.t.Cleanup(func() { _ = errors.Join(keyboard.Close(), tty.Close()) })
	command := s.command(args...)
	command.Stdin = tty
	command.SysProcAttr.Setctty = true
	user := &terminalUser{keyboard: keyboard, process: startCommand(s.t, command)}
	go func() { _, _ = io.Copy(&user.screen, keyboard) }()
	return user
}

// attachAtTerminal starts a long capture at a terminal, and returns it with the path of its trace.
func (s testLab) attachAtTerminal(args ...string) (user *terminalUser, path string) {
	s.t.Helper()
	path = filepath.Join(s.t.TempDir(), "run.trace")
	return s.startAtTerminal(append([]string{"attach", "-d", "1h", "-o", path}, args...)...), path
}

// echoes reports whether the terminal shows what is typed.
func (u *terminalUser) echoes() bool {
	settings, err := unix.IoctlGetTermios(int(u.keyboard.Fd()), unix.TCGETS)
	testenv.Must(u.t, err)
	return settings.Lflag&syscall.ECHO != 0
}

// waitForQuestion waits until the question is newly on the screen, with echo off if its answer is a secret.
func (u *terminalUser) waitForQuestion(question string, isSecret bool) {
	u.t.Helper()
	waitUntil(u.t, "it asks "+question, func() bool {
		if u.hasExited() {
			u.t.Fatalf("it ended without asking %q:\n%s\n%s", question, &u.screen, &u.stderr)
		}
		return strings.Contains(u.screen.String()[u.answeredUpTo:], question) && u.echoes() != isSecret
	})
	u.answeredUpTo = len(u.screen.String())
}

func (u *terminalUser) press(keys string) {
	u.t.Helper()
	_, err := u.keyboard.WriteString(keys)
	testenv.Must(u.t, err)
}

// givePassword waits for the question, and types the password.
func (u *terminalUser) givePassword(question, password string) {
	u.t.Helper()
	u.waitForQuestion(question, true)
	u.press(password + "\n")
}

// wantPasswordInNoProcess looks for the lab's password in every command line and environment.
func wantPasswordInNoProcess(t *testing.T) {
	t.Helper()
	const quoted = `"` + passwordFragment
	if paths := append(procFilesWith("cmdline", quoted), procFilesWith("environ", quoted)...); len(paths) > 0 {
		t.Errorf("the password is in %v", paths)
	}
}

func TestPasswordsAndHostKeysAreAskedAtTheTerminal(t *testing.T) {
	t.Parallel()
	s := newTestLab(t)
	jump := s.startHost("jump", lab.HostOptions{Settings: []string{"PubkeyAuthentication no"}})
	for _, name := range []string{"n1", "n2", "n3"} {
		s.startHost(name, lab.HostOptions{})
		s.startEngineOn(name)
	}
	testenv.Must(t, s.Configure("jump", "User ops"))
	testenv.Must(t, s.Configure("n?", "ProxyJump jump"))
	jumpLog := func() string {
		log, err := os.ReadFile(jump.Log)
		testenv.Must(t, err)
		return string(log)
	}

	s.run("a jump host's password is asked once for all hosts", func(t *testing.T, s testLab) {
		user, path := s.attachAtTerminal("--ssh", "n[1-3]")
		user.givePassword("ops@127.0.0.1's password: ", "a typo")
		user.givePassword("ops@127.0.0.1's password: ", lab.Password)
		user.waitForSteps(path, 6)
		wantPasswordInNoProcess(t)
		user.press("\x03") // The terminal sends this Ctrl-C to ssh too.
		user.wantExit(0)
		if got := analyzeCompleteness(t, path).Findings; len(got) > 0 {
			t.Errorf("got the findings %+v, want none", got)
		}
		if got := strings.Count(jumpLog(), "Failed password"); got != 1 {
			t.Errorf("sshd saw %d wrong passwords, want 1:\n%s", got, jumpLog())
		}
		if strings.Contains(user.screen.String(), passwordFragment) {
			t.Errorf("the password is on the screen:\n%s", &user.screen)
		}
	})
	s.run("a host that hangs with no question asked is given no extra time", func(_ *testing.T, s testLab) {
		s.startHost("directory", lab.HostOptions{Settings: []string{
			"AuthorizedKeysFile none", "AuthorizedKeysCommand /usr/bin/sleep 100", "AuthorizedKeysCommandUser guest",
		}})
		s.startAtTerminal("ps", "--ssh", "directory", "--connect-timeout", "2s").wantExit(1, "stopped answering")
	})
	s.run("SIGTERM to the whole group ends a capture cleanly", func(t *testing.T, s testLab) {
		user, path := s.attachAtTerminal("--ssh", "n3")
		user.givePassword("password: ", lab.Password)
		user.waitForSteps(path, 2)
		testenv.Must(t, syscall.Kill(-user.Process.Pid, syscall.SIGTERM))
		user.wantExit(0)
		checkBothRanks(t, path)
	})
	s.run("Ctrl-C at the question", func(t *testing.T, s testLab) {
		before := jumpLog()
		user := s.startAtTerminal("ps", "--ssh", "n[1-3]")
		user.waitForQuestion("password: ", true)
		user.press("\x03")
		user.wantExit(1, "interrupted")
		if !user.echoes() {
			t.Error("echo is still off")
		}
		if added := jumpLog()[len(before):]; strings.Contains(added, "Failed") {
			t.Errorf("sshd saw a failed login, want none:\n%s", added)
		}
	})
	s.run("a new host key, and a key file with bad modes", func(t *testing.T, s testLab) {
		testenv.Must(t, s.Configure("n1", "ProxyJump none", "UserKnownHostsFile "+s.Path("fresh")))
		user := s.startAtTerminal("doctor", "--ssh", "loose@n1")
		user.waitForQuestion("continue connecting (yes/no", false)
		user.press("yes\n")
		user.givePassword("loose@127.0.0.1's password: ", lab.Password)
		user.wantExit(1, `n1 fails at "permissions"`)
		wantPhrases(t, "doctor's output", user.stdout.String(), "as loose, by password",
			"sshd ignored your key, because of bad ownership or modes for file", "chmod 600",
			"only its own user (uid 0)", "--sudo")
	})
	s.run("the user's own askpass is left alone", func(t *testing.T, s testLab) {
		script := "#!/bin/sh\ncat <<'END'\n" + lab.Password + "\nEND\n"
		askpass := testenv.WriteFile(t, t.TempDir(), "askpass", []byte(script))
		testenv.Must(t, os.Chmod(askpass, 0o700))
		command := s.command("ps", "--ssh", "n2")
		command.Env = append(command.Env, "SSH_ASKPASS="+askpass, "SSH_ASKPASS_REQUIRE=force")
		if table := startCommand(t, command).wantExit(0).stdout.String(); strings.Count(table, "recorder") != 2 {
			t.Errorf("got this table, want two workers in it:\n%s", table)
		}
	})
}
