package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/launch"
	"github.com/kernelight/kernelight/collector/probe"
)

// runCommand returns `kernelight run`, which launches a CUDA program with the probe loaded.
func runCommand() *cobra.Command {
	var printEnv bool
	var directory string
	command := &cobra.Command{
		Use:   "run -- COMMAND...",
		Short: "Run a CUDA server with the probe loaded and dormant",
		Long: `Run a CUDA program so that 'kernelight attach' can record it and its workers later.
The probe does nothing until then. It is compiled on first use, with cc or $CC.`,
		Example: `  kernelight run -- vllm serve my-model --tensor-parallel-size 8
  kernelight run --print-env --probe-dir /opt/kernelight   # for a Dockerfile or pod spec`,
		Args: func(_ *cobra.Command, args []string) error {
			if printEnv == (len(args) > 0) {
				return errors.New("give either a command to run, or --print-env")
			}
			return nil
		},
		RunE: runAction(func(ctx context.Context, args []string) error {
			library, err := probe.Library(ctx, directory)
			if err != nil {
				return err
			}
			if err := ctx.Err(); err != nil { // The command would never see this signal.
				return err
			}
			if printEnv {
				_, err := fmt.Printf("%s=%s\n", launch.Variable, library)
				return err
			}
			return launch.Exec(library, args)
		}),
	}
	flags := command.Flags()
	flags.SetInterspersed(false) // The flags after the command's name are its own.
	flags.BoolVar(&printEnv, "print-env", false, "Print the environment variable that loads the probe, and run nothing")
	flags.StringVar(&directory, "probe-dir", "",
		"Build and keep the probe in `DIR` (default: the user's cache directory)")
	return command
}
