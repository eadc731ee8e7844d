package hop

import (
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/rpc/internal/shell"
)

// readLogs ends a journey with a check, whichever way it goes.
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
		if runtime, found, ok := a.findContainer(to.container); ok {
			a.addLogCheck(runtime+" logs", a.readLog(name, append(a.withLogFlags(runtime, "logs"), found[1])...))
		}
	default:
		a.readKernelLog(cmp.Or(name, "localhost") + "/dmesg")
	}
}

// withLogFlags adds the flags that Docker, Podman and kubectl all take.
func (a *attempt) withLogFlags(command ...string) []string {
	if a.followLog != nil {
		command = append(command, "--follow", "--tail=0")
	}
	return append(command, "--timestamps")
}

func (a *attempt) addLogCheck(program string, err error) {
	if err != nil {
		a.addCheck(a.explainError("log", program, err))
	} else {
		a.addCheck(passedCheck("log", "%s answers", program))
	}
}

// readPodLogs also reads the run before a restart, which is where a crash is.
func (a *attempt) readPodLogs(name string, to destination) {
	command := a.kubectl(
		to.pod.Metadata.Namespace,
		a.withLogFlags("logs", "--container="+to.container, "pod/"+to.pod.Metadata.Name)...)
	status, hasPrevious := to.pod.statusOf(to.container), false
	if status.RestartCount > 0 && a.followLog == nil {
		hasPrevious = a.readLog(
			name+" (previous)",
			slices.Concat(command, []string{"--previous"})...) == nil // it may have been collected
	}
	var err error
	if !hasPrevious || status.State.Waiting == nil { // until it restarts, both commands give the same run
		err = a.readLog(name, command...)
	}
	if err != nil {
		a.addCheck(a.explainKubectl("log", err))
	} else {
		a.addLogCheck("kubectl logs", nil)
	}
}

func (a *attempt) readKernelLog(name string) {
	_, err := a.runPrivileged("dmesg", "--version") // so that sudo can ask for its password
	if _, refused := a.explainSudo(err); !refused {
		err = a.readLog(name, "dmesg", "--time-format=iso")
	}
	if errorMatches(err, `not permitted|permission denied`) {
		a.addCheck(
			failedCheck(
				"log",
				"only root may read the kernel's log on "+a.machineName(),
				"Pass --sudo; or --container, if it is a container's log that you want.",
			),
		)
		return
	}
	a.addLogCheck("dmesg", err)
}

// readLog streams a command's output. Its errors are part of that, since an engine logs
// to both, so sudo cannot ask for a password here: it remembers it from the command before.
func (a *attempt) readLog(name string, words ...string) error {
	if a.Sudo && !a.isRoot {
		words = slices.Concat([]string{"sudo", "-n", "--"}, words)
	}
	release := a.watchdog.Pause()
	if a.followLog != nil { // it may be silent for days
		a.releaseSlot()
		return a.follow(name, words)
	}
	a.logMu.Lock()
	defer a.logMu.Unlock()
	release()
	a.watchdog.Reset(0)
	read := func(log io.Reader) error { return a.ReadLog(name, lively{log, a}) }
	if a.shell == nil {
		return shell.Local{}.Stream(a.ctx, words, read)
	}
	return a.shell.Stream(a.ctx, words, read)
}

func (a *attempt) follow(name string, words []string) error {
	read := func(log io.Reader) error { return a.followLog(name, log) }
	if a.shell == nil {
		return shell.Local{}.Follow(a.ctx, words, read)
	}
	return a.shell.Follow(a.ctx, words, read)
}

// lively counts a long log that keeps coming as no hang.
type lively struct {
	io.Reader
	*attempt
}

func (l lively) Read(into []byte) (int, error) {
	defer l.watchdog.Reset(0)
	return l.Reader.Read(into)
}
