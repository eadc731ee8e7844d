package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

// importCommand returns `kernelight import`.
func importCommand(out *console.Console) *cobra.Command {
	var output string
	var force bool
	var style report.Style
	opener := report.Opener{Out: out}
	command := &cobra.Command{
		Use:   "import FILE... -o TRACE",
		Short: "Convert other profilers' files to a trace",
		Long: `Convert other profilers' files to one trace. The files may be from the PyTorch profiler,
Nsight Systems, Nsight Compute, Ascend's profilers, rocprofv3 or mcTracer, or be plain
Chrome trace JSON.

Each FILE may also be a directory, or a zip or tar archive of one, and "-" is standard
input. Files may be compressed with gzip, zstd, xz or bzip2.

Other commands read those files too, but a trace is smaller and much faster to read again.`,
		Example: `  kernelight import profiler_output/ -o run.trace
  kernelight import profiles.tar.gz -o run.trace`,
		Args: inputArguments,
		PreRunE: func(*cobra.Command, []string) error {
			if output == "" {
				return errors.New("name the directory to write the trace to, with -o")
			}
			return nil
		},
		RunE: interruptible(func(ctx context.Context, inputs []string) error {
			if err := opener.Import(ctx, inputs, output, force); err != nil {
				return err
			}
			return style.PrintTraceSummary(output, out)
		}),
	}
	addTraceOutputFlags(command, &output, &force, "The trace to write: a directory, by convention NAME.trace")
	addJSONFlag(command, &style.JSON)
	addCollectiveFlag(command, &opener.Collectives)
	addEncodingFlag(command, &opener.Encoding)
	return command
}
