package hop

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/shell"
)

// withPrivilege calls use with a runner whose commands go through sudo, if the plan asks for that and the user is not
// root already. It relays sudo's password prompt to the terminal.
func (a *attempt) withPrivilege(use func(shell.Runner) error) error {
	if a.Sudo && a.shell == nil {
		if err := a.enter(shell.Local{}); err != nil {
			return err
		}
		if _, err := a.identifyShell(); err != nil {
			return err
		}
	}
	if !a.Sudo || a.isRoot {
		return use(a.runner())
	}
	sudo := shell.Sudo{Shell: a.shell}
	if a.terminal == nil {
		return use(sudo)
	}
	conversation := a.terminal.Begin(a.ctx, a.watchdog.Pause)
	machine := a.machineName()
	if a.target.SlurmJob == "" && a.host.Name != "" {
		machine = a.host.String() // Two ports of one address are two machines.
	}
	sudo.Ask = func(user string) (string, error) {
		password, err := conversation.Ask(fmt.Sprintf("[sudo] password for %s on %s: ", user, machine))
		if errors.Is(err, io.EOF) {
			a.cancel(errNoAnswer)
		}
		return password, err
	}
	err := use(sudo)
	_, refused := a.explainSudo(err)
	conversation.End(!refused && a.ctx.Err() == nil)
	return err
}

// runPrivileged runs a command, through sudo if the plan asks for that, and returns its output.
func (a *attempt) runPrivileged(words ...string) (output string, err error) {
	err = a.withPrivilege(func(runner shell.Runner) error {
		output, err = runner.Run(a.ctx, words...)
		return err
	})
	return output, err
}

// enterPrivileged crosses a hop, through sudo if the plan asks for that.
func (a *attempt) enterPrivileged(words ...string) error {
	return a.withPrivilege(func(runner shell.Runner) error { return a.enter(runner, words...) })
}

// enterRootShell starts a shell as root, for --sudo with no container.
func (a *attempt) enterRootShell() bool {
	if err := a.enterPrivileged(); err != nil {
		return a.addCheck(a.explainError("sudo", "sudo", err))
	}
	return a.pass("sudo", "runs commands as root")
}

// sudoMissingPattern matches what a shell says when sudo itself is not installed.
const sudoMissingPattern = `sudo: (command )?not found`

// explainSudo returns the failed check for an error that came from sudo itself, and not from the command that it ran.
// It reports false for any other error.
func (a *attempt) explainSudo(err error) (collector.Check, bool) {
	user := cmp.Or(a.user, "this user")
	if errors.Is(err, errNoAnswer) {
		fix := "Answer it, or give " + user + " NOPASSWD in sudoers."
		return failedCheck("sudo", "sudo's question got no answer", fix), true
	}
	failures := []knownFailure{{
		pattern: sudoMissingPattern,
		cause:   "sudo is not installed",
		fix:     "Log in as root, or as the workers' own user, and leave out --sudo.",
	}, {
		pattern: `sudo: a password is required`,
		cause:   "sudo wants a password, and there is no terminal to ask on",
		fix:     "Run this in a terminal, or give " + user + " NOPASSWD in sudoers.",
	}, {
		pattern: `incorrect password attempt|no password was provided`,
		cause:   "sudo refused the password",
		fix:     "It wants the password of " + user + " on " + a.machineName() + ", not root's or a container's.",
	}, {
		pattern: `not in the sudoers file|is not allowed to (execute|run sudo)|may not run sudo`,
		cause:   "sudo does not allow " + user + " this command",
		fix:     "Ask for it in sudoers, or log in as the workers' own user.",
	}, {
		pattern: `must have a tty to run sudo`,
		cause:   "sudoers has requiretty, and a terminal would garble the records",
		fix:     "Add `Defaults:" + user + " !requiretty`, or log in as the workers' own user.",
	}}
	for _, failure := range failures {
		if a.Sudo && errorMatches(err, failure.pattern) {
			return failedCheck("sudo", failure.cause, failure.fix), true
		}
	}
	return collector.Check{}, false
}
