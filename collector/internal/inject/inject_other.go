//go:build !linux || !amd64

package inject

import (
	"context"
	"errors"
	"iter"
	"runtime"
	"time"
)

// Process is a process that we have the right to debug.
type Process struct{}

var errUnsupported = errors.New(
	"--inject works on Linux on amd64, and this is " + runtime.GOOS + " on " + runtime.GOARCH +
		"; launch it with `kernelight run`, or use --engine-url",
)

// Open fails on this platform.
func Open(int) (*Process, error) { return nil, errUnsupported }

// Close does nothing.
func (*Process) Close() {}

// Getenv returns "" on this platform.
func (*Process) Getenv(string) string { return "" }

// Load fails on this platform.
func (*Process) Load(context.Context, iter.Seq2[[]byte, error], time.Duration) (time.Duration, error) {
	return 0, errUnsupported
}
