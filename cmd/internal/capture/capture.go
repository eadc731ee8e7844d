// Package capture records running workers into a trace, through an agent.
package capture

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/child"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/trace"
)

// dial starts an agent on this machine. It is a process of its own, reached
// over its standard streams, just as one behind SSH would be.
func dial() (*rpc.Client, error) { return rpc.Dial(child.Self("agent")) }

// Options says what to record, and where.
type Options struct {
	PIDs     []int
	Duration time.Duration
	Output   string
	Replace  bool
}

// Run records until the duration has passed or ctx ends.
func Run(ctx context.Context, options Options, out *console.Console) error {
	writer, err := trace.Create(options.Output, trace.WriteOptions{Replace: options.Replace})
	if err != nil {
		return err
	}
	defer writer.Abort()
	client, err := dial()
	if err != nil {
		return err
	}
	defer client.Close()

	begun := false
	result, err := client.Record(ctx, writer, rpc.RecordOptions{PIDs: options.PIDs, Duration: options.Duration, Progress: func(p rpc.Progress) {
		if !begun {
			out.Say("Recording %d worker(s) for %v. Ctrl-C ends it early and keeps the trace.", p.Workers, options.Duration)
		}
		begun = true
		out.Progress("%.1f s of %v: %d events, %d dropped", p.Elapsed.Seconds(), options.Duration, p.Events, p.Dropped)
	}})
	out.EndProgress()
	if result.Workers == 0 {
		return err
	}
	if err = cmp.Or(err, writer.Close()); err != nil && begun {
		return fmt.Errorf("%w; what had been written is in %s", err, options.Output)
	}
	return err
}
