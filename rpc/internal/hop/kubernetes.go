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

// kubectl joins each value to its flag, so that none can pass for another flag.
func (a *attempt) kubectl(namespace string, words ...string) []string {
	command := []string{"kubectl"}
	for _, flag := range [][2]string{{"--context=", a.Context}, {"--namespace=", namespace}} {
		if flag[1] != "" {
			command = append(command, flag[0]+flag[1])
		}
	}
	return append(command, words...)
}

func (a *attempt) listPods() (stops []destination) {
	query := []string{"get", "pods", "--output=json", "--selector=" + a.Selector}
	if a.Selector == "" { // so that a missing pod costs only itself
		query = slices.Concat(query[:3], []string{"--ignore-not-found", "--"}, a.Pods)
	}
	output, err := a.runPrivileged(a.kubectl(a.Namespace, query...)...)
	var answer struct {
		pod
		Items []*pod
	}
	if err == nil && strings.TrimSpace(output) != "" {
		err = json.Unmarshal([]byte(output), &answer)
	}
	if err != nil {
		a.addCheck(a.explainKubectl("runtime", err))
		return nil
	}
	pods := answer.Items
	if answer.Metadata.Name != "" { // one pod comes alone, not in a list
		pods = []*pod{&answer.pod}
	}
	for _, p := range pods {
		if p != nil &&
			(a.Selector == "" || a.ReadLog != nil || p.Status.Phase != "Succeeded" && p.Status.Phase != "Failed") {
			stops = append(stops, a.destinationsIn(p)...)
		}
	}
	answers, where := passedCheck("runtime", "kubectl answers"), "in "+a.namespaceText()
	const advice = "List them with `kubectl get pods --all-namespaces --show-labels`, and check --namespace and --context."
	for _, name := range a.Pods {
		if !slices.ContainsFunc(pods, func(p *pod) bool { return p != nil && p.Metadata.Name == name }) {
			missing := &pod{}
			missing.Metadata.Name = name
			stops = append(
				stops,
				destination{
					pod: missing,
					checks: []collector.Check{
						answers,
						failedCheck("container", fmt.Sprintf("there is no pod %q %s", name, where), advice),
					},
				},
			)
		}
	}
	if len(stops) == 0 {
		a.addCheck(answers)
		a.addCheck(failedCheck("container", fmt.Sprintf("no live pod matches %q %s", a.Selector, where), advice))
	}
	return stops
}

func (a *attempt) namespaceText() string {
	if a.Namespace == "" {
		return "the context's namespace"
	}
	return fmt.Sprintf("namespace %q", a.Namespace)
}

func (a *attempt) destinationsIn(p *pod) (stops []destination) {
	wanted := a.Containers
	if len(wanted) == 0 {
		wanted = p.workerContainers()
	}
	var names []string
	for _, container := range p.allContainers() {
		names = append(names, container.Name)
	}
	for _, name := range wanted {
		checks := []collector.Check{passedCheck("runtime", "kubectl answers")}
		mayHaveLog := p.Status.Phase != "Pending" || slices.ContainsFunc(p.Spec.InitContainers, hasName(name))
		switch {
		case p.Status.Phase != "Running" && (a.ReadLog == nil || !mayHaveLog):
			checks = append(
				checks,
				failedCheck(
					"container",
					"the pod is "+p.Status.Phase+", not Running",
					"`kubectl describe pod "+p.Metadata.Name+"` says why.",
				),
			)
		case !slices.Contains(names, name):
			checks = append(
				checks,
				failedCheck(
					"container",
					fmt.Sprintf("the pod has no container %q", name),
					"It has "+strings.Join(names, ", ")+".",
				),
			)
		}
		stops = append(stops, destination{pod: p, container: name, checks: checks})
	}
	return stops
}

func (a *attempt) enterPod(to destination) bool {
	p := to.pod
	a.target.Container, a.target.ImageID = p.Metadata.Name+"/"+to.container, p.statusOf(to.container).ImageID
	for _, container := range p.allContainers() {
		if container.Name == to.container {
			a.target.Image = container.Image
		}
	}
	err := a.enterPrivileged(
		a.kubectl(
			p.Metadata.Namespace,
			"exec",
			"--stdin",
			"--container="+to.container,
			"pod/"+p.Metadata.Name,
			"--",
		)...)
	switch {
	case err == nil:
		return a.addCheck(passedCheck("container", "%s is running %s, on %s", a.target.Container, a.target.Image, p.Spec.NodeName))
	case errorMatches(err, saysNoShell):
		return a.addCheck(a.explainEntry("kubectl", a.target.Container, err))
	}
	return a.addCheck(a.explainKubectl("container", err))
}

func (a *attempt) explainKubectl(step string, err error) collector.Check {
	for _, known := range []struct{ pattern, cause, fix string }{
		{`context .*(does not exist|not found)|context was not found`, fmt.Sprintf("kubectl has no context %q", a.Context), "`kubectl config get-contexts` lists them."},
		{`getting credentials: exec: .*not found`, "kubectl cannot find its login plugin", "Install it, on the PATH that kubectl gets: ssh and sudo give a shorter one than a login does."},
		{`getting credentials`, "kubectl's login plugin failed", "Log in to the cluster again; `kubectl get pods` shows what the plugin says."},
		{`forbidden`, "Kubernetes forbids it", "The account needs get and list on pods, create on pods/exec, and get on pods/log, in that namespace."},
		{`unauthorized|must be logged in|provide credentials`, "Kubernetes does not accept the credentials", "Log in to the cluster again, and check --context."},
		{`error loading config file.*permission denied`, "kubectl may not read its configuration", "Pass --sudo, or set KUBECONFIG."},
		{`connection (to the server .* was )?refused|unable to connect to the server`, "kubectl cannot reach the cluster", "Check KUBECONFIG and --context; if only another host can, add --ssh."},
		{`container not found|not running|does not have a host assigned`, "the container is not running", "`kubectl describe pod` says why."},
	} {
		if line := lastMatchingLine(err, known.pattern); line != nil {
			return failedCheck(step, known.cause+": "+line.Error(), known.fix)
		}
	}
	return a.explainError(step, "kubectl", err)
}

// lastMatchingLine leaves out the retries that kubectl logs before its verdict, and its hints after.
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
