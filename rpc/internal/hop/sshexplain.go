package hop

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/rpc/internal/shell"
)

const (
	modesAdvice = "run `chmod 700 ~/.ssh; chmod 600 ~/.ssh/authorized_keys; chmod go-w ~`, and check that the user owns them"

	saysUnknownName  = `Could not resolve hostname|Name or service not known|Name does not resolve|failure in name resolution|nodename nor servname`
	saysUnreachable  = `timed out|No route to host|Network is unreachable`
	saysClosed       = `(kex|ssh)_exchange_identification|Connection (closed|reset) by`
	saysNotForwarded = `open failed|stdio forwarding failed`
)

// failedAtJump reports whether ssh never got as far as asking for the host itself.
func (p sshProgress) failedAtJump(err error) bool {
	return p.proxied && p.stage < stageHostKey && !errorMatches(err, saysNotForwarded) &&
		errorMatches(
			err,
			saysUnknownName+`|connect to host|Permission denied \(|Host key verification failed|Too many authentication`,
		)
}

func (p sshProgress) wasDropped(err error) bool {
	return !errors.Is(err, errHung) && p.stage < stageHostKey && p.otherService == "" && errorMatches(err, saysClosed) &&
		!errorMatches(err, saysNotForwarded) && !p.failedAtJump(err)
}

// explainSSH names the stage that failed, its cause and the fix.
func (a *attempt) explainSSH(seen sshProgress, err error) (stage int, cause, fix string) {
	port := cmp.Or(seen.port, a.host.Port)
	switch {
	case seen.stage == stageName && isNotInstalled(err):
		return stageName, "ssh is not on the PATH on this machine", "Install OpenSSH's client."
	case errors.Is(err, errNoAnswer):
		return min(
			max(seen.stage, stageHostKey),
			stageLogin,
		), "ssh's question got no answer", "Answer it, or set up a key."
	case seen.stage == stageShell:
		return stageLogin, a.whyNoShell(
			seen,
			err,
		), "Check `" + a.sshCommand() + " sh -c true`, and that no login script waits for input or starts another shell. If it is only slow, raise --connect-timeout."
	case errors.Is(err, errHung):
		return a.explainSilence(seen)
	case seen.failedAtJump(err):
		return a.explainJump(seen, err)
	case errorMatches(err, `Bad configuration option|Can't open user config file|Bad owner or permissions on|terminating, \d+ bad configuration|line \d+: `) && seen.stage == stageName:
		return stageName, "ssh cannot use its configuration: " + err.Error(), "Correct that file, or name another with --ssh-config."
	case seen.stage < stageHostKey:
		return a.explainConnection(seen, err, port)
	case seen.stage == stageHostKey && errorMatches(err, `IDENTIFICATION HAS CHANGED|Host key for .* has changed`):
		known := seen.hostName
		if port != "22" {
			known = "'[" + known + "]:" + port + "'"
		}
		return stageHostKey, "the host key has changed, to " + seen.hostKey,
			"A container that was made anew does that, and so does an impostor. Confirm the key, then run `ssh-keygen -R " + known + "`."
	case seen.stage == stageHostKey && errorMatches(err, `Host key verification failed`):
		return stageHostKey, "the host key is not known: " + seen.hostKey, "Run `" + a.sshCommand() + " true` in a terminal, and accept the key if it is right."
	case errorMatches(err, `Too many authentication failures`):
		return stageLogin, "sshd hung up after too many tries, as " + seen.user, "If your agent holds many keys, name the right one with IdentityFile and IdentitiesOnly yes. " + a.accountAdvice(
			port,
		)
	case errorMatches(err, `Permission denied \(`):
		cause, fix = a.explainRefusal(seen, err)
		return stageLogin, cause, fix + " " + a.accountAdvice(port)
	}
	return seen.stage, "ssh failed: " + err.Error(), "`" + a.sshCommand() + " -v true` shows more."
}

// sshCommand is the user's own way to repeat this hop.
func (a *attempt) sshCommand() string {
	command := "ssh "
	if a.SSHConfig != "" {
		command += "-F " + shell.Quote(a.SSHConfig) + " "
	}
	if a.host.Port != "" {
		command += "-p " + a.host.Port + " "
	}
	if a.host.User != "" {
		command += a.host.User + "@"
	}
	return command + a.host.Name
}

func (a *attempt) whyNoShell(seen sshProgress, err error) string {
	if errors.Is(err, errHung) {
		return fmt.Sprintf("logged in as %s, but no shell started within %v", seen.user, a.StepTimeout)
	}
	return fmt.Sprintf("logged in as %s, but cannot run sh: %v", seen.user, err)
}

func (a *attempt) explainSilence(seen sshProgress) (stage int, cause, fix string) {
	const orWait = " If it is only slow, raise --connect-timeout."
	switch {
	case seen.stage == stageName:
		return stageName, fmt.Sprintf(
			"ssh has not found the address of %s in %v",
			a.host.Name,
			a.StepTimeout,
		), "Check the name server." + orWait
	case seen.stage > stageTCP:
		return seen.stage, "sshd greeted us, and then stopped answering", "The host may be overloaded, or waiting for its user directory." + orWait
	case seen.proxied:
		return stageTCP, fmt.Sprintf(
			"no answer through %s in %v",
			seen.proxyName(),
			a.StepTimeout,
		), "Either it or the host behind it is down or filtered; try it alone with ssh." + orWait
	case seen.connected:
		return stageTCP, fmt.Sprintf(
			"port %s takes connections, but no sshd has greeted us in %v",
			seen.port,
			a.StepTimeout,
		), "The host may be frozen, or the port another service's." + orWait
	}
	return stageTCP, fmt.Sprintf(
		"no answer from %s port %s in %v",
		seen.address,
		seen.port,
		a.StepTimeout,
	), "The host is down, or a firewall drops SSH; no other port is needed." + orWait
}

func (a *attempt) explainJump(seen sshProgress, err error) (stage int, cause, fix string) {
	stage, cause = stageTCP, "cannot be reached"
	switch {
	case errorMatches(err, saysUnknownName):
		stage, cause = stageName, "has no address"
	case errorMatches(err, `Host key verification failed`):
		stage, cause = stageHostKey, "has a host key that is unknown or has changed"
	case errorMatches(err, `Permission denied \(|Too many authentication`):
		stage, cause = stageLogin, "refused the login"
	}
	return stage, seen.proxyName() + " " + cause, "Log in to it alone with ssh, and mend what that says. " + a.host.Name + " itself has not been tried."
}

func (a *attempt) explainConnection(seen sshProgress, err error, port string) (stage int, cause, fix string) {
	from, mapping := "", "Check that sshd runs there, and on which port."
	if seen.proxied {
		from = " from " + seen.proxyName()
	}
	if port != "" && port != "22" {
		mapping = "If port " + port + " is mapped into a container, as by -p " + port + ":22, that container must be running its own sshd. " +
			"It needs none if you use the host's SSH port and --container NAME."
	}
	port = cmp.Or(port, "22")
	switch {
	case errorMatches(err, saysUnknownName):
		return stageName, a.host.Name + " has no address" + from, "Check its spelling, or give it a HostName in ~/.ssh/config. A container's name goes in --container, not --ssh."
	case errorMatches(err, `administratively prohibited`):
		return stageTCP, seen.proxyName() + " does not forward to it", "Its sshd needs AllowTcpForwarding, and a PermitOpen that covers this host."
	case errorMatches(err, `Connection refused`):
		return stageTCP, "port " + port + " refuses connections" + from, mapping
	case errorMatches(err, saysUnreachable):
		return stageTCP, "it cannot be reached" + from + ": " + err.Error(),
			"The host is down, or a firewall drops SSH. A container's own address is reachable only from its host: use the host's, with --container NAME."
	case seen.otherService != "":
		return stageTCP, fmt.Sprintf(
			"port %s is not SSH: it says %q",
			port,
			seen.otherService,
		), "That may be the engine's port, which goes in --engine-url. --ssh takes the port of sshd."
	case errorMatches(err, saysClosed):
		return stageTCP, "port " + port + " takes connections and closes them, with no sshd behind it", mapping + " A busy sshd does this too: lower --parallel."
	}
	return seen.stage, "ssh failed: " + err.Error(), "`" + a.sshCommand() + " -v true` shows more."
}

func (a *attempt) explainRefusal(seen sshProgress, err error) (cause, fix string) {
	takesPassword := strings.Contains(seen.methods, "password") ||
		strings.Contains(seen.methods, "keyboard-interactive")
	cause = "sshd refused the login as " + seen.user
	switch {
	case errorMatches(err, `UNPROTECTED PRIVATE KEY FILE|bad permissions`):
		return cause + ", after ssh ignored a private key that others can read", "Run chmod 600 on that key."
	case errorMatches(err, `Permission denied, please try again`):
		return cause + ": the password is wrong, or is another account's", "Try again."
	case seen.keysOffered > 0:
		// sshd says why only to a client that then gets in some other way.
		cause += fmt.Sprintf(", with each of %d key(s)", seen.keysOffered)
		fix = "Either the key is not in that user's authorized_keys, or sshd ignores that file for bad ownership or modes: there, " + modesAdvice + "."
	default:
		cause, fix = cause+", and ssh has no key to offer", "Add one with ssh-add or IdentityFile."
	}
	if takesPassword && a.terminal == nil {
		fix += " It also takes a password, which can be asked for only in a terminal."
	}
	return cause, fix
}

// accountAdvice settles what people most often confuse.
func (a *attempt) accountAdvice(port string) string {
	mayBeMapped := port != "" && port != "22"
	switch {
	case len(a.Containers) > 0 && mayBeMapped:
		return "With --container, the user and password are the host's, never the container's. But if port " + port +
			" is mapped into the container, they are the container's, and --container must be left out."
	case len(a.Containers) > 0:
		return "The user and password are the host's, never the container's, which is entered without any."
	case mayBeMapped:
		return "If port " + port + " is mapped into a container, the user and password are the container's, not the host's."
	}
	return "The user and password are the host's, even if the workers are in a container."
}
