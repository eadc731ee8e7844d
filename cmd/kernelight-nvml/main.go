//go:build linux && cgo

// Command kernelight-nvml reads GPUs' counters for kernelight, which looks for it
// in its own directory. It prints them as lines of JSON until its input closes.
package main

import (
	"context"
	"io"
	"os"

	"github.com/kernelight/kernelight/collector/nvml"
)

func main() {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0) // This does not wait for a call that hangs in the driver.
	}()
	if nvml.Serve(context.Background(), os.Stdout) != nil {
		os.Exit(1)
	}
}
