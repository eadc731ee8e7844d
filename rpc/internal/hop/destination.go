package hop

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/hostlist"
)

// destination says how to go on from a login to one target. The zero value is the login host itself.
type destination struct {
	// node and job are set for a node of a Slurm job.
	node, job string
	// jobName is the job as squeue shows it: 4217_3 in an array, or 4217+1 in a heterogeneous job.
	jobName string
	// hasSiblingJobs is set if the user's job id stands for several tasks or components.
	hasSiblingJobs bool
	pod            *pod
	container      string
	// checks are the steps that found the destination.
	checks []collector.Check
}

// listDestinations returns every target behind the login. If there is none, it has added a failed check.
func (a *attempt) listDestinations() []destination {
	if len(a.Pods) > 0 || a.Selector != "" {
		return a.listPods()
	}
	machines := []destination{{}}
	if a.SlurmJob != "" {
		machines = a.listNodes()
	}
	if len(a.Containers) == 0 {
		return machines
	}
	var destinations []destination
	for _, to := range machines {
		for _, container := range a.Containers {
			to.container = container
			destinations = append(destinations, to)
		}
	}
	return destinations
}

// logInAndConnect makes a whole connection to a destination that an earlier login has found.
func (a *attempt) logInAndConnect(to destination) Connection {
	a.target = a.newTarget(a.host, to)
	if !a.logIn() {
		return a.finish(nil)
	}
	return a.connectTo(to)
}

// connectTo crosses the hops after the login, and then starts the agent or reads the log. It finishes the attempt.
func (a *attempt) connectTo(to destination) Connection {
	a.target = a.newTarget(a.host, to)
	a.checks = append(a.checks, to.checks...)
	if slices.ContainsFunc(to.checks, collector.Check.Failed) {
		return a.finish(nil)
	}
	if to.node != "" && !a.enterNode(to) {
		return a.finish(nil)
	}
	if a.ReadLog != nil || a.followLog != nil {
		a.readLogs(to)
		return a.finish(nil)
	}
	if !a.enterTarget(to) || !a.startAgent() {
		return a.finish(nil)
	}
	connection := a.finish(a.shell.Process)
	connector, host := a.Connector, a.host
	connection.Reconnect = func(ctx context.Context) Connection {
		fresh := NewConnector(connector.Plan) // The first one may have been closed by now.
		defer fresh.Close()
		return fresh.newAttempt(ctx, host).logInAndConnect(to)
	}
	if to.container != "" {
		connection.FollowLog = func(ctx context.Context, read func(string, io.Reader) error) Connection {
			second := connector.newAttempt(ctx, host)
			second.followLog = read
			return second.logInAndConnect(to)
		}
	}
	return connection
}

// enterTarget crosses the last hop, into a pod, a container or a root shell, if there is such a hop.
func (a *attempt) enterTarget(to destination) bool {
	switch {
	case to.pod != nil:
		return a.enterPod(to)
	case to.container != "":
		return a.enterContainer(to.container)
	case a.Sudo:
		return a.enterRootShell()
	}
	return true
}

// newTarget names a destination as the user would: by its pod, else its node, else its host.
// It adds the user, the login host, the job or the container only where two targets would otherwise share a name.
func (p Plan) newTarget(host hostlist.Host, to destination) Target {
	target := Target{Host: host.String()}
	var parts []string
	isBehindOnlyLogin := (to.pod != nil || to.node != "") && len(p.Hosts) < 2
	if host.Name != "" && !isBehindOnlyLogin {
		parts = append(parts, p.loginName(host))
	}
	switch {
	case to.pod != nil:
		target.Host = to.pod.Spec.NodeName
		parts = append(parts, to.pod.Metadata.Name)
	case to.node != "":
		target.Host = to.node
		parts = append(parts, to.node)
		if to.hasSiblingJobs {
			parts = append(parts, to.job)
		}
	}
	hasSeveralContainers := len(p.Containers) > 1
	if to.pod != nil && len(p.Containers) == 0 {
		hasSeveralContainers = len(to.pod.workerContainers()) > 1
	}
	if to.container != "" && (hasSeveralContainers || len(parts) == 0) {
		parts = append(parts, to.container)
	}
	target.Name = strings.Join(parts, "/")
	return target
}

// loginName returns the host and its port, after the user if the plan logs in to that host as several users.
func (p Plan) loginName(host hostlist.Host) string {
	isOtherUser := func(other hostlist.Host) bool { return other != host && other.String() == host.String() }
	if slices.ContainsFunc(p.Hosts, isOtherUser) {
		return host.User + "@" + host.String()
	}
	return host.String()
}
