package hop

import (
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/rpc/internal/shell"
)

// readLogs reads the log of a pod's container, of another container, or else of the kernel. It always adds a check.
func (a *attempt) readLogs(to destination) {
	a.slowNotice.Stop()
	name := a.target.Name
	if to.container != "" && !strings.HasSuffix(name, to.container) {
		name += "/" + to.container
	}
	switch {
	case to.pod != nil:
		a.readPodLogs(name, to)
	case to.container != "":
		if c, ok := a.findContainer(to.container); ok {
			command := append(a.withLogFlags(c.runtime, "logs"), c.id)
			a.addLogCheck(c.runtime+" logs", a.readLog(name, command...))
		}
	default:
		a.readKernelLog(cmp.Or(name, "localhost") + "/dmesg")
	}
}

// withLogFlags adds to a `logs` command the flags that Docker, Podman and kubectl all take.
func (a *attempt) withLogFlags(command ...string) []string {
	if a.followLog != nil {
		command = append(command, "--follow", "--tail=0")
	}
	return append(command, "--timestamps")
}

// addLogCheck adds the check for an attempt to read a log with the program.
func (a *attempt) addLogCheck(program string, err error) {
	if err != nil {
		a.addCheck(a.explainError("log", program, err))
	} else {
		a.pass("log", "%s answers", program)
	}
}

// readPodLogs reads the log of a pod's container. It also reads the run before a restart, which is where a crash is.
func (a *attempt) readPodLogs(name string, to destination) {
	words := a.withLogFlags("logs", "--container="+to.container, "pod/"+to.pod.Metadata.Name)
	command := a.kubectl(to.pod.Metadata.Namespace, words...)
	status := to.pod.statusOf(to.container)
	hasPrevious := false
	if status.RestartCount > 0 && a.followLog == nil {
		err := a.readLog(name+" (previous)", slices.Concat(command, []string{"--previous"})...)
		hasPrevious = err == nil // Kubernetes may have deleted that log already.
	}
	var err error
	if !hasPrevious || status.State.Waiting == nil { // Until it restarts, both commands give the same run.
		err = a.readLog(name, command...)
	}
	if err != nil {
		a.addCheck(a.explainKubectl("log", err))
	} else {
		a.addLogCheck("kubectl logs", nil)
	}
}

// readKernelLog reads the host's kernel log with dmesg.
func (a *attempt) readKernelLog(name string) {
	_, err := a.runPrivileged("dmesg", "--version") // This lets sudo ask for its password.
	if _, refused := a.explainSudo(err); !refused {
		err = a.readLog(name, "dmesg", "--time-format=iso")
	}
	if errorMatches(err, `not permitted|permission denied`) {
		a.fail("log", "only root may read the kernel's log on "+a.machineName(),
			"Pass --sudo; or pass --container, if it is a container's log that you want.")
		return
	}
	a.addLogCheck("dmesg", err)
}

// readLog passes a command's output to the plan's ReadLog, or to followLog. Standard error is part of that output,
// since an engine logs to both. So sudo cannot ask for a password here, and must remember it from the command before.
func (a *attempt) readLog(name string, words ...string) error {
	if a.Sudo && !a.isRoot {
		words = slices.Concat([]string{"sudo", "-n", "--"}, words)
	}
	resumeWatchdog := a.watchdog.Pause()
	if a.followLog != nil { // The log may be silent for days, so the watchdog stays paused.
		a.releaseSlot()
		return a.follow(name, words)
	}
	a.logMu.Lock()
	defer a.logMu.Unlock()
	resumeWatchdog()
	a.watchdog.Reset(0)
	read := func(log io.Reader) error { return a.ReadLog(name, a.watchdog.KeepAliveReader(log)) }
	if a.shell == nil {
		return shell.Local{}.Stream(a.ctx, words, read)
	}
	return a.shell.Stream(a.ctx, words, read)
}

// follow passes the output of a command that does not end by itself to followLog.
func (a *attempt) follow(name string, words []string) error {
	read := func(log io.Reader) error { return a.followLog(name, log) }
	if a.shell == nil {
		return shell.Local{}.Follow(a.ctx, words, read)
	}
	return a.shell.Follow(a.ctx, words, read)
}
