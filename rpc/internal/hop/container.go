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

func (a *attempt) enterContainer(name string) bool {
	runtime, found, ok := a.findContainer(name)
	if !ok {
		return false
	}
	id, state, image := found[1], found[2], found[3]
	if state == "paused" {
		return a.addCheck(
			failedCheck(
				"container",
				fmt.Sprintf("container %q is paused", name),
				fmt.Sprintf("Resume it with `%s unpause`.", runtime),
			),
		)
	}
	if state != "running" {
		return a.addCheck(
			failedCheck(
				"container",
				fmt.Sprintf("container %q is %s, not running", name, state),
				fmt.Sprintf("Start it; `%s logs` may say why it stopped.", runtime),
			),
		)
	}
	a.target.Container, a.target.Image, a.target.ImageID, a.target.HostPIDs = name, image, found[4], a.hostPIDs(id)
	words := []string{runtime, "exec", "-i"}
	if runtime == "podman" { // which looks for Ctrl-P in our bytes, even with no terminal
		words = append(words, "--detach-keys=")
	}
	if err := a.enterPrivileged(append(words, id)...); err != nil {
		return a.addCheck(a.explainEntry(runtime, name, err))
	}
	return a.addCheck(passedCheck("container", "%s is running %s", name, image))
}

// findContainer tries each runtime. If none has it, the failure that says most is noted.
func (a *attempt) findContainer(name string) (runtime string, found []string, ok bool) {
	runtimes := []string{"docker", "podman"}
	if a.Runtime != "" {
		runtimes = []string{a.Runtime}
	}
	var failure error
	var aside string
	for _, tried := range runtimes {
		output, err := a.runPrivileged(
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
			return tried, found, a.addCheck(passedCheck("runtime", "%s answers", tried))
		}
		if errorMatches(failure, saysNoDaemon) && !errorMatches(failure, saysNoAccess) && errorMatches(err, saysNoContainer) {
			failure, aside = nil, ", and "+runtime+"'s daemon does not answer"
		}
		if failure == nil || isNotInstalled(failure) && !isNotInstalled(err) {
			runtime, failure = tried, cmp.Or(err, errors.New("its answer is not a container"))
		}
		if _, refused := a.explainSudo(err); refused || a.ctx.Err() != nil {
			break
		}
	}
	if errorMatches(failure, saysNoContainer) {
		a.addCheck(passedCheck("runtime", "%s answers", runtime))
	}
	check := a.explainRuntime(runtime, name, failure)
	check.Detail += aside
	return "", nil, a.addCheck(check)
}

func (a *attempt) explainRuntime(runtime, name string, err error) collector.Check {
	subject := fmt.Sprintf("container %q: ", name)
	if check, ok := a.explainSudo(err); ok {
		return check
	}
	switch {
	case a.inContainer && a.host.Name != "" && isNotInstalled(err):
		return failedCheck(
			"runtime",
			subject+"SSH already lands inside a container, where there is no "+runtime,
			"Leave out --container.",
		)
	case isNotInstalled(err) && a.Runtime == "":
		return failedCheck(
			"runtime",
			subject+"neither docker nor podman is on the PATH on "+a.machineName(),
			a.installAdvice(runtime),
		)
	case errorMatches(err, saysNoContainer):
		return failedCheck("container", subject+runtime+" has none of that name on "+a.machineName(), a.suggestContainers(runtime))
	case errorMatches(err, saysNoAccess) && runtime == "podman":
		return failedCheck(
			"runtime",
			subject+"podman says permission denied on its socket",
			"Pass --sudo, or correct CONTAINER_HOST.",
		)
	case errorMatches(err, saysNoAccess) && a.host.Name == "":
		return failedCheck(
			"runtime",
			subject+runtime+" says permission denied on its socket",
			"Add yourself to the docker group, or pass --sudo.",
		)
	case errorMatches(err, saysNoAccess):
		return failedCheck("runtime", subject+runtime+" says permission denied on its socket",
			fmt.Sprintf("SSH works, as %s. Add %[1]s to the docker group on %s, or pass --sudo.", a.user, a.machineName()))
	case errorMatches(err, `Permission denied \(|Host key verification failed`):
		return failedCheck(
			"runtime",
			subject+runtime+" cannot log in to the host that DOCKER_HOST or its context names",
			"Name that host with --ssh instead.",
		)
	case errorMatches(err, saysNoDaemon) && a.inContainer && a.host.Name != "":
		return failedCheck(
			"runtime",
			subject+runtime+"'s daemon does not answer, and SSH already lands inside a container",
			"Leave out --container, or else start the daemon.",
		)
	case errorMatches(err, saysNoDaemon) && runtime == "podman":
		return failedCheck(
			"runtime",
			subject+"podman's service does not answer on "+a.machineName(),
			"Start it, as with `podman machine start` or `systemctl start podman.socket`, or correct CONTAINER_HOST.",
		)
	case errorMatches(err, saysNoDaemon):
		return failedCheck(
			"runtime",
			subject+runtime+"'s daemon does not answer on "+a.machineName(),
			"Start it, as with `systemctl start docker`, or correct DOCKER_HOST.",
		)
	}
	return a.explainError("runtime", runtime, err)
}

func (a *attempt) suggestContainers(runtime string) string {
	output, _ := a.runPrivileged(runtime, "ps", "--format", "{{.Names}}") // only a courtesy
	advice := "None is running."
	if names := strings.Fields(output); len(names) > 0 {
		advice = fmt.Sprintf("These are running: %.300s.", strings.Join(names, ", "))
	}
	if runtime == "podman" && !a.Sudo && !a.isRoot {
		advice += " Root's containers are seen only with --sudo."
	}
	return advice
}

func (a *attempt) explainEntry(program, container string, err error) collector.Check {
	if errorMatches(err, saysNoShell) {
		return failedCheck("container", fmt.Sprintf("container %q has no sh, through which the agent is sent", container),
			"Record it from its host: use --ssh and --sudo, and do not name the container.")
	}
	return a.explainError("container", program+" exec", err)
}

// A process that `docker exec` started is no child of the container's first, but does share its cgroup.
const pidScript = `for file in $(grep -ls "$0" /proc/[0-9]*/cgroup); do set -- "$@" "${file%cgroup}status"; done; grep -hs ^NSpid: /dev/null "$@"; :`

// hostPIDs finds none if the runtime is on another machine than its client.
func (a *attempt) hostPIDs(containerID string) map[int]int {
	output, _ := a.runner().Run(a.ctx, "sh", "-c", pidScript, containerID)
	pids := map[int]int{}
	for line := range strings.Lines(output) {
		if fields := strings.Fields(line); len(fields) > 2 {
			inner, _ := strconv.Atoi(fields[len(fields)-1])
			pids[inner], _ = strconv.Atoi(fields[1])
		}
	}
	return pids
}
