package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/trace/scratch"
)

// stopGrace is how long interruptible work has to stop by itself after a signal.
const stopGrace = time.Second

// interruptible is work for a command that has nothing to save after a signal.
func interruptible(body func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return work(func(ctx context.Context, args []string) error {
		return runUntilSignal(ctx, func() error { return body(ctx, args) })
	})
}

// runUntilSignal returns soon after ctx ends even if the task cannot stop, as in a long sort, or in a write
// to a pipe that nobody reads. The task may then still be running, so the process must exit.
func runUntilSignal(ctx context.Context, task func() error) error {
	done := make(chan error, 1)
	go func() { done <- task() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(stopGrace):
		scratch.RemoveOwnTemps()
		return ctx.Err()
	}
}
