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
func (j *journey) kubectl(namespace string, words ...string) []string {
	command := []string{"kubectl"}
	for _, flag := range [][2]string{{"--context=", j.Context}, {"--namespace=", namespace}} {
		if flag[1] != "" {
			command = append(command, flag[0]+flag[1])
		}
	}
	return append(command, words...)
}

func (j *journey) listPods() (stops []stop) {
	query := []string{"get", "pods", "--output=json", "--selector=" + j.Selector}
	if j.Selector == "" { // so that a missing pod costs only itself
		query = slices.Concat(query[:3], []string{"--ignore-not-found", "--"}, j.Pods)
	}
	output, err := j.runPrivileged(j.kubectl(j.Namespace, query...)...)
	var answer struct {
		pod
		Items []*pod
	}
	if err == nil && strings.TrimSpace(output) != "" {
		err = json.Unmarshal([]byte(output), &answer)
	}
	if err != nil {
		j.note(j.explainKubectl("runtime", err))
		return nil
	}
	pods := answer.Items
	if answer.Metadata.Name != "" { // one pod comes alone, not in a list
		pods = []*pod{&answer.pod}
	}
	for _, p := range pods {
		if p != nil &&
			(j.Selector == "" || j.ReadLog != nil || p.Status.Phase != "Succeeded" && p.Status.Phase != "Failed") {
			stops = append(stops, j.stopsIn(p)...)
		}
	}
	answers, where := passed("runtime", "kubectl answers"), "in "+j.namespaceText()
	const advice = "List them with `kubectl get pods --all-namespaces --show-labels`, and check --namespace and --context."
	for _, name := range j.Pods {
		if !slices.ContainsFunc(pods, func(p *pod) bool { return p != nil && p.Metadata.Name == name }) {
			missing := &pod{}
			missing.Metadata.Name = name
			stops = append(
				stops,
				stop{
					pod: missing,
					checks: []collector.Check{
						answers,
						failed("container", fmt.Sprintf("there is no pod %q %s", name, where), advice),
					},
				},
			)
		}
	}
	if len(stops) == 0 {
		j.note(answers)
		j.note(failed("container", fmt.Sprintf("no live pod matches %q %s", j.Selector, where), advice))
	}
	return stops
}

func (j *journey) namespaceText() string {
	if j.Namespace == "" {
		return "the context's namespace"
	}
	return fmt.Sprintf("namespace %q", j.Namespace)
}

func (j *journey) stopsIn(p *pod) (stops []stop) {
	wanted := j.Containers
	if len(wanted) == 0 {
		wanted = p.workerContainers()
	}
	var names []string
	for _, container := range p.allContainers() {
		names = append(names, container.Name)
	}
	for _, name := range wanted {
		checks := []collector.Check{passed("runtime", "kubectl answers")}
		mayHaveLog := p.Status.Phase != "Pending" || slices.ContainsFunc(p.Spec.InitContainers, named(name))
		switch {
		case p.Status.Phase != "Running" && (j.ReadLog == nil || !mayHaveLog):
			checks = append(
				checks,
				failed(
					"container",
					"the pod is "+p.Status.Phase+", not Running",
					"`kubectl describe pod "+p.Metadata.Name+"` says why.",
				),
			)
		case !slices.Contains(names, name):
			checks = append(
				checks,
				failed(
					"container",
					fmt.Sprintf("the pod has no container %q", name),
					"It has "+strings.Join(names, ", ")+".",
				),
			)
		}
		stops = append(stops, stop{pod: p, container: name, checks: checks})
	}
	return stops
}

func (j *journey) enterPod(to stop) bool {
	p := to.pod
	j.site.Container, j.site.ImageID = p.Metadata.Name+"/"+to.container, p.statusOf(to.container).ImageID
	for _, container := range p.allContainers() {
		if container.Name == to.container {
			j.site.Image = container.Image
		}
	}
	err := j.enterPrivileged(
		j.kubectl(
			p.Metadata.Namespace,
			"exec",
			"--stdin",
			"--container="+to.container,
			"pod/"+p.Metadata.Name,
			"--",
		)...)
	switch {
	case err == nil:
		return j.note(passed("container", "%s is running %s, on %s", j.site.Container, j.site.Image, p.Spec.NodeName))
	case says(err, saysNoShell):
		return j.note(j.explainEntry("kubectl", j.site.Container, err))
	}
	return j.note(j.explainKubectl("container", err))
}

func (j *journey) explainKubectl(step string, err error) collector.Check {
	for _, known := range []struct{ pattern, cause, fix string }{
		{`context .*(does not exist|not found)|context was not found`, fmt.Sprintf("kubectl has no context %q", j.Context), "`kubectl config get-contexts` lists them."},
		{`getting credentials: exec: .*not found`, "kubectl cannot find its login plugin", "Install it, on the PATH that kubectl gets: ssh and sudo give a shorter one than a login does."},
		{`getting credentials`, "kubectl's login plugin failed", "Log in to the cluster again; `kubectl get pods` shows what the plugin says."},
		{`forbidden`, "Kubernetes forbids it", "The account needs get and list on pods, create on pods/exec, and get on pods/log, in that namespace."},
		{`unauthorized|must be logged in|provide credentials`, "Kubernetes does not accept the credentials", "Log in to the cluster again, and check --context."},
		{`error loading config file.*permission denied`, "kubectl may not read its configuration", "Pass --sudo, or set KUBECONFIG."},
		{`connection (to the server .* was )?refused|unable to connect to the server`, "kubectl cannot reach the cluster", "Check KUBECONFIG and --context; if only another host can, add --ssh."},
		{`container not found|not running|does not have a host assigned`, "the container is not running", "`kubectl describe pod` says why."},
	} {
		if line := lastLineSaying(err, known.pattern); line != nil {
			return failed(step, known.cause+": "+line.Error(), known.fix)
		}
	}
	return j.failure(step, "kubectl", err)
}

// lastLineSaying leaves out the retries that kubectl logs before its verdict, and its hints after.
func lastLineSaying(err error, pattern string) (last error) {
	if failure, ok := errors.AsType[*shell.Error](err); ok {
		for line := range strings.Lines(failure.Said) {
			if only := (&shell.Error{Said: strings.TrimSpace(line)}); says(only, pattern) {
				last = only
			}
		}
	}
	return last
}
