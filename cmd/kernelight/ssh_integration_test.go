//go:build integration

package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestDoctorNamesTheStepOfALoginThatFails(t *testing.T) {
	t.Parallel()
	s := newTestLab(t)
	n41 := s.startHost("n41", lab.HostOptions{})
	s.startHost("jump", lab.HostOptions{})
	s.startHost("wall", lab.HostOptions{Settings: []string{"AllowTcpForwarding no"}})
	s.startHost("stuck", lab.HostOptions{Settings: []string{"ForceCommand sleep 600"}})
	s.startRelay("mute", func(ctx context.Context, _ io.ReadWriter) { <-ctx.Done() })
	s.startRelay("web", func(_ context.Context, conn io.ReadWriter) {
		_, _ = conn.Read(make([]byte, 100))
		_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
	})
	s.mustRun(exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", s.Path("other")))
	otherKey, err := os.ReadFile(s.Path("other.pub"))
	testenv.Must(t, err)
	changedKeys := testenv.WriteFile(t, s.Path(), "changed", fmt.Appendf(nil, "[127.0.0.1]:%d %s", n41.Port, otherKey))
	closed := strconv.Itoa(unusedPort(t))

	// Each of these is another name for n41, with settings that break the login.
	for name, settings := range map[string][]string{
		// A label of over 63 bytes fails before any name server is asked.
		"unnamed":      {"HostName " + strings.Repeat("x", 70)},
		"refused":      {"Port " + closed},
		"new":          {"UserKnownHostsFile " + s.Path("none")},
		"changed":      {"UserKnownHostsFile " + changedKeys},
		"behind":       {"ProxyJump jump", "Port " + closed},
		"walled":       {"ProxyJump wall"},
		"jump-refuses": {"ProxyJump nobody@jump"},
		"jump-down":    {"ProxyJump jump:" + closed},
		"jump-mute":    {"ProxyJump mute"},
	} {
		testenv.Must(t, s.Alias(name, n41.Port))
		testenv.Must(t, s.Configure(name, settings...))
	}
	t.Cleanup(func() { // This runs after the parallel subtests.
		if _, err := os.Stat(s.Path("none")); err == nil {
			t.Error("an unknown host key was accepted")
		}
		waitUntil(t, "no ssh is left", func() bool { return !anyProcessMentions(s.SSHConfig()) })
	})
	for _, c := range []struct {
		where, step string
		phrases     []string
	}{
		{"unnamed", "name", []string{"has no address", "--container"}},
		{"refused", "TCP", []string{"refuses connections", "mapped into a container"}},
		{"web", "TCP", []string{"is not SSH", "HTTP/1.1", "--engine-url"}},
		{"mute --connect-timeout 1s", "TCP", []string{"no sshd has greeted us"}},
		{"new", "host key", []string{"not known: ssh-ed25519 SHA256:"}},
		{"changed", "host key", []string{"has changed", "ssh-keygen -R '[127.0.0.1]:" + strconv.Itoa(n41.Port)}},
		{"loose@n41", "login", []string{"as loose", "chmod 600 ~/.ssh/authorized_keys", "takes a password"}},
		{"inside@n41 --container c", "login", []string{"the host's, never the container's"}},
		{"locked@n41", "login", []string{"logged in as locked, but cannot run sh"}},
		{"behind", "TCP", []string{"refuses connections from the jump host jump"}},
		{"walled", "TCP", []string{"the jump host wall does not forward"}},
		{"jump-refuses", "login", []string{"the jump host jump refused the login"}},
		{"jump-down", "TCP", []string{"the jump host jump cannot be reached"}},
		{"jump-mute --connect-timeout 1s", "TCP", []string{"no answer through the jump host mute"}},
	} {
		s.runParallel(c.where, func(_ *testing.T, s testLab) {
			s.wantDoctorAndAttachFailure(c.step, c.phrases, strings.Fields("--ssh "+c.where)...)
		})
	}
	s.runParallel("stuck", func(_ *testing.T, s testLab) {
		s.wantDoctorFailure("login", []string{"no shell started", "login script"}, "--ssh", "stuck",
			"--connect-timeout", "3s")
	})
	start(t, "ps", "--ssh", "n41", "--ssh-config", s.Path("absent")).wantExit(1, "cannot use its configuration")
}

func TestTheUsersSSHConfigurationIsHonouredButOpensNoPort(t *testing.T) {
	t.Parallel()
	s := newTestLab(t)
	host := s.startHost("n41", lab.HostOptions{})
	s.startEngineOn("n41")
	// The forwarding would fail, since that port is taken.
	forwarding := fmt.Sprintf("LocalForward 127.0.0.1:%d 127.0.0.1:1", host.Port)
	testenv.Must(t, s.Configure("n41", "RequestTTY force", "LogLevel QUIET", "ExitOnForwardFailure yes", forwarding,
		"ControlMaster auto", "ControlPersist 30", "ControlPath "+s.Path("shared")))
	t.Cleanup(func() { _ = exec.Command("ssh", "-F", s.SSHConfig(), "-O", "exit", "n41").Run() })
	for range 2 {
		checkBothRanks(t, s.record(2, "--ssh", "n41"))
	}
	log, err := os.ReadFile(host.Log)
	testenv.Must(t, err)
	if got := strings.Count(string(log), "Accepted publickey"); got != 2 {
		t.Errorf("got %d logins, want one for the engine and one for both captures:\n%s", got, log)
	}
}

func TestConnectionAttemptsAreBounded(t *testing.T) {
	t.Parallel()
	const hosts, parallel, triesEach = 7, 3, 3
	s := newTestLab(t)
	var mu sync.Mutex
	var open, maxOpen, total int
	s.startRelay("n*", func(context.Context, io.ReadWriter) {
		mu.Lock()
		open++
		total++
		maxOpen = max(maxOpen, open)
		mu.Unlock()
		time.Sleep(200 * time.Millisecond)
		mu.Lock()
		open--
		mu.Unlock()
	})
	s.start("ps", "--ssh", "n[1-7]", "--parallel", "3").wantExit(1, "n1: port", "n7: port")
	mu.Lock()
	defer mu.Unlock()
	if maxOpen > parallel {
		t.Errorf("got %d connections at once, want at most %d", maxOpen, parallel)
	}
	if total != hosts*triesEach {
		t.Errorf("got %d connections in all, want %d", total, hosts*triesEach)
	}
}

func TestADroppedConnectionIsTriedAgain(t *testing.T) {
	t.Parallel()
	s := newTestLab(t)
	forward := lab.ToPort(s.startHost("direct", lab.HostOptions{}).Port)
	var tries atomic.Int32
	s.startRelay("busy", func(ctx context.Context, conn io.ReadWriter) {
		if tries.Add(1) > 2 {
			forward(ctx, conn)
		}
	})
	s.start("ps", "--ssh", "busy").wantExit(0, "No workers found")
}
