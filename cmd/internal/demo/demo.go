// Package demo shows the main job on the integrated engine.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
)

const ranks = 2

// DefaultOutput returns a new path for the trace of a demo that was given none.
func DefaultOutput() string {
	return filepath.Join(os.TempDir(), fmt.Sprintf("kernelight-demo-%d-%s.trace", os.Getpid(), time.Now().Format("150405")))
}

// Record starts the engine, loads it, and attaches to it as a user would. The
// engine has exited when it returns.
func Record(ctx context.Context, options capture.Options, out *console.Console) error {
	out.Say("Starting the integrated engine: %d tensor-parallel ranks on the CPU, serving %d clients.", ranks, clients)
	engine, err := startEngine(ctx)
	if err != nil {
		return err
	}
	defer engine.stop()

	load := startLoad(ctx, engine.client)
	defer load.cancel()
	if err := load.waitUntilWarm(); err != nil {
		return engine.explain(err)
	}
	options.PIDs = []int{engine.command.Process.Pid}
	if err := capture.Run(ctx, options, out); err != nil {
		return err
	}
	if err := load.stop(); err != nil && !errors.Is(err, context.Canceled) {
		return engine.explain(err)
	}
	return nil
}

// WriteNextSteps suggests commands for the demo's trace.
func WriteNextSteps(out io.Writer, program, tracePath string) error {
	_, err := fmt.Fprintf(out, `
The trace is in %[2]s. Try next:

  A flame graph
    %[1]s export %[2]s --format pprof -o demo.pprof
    go tool pprof -http localhost:8080 demo.pprof
  The figures, for a script
    %[1]s analyze %[2]s --json
  The same by hand, with the engine in another terminal and requests of your own
    %[1]s serve --tp 2 --port 8000
    %[1]s attach -d 10s -o mine.trace
  A real server, to attach to in the same way
    %[1]s run -- vllm serve MODEL
  A PyTorch profiler trace that you already have
    %[1]s analyze FILE_OR_FOLDER
`, analyze.Printable(console.QuotePath(program)), analyze.Printable(console.QuotePath(tracePath)))
	return err
}
