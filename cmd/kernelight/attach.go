package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

// attachCommand returns `kernelight attach`, which records running workers into a trace.
func attachCommand(out *console.Console) *cobra.Command {
	var flags captureFlags
	var style report.Style
	command := &cobra.Command{
		Use:   "attach [PID...]",
		Short: "Record running workers into a trace",
		Long: `Record running workers. A PID includes its descendants. With no PID, every worker
that 'kernelight ps' lists is recorded. Ctrl-C ends the capture early and keeps it.

Workers on other hosts or in containers are reached with your own ssh, srun, sudo, and
kubectl, docker or podman, in that order. Nothing has to be installed there, and no port
is opened.

A vLLM or SGLang server that was not launched with 'kernelight run' can be recorded
through its built-in profiler, with --engine-url. Its key goes in KERNELIGHT_API_KEY, and
SGLang's --admin-api-key in KERNELIGHT_ADMIN_API_KEY. The server pauses while it exports
the profile. To keep that pause short, the profile ends at --max-steps or
--max-profile-time, even if -d is longer.

On Linux amd64, --inject instead loads the probe into a running worker. That needs permission
to debug the worker, and uses one of its threads for a moment. It is experimental: it has not
been tried on a GPU, and a fault in it could crash the worker.`,
		Example: `  kernelight attach -d 10s -o run.trace
  kernelight attach --ssh 'n[41-54]' --container sglang -o cluster.trace
  kernelight attach 4242 --inject
  kernelight attach --selector app=vllm --namespace serving
  kernelight attach --engine-url http://127.0.0.1:30000 -d 3s --set role=decode`,
		Args:    pidArguments(&flags.PIDs),
		PreRunE: func(command *cobra.Command, _ []string) error { return flags.resolve(command) },
		RunE: runAction(func(ctx context.Context, _ []string) error {
			ignoreBrokenPipes()
			if err := capture.Run(ctx, flags.Options, out); err != nil {
				return err
			}
			return style.PrintTraceSummary(flags.Output, out)
		}),
	}
	addDurationFlag(command, &flags.Duration, 10*time.Second)
	addJSONFlag(command, &style.JSON)
	addFailOnFlag(command, &style.FailOn)
	addMetricsURLFlag(command, &flags.Sampling.MetricsURLs,
		"Read engines' metrics at this URL, instead of their own ports")
	flags.add(command)
	return command
}
