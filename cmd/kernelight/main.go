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
	"github.com/kernelight/kernelight/rpc/agent"
)

const (
	exitFailed  = 1
	exitUsage   = 2
	exitFinding = 3
)

// failure wraps an error from a command's work. An error that is not a failure means wrong usage.
type failure struct{ error }

func main() { os.Exit(run()) }

// run executes the command line, and returns the exit status.
func run() int {
	// ssh and sudo start this program as their askpass helper, with the prompt as its argument.
	isAskpass, err := agent.RelayPrompt(os.Args[1:])
	if err != nil {
		return exitFailed
	}
	if isAskpass {
		return 0
	}
	// Under nohup, SIGHUP must stay ignored.
	stopSignals := slices.DeleteFunc([]os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP}, signal.Ignored)
	ctx, stop := signal.NotifyContext(context.Background(), stopSignals...)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal then ends the process at once.

	// Every command first removes what killed runs left in the temporary directory, even if it does not use it.
	cobra.OnInitialize(scratch.SweepTemp)
	out := console.New(os.Stderr)
	root := rootCommand(out)
	configureHelp(root)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	return reportError(out, command, err)
}

// reportError prints a command's error, and returns the exit status for it.
func reportError(out *console.Console, command *cobra.Command, err error) int {
	failed, isFailure := errors.AsType[failure](err)
	switch {
	case !isFailure:
		out.Printf("kernelight: %s", usageMessage(err))
		out.Printf("See '%s --help'.", command.CommandPath())
		return exitUsage
	case errors.Is(failed.error, report.ErrFinding):
		out.Printf("kernelight: %v", err)
		return exitFinding
	case errors.Is(failed.error, context.Canceled):
		out.Printf("kernelight: interrupted")
	case errors.Is(failed.error, fs.ErrExist):
		out.Printf("kernelight: %v; pass --force to replace it", err)
	default:
		for _, cause := range splitJoined(failed.error) {
			out.Printf("kernelight: %v", cause)
		}
	}
	return exitFailed
}

// splitJoined undoes errors.Join, so that each host's failure gets its own line.
func splitJoined(err error) []error {
	joined, wrapsSeveral := err.(interface{ Unwrap() []error })
	// fmt.Errorf can also wrap several errors, but its own text would be lost by splitting.
	if wrapsSeveral && err.Error() == errors.Join(joined.Unwrap()...).Error() {
		return joined.Unwrap()
	}
	return []error{err}
}

// rootCommand builds the tree of all commands, in the order that the help lists them.
func rootCommand(out *console.Console) *cobra.Command {
	root := &cobra.Command{
		Use:   "kernelight",
		Short: "A GPU profiler and trace analyzer for LLM serving",
		Long: `Kernelight records the kernels, copies and collectives of running LLM servers,
reads other profilers' files, and names the cause of lost time: a straggler, a
pipeline bubble, a host-bound step or a skewed RDMA rail. It also diagnoses
failures from logs, and measures TTFT and TPOT under load.

Start with 'kernelight demo', which needs no GPU.

Exit status: 0 done, 1 failed, 2 wrong usage, 3 a finding at or above --fail-on.`,
		Version:       currentVersion().String(),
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
		diagnoseCommand(out),
		railsCommand(out),
		watchCommand(out),
		serveCommand(),
		benchCommand(out),
		agentCommand(out),
		versionCommand(),
	)
	return root
}

// ignoreBrokenPipes makes a write to a closed pipe return an error instead of killing the process. Commands call it
// when they must still save a recording after their reader has gone.
func ignoreBrokenPipes() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// runAction adapts a command's body for Cobra. The body's errors count as failures, and not as wrong usage.
func runAction(body func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if err := body(command.Context(), args); err != nil {
			return failure{err}
		}
		return nil
	}
}
