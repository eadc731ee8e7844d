package hop

import (
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/rpc/internal/shell"
)

// readLogs ends a journey with a check, whichever way it goes.
func (j *journey) readLogs(to stop) {
	j.nag.Stop()
	name := j.site.Name
	if to.container != "" && !strings.HasSuffix(name, to.container) {
		name += "/" + to.container
	}
	switch {
	case to.pod != nil:
		j.readPodLogs(name, to)
	case to.container != "":
		if runtime, found, ok := j.findContainer(to.container); ok {
			j.noteLog(runtime+" logs", j.readLog(name, append(j.logWords(runtime, "logs"), found[1])...))
		}
	default:
		j.readKernelLog(cmp.Or(name, "localhost") + "/dmesg")
	}
}

// logWords adds the flags that Docker, Podman and kubectl all take.
func (j *journey) logWords(command ...string) []string {
	if j.followLog != nil {
		command = append(command, "--follow", "--tail=0")
	}
	return append(command, "--timestamps")
}

func (j *journey) noteLog(program string, err error) {
	if err != nil {
		j.note(j.failure("log", program, err))
	} else {
		j.note(passed("log", "%s answers", program))
	}
}

// readPodLogs also reads the run before a restart, which is where a crash is.
func (j *journey) readPodLogs(name string, to stop) {
	command := j.kubectl(
		to.pod.Metadata.Namespace,
		j.logWords("logs", "--container="+to.container, "pod/"+to.pod.Metadata.Name)...)
	status, hasPrevious := to.pod.statusOf(to.container), false
	if status.RestartCount > 0 && j.followLog == nil {
		hasPrevious = j.readLog(
			name+" (previous)",
			slices.Concat(command, []string{"--previous"})...) == nil // it may have been collected
	}
	var err error
	if !hasPrevious || status.State.Waiting == nil { // until it restarts, both commands give the same run
		err = j.readLog(name, command...)
	}
	if err != nil {
		j.note(j.explainKubectl("log", err))
	} else {
		j.noteLog("kubectl logs", nil)
	}
}

func (j *journey) readKernelLog(name string) {
	_, err := j.runPrivileged("dmesg", "--version") // so that sudo can ask for its password
	if _, refused := j.sudoFailure(err); !refused {
		err = j.readLog(name, "dmesg", "--time-format=iso")
	}
	if says(err, `not permitted|permission denied`) {
		j.note(
			failed(
				"log",
				"only root may read the kernel's log on "+j.here(),
				"Pass --sudo; or --container, if it is a container's log that you want.",
			),
		)
		return
	}
	j.noteLog("dmesg", err)
}

// readLog streams a command's output. Its errors are part of that, since an engine logs
// to both, so sudo cannot ask for a password here: it remembers it from the command before.
func (j *journey) readLog(name string, words ...string) error {
	if j.Sudo && !j.isRoot {
		words = slices.Concat([]string{"sudo", "-n", "--"}, words)
	}
	release := j.dog.Hold()
	if j.followLog != nil { // it may be silent for days
		j.makeRoom()
		return j.follow(name, words)
	}
	j.reading.Lock()
	defer j.reading.Unlock()
	release()
	j.dog.Allow(0)
	read := func(log io.Reader) error { return j.ReadLog(name, lively{log, j}) }
	if j.shell == nil {
		return shell.Local{}.Stream(j.ctx, words, read)
	}
	return j.shell.Stream(j.ctx, words, read)
}

func (j *journey) follow(name string, words []string) error {
	read := func(log io.Reader) error { return j.followLog(name, log) }
	if j.shell == nil {
		return shell.Local{}.Follow(j.ctx, words, read)
	}
	return j.shell.Follow(j.ctx, words, read)
}

// lively counts a long log that keeps coming as no hang.
type lively struct {
	io.Reader
	*journey
}

func (l lively) Read(into []byte) (int, error) {
	defer l.dog.Allow(0)
	return l.Reader.Read(into)
}
