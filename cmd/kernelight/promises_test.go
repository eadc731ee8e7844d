package main

import (
	"io"
	"testing"

	"github.com/spf13/pflag"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
	"github.com/kernelight/kernelight/cmd/internal/watch"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/fixtures/promises"
	"github.com/kernelight/kernelight/trace"
)

func TestPromisedCommandsAndFlags(t *testing.T) {
	var offered []string
	for _, command := range rootCommand(console.New(io.Discard)).Commands() {
		offered = append(offered, command.Name())
		command.Flags().VisitAll(func(f *pflag.Flag) {
			value := ""
			if f.NoOptDefVal == "" {
				value = " VALUE"
			}
			if !f.Hidden {
				offered = append(offered, command.Name()+" --"+f.Name+value)
			}
			if f.Shorthand != "" {
				offered = append(offered, command.Name()+" -"+f.Shorthand+value)
			}
		})
	}
	promises.Check(t, "commands.txt", offered)
}

// The fields of analyze, rails, kernels, diff and diagnose are checked beside the types that define them.
func TestPromisedJSONFields(t *testing.T) {
	promises.CheckJSON(t, "attach", report.TraceSummary{})
	promises.CheckJSON(t, "ps", capture.WorkerList{})
	promises.CheckJSON(t, "doctor", capture.DoctorReport{})
	promises.CheckJSON(t, "watch", watch.SavedTrace{})
	promises.CheckJSON(t, "bench", load.Report{})
	promises.CheckJSON(t, "version", version{})
	promises.CheckJSON(t, "manifest.workers", trace.Worker{})
	promises.CheckJSON(t, "manifest.warnings", trace.Warning{})
	promises.CheckJSON(t, "agent.workers", collector.Process{})
	promises.CheckJSON(t, "agent.scope", collector.Scope{})
}
