package main

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
)

// addWhereFlags leaves most checking to Route.Validate, since a flag's own error
// repeats its value, which may hold a password.
func addWhereFlags(command *cobra.Command, route *capture.Route) {
	set := command.Flags()
	set.SortFlags = false
	// An unset shell variable must not turn a remote command into a local one.
	text := func(name, kind, usage string, store func(string)) {
		set.Var(&parsedFlag{kind: kind, parse: func(value string) error {
			store(value)
			if value == "" {
				return errors.New("it is empty")
			}
			return nil
		}}, name, usage)
	}
	one := func(into *string) func(string) { return func(value string) { *into = value } }
	many := func(into *[]string) func(string) { return func(value string) { *into = append(*into, value) } }

	text(
		"ssh",
		"HOSTS",
		"go through ssh to [user@]host[:port]; lists and ranges such as 'n[41-44],n50'",
		many(&route.SSH),
	)
	text("ssh-config", "FILE", "give ssh this file instead of ~/.ssh/config", one(&route.SSHConfig))
	text(
		"container",
		"NAME",
		"enter this container, of Docker, Podman or the pod (repeatable)",
		many(&route.Containers),
	)
	text("runtime", "NAME", "docker or podman (default: whichever has the container)", one(&route.Runtime))
	completeWith(command, "runtime", "docker", "podman")
	text("pod", "NAMES", "enter these Kubernetes pods", many(&route.Pods))
	text("selector", "LABELS", "enter the pods with these labels, such as app=sglang", one(&route.Selector))
	text("namespace", "NAME", "the pods' namespace", one(&route.Namespace))
	text("context", "NAME", "kubectl's context", one(&route.Context))
	text("slurm-job", "ID", "go to each node of this running job", one(&route.SlurmJob))
	set.BoolVar(&route.Sudo, "sudo", false, "run docker, podman, kubectl or else the agent through sudo")
	set.Var(&parsedFlag{kind: "DIR", parse: func(value string) error {
		route.AgentFolder = value
		if !strings.HasPrefix(value, "/") {
			return errors.New("it is a folder on the far side, so it must begin with /")
		}
		return nil
	}}, "agent-dir", "keep the agent in this far folder (default: the first that will do)")
	set.Var(&parsedFlag{kind: "N", text: "8", parse: func(value string) (err error) {
		route.Parallel, err = strconv.Atoi(value)
		if err != nil || route.Parallel < 1 {
			return errors.New("give a whole number from 1 up")
		}
		return nil
	}}, "parallel", "how many connections to set up at once")
	set.Var(
		durationFlag(&route.Timeout, 20*time.Second),
		"connect-timeout",
		"how long a step of a connection may stay silent",
	)
}
