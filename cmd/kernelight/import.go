package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

func importCommand(out *console.Console) *cobra.Command {
	var output string
	var force bool
	var style report.Style
	opener := report.Opener{Out: out}
	command := &cobra.Command{
		Use:   "import FILE... -o TRACE",
		Short: "Convert other profilers' files to a trace",
		Long: `Convert files, gzipped or not, or folders of them, to one trace. They may be from the PyTorch
profiler, Nsight Systems, Nsight Compute, Ascend's profilers, rocprofv3 or mcTracer, or be plain
Chrome trace JSON.

Other commands read those files too, but a trace is smaller and much faster to read again.`,
		Example: "  kernelight import profiler_output/ -o run.trace",
		Args:    inputArguments,
		PreRunE: func(*cobra.Command, []string) error {
			if output == "" {
				return errors.New("name the folder to write the trace to, with -o")
			}
			return nil
		},
		RunE: interruptible(func(ctx context.Context, inputs []string) error {
			if err := opener.Import(ctx, inputs, output, force); err != nil {
				return err
			}
			return style.PrintWritten(output, out)
		}),
	}
	addTraceOutputFlags(command, &output, &force, "the trace to write: a folder, by convention NAME.trace")
	addJSONFlag(command, &style.JSON)
	addCollectiveFlag(command, &opener.Collectives)
	return command
}
