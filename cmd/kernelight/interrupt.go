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

// interruptible adapts the body of a command that has nothing to save after a signal, and so may be abandoned.
func interruptible(body func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return runAction(func(ctx context.Context, args []string) error {
		return runUntilSignal(ctx, func() error { return body(ctx, args) })
	})
}

// runUntilSignal runs a task, and abandons it if it does not stop soon after ctx ends. It then removes the task's
// temporary files, so the process must exit afterwards.
func runUntilSignal(ctx context.Context, task func() error) error {
	defer scratch.RemoveOwnTemps()
	return interrupt.Run(ctx, stopGrace, task)
}
