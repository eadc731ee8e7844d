package hop

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/shell"
)

// withPrivilege calls use with a place that runs commands under sudo, if that was asked for.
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
	conversation, here := a.terminal.Begin(a.ctx, a.watchdog.Pause), a.machineName()
	if a.target.SlurmJob == "" && a.host.Name != "" {
		here = a.host.String() // two ports of one address are two machines
	}
	sudo.Ask = func(user string) (string, error) {
		password, err := conversation.Ask(fmt.Sprintf("[sudo] password for %s on %s: ", user, here))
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

func (a *attempt) runPrivileged(words ...string) (output string, err error) {
	err = a.withPrivilege(func(place shell.Runner) error {
		output, err = place.Run(a.ctx, words...)
		return err
	})
	return output, err
}

func (a *attempt) enterPrivileged(words ...string) error {
	return a.withPrivilege(func(place shell.Runner) error { return a.enter(place, words...) })
}

func (a *attempt) enterRootShell() bool {
	if err := a.enterPrivileged(); err != nil {
		return a.addCheck(a.explainError("sudo", "sudo", err))
	}
	return a.addCheck(passedCheck("sudo", "runs commands as root"))
}

func (a *attempt) explainSudo(err error) (check collector.Check, ok bool) {
	user := cmp.Or(a.user, "this user")
	if errors.Is(err, errNoAnswer) {
		return failedCheck("sudo", "sudo's question got no answer", "Answer it, or give "+user+" NOPASSWD in sudoers."), true
	}
	for _, known := range []struct{ pattern, cause, fix string }{
		{`sudo: (command )?not found`, "sudo is not installed", "Log in as root, or as the workers' own user, and leave out --sudo."},
		{`sudo: a password is required`, "sudo wants a password, and there is no terminal to ask on", "Run this in a terminal, or give " + user + " NOPASSWD in sudoers."},
		{`incorrect password attempt|no password was provided`, "sudo refused the password", "It wants that of " + user + " on " + a.machineName() + ", not root's or a container's."},
		{`not in the sudoers file|is not allowed to (execute|run sudo)|may not run sudo`, "sudo does not allow " + user + " this command", "Ask for it in sudoers, or log in as the workers' own user."},
		{`must have a tty to run sudo`, "sudoers has requiretty, and a terminal would garble the records", "Add `Defaults:" + user + " !requiretty`, or log in as the workers' own user."},
	} {
		if a.Sudo && errorMatches(err, known.pattern) {
			return failedCheck("sudo", known.cause, known.fix), true
		}
	}
	return check, false
}
