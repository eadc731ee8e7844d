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

const (
	// maxSSHTries allows for a busy sshd, which drops some connections before it greets them.
	// No other failure is tried again.
	maxSSHTries = 3
	// sshRetryStep is how much the longest random pause before another try grows each time.
	sshRetryStep = 400 * time.Millisecond
)

var errNoAnswer = errors.New("a question was not answered")

// logIn starts a shell on the host through ssh, and adds a check for each stage of the login that it reached. With no
// host it does nothing.
func (a *attempt) logIn() bool {
	if a.host.Name == "" {
		return true
	}
	for try := 1; ; try++ {
		log := &sshLog{
			watchdog:   &a.watchdog,
			mayAsk:     a.terminal != nil || os.Getenv("SSH_ASKPASS") != "",
			otherLines: a.showLoginLink,
		}
		err := a.runSSH(log)
		var sshdPort string
		if err == nil {
			a.watchdog.Reset(0)
			sshdPort, err = a.identifyShell()
		}
		progress := log.progress()
		if err == nil {
			a.checks = append(a.checks, a.passedSSHChecks(progress)[:stageLogin]...)
			return a.addCheck(a.loginCheck(progress, sshdPort))
		}
		// RemoteCommand is turned off only once it has got in the way, since ssh before 7.6 lacks that option.
		if !a.hasRemoteCommand && errorMatches(err, `Cannot execute command-line and remote command`) {
			a.hasRemoteCommand = true
			continue
		}
		if try < maxSSHTries && a.ctx.Err() == nil && progress.wasDropped(err) {
			a.watchdog.Reset(time.Second)
			time.Sleep(rand.N(time.Duration(try) * sshRetryStep))
			continue
		}
		a.loginRefused = errors.Is(err, errNoAnswer) || errorMatches(err, loginRefusedPattern)
		failure := a.explainSSH(progress, err)
		steps := a.passedSSHChecks(progress)
		if !progress.failedAtJump(err) {
			a.checks = append(a.checks, steps[:failure.stage]...)
		}
		return a.fail(steps[failure.stage].Name, failure.cause, failure.fix)
	}
}

// sshArguments returns the ssh command that starts a shell on the host, which then prints the marker.
func (a *attempt) sshArguments(mayAsk bool, marker string) []string {
	// A terminal would garble the records, and the user's forwardings would open ports.
	words := []string{"ssh", "-T", "-o", "ClearAllForwardings=yes", "-o", "LogLevel=DEBUG1"}
	if a.hasRemoteCommand {
		words = append(words, "-o", "RemoteCommand=none")
	}
	addIfSet := func(flag, value string) {
		if value != "" {
			words = append(words, flag, value)
		}
	}
	addIfSet("-F", a.SSHConfig)
	addIfSet("-l", a.host.User)
	addIfSet("-p", a.host.Port)
	if !mayAsk {
		words = append(words, "-o", "BatchMode=yes") // Otherwise ssh would try empty passwords.
	}
	return append(words, "--", a.host.Name, shell.Quote(shell.StartCommand(marker)...))
}

// runSSH runs ssh once, relays its questions to the terminal, and on success makes the remote shell the attempt's.
func (a *attempt) runSSH(log *sshLog) (err error) {
	marker := shell.NewMarker()
	words := a.sshArguments(log.mayAsk, marker)
	command := shell.Detached(words...)
	if a.terminal != nil && command.Err == nil {
		command = shell.AtTerminal(words...)
	}
	if a.terminal != nil && os.Getenv("SSH_ASKPASS_REQUIRE") == "" {
		conversation := a.terminal.Begin(a.ctx, a.watchdog.Pause)
		defer func() { conversation.End(err == nil) }()
		// Without the relay, or before OpenSSH 8.4, ssh asks by itself.
		variables, stop, relayErr := conversation.Askpass(a.Program, func() { a.cancel(errNoAnswer) })
		if relayErr == nil {
			defer stop()
			log.relayed = true
			command.Env = append(os.Environ(), variables...)
		}
	}
	keepAlive := func(process *os.Process, isHelper bool) bool {
		mayBeShared := isHelper || log.progress().stage == stageShell
		return mayBeShared && a.keepAsLeftover(process)
	}
	a.shell, err = shell.Open(a.ctx, command, marker, shell.Hooks{OnStderr: log.handleLine, KeepAlive: keepAlive})
	return err
}

// keepAsLeftover lets a failed attempt's ssh live until the other connections are done: with ControlMaster, it or its
// jump host's ssh may be carrying them. It reports false if the process should be killed now.
func (a *attempt) keepAsLeftover(process *os.Process) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	cause := context.Cause(a.ctx)
	interrupted := cause != nil && !errors.Is(cause, errHung)
	if a.finished || interrupted {
		return false
	}
	a.leftovers = append(a.leftovers, process)
	return true
}

// passedSSHChecks returns the check of each stage, indexed by stage, as it reads when that stage has passed.
func (a *attempt) passedSSHChecks(progress sshProgress) []collector.Check {
	name := "ssh knows " + a.host.Name
	route := "port " + progress.port + " answers"
	switch {
	case progress.address != "":
		name = a.host.Name + " is " + progress.address
	case progress.proxied:
		route = "reached through " + progress.proxyName()
	default:
		route = "ssh shares a connection that is open already"
	}
	key := cmp.Or(progress.hostKey, "accepted by ssh")
	return []collector.Check{
		passedCheck("name", "%s", name),
		passedCheck("TCP", "%s", route),
		passedCheck("host key", "%s", key),
		passedCheck("login", ""),
	}
}

// loginCheck returns the check for a login that worked. It is a warning if sshd ignored the user's key on the way.
func (a *attempt) loginCheck(progress sshProgress, sshdPort string) collector.Check {
	check := passedCheck("login", "as %s", cmp.Or(a.user, progress.user))
	if progress.method != "" {
		check.Detail += ", by " + progress.method
	}
	if a.inContainer {
		check.Detail += "; SSH lands inside a container"
	}
	if sshdPort != "" && progress.port != "" && sshdPort != progress.port {
		check.Detail += fmt.Sprintf("; port %s is mapped to its %s", progress.port, sshdPort)
	}
	if progress.badModes != "" {
		check.Status = "warning"
		check.Detail += "; sshd ignored your key, because of bad ownership or modes for " + progress.badModes
		check.Fix = "There, " + modesAdvice + "."
	}
	return check
}
