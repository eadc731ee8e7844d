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

func (j *journey) logIn() bool {
	if j.host.Name == "" {
		return true
	}
	for attempt := 1; ; attempt++ {
		log := &sshLog{
			dog:    &j.dog,
			mayAsk: j.terminal != nil || os.Getenv("SSH_ASKPASS") != "",
			other:  j.passOnLoginLinks,
		}
		err := j.runSSH(log)
		var ownPort string
		if err == nil {
			j.dog.Allow(0)
			ownPort, err = j.survey()
		}
		seen := log.progress()
		if err == nil {
			j.checks = append(j.checks, j.sshSteps(seen)[:stageLogin]...)
			return j.note(j.loggedIn(seen, ownPort))
		}
		// Only now, since ssh before 7.6 does not know the option that turns it off.
		if !j.hasRemoteCommand && says(err, `Cannot execute command-line and remote command`) {
			j.hasRemoteCommand = true
			continue
		}
		if attempt < sshAttempts && j.ctx.Err() == nil && seen.wasDropped(err) {
			j.dog.Allow(time.Second)
			time.Sleep(rand.N(time.Duration(attempt) * 400 * time.Millisecond))
			continue
		}
		j.refused = errors.Is(err, errNoAnswer) || says(err, `Permission denied \(|Too many authentication`)
		stage, cause, fix := j.explainSSH(seen, err)
		steps := j.sshSteps(seen)
		if !seen.failedAtJump(err) {
			j.checks = append(j.checks, steps[:stage]...)
		}
		return j.note(failed(steps[stage].Name, cause, fix))
	}
}

func (j *journey) runSSH(log *sshLog) (err error) {
	// A terminal would garble the records, and the user's forwardings would open ports.
	words := []string{"ssh", "-T", "-o", "ClearAllForwardings=yes", "-o", "LogLevel=DEBUG1"}
	if j.hasRemoteCommand {
		words = append(words, "-o", "RemoteCommand=none")
	}
	for _, option := range [][2]string{{"-F", j.SSHConfig}, {"-l", j.host.User}, {"-p", j.host.Port}} {
		if option[1] != "" {
			words = append(words, option[:]...)
		}
	}
	if !log.mayAsk {
		words = append(words, "-o", "BatchMode=yes") // or it would try empty passwords
	}
	marker := shell.NewMarker()
	words = append(words, "--", j.host.Name, shell.Quote(shell.Greeter(marker)...))

	command := shell.Detached(words...)
	if j.terminal != nil && command.Err == nil {
		command = shell.AtTerminal(words...)
	}
	if j.terminal != nil && os.Getenv("SSH_ASKPASS_REQUIRE") == "" {
		conversation := j.terminal.Begin(j.ctx, j.dog.Hold)
		defer func() { conversation.End(err == nil) }()
		// Without the relay, or before OpenSSH 8.4, ssh asks by itself.
		if variables, stop, err := conversation.Askpass(j.Program, func() { j.cancel(errNoAnswer) }); err == nil {
			defer stop()
			log.relayed = true
			command.Env = append(os.Environ(), variables...)
		}
	}
	j.shell, err = shell.Open(
		j.ctx,
		command,
		marker,
		shell.Hooks{Listen: log.read, Spare: func(process *os.Process, isHelper bool) bool {
			return (isHelper || log.progress().stage == stageShell) && j.leaveBehind(process)
		}},
	)
	return err
}

// leaveBehind lets a failed journey's ssh live until the others are done: with
// ControlMaster, it or its jump host's ssh may be carrying them.
func (j *journey) leaveBehind(process *os.Process) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if cause := context.Cause(j.ctx); j.arrived || cause != nil && !errors.Is(cause, errHung) {
		return false
	}
	j.leftovers = append(j.leftovers, process)
	return true
}

// sshSteps returns each stage's check as it reads when passed.
func (j *journey) sshSteps(seen sshProgress) []collector.Check {
	name, route := "ssh knows "+j.host.Name, "port "+seen.port+" answers"
	switch {
	case seen.address != "":
		name = j.host.Name + " is " + seen.address
	case seen.proxied:
		route = "reached through " + seen.jump()
	default:
		route = "ssh shares a connection that is open already"
	}
	key := cmp.Or(seen.hostKey, "accepted by ssh")
	return []collector.Check{
		passed("name", "%s", name),
		passed("TCP", "%s", route),
		passed("host key", "%s", key),
		passed("login", ""),
	}
}

func (j *journey) loggedIn(seen sshProgress, ownPort string) collector.Check {
	check := passed("login", "as %s", cmp.Or(j.user, seen.user))
	if seen.method != "" {
		check.Detail += ", by " + seen.method
	}
	if j.inContainer {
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
