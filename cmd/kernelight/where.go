package main

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
)

// addWhereFlags adds the flags that choose the targets and the hops to them. It leaves most checking to
// Route.Validate, because a flag's own error repeats its value, and that may hold a password.
func addWhereFlags(command *cobra.Command, route *capture.Route) {
	set := command.Flags()
	set.SortFlags = false
	set.Var(targetListFlag("HOSTS", &route.SSH), "ssh",
		"Connect with ssh to [user@]host[:port]; takes lists and ranges, such as 'n[41-44],n50'")
	set.Var(targetNameFlag("FILE", &route.SSHConfig), "ssh-config", "Give ssh this file, instead of ~/.ssh/config")
	set.Var(targetListFlag("NAME", &route.Containers), "container",
		"Enter this container of Docker, Podman or the pod (repeatable)")
	set.Var(targetNameFlag("NAME", &route.Runtime), "runtime",
		"Container runtime: docker or podman (default: whichever has the container)")
	completeWith(command, "runtime", "docker", "podman")
	set.Var(targetListFlag("NAMES", &route.Pods), "pod", "Enter these Kubernetes pods")
	set.Var(targetNameFlag("LABELS", &route.Selector), "selector",
		"Enter the pods with these labels, such as app=sglang")
	set.Var(targetNameFlag("NAME", &route.Namespace), "namespace", "Kubernetes namespace of the pods")
	set.Var(targetNameFlag("NAME", &route.Context), "context", "The kubectl context to use")
	set.Var(targetNameFlag("ID", &route.SlurmJob), "slurm-job", "Connect to each node of this running Slurm job")
	set.BoolVar(&route.Sudo, "sudo", false, "Run docker, podman, kubectl or else the agent through sudo")
	set.Var(&parsedFlag{kind: "DIR", parse: func(value string) error {
		route.AgentFolder = value
		if !strings.HasPrefix(value, "/") {
			return errors.New("it is a remote directory, so it must begin with /")
		}
		return nil
	}}, "agent-dir", "Remote directory for the agent (default: the first that is writable and allows execution)")
	set.Var(&parsedFlag{kind: "N", text: "8", parse: func(value string) (err error) {
		route.Parallel, err = strconv.Atoi(value)
		if err != nil || route.Parallel < 1 {
			return errors.New("give a whole number from 1 up")
		}
		return nil
	}}, "parallel", "How many connections to set up at once; sshd starts to drop them at 10")
	set.Var(durationFlag(&route.Timeout, 20*time.Second), "connect-timeout",
		"How long one step of a connection may stay silent; time at a password prompt does not count")
}

// nonEmptyFlag returns a flag that passes its value to store. It refuses an empty value,
// because an unset shell variable must not turn a remote command into a local one.
func nonEmptyFlag(kind string, store func(string)) *parsedFlag {
	return &parsedFlag{kind: kind, parse: func(value string) error {
		store(value)
		if value == "" {
			return errors.New("it is empty")
		}
		return nil
	}}
}

// targetNameFlag returns a flag that takes one value, which must not be empty.
func targetNameFlag(kind string, into *string) *parsedFlag {
	return nonEmptyFlag(kind, func(value string) { *into = value })
}

// targetListFlag returns a flag that can be repeated. None of its values may be empty.
func targetListFlag(kind string, into *[]string) *parsedFlag {
	return nonEmptyFlag(kind, func(value string) { *into = append(*into, value) })
}
