package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/interrupt"
	"github.com/kernelight/kernelight/internal/scratch"
)

// stopGrace is how long interruptible work has to stop by itself after a signal.
const stopGrace = time.Second

// interruptible is work for a command that has nothing to save after a signal.
func interruptible(body func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return work(func(ctx context.Context, args []string) error {
		return runUntilSignal(ctx, func() error { return body(ctx, args) })
	})
}

// runUntilSignal leaves no temporary files, even if the task has to be left running. The process must then exit.
func runUntilSignal(ctx context.Context, task func() error) error {
	defer scratch.RemoveOwnTemps()
	return interrupt.Run(ctx, stopGrace, task)
}
