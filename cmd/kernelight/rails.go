package main

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
	"github.com/kernelight/kernelight/rpc"
)

// railsCommand returns `kernelight rails`.
func railsCommand(out *console.Console) *cobra.Command {
	var route capture.Route
	var options rpc.RecordOptions
	var style report.Style
	command := &cobra.Command{
		Use:   "rails",
		Short: "Show the traffic on each RDMA rail, and its skew",
		Long: `Sample each host's RDMA ports, and show every rail's rate and lifetime total beside the
median of its kind. It names a rail that is overused, unused, down, slow or congested, and
a GPU with no rail on its own NUMA node. It needs no worker, and no root.`,
		Example: `  kernelight rails --ssh 'n[41-54]' -d 10s`,
		Args:    noArguments("ssh"),
		PreRunE: func(*cobra.Command, []string) error {
			return cmp.Or(route.Validate(), checkSysfs(&options.Sampling, route))
		},
		RunE: runAction(func(ctx context.Context, _ []string) error {
			rails, err := capture.SampleRails(ctx, route, options, out)
			if err != nil {
				return err
			}
			return style.Print(rails, rails.Findings...)
		}),
	}
	command.Flags().VarP(durationFlag(&options.Duration, 2*time.Second), "duration", "d", "How long to sample")
	addSysfsFlag(command, &options.Sampling)
	addJSONFlag(command, &style.JSON)
	addFailOnFlag(command, &style.FailOn)
	addWhereFlags(command, &route)
	return command
}
