package hop

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/rpc/internal/shell"
)

const modesAdvice = "run `chmod 700 ~/.ssh; chmod 600 ~/.ssh/authorized_keys; chmod go-w ~`, " +
	"and check that the user owns them"

// These patterns match the error messages of ssh.
const (
	unknownNamePattern = `Could not resolve hostname|Name or service not known|Name does not resolve|` +
		`failure in name resolution|nodename nor servname`
	badConfigPattern = `Bad configuration option|Can't open user config file|Bad owner or permissions on|` +
		`terminating, \d+ bad configuration|line \d+: `
	unreachablePattern  = `timed out|No route to host|Network is unreachable`
	closedPattern       = `(kex|ssh)_exchange_identification|Connection (closed|reset) by`
	notForwardedPattern = `open failed|stdio forwarding failed`
	badHostKeyPattern   = `Host key verification failed`
	loginRefusedPattern = `Permission denied \(|Too many authentication`
)

// sshFailure is the stage at which a login failed, with the cause and the fix.
type sshFailure struct {
	stage      int
	cause, fix string
}

// failedAtJump reports whether the login to the jump host failed, so that the host itself was never tried.
func (p sshProgress) failedAtJump(err error) bool {
	if !p.proxied || p.stage >= stageHostKey || errorMatches(err, notForwardedPattern) {
		return false
	}
	return errorMatches(err, unknownNamePattern+`|connect to host|`+loginRefusedPattern+`|`+badHostKeyPattern)
}

// wasDropped reports whether the server closed the connection before it sent a greeting, as a busy sshd does.
func (p sshProgress) wasDropped(err error) bool {
	closedEarly := p.stage < stageHostKey && p.otherService == "" && errorMatches(err, closedPattern)
	proxyFailed := errorMatches(err, notForwardedPattern) || p.failedAtJump(err)
	return closedEarly && !proxyFailed && !errors.Is(err, errHung)
}

// explainSSH works out why a login failed, from ssh's error and from how far it had come.
func (a *attempt) explainSSH(progress sshProgress, err error) sshFailure {
	port := cmp.Or(progress.port, a.host.Port)
	switch {
	case progress.stage == stageName && isNotInstalled(err):
		return sshFailure{stageName, "ssh is not on the PATH on this machine", "Install OpenSSH's client."}
	case errors.Is(err, errNoAnswer):
		stage := min(max(progress.stage, stageHostKey), stageLogin) // Only these two stages ask questions.
		return sshFailure{stage, "ssh's question got no answer", "Answer it, or set up a key."}
	case progress.stage == stageShell:
		return a.explainNoShell(progress, err)
	case errors.Is(err, errHung):
		return a.explainSilence(progress)
	case progress.failedAtJump(err):
		return a.explainJump(progress, err)
	case progress.stage == stageName && errorMatches(err, badConfigPattern):
		return sshFailure{stageName, "ssh cannot use its configuration: " + err.Error(),
			"Correct that file, or name another with --ssh-config."}
	case progress.stage < stageHostKey:
		return a.explainConnection(progress, err, port)
	case progress.stage == stageHostKey && errorMatches(err, `IDENTIFICATION HAS CHANGED|Host key for .* has changed`):
		knownHostsName := progress.hostName
		if port != "22" {
			knownHostsName = "'[" + knownHostsName + "]:" + port + "'"
		}
		return sshFailure{stageHostKey, "the host key has changed, to " + progress.hostKey,
			"That happens when a container is recreated, and also when someone impersonates the host. " +
				"Confirm the key, then run `ssh-keygen -R " + knownHostsName + "`."}
	case progress.stage == stageHostKey && errorMatches(err, badHostKeyPattern):
		return sshFailure{stageHostKey, "the host key is not known: " + progress.hostKey,
			"Run `" + a.sshCommand() + " true` in a terminal, and accept the key if it is right."}
	case errorMatches(err, `Too many authentication failures`):
		return sshFailure{stageLogin, "sshd hung up after too many tries, as " + progress.user,
			"If your ssh-agent holds many keys, name the right one with IdentityFile and IdentitiesOnly yes. " +
				a.accountAdvice(port)}
	case errorMatches(err, `Permission denied \(`):
		cause, fix := a.explainRefusal(progress, err)
		return sshFailure{stageLogin, cause, fix + " " + a.accountAdvice(port)}
	}
	return a.unknownSSHFailure(progress, err)
}

// unknownSSHFailure quotes an error of ssh that we do not recognise.
func (a *attempt) unknownSSHFailure(progress sshProgress, err error) sshFailure {
	return sshFailure{progress.stage, "ssh failed: " + err.Error(), "`" + a.sshCommand() + " -v true` shows more."}
}

// sshCommand returns the command with which the user can repeat this login by hand.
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

// explainNoShell explains a login that was accepted, but gave no shell.
func (a *attempt) explainNoShell(progress sshProgress, err error) sshFailure {
	cause := fmt.Sprintf("logged in as %s, but cannot run sh: %v", progress.user, err)
	if errors.Is(err, errHung) {
		cause = fmt.Sprintf("logged in as %s, but no shell started within %v", progress.user, a.StepTimeout)
	}
	fix := "Check `" + a.sshCommand() + " sh -c true`, and that no login script waits for input or starts " +
		"another shell. " + timeoutAdvice
	return sshFailure{stageLogin, cause, fix}
}

// explainSilence explains a login that timed out before it was accepted.
func (a *attempt) explainSilence(progress sshProgress) sshFailure {
	stage := stageTCP
	var cause, fix string
	switch {
	case progress.stage == stageName:
		stage = stageName
		cause = fmt.Sprintf("ssh has not found the address of %s in %v", a.host.Name, a.StepTimeout)
		fix = "Check the name server."
	case progress.stage > stageTCP:
		stage = progress.stage
		cause = "sshd greeted us, and then stopped answering"
		fix = "The host may be overloaded, or waiting for its directory of users, such as LDAP."
	case progress.proxied:
		cause = fmt.Sprintf("no answer through %s in %v", progress.proxyName(), a.StepTimeout)
		fix = "Either it or the host behind it is down or filtered; try it alone with ssh."
	case progress.connected:
		cause = fmt.Sprintf("port %s takes connections, but no sshd has greeted us in %v", progress.port, a.StepTimeout)
		fix = "The host may be frozen, or the port may be another service's."
	default:
		cause = fmt.Sprintf("no answer from %s port %s in %v", progress.address, progress.port, a.StepTimeout)
		fix = "The host is down, or a firewall drops SSH; no other port is needed."
	}
	return sshFailure{stage, cause, fix + " " + timeoutAdvice}
}

// explainJump explains a failure to log in to the jump host.
func (a *attempt) explainJump(progress sshProgress, err error) sshFailure {
	fix := "Log in to it alone with ssh, and fix what that reports. " + a.host.Name + " itself has not been tried."
	jumpHost := progress.proxyName()
	switch {
	case errorMatches(err, unknownNamePattern):
		return sshFailure{stageName, jumpHost + " has no address", fix}
	case errorMatches(err, badHostKeyPattern):
		return sshFailure{stageHostKey, jumpHost + " has a host key that is unknown or has changed", fix}
	case errorMatches(err, loginRefusedPattern):
		return sshFailure{stageLogin, jumpHost + " refused the login", fix}
	}
	return sshFailure{stageTCP, jumpHost + " cannot be reached", fix}
}

// explainConnection explains a failure to find the host's address, or to reach an sshd on its port.
func (a *attempt) explainConnection(progress sshProgress, err error, port string) sshFailure {
	from := ""
	if progress.proxied {
		from = " from " + progress.proxyName()
	}
	port = cmp.Or(port, "22")
	portAdvice := "Check that sshd runs there, and on which port."
	if port != "22" {
		portAdvice = fmt.Sprintf("If port %s is mapped into a container, as by -p %[1]s:22, that container must be "+
			"running its own sshd. It needs none if you use the host's SSH port and --container NAME.", port)
	}
	switch {
	case errorMatches(err, unknownNamePattern):
		return sshFailure{stageName, a.host.Name + " has no address" + from,
			"Check its spelling, or give it a HostName in ~/.ssh/config. " +
				"A container's name goes in --container, not --ssh."}
	case errorMatches(err, `administratively prohibited`):
		return sshFailure{stageTCP, progress.proxyName() + " does not forward to it",
			"Its sshd needs AllowTcpForwarding, and a PermitOpen that covers this host."}
	case errorMatches(err, `Connection refused`):
		return sshFailure{stageTCP, "port " + port + " refuses connections" + from, portAdvice}
	case errorMatches(err, unreachablePattern):
		return sshFailure{stageTCP, "it cannot be reached" + from + ": " + err.Error(),
			"The host is down, or a firewall drops SSH. A container's own address is reachable only from its host: " +
				"use the host's, with --container NAME."}
	case progress.otherService != "":
		return sshFailure{stageTCP, fmt.Sprintf("port %s is not SSH: it says %q", port, progress.otherService),
			"That may be the engine's port, which goes in --engine-url. --ssh takes the port of sshd."}
	case errorMatches(err, closedPattern):
		return sshFailure{stageTCP, "port " + port + " takes connections and closes them, with no sshd behind it",
			portAdvice + " A busy sshd does this too: lower --parallel."}
	}
	return a.unknownSSHFailure(progress, err)
}

// explainRefusal explains why sshd accepted none of the user's keys or passwords.
func (a *attempt) explainRefusal(progress sshProgress, err error) (cause, fix string) {
	takesPassword := strings.Contains(progress.methods, "password") ||
		strings.Contains(progress.methods, "keyboard-interactive")
	cause = "sshd refused the login as " + progress.user
	switch {
	case errorMatches(err, `UNPROTECTED PRIVATE KEY FILE|bad permissions`):
		return cause + ", after ssh ignored a private key that others can read", "Run chmod 600 on that key."
	case errorMatches(err, `Permission denied, please try again`):
		return cause + ": the password is wrong, or is another account's", "Try again."
	case progress.keysOffered > 0:
		// sshd says why only to a client that then gets in some other way.
		cause += fmt.Sprintf(", with each of %d key(s)", progress.keysOffered)
		fix = "Either the key is not in that user's authorized_keys, " +
			"or sshd ignores that file for bad ownership or modes: there, " + modesAdvice + "."
	default:
		cause += ", and ssh has no key to offer"
		fix = "Add one with ssh-add or IdentityFile."
	}
	if takesPassword && a.terminal == nil {
		fix += " It also takes a password, which can be asked for only in a terminal."
	}
	return cause, fix
}

// accountAdvice says whose user and password the login takes, the host's or a container's. People often confuse the
// two.
func (a *attempt) accountAdvice(port string) string {
	mayBeMapped := port != "" && port != "22"
	switch {
	case len(a.Containers) > 0 && mayBeMapped:
		return "With --container, the user and password are the host's, never the container's. " +
			"But if port " + port +
			" is mapped into the container, they are the container's, and --container must be left out."
	case len(a.Containers) > 0:
		return "The user and password are the host's, never the container's, which is entered without any."
	case mayBeMapped:
		return "If port " + port + " is mapped into a container, " +
			"the user and password are the container's, not the host's."
	}
	return "The user and password are the host's, even if the workers are in a container."
}
