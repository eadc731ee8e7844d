package rpc

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/hostlist"
	"github.com/kernelight/kernelight/rpc/internal/hop"
)

// Where names the targets on which to look for workers, and the hops that lead to them. The hops are crossed in the
// order of the fields. The zero value is this machine.
type Where struct {
	// SSH holds lists of [user@]host[:port], with ranges such as n[41-44].
	SSH []string
	// SSHConfig, if set, is a file that ssh reads instead of ~/.ssh/config.
	SSHConfig string
	// SlurmJob, if set, goes on to each node of that job.
	SlurmJob string
	// Sudo runs kubectl, the container runtime or else the agent as root.
	Sudo bool
	// Either Pods or Selector chooses Kubernetes pods.
	Pods                         []string
	Selector, Namespace, Context string
	// Containers names containers of the pods, or else of Runtime.
	Containers []string
	// Runtime is "docker" or "podman". If it is "", whichever has the container is used.
	Runtime string
}

// IsLocal reports whether there is no hop to cross.
func (w Where) IsLocal() bool {
	return len(w.SSH) == 0 && w.SlurmJob == "" && !w.Sudo && !w.inKubernetes() && len(w.Containers) == 0
}

// inKubernetes reports whether the targets are pods.
func (w Where) inKubernetes() bool { return len(w.Pods) > 0 || w.Selector != "" }

// Validate returns an error, worded in terms of the command's flags, if a name is malformed or the hops do not fit.
func (w Where) Validate() error {
	_, err := w.plan()
	return err
}

var (
	slurmJobID = regexp.MustCompile(`^\d{1,10}([_+]\d{1,10})?$`)
	podName    = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$`)
)

// plan validates the fields, and expands the lists of hosts and pods.
func (w Where) plan() (plan hop.Plan, err error) {
	plan = hop.Plan{
		SSHConfig:  w.SSHConfig,
		SlurmJob:   w.SlurmJob,
		Sudo:       w.Sudo,
		Selector:   w.Selector,
		Namespace:  w.Namespace,
		Context:    w.Context,
		Containers: withoutRepeats(w.Containers),
		Runtime:    w.Runtime,
	}
	if len(w.SSH) > 0 {
		plan.Hosts, err = hostlist.Parse(w.SSH...)
		if err != nil {
			return plan, fmt.Errorf("--ssh: %w", err)
		}
	}
	plan.Pods, err = expandPods(w.Pods)
	if err != nil {
		return plan, fmt.Errorf("--pod: %w", err)
	}
	return plan, w.checkCombination()
}

// expandPods returns the distinct names in lists of pods, which may have ranges and kubectl's "pod/" prefix.
func expandPods(lists []string) ([]string, error) {
	var pods []string
	for _, list := range lists {
		names, err := hostlist.Expand(list)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			name = strings.TrimPrefix(name, "pod/")
			if !podName.MatchString(name) {
				return nil, fmt.Errorf("%q is not a pod's name; --selector takes labels", name)
			}
			pods = append(pods, name)
		}
	}
	return withoutRepeats(pods), nil
}

// checkCombination returns an error if the fields contradict each other, or one of them has no effect.
func (w Where) checkCombination() error {
	switch {
	case w.SSHConfig != "" && len(w.SSH) == 0:
		return errors.New("--ssh-config goes with --ssh")
	case len(w.Pods) > 0 && w.Selector != "":
		return errors.New("give either --pod or --selector")
	case !w.inKubernetes() && (w.Namespace != "" || w.Context != ""):
		return errors.New("--namespace and --context go with --pod or --selector")
	case w.inKubernetes() && w.SlurmJob != "":
		return errors.New("workers are either in pods or in a Slurm job; leave out one of the two")
	case w.SlurmJob != "" && !slurmJobID.MatchString(w.SlurmJob):
		return fmt.Errorf("--slurm-job: %q is not a job id, such as 4217 or 4217_3", w.SlurmJob)
	case w.Runtime != "" && (w.inKubernetes() || len(w.Containers) == 0):
		return errors.New("--runtime goes with --container, outside Kubernetes")
	case w.Runtime != "" && w.Runtime != "docker" && w.Runtime != "podman":
		return errors.New("--runtime: choose docker or podman")
	case slices.Contains(w.Containers, ""):
		return errors.New("--container: the name is empty")
	}
	return nil
}

// withoutRepeats returns the distinct names, in their order.
func withoutRepeats(names []string) []string {
	var distinct []string
	for _, name := range names {
		if !slices.Contains(distinct, name) {
			distinct = append(distinct, name)
		}
	}
	return distinct
}
