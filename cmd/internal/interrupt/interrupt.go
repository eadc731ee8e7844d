// Package interrupt lets a command exit on a signal even when its work is blocked and cannot be cancelled.
package interrupt

import (
	"context"
	"time"
)

// Run returns the task's error, or that of ctx if the task is still running a grace period after ctx ends.
// Nothing can end a long sort, or an open, a read or a write that waits for a pipe, so the task may be left running.
func Run(ctx context.Context, grace time.Duration, task func() error) error {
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
	case <-time.After(grace):
		return ctx.Err()
	}
}
