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

func addSysfsFlag(command *cobra.Command, sampling *collector.Sampling) {
	command.Flags().Var(&parsedFlag{kind: "DIR", parse: func(text string) error {
		sampling.Sysfs = text
		if text == "" {
			return errors.New("it is empty")
		}
		return nil
	}}, "sysfs", "read rails and topology from this folder instead of /sys")
}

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

func addOTLPFlag(command *cobra.Command, sampling *collector.Sampling) {
	command.Flags().Var(&parsedFlag{kind: "ADDRESS", parse: func(text string) (err error) {
		sampling.OTLP = text
		if text != "off" {
			sampling.OTLP, err = listenAddress(text)
		}
		return err
	}}, "otlp", "take engines' OTLP spans on this [HOST:]PORT beside the workers, or off")
}

// listenAddress puts a port that has no host on loopback.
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

func checkSysfs(sampling *collector.Sampling, route capture.Route) (err error) {
	switch {
	case sampling.Sysfs == "":
	case route.IsLocal():
		sampling.Sysfs, err = filepath.Abs(sampling.Sysfs)
	case !path.IsAbs(sampling.Sysfs):
		return errors.New("--sysfs is a folder on the far side, so it must begin with /")
	}
	return err
}

func addSetFlag(command *cobra.Command, overrides *[]capture.Override) {
	command.Flags().Var(&parsedFlag{kind: "KEY=VALUE", parse: func(text string) error {
		override, err := capture.ParseOverride(text)
		*overrides = append(*overrides, override)
		return err
	}}, "set", "override a worker's "+capture.OverrideKeys+"; PID: or HOSTS: in front limits it (repeatable)")
}
