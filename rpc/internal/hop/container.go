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

// These patterns match the error messages of Docker and Podman.
const (
	noContainerPattern = `no such (container|object)|no container with (name|id)|page not found`
	noDaemonPattern    = `cannot connect to|failed to connect to|error during connect|daemon running`
	noAccessPattern    = `permission denied.*(sock|while trying to connect)|sock.*permission denied`
	noShellPattern     = `executable file .*not found|exec: .?"sh.?"`
)

// container is what a runtime says of one container.
type container struct {
	runtime, id, state, image, imageID string
}

// inspectFormat makes `container inspect` print the line that inspectLine matches.
const inspectFormat = "{{.Id}} {{.State.Status}} {{.Config.Image}} {{.Image}}"

var inspectLine = regexp.MustCompile(`(?m)^([0-9a-f]{64}) (\w+) (\S*) (\S*)$`)

// enterContainer starts a shell in a running container of Docker or Podman.
func (a *attempt) enterContainer(name string) bool {
	c, ok := a.findContainer(name)
	if !ok {
		return false
	}
	if c.state == "paused" {
		return a.fail("container", fmt.Sprintf("container %q is paused", name),
			fmt.Sprintf("Resume it with `%s unpause`.", c.runtime))
	}
	if c.state != "running" {
		return a.fail("container", fmt.Sprintf("container %q is %s, not running", name, c.state),
			fmt.Sprintf("Start it; `%s logs` may say why it stopped.", c.runtime))
	}
	a.target.Container = name
	a.target.Image = c.image
	a.target.ImageID = c.imageID
	a.target.HostPIDs = a.hostPIDs(c.id)
	words := []string{c.runtime, "exec", "-i"}
	if c.runtime == "podman" { // Podman looks for Ctrl-P in our bytes, even with no terminal.
		words = append(words, "--detach-keys=")
	}
	if err := a.enterPrivileged(append(words, c.id)...); err != nil {
		return a.addCheck(a.explainExec(c.runtime, name, err))
	}
	return a.pass("container", "%s is running %s", name, c.image)
}

// findContainer asks each runtime for the container. If none has it, it adds the failure that says the most.
func (a *attempt) findContainer(name string) (container, bool) {
	runtimes := []string{"docker", "podman"}
	if a.Runtime != "" {
		runtimes = []string{a.Runtime}
	}
	var failure error
	var failedRuntime, daemonNote string
	for _, runtime := range runtimes {
		output, err := a.runPrivileged(runtime, "container", "inspect", "--format", inspectFormat, "--", name)
		if match := inspectLine.FindStringSubmatch(output); err == nil && match != nil {
			a.pass("runtime", "%s answers", runtime)
			return container{runtime: runtime, id: match[1], state: match[2], image: match[3], imageID: match[4]}, true
		}
		// A runtime that works but lacks the container says more than one whose daemon is down.
		daemonIsDown := errorMatches(failure, noDaemonPattern) && !errorMatches(failure, noAccessPattern)
		if daemonIsDown && errorMatches(err, noContainerPattern) {
			failure = nil
			daemonNote = ", and " + failedRuntime + "'s daemon does not answer"
		}
		if failure == nil || isNotInstalled(failure) && !isNotInstalled(err) {
			failedRuntime = runtime
			failure = cmp.Or(err, errors.New("its answer is not a container"))
		}
		if _, refused := a.explainSudo(err); refused || a.ctx.Err() != nil {
			break
		}
	}
	if errorMatches(failure, noContainerPattern) {
		a.pass("runtime", "%s answers", failedRuntime)
	}
	check := a.explainRuntime(failedRuntime, name, failure)
	check.Detail += daemonNote
	return container{}, a.addCheck(check)
}

// explainRuntime returns the failed check for an error from asking Docker or Podman about a container.
func (a *attempt) explainRuntime(runtime, name string, err error) collector.Check {
	if check, ok := a.explainSudo(err); ok {
		return check
	}
	subject := fmt.Sprintf("container %q: ", name)
	failed := func(cause, fix string) collector.Check { return failedCheck("runtime", subject+cause, fix) }
	sshLandsInContainer := a.inContainer && a.host.Name != ""
	noDaemon := errorMatches(err, noDaemonPattern)
	switch {
	case isNotInstalled(err) && sshLandsInContainer:
		return failed("SSH already lands inside a container, where there is no "+runtime, "Leave out --container.")
	case isNotInstalled(err) && a.Runtime == "":
		return failed("neither docker nor podman is on the PATH on "+a.machineName(), a.installAdvice(runtime))
	case errorMatches(err, noContainerPattern):
		cause := subject + runtime + " has none of that name on " + a.machineName()
		return failedCheck("container", cause, a.suggestContainers(runtime))
	case errorMatches(err, noAccessPattern):
		return failed(runtime+" says permission denied on its socket", a.socketAdvice(runtime))
	case errorMatches(err, `Permission denied \(|Host key verification failed`):
		return failed(runtime+" cannot log in to the host that DOCKER_HOST or its context names",
			"Name that host with --ssh instead.")
	case noDaemon && sshLandsInContainer:
		return failed(runtime+"'s daemon does not answer, and SSH already lands inside a container",
			"Leave out --container, or else start the daemon.")
	case noDaemon && runtime == "podman":
		return failed("podman's service does not answer on "+a.machineName(),
			"Start it, as with `podman machine start` or `systemctl start podman.socket`, or correct CONTAINER_HOST.")
	case noDaemon:
		return failed(runtime+"'s daemon does not answer on "+a.machineName(),
			"Start it, as with `systemctl start docker`, or correct DOCKER_HOST.")
	}
	return a.explainError("runtime", runtime, err)
}

// socketAdvice returns the fix for a user who may not open the runtime's socket.
func (a *attempt) socketAdvice(runtime string) string {
	switch {
	case runtime == "podman":
		return "Pass --sudo, or correct CONTAINER_HOST."
	case a.host.Name == "":
		return "Add yourself to the docker group, or pass --sudo."
	}
	return fmt.Sprintf("SSH works, as %s. Add %[1]s to the docker group on %s, or pass --sudo.",
		a.user, a.machineName())
}

// suggestContainers returns the fix for a wrong container name, which lists the containers that are running.
func (a *attempt) suggestContainers(runtime string) string {
	output, _ := a.runPrivileged(runtime, "ps", "--format", "{{.Names}}") // The advice can do without the list.
	advice := "None is running."
	if names := strings.Fields(output); len(names) > 0 {
		advice = fmt.Sprintf("These are running: %.300s.", strings.Join(names, ", "))
	}
	if runtime == "podman" && !a.Sudo && !a.isRoot {
		advice += " Root's containers are seen only with --sudo."
	}
	return advice
}

// explainExec returns the failed check for an error from starting a shell in a container.
func (a *attempt) explainExec(program, name string, err error) collector.Check {
	if errorMatches(err, noShellPattern) {
		return failedCheck("container", fmt.Sprintf("container %q has no sh, through which the agent is sent", name),
			"Record it from its host: use --ssh and --sudo, and do not name the container.")
	}
	return a.explainError("container", program+" exec", err)
}

// pidScript prints the NSpid line of each process in the container whose id is $0. It goes by cgroup,
// because a process that `docker exec` started is not a child of the container's first process.
const pidScript = `for file in $(grep -ls "$0" /proc/[0-9]*/cgroup); do set -- "$@" "${file%cgroup}status"; done; ` +
	`grep -hs ^NSpid: /dev/null "$@"; :`

// hostPIDs maps each pid in a container to the pid on the host. It finds none if the runtime's daemon is on another
// machine than its client.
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
