package hop

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/collector"
)

const (
	saysNoContainer = `no such (container|object)|no container with (name|id)|page not found`
	saysNoDaemon    = `cannot connect to|failed to connect to|error during connect|daemon running`
	saysNoAccess    = `permission denied.*(sock|while trying to connect)|sock.*permission denied`
	saysNoShell     = `executable file .*not found|exec: .?"sh.?"`
)

var inspection = regexp.MustCompile(`(?m)^([0-9a-f]{64}) (\w+) (\S*) (\S*)$`)

func (j *journey) enterContainer(name string) bool {
	runtime, found, ok := j.findContainer(name)
	if !ok {
		return false
	}
	id, state, image := found[1], found[2], found[3]
	if state == "paused" {
		return j.note(
			failed(
				"container",
				fmt.Sprintf("container %q is paused", name),
				fmt.Sprintf("Resume it with `%s unpause`.", runtime),
			),
		)
	}
	if state != "running" {
		return j.note(
			failed(
				"container",
				fmt.Sprintf("container %q is %s, not running", name, state),
				fmt.Sprintf("Start it; `%s logs` may say why it stopped.", runtime),
			),
		)
	}
	j.site.Container, j.site.Image, j.site.ImageID, j.site.HostPIDs = name, image, found[4], j.hostPIDs(id)
	words := []string{runtime, "exec", "-i"}
	if runtime == "podman" { // which looks for Ctrl-P in our bytes, even with no terminal
		words = append(words, "--detach-keys=")
	}
	if err := j.enterPrivileged(append(words, id)...); err != nil {
		return j.note(j.explainEntry(runtime, name, err))
	}
	return j.note(passed("container", "%s is running %s", name, image))
}

// findContainer tries each runtime. If none has it, the failure that says most is noted.
func (j *journey) findContainer(name string) (runtime string, found []string, ok bool) {
	runtimes := []string{"docker", "podman"}
	if j.Runtime != "" {
		runtimes = []string{j.Runtime}
	}
	var failure error
	var aside string
	for _, tried := range runtimes {
		output, err := j.runPrivileged(
			tried,
			"container",
			"inspect",
			"--format",
			"{{.Id}} {{.State.Status}} {{.Config.Image}} {{.Image}}",
			"--",
			name,
		)
		found = inspection.FindStringSubmatch(output)
		if err == nil && found != nil {
			return tried, found, j.note(passed("runtime", "%s answers", tried))
		}
		if says(failure, saysNoDaemon) && !says(failure, saysNoAccess) && says(err, saysNoContainer) {
			failure, aside = nil, ", and "+runtime+"'s daemon does not answer"
		}
		if failure == nil || isMissing(failure) && !isMissing(err) {
			runtime, failure = tried, cmp.Or(err, errors.New("its answer is not a container"))
		}
		if _, refused := j.sudoFailure(err); refused || j.ctx.Err() != nil {
			break
		}
	}
	if says(failure, saysNoContainer) {
		j.note(passed("runtime", "%s answers", runtime))
	}
	check := j.explainRuntime(runtime, name, failure)
	check.Detail += aside
	return "", nil, j.note(check)
}

func (j *journey) explainRuntime(runtime, name string, err error) collector.Check {
	subject := fmt.Sprintf("container %q: ", name)
	if check, ok := j.sudoFailure(err); ok {
		return check
	}
	switch {
	case j.inContainer && j.host.Name != "" && isMissing(err):
		return failed(
			"runtime",
			subject+"SSH already lands inside a container, where there is no "+runtime,
			"Leave out --container.",
		)
	case isMissing(err) && j.Runtime == "":
		return failed(
			"runtime",
			subject+"neither docker nor podman is on the PATH on "+j.here(),
			j.installAdvice(runtime),
		)
	case says(err, saysNoContainer):
		return failed("container", subject+runtime+" has none of that name on "+j.here(), j.suggestContainers(runtime))
	case says(err, saysNoAccess) && runtime == "podman":
		return failed(
			"runtime",
			subject+"podman says permission denied on its socket",
			"Pass --sudo, or correct CONTAINER_HOST.",
		)
	case says(err, saysNoAccess) && j.host.Name == "":
		return failed(
			"runtime",
			subject+runtime+" says permission denied on its socket",
			"Add yourself to the docker group, or pass --sudo.",
		)
	case says(err, saysNoAccess):
		return failed("runtime", subject+runtime+" says permission denied on its socket",
			fmt.Sprintf("SSH works, as %s. Add %[1]s to the docker group on %s, or pass --sudo.", j.user, j.here()))
	case says(err, `Permission denied \(|Host key verification failed`):
		return failed(
			"runtime",
			subject+runtime+" cannot log in to the host that DOCKER_HOST or its context names",
			"Name that host with --ssh instead.",
		)
	case says(err, saysNoDaemon) && j.inContainer && j.host.Name != "":
		return failed(
			"runtime",
			subject+runtime+"'s daemon does not answer, and SSH already lands inside a container",
			"Leave out --container, or else start the daemon.",
		)
	case says(err, saysNoDaemon) && runtime == "podman":
		return failed(
			"runtime",
			subject+"podman's service does not answer on "+j.here(),
			"Start it, as with `podman machine start` or `systemctl start podman.socket`, or correct CONTAINER_HOST.",
		)
	case says(err, saysNoDaemon):
		return failed(
			"runtime",
			subject+runtime+"'s daemon does not answer on "+j.here(),
			"Start it, as with `systemctl start docker`, or correct DOCKER_HOST.",
		)
	}
	return j.failure("runtime", runtime, err)
}

func (j *journey) suggestContainers(runtime string) string {
	output, _ := j.runPrivileged(runtime, "ps", "--format", "{{.Names}}") // only a courtesy
	advice := "None is running."
	if names := strings.Fields(output); len(names) > 0 {
		advice = fmt.Sprintf("These are running: %.300s.", strings.Join(names, ", "))
	}
	if runtime == "podman" && !j.Sudo && !j.isRoot {
		advice += " Root's containers are seen only with --sudo."
	}
	return advice
}

func (j *journey) explainEntry(program, container string, err error) collector.Check {
	if says(err, saysNoShell) {
		return failed("container", fmt.Sprintf("container %q has no sh, through which the agent is sent", container),
			"Record it from its host: use --ssh and --sudo, and do not name the container.")
	}
	return j.failure("container", program+" exec", err)
}

// A process that `docker exec` started is no child of the container's first, but does share its cgroup.
const pidScript = `for file in $(grep -ls "$0" /proc/[0-9]*/cgroup); do set -- "$@" "${file%cgroup}status"; done; grep -hs ^NSpid: /dev/null "$@"; :`

// hostPIDs finds none if the runtime is on another machine than its client.
func (j *journey) hostPIDs(containerID string) map[int]int {
	output, _ := j.place().Run(j.ctx, "sh", "-c", pidScript, containerID)
	pids := map[int]int{}
	for line := range strings.Lines(output) {
		if fields := strings.Fields(line); len(fields) > 2 {
			inner, _ := strconv.Atoi(fields[len(fields)-1])
			pids[inner], _ = strconv.Atoi(fields[1])
		}
	}
	return pids
}
