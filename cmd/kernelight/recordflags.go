package main

import (
	"cmp"
	"errors"
	"net"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/hostlist"
)

// addSysfsFlag adds --sysfs, which names a directory that stands in for /sys.
func addSysfsFlag(command *cobra.Command, sampling *collector.Sampling) {
	command.Flags().Var(&parsedFlag{kind: "DIR", parse: func(text string) error {
		sampling.Sysfs = text
		if text == "" {
			return errors.New("it is empty")
		}
		return nil
	}}, "sysfs", "Read RDMA rails and topology from this directory, instead of /sys")
}

// addMetricsURLFlag adds --metrics-url. It expands the ranges in each value, and drops repeats.
func addMetricsURLFlag(command *cobra.Command, urls *[]string, usage string) {
	command.Flags().Var(&parsedFlag{kind: "URL", parse: func(text string) error {
		expanded, err := hostlist.ExpandItem(text)
		for _, url := range expanded {
			if !slices.Contains(*urls, url) {
				*urls = append(*urls, url)
			}
		}
		return err
	}}, "metrics-url", usage+" (repeatable; takes ranges, as in n[41-44]:30000)")
}

// addOTLPFlag adds --otlp, which says where the agent receives engines' OpenTelemetry spans.
func addOTLPFlag(command *cobra.Command, sampling *collector.Sampling) {
	command.Flags().Var(&parsedFlag{kind: "ADDRESS", parse: func(text string) (err error) {
		sampling.OTLP = text
		if text != "off" {
			sampling.OTLP, err = listenAddress(text)
		}
		return err
	}}, "otlp", "Receive engines' OpenTelemetry (OTLP) spans on this [HOST:]PORT beside the workers, or off")
}

// listenAddress turns [HOST:]PORT into HOST:PORT. A port with no host is on loopback.
func listenAddress(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		port = text
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", errors.New("give a port, or HOST:PORT; 0.0.0.0:PORT is every address")
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port), nil
}

// checkSysfs makes a local --sysfs absolute. A remote one must be absolute already.
func checkSysfs(sampling *collector.Sampling, route capture.Route) (err error) {
	switch {
	case sampling.Sysfs == "":
	case route.IsLocal():
		sampling.Sysfs, err = filepath.Abs(sampling.Sysfs)
	case !path.IsAbs(sampling.Sysfs):
		return errors.New("--sysfs is a remote directory, so it must begin with /")
	}
	return err
}

// addSetFlag adds --set, which corrects what is known of the workers.
func addSetFlag(command *cobra.Command, overrides *[]capture.Override) {
	command.Flags().Var(&parsedFlag{kind: "KEY=VALUE", parse: func(text string) error {
		override, err := capture.ParseOverride(text)
		*overrides = append(*overrides, override)
		return err
	}}, "set", "Override each worker's "+capture.OverrideKeys+
		"; put PID: or HOSTS: in front to choose the workers (repeatable)")
}
