package hop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/shell"
)

// A busy sshd drops some connections before it greets them, so that alone is tried again.
const sshAttempts = 3

var errNoAnswer = errors.New("a question was not answered")

func (a *attempt) logIn() bool {
	if a.host.Name == "" {
		return true
	}
	for attempt := 1; ; attempt++ {
		log := &sshLog{
			watchdog:   &a.watchdog,
			mayAsk:     a.terminal != nil || os.Getenv("SSH_ASKPASS") != "",
			otherLines: a.showLoginLink,
		}
		err := a.runSSH(log)
		var ownPort string
		if err == nil {
			a.watchdog.Reset(0)
			ownPort, err = a.identifyShell()
		}
		seen := log.progress()
		if err == nil {
			a.checks = append(a.checks, a.passedSSHChecks(seen)[:stageLogin]...)
			return a.addCheck(a.loginCheck(seen, ownPort))
		}
		// Only now, since ssh before 7.6 does not know the option that turns it off.
		if !a.hasRemoteCommand && errorMatches(err, `Cannot execute command-line and remote command`) {
			a.hasRemoteCommand = true
			continue
		}
		if attempt < sshAttempts && a.ctx.Err() == nil && seen.wasDropped(err) {
			a.watchdog.Reset(time.Second)
			time.Sleep(rand.N(time.Duration(attempt) * 400 * time.Millisecond))
			continue
		}
		a.loginRefused = errors.Is(err, errNoAnswer) || errorMatches(err, `Permission denied \(|Too many authentication`)
		stage, cause, fix := a.explainSSH(seen, err)
		steps := a.passedSSHChecks(seen)
		if !seen.failedAtJump(err) {
			a.checks = append(a.checks, steps[:stage]...)
		}
		return a.addCheck(failedCheck(steps[stage].Name, cause, fix))
	}
}

func (a *attempt) runSSH(log *sshLog) (err error) {
	// A terminal would garble the records, and the user's forwardings would open ports.
	words := []string{"ssh", "-T", "-o", "ClearAllForwardings=yes", "-o", "LogLevel=DEBUG1"}
	if a.hasRemoteCommand {
		words = append(words, "-o", "RemoteCommand=none")
	}
	for _, option := range [][2]string{{"-F", a.SSHConfig}, {"-l", a.host.User}, {"-p", a.host.Port}} {
		if option[1] != "" {
			words = append(words, option[:]...)
		}
	}
	if !log.mayAsk {
		words = append(words, "-o", "BatchMode=yes") // or it would try empty passwords
	}
	marker := shell.NewMarker()
	words = append(words, "--", a.host.Name, shell.Quote(shell.StartCommand(marker)...))

	command := shell.Detached(words...)
	if a.terminal != nil && command.Err == nil {
		command = shell.AtTerminal(words...)
	}
	if a.terminal != nil && os.Getenv("SSH_ASKPASS_REQUIRE") == "" {
		conversation := a.terminal.Begin(a.ctx, a.watchdog.Pause)
		defer func() { conversation.End(err == nil) }()
		// Without the relay, or before OpenSSH 8.4, ssh asks by itself.
		if variables, stop, err := conversation.Askpass(a.Program, func() { a.cancel(errNoAnswer) }); err == nil {
			defer stop()
			log.relayed = true
			command.Env = append(os.Environ(), variables...)
		}
	}
	a.shell, err = shell.Open(
		a.ctx,
		command,
		marker,
		shell.Hooks{OnStderr: log.handleLine, KeepAlive: func(process *os.Process, isHelper bool) bool {
			return (isHelper || log.progress().stage == stageShell) && a.keepAsLeftover(process)
		}},
	)
	return err
}

// keepAsLeftover lets a failed journey's ssh live until the others are done: with
// ControlMaster, it or its jump host's ssh may be carrying them.
func (a *attempt) keepAsLeftover(process *os.Process) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if cause := context.Cause(a.ctx); a.finished || cause != nil && !errors.Is(cause, errHung) {
		return false
	}
	a.leftovers = append(a.leftovers, process)
	return true
}

// passedSSHChecks returns each stage's check as it reads when passed.
func (a *attempt) passedSSHChecks(seen sshProgress) []collector.Check {
	name, route := "ssh knows "+a.host.Name, "port "+seen.port+" answers"
	switch {
	case seen.address != "":
		name = a.host.Name + " is " + seen.address
	case seen.proxied:
		route = "reached through " + seen.proxyName()
	default:
		route = "ssh shares a connection that is open already"
	}
	key := cmp.Or(seen.hostKey, "accepted by ssh")
	return []collector.Check{
		passedCheck("name", "%s", name),
		passedCheck("TCP", "%s", route),
		passedCheck("host key", "%s", key),
		passedCheck("login", ""),
	}
}

func (a *attempt) loginCheck(seen sshProgress, ownPort string) collector.Check {
	check := passedCheck("login", "as %s", cmp.Or(a.user, seen.user))
	if seen.method != "" {
		check.Detail += ", by " + seen.method
	}
	if a.inContainer {
		check.Detail += "; SSH lands inside a container"
	}
	if ownPort != "" && seen.port != "" && ownPort != seen.port {
		check.Detail += fmt.Sprintf("; port %s is mapped to its %s", seen.port, ownPort)
	}
	if seen.badModes != "" {
		check.Status = "warning"
		check.Detail += "; sshd ignored your key, because of bad ownership or modes for " + seen.badModes
		check.Fix = "There, " + modesAdvice + "."
	}
	return check
}
