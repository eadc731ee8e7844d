package rpc

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/rpc/internal/hop"
	"github.com/kernelight/kernelight/rpc/internal/hostlist"
)

// Where names the places to look for workers. Its hops are crossed in the order
// of its fields. The zero value is this machine.
type Where struct {
	// SSH holds lists of [user@]host[:port], with ranges such as n[41-44].
	SSH       []string
	SSHConfig string
	// SlurmJob goes to each of the job's nodes.
	SlurmJob string
	// Sudo runs kubectl, the container runtime or else the agent as root.
	Sudo bool
	// Pods or Selector chooses Kubernetes pods.
	Pods                         []string
	Selector, Namespace, Context string
	// Containers are those of the pods, or else of Runtime, which "" detects.
	Containers []string
	Runtime    string
}

// IsLocal reports whether there is no hop to cross.
func (w Where) IsLocal() bool {
	return len(w.SSH)+len(w.Pods)+len(w.Containers) == 0 && w.SlurmJob == "" && w.Selector == "" && !w.Sudo
}

// Validate returns an error, in terms of the command's flags, unless the chain makes sense.
func (w Where) Validate() error {
	_, err := w.plan()
	return err
}

var (
	jobID   = regexp.MustCompile(`^\d{1,10}([_+]\d{1,10})?$`)
	podName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$`)
)

func (w Where) plan() (plan hop.Plan, err error) {
	plan = hop.Plan{
		SSHConfig: w.SSHConfig, SlurmJob: w.SlurmJob, Sudo: w.Sudo, Runtime: w.Runtime,
		Selector: w.Selector, Namespace: w.Namespace, Context: w.Context, Containers: withoutRepeats(w.Containers),
	}
	if len(w.SSH) > 0 {
		plan.Hosts, err = hostlist.Parse(w.SSH...)
		if err != nil {
			return plan, fmt.Errorf("--ssh: %w", err)
		}
	}
	for _, list := range w.Pods {
		names, err := hostlist.Expand(list)
		if err != nil {
			return plan, fmt.Errorf("--pod: %w", err)
		}
		for _, name := range names {
			name = strings.TrimPrefix(name, "pod/")
			if !podName.MatchString(name) {
				return plan, fmt.Errorf("--pod: %q is not a pod's name; --selector takes labels", name)
			}
			plan.Pods = append(plan.Pods, name)
		}
	}
	plan.Pods = withoutRepeats(plan.Pods)
	return plan, w.checkChain()
}

func (w Where) checkChain() error {
	inKubernetes := len(w.Pods) > 0 || w.Selector != ""
	for _, rule := range []struct {
		broken bool
		text   string
	}{
		{w.SSHConfig != "" && len(w.SSH) == 0, "--ssh-config goes with --ssh"},
		{len(w.Pods) > 0 && w.Selector != "", "give either --pod or --selector"},
		{!inKubernetes && w.Namespace+w.Context != "", "--namespace and --context go with --pod or --selector"},
		{inKubernetes && w.SlurmJob != "", "workers are either in pods or in a Slurm job"},
		{w.SlurmJob != "" && !jobID.MatchString(w.SlurmJob), fmt.Sprintf("--slurm-job: %q is not a job id, such as 4217 or 4217_3", w.SlurmJob)},
		{w.Runtime != "" && (inKubernetes || len(w.Containers) == 0), "--runtime goes with --container, outside Kubernetes"},
		{!slices.Contains([]string{"", "docker", "podman"}, w.Runtime), "--runtime: choose docker or podman"},
		{slices.Contains(w.Containers, ""), "--container: the name is empty"},
	} {
		if rule.broken {
			return errors.New(rule.text)
		}
	}
	return nil
}

func withoutRepeats(names []string) (distinct []string) {
	for _, name := range names {
		if !slices.Contains(distinct, name) {
			distinct = append(distinct, name)
		}
	}
	return distinct
}

// HostNames spells out a list as Where.SSH takes it, into names as workers carry them.
func HostNames(list string) (names []string, err error) {
	hosts, err := hostlist.Parse(list)
	for _, host := range hosts {
		names = append(names, host.String())
	}
	return names, err
}

// ExpandRanges returns each text that one such as http://n[41-44]:30000 stands for. Brackets around an IPv6 address stay.
func ExpandRanges(text string) ([]string, error) { return hostlist.ExpandItem(text) }
