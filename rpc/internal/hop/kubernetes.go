package hop

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/shell"
)

// kubectl returns a kubectl command for the plan's context and the namespace.
// It joins each value to its flag, so that no value can be taken for another flag.
func (a *attempt) kubectl(namespace string, words ...string) []string {
	command := []string{"kubectl"}
	if a.Context != "" {
		command = append(command, "--context="+a.Context)
	}
	if namespace != "" {
		command = append(command, "--namespace="+namespace)
	}
	return append(command, words...)
}

// getPods asks kubectl for the pods that the plan names or selects. A named pod that does not exist is left out.
func (a *attempt) getPods() ([]*pod, error) {
	query := []string{"get", "pods", "--output=json"}
	if a.Selector != "" {
		query = append(query, "--selector="+a.Selector)
	} else {
		query = slices.Concat(query, []string{"--ignore-not-found", "--"}, a.Pods)
	}
	output, err := a.runPrivileged(a.kubectl(a.Namespace, query...)...)
	if err != nil || strings.TrimSpace(output) == "" {
		return nil, err
	}
	var answer struct {
		pod
		Items []*pod
	}
	if err := json.Unmarshal([]byte(output), &answer); err != nil {
		return nil, err
	}
	if answer.Metadata.Name != "" { // A single pod comes alone, and not in a list.
		return []*pod{&answer.pod}, nil
	}
	return slices.DeleteFunc(answer.Items, func(p *pod) bool { return p == nil }), nil
}

// listPods returns a destination for each wanted container of each pod. A named pod
// that does not exist gets one too, with a failed check, so that it costs only itself.
func (a *attempt) listPods() []destination {
	pods, err := a.getPods()
	if err != nil {
		a.addCheck(a.explainKubectl("runtime", err))
		return nil
	}
	var destinations []destination
	skipEnded := a.Selector != "" && a.ReadLog == nil
	for _, p := range pods {
		hasEnded := p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed"
		if !hasEnded || !skipEnded {
			destinations = append(destinations, a.destinationsIn(p)...)
		}
	}
	answers := passedCheck("runtime", "kubectl answers")
	const advice = "List them with `kubectl get pods --all-namespaces --show-labels`, " +
		"and check --namespace and --context."
	for _, name := range a.Pods {
		if slices.ContainsFunc(pods, func(p *pod) bool { return p.Metadata.Name == name }) {
			continue
		}
		missing := &pod{}
		missing.Metadata.Name = name
		notFound := failedCheck("container", fmt.Sprintf("there is no pod %q in %s", name, a.namespaceText()), advice)
		destinations = append(destinations, destination{pod: missing, checks: []collector.Check{answers, notFound}})
	}
	if len(destinations) == 0 {
		a.addCheck(answers)
		a.fail("container", fmt.Sprintf("no live pod matches %q in %s", a.Selector, a.namespaceText()), advice)
	}
	return destinations
}

// namespaceText names the namespace for a message.
func (a *attempt) namespaceText() string {
	if a.Namespace == "" {
		return "the context's namespace"
	}
	return fmt.Sprintf("namespace %q", a.Namespace)
}

// destinationsIn returns a destination for each container of the pod that the user named, or else that may hold
// workers. One that cannot be entered has a failed check.
func (a *attempt) destinationsIn(p *pod) []destination {
	wanted := a.Containers
	if len(wanted) == 0 {
		wanted = p.workerContainers()
	}
	var names []string
	for _, container := range p.allContainers() {
		names = append(names, container.Name)
	}
	var destinations []destination
	for _, name := range wanted {
		checks := []collector.Check{passedCheck("runtime", "kubectl answers")}
		mayHaveLog := p.Status.Phase != "Pending" || slices.ContainsFunc(p.Spec.InitContainers, hasName(name))
		isUsable := p.Status.Phase == "Running" || a.ReadLog != nil && mayHaveLog
		switch {
		case !isUsable:
			checks = append(checks, failedCheck("container", "the pod is "+p.Status.Phase+", not Running",
				"`kubectl describe pod "+p.Metadata.Name+"` says why."))
		case !slices.Contains(names, name):
			checks = append(checks, failedCheck("container", fmt.Sprintf("the pod has no container %q", name),
				"It has "+strings.Join(names, ", ")+"."))
		}
		destinations = append(destinations, destination{pod: p, container: name, checks: checks})
	}
	return destinations
}

// enterPod starts a shell in a pod's container.
func (a *attempt) enterPod(to destination) bool {
	p := to.pod
	a.target.Container = p.Metadata.Name + "/" + to.container
	a.target.ImageID = p.statusOf(to.container).ImageID
	for _, container := range p.allContainers() {
		if container.Name == to.container {
			a.target.Image = container.Image
		}
	}
	command := a.kubectl(p.Metadata.Namespace,
		"exec", "--stdin", "--container="+to.container, "pod/"+p.Metadata.Name, "--")
	err := a.enterPrivileged(command...)
	switch {
	case err == nil:
		return a.pass("container", "%s is running %s, on %s", a.target.Container, a.target.Image, p.Spec.NodeName)
	case errorMatches(err, noShellPattern):
		return a.addCheck(a.explainExec("kubectl", a.target.Container, err))
	}
	return a.addCheck(a.explainKubectl("container", err))
}

// knownFailure gives the cause and the fix for the error messages that match a pattern.
type knownFailure struct{ pattern, cause, fix string }

// explainKubectl returns the failed check for an error from kubectl.
func (a *attempt) explainKubectl(step string, err error) collector.Check {
	failures := []knownFailure{{
		pattern: `context .*(does not exist|not found)|context was not found`,
		cause:   fmt.Sprintf("kubectl has no context %q", a.Context),
		fix:     "`kubectl config get-contexts` lists them.",
	}, {
		pattern: `getting credentials: exec: .*not found`,
		cause:   "kubectl cannot find its login plugin",
		fix:     "Install it, on the PATH that kubectl gets: ssh and sudo give a shorter one than a login does.",
	}, {
		pattern: `getting credentials`,
		cause:   "kubectl's login plugin failed",
		fix:     "Log in to the cluster again; `kubectl get pods` shows what the plugin says.",
	}, {
		pattern: `forbidden`,
		cause:   "Kubernetes forbids it",
		fix:     "The account needs get and list on pods, create on pods/exec, and get on pods/log, in that namespace.",
	}, {
		pattern: `unauthorized|must be logged in|provide credentials`,
		cause:   "Kubernetes does not accept the credentials",
		fix:     "Log in to the cluster again, and check --context.",
	}, {
		pattern: `error loading config file.*permission denied`,
		cause:   "kubectl may not read its configuration",
		fix:     "Pass --sudo, or set KUBECONFIG.",
	}, {
		pattern: `connection (to the server .* was )?refused|unable to connect to the server`,
		cause:   "kubectl cannot reach the cluster",
		fix:     "Check KUBECONFIG and --context; if only another host can reach it, add --ssh.",
	}, {
		pattern: `container not found|not running|does not have a host assigned`,
		cause:   "the container is not running",
		fix:     "`kubectl describe pod` says why.",
	}}
	for _, failure := range failures {
		if line := lastMatchingLine(err, failure.pattern); line != nil {
			return failedCheck(step, failure.cause+": "+line.Error(), failure.fix)
		}
	}
	return a.explainError(step, "kubectl", err)
}

// lastMatchingLine returns the last line of a failed command's message that matches the pattern, or nil. That leaves
// out the retries that kubectl logs before its real error, and its hints after it.
func lastMatchingLine(err error, pattern string) (last error) {
	if failure, ok := errors.AsType[*shell.Error](err); ok {
		for line := range strings.Lines(failure.Message) {
			if only := (&shell.Error{Message: strings.TrimSpace(line)}); errorMatches(only, pattern) {
				last = only
			}
		}
	}
	return last
}
