// Command kernelight is a GPU profiler and trace analyzer for LLM serving.
package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
	"github.com/kernelight/kernelight/internal/scratch"
	"github.com/kernelight/kernelight/rpc"
)

const (
	exitFailed  = 1
	exitUsage   = 2
	exitFinding = 3
)

// failure marks an error that came from the work. Any other is wrong usage.
type failure struct{ error }

func main() { os.Exit(run()) }

func run() int {
	if handled, err := rpc.RelayPrompt(os.Args[1:]); err != nil {
		return exitFailed
	} else if handled {
		return 0
	}
	// Under nohup, a hang-up must stay ignored.
	endings := slices.DeleteFunc([]os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP}, signal.Ignored)
	ctx, stop := signal.NotifyContext(context.Background(), endings...)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	// Every command first removes what killed runs left in the temporary folder, whether or not it needs that folder.
	cobra.OnInitialize(scratch.SweepTemp)
	out := console.New(os.Stderr)
	root := rootCommand(out)
	shapeHelp(root)
	command, err := root.ExecuteContextC(ctx)
	failed, isFailure := errors.AsType[failure](err)
	switch {
	case err == nil:
		return 0
	case !isFailure:
		out.Say("kernelight: %s", oneLine(err))
		out.Say("See '%s --help'.", command.CommandPath())
		return exitUsage
	case errors.Is(failed.error, report.ErrFinding):
		out.Say("kernelight: %v", err)
		return exitFinding
	case errors.Is(failed.error, context.Canceled):
		out.Say("kernelight: interrupted")
	case errors.Is(failed.error, fs.ErrExist):
		out.Say("kernelight: %v; pass --force to replace it", err)
	default:
		for _, cause := range separate(failed.error) {
			out.Say("kernelight: %v", cause)
		}
	}
	return exitFailed
}

// separate undoes errors.Join, so that each host's failure gets its own line.
func separate(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && err.Error() == errors.Join(joined.Unwrap()...).Error() {
		return joined.Unwrap()
	}
	return []error{err}
}

func rootCommand(out *console.Console) *cobra.Command {
	root := &cobra.Command{
		Use:   "kernelight",
		Short: "A GPU profiler and trace analyzer for LLM serving",
		Long: `Kernelight records running workers into Arrow traces, reads other profilers'
files, and reports where each device's time went. Start with 'kernelight demo'.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 a finding at or above --fail-on.`,
		Version:       ownVersion().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	cobra.EnableCommandSorting = false
	root.AddCommand(
		demoCommand(out),
		runCommand(),
		psCommand(out),
		attachCommand(out),
		doctorCommand(out),
		importCommand(out),
		analyzeCommand(out),
		viewCommand(out),
		kernelsCommand(out),
		diffCommand(out),
		exportCommand(out),
		diagnoseCommand(
			out,
		),
		railsCommand(out),
		watchCommand(out),
		serveCommand(),
		benchCommand(out),
		agentCommand(out),
		versionCommand(),
	)
	return root
}

// outliveReaders turns a closed standard stream into a failed write, for
// commands that have something to finish.
func outliveReaders() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// work adapts a command's body, whose errors are failures and not wrong usage.
func work(body func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if err := body(command.Context(), args); err != nil {
			return failure{err}
		}
		return nil
	}
}
