// Package capture holds the workflows that reach running workers through agents:
// those of attach, ps, doctor and rails, and the connections of watch and diagnose.
package capture

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/rpc"
	"github.com/kernelight/kernelight/trace"
)

// Options says what to record, and where.
type Options struct {
	rpc.RecordOptions
	Route     Route
	Overrides []Override
	// Output is the path of the trace. Replace allows it to replace an existing one.
	Output  string
	Replace bool
	// During, if set, is called once recording has begun. Recording ends when it returns.
	During func()
	// Finish, if set, is called after the recording, to add events to the trace.
	Finish func(*trace.Writer) error
	// AddFiles, if set, is called last, to store files such as logs in the trace.
	AddFiles func(*trace.Writer) error
	// Pause, if set, is told when an engine stops serving to export its profile.
	Pause *ExportPause
}

// Run records into a new trace until the duration has passed or ctx ends, and shows its progress.
func Run(ctx context.Context, options Options, out *console.Console) error {
	writer, err := trace.Create(options.Output, trace.WriteOptions{Replace: options.Replace})
	if err != nil {
		return err
	}
	defer writer.Abort()
	defer context.AfterFunc(ctx, writer.Hurry)()
	cluster, err := options.Route.connectAny(ctx, out)
	if err != nil {
		return err
	}
	defer cluster.Close()

	stopExplaining := context.AfterFunc(ctx, func() {
		if options.Engine != nil {
			out.Printf("Stopping the engine's profiler, and waiting for its export. " +
				"A second Ctrl-C leaves without the trace.")
		}
	})
	display := progressDisplay{Options: options, out: out, targets: len(cluster)}
	options.Progress = display.show
	var during sync.WaitGroup
	if options.During != nil {
		var stop context.CancelFunc
		ctx, stop = context.WithCancel(ctx)
		defer stop()
		options.Progress = func(p rpc.Progress) {
			if !display.begun {
				display.show(p)
				during.Go(func() {
					options.During()
					stop()
				})
			}
			if p.Status != "" && options.Engine != nil {
				options.Pause.begin()
			}
		}
	}
	options.Adjust = options.applyOverrides
	result, err := cluster.Record(ctx, writer, options.RecordOptions)
	stopExplaining()
	options.Pause.end()
	during.Wait()
	out.EndProgress()
	if result.Workers == 0 {
		return err
	}
	if options.Finish != nil {
		err = cmp.Or(err, options.Finish(writer))
	}
	if options.AddFiles != nil {
		err = cmp.Or(err, options.AddFiles(writer))
	}
	options.warnOfUnmatchedOverrides(out)
	return closeTrace(writer, err, out)
}

// closeTrace completes the trace. It keeps what a failed capture recorded, but does not let that replace an older
// trace.
func closeTrace(writer *trace.Writer, failure error, out *console.Console) error {
	finish := writer.Close
	if failure != nil {
		finish = writer.CloseBeside
	}
	err := cmp.Or(failure, finish())
	if err != nil && writer.Path() != "" {
		out.Printf("What had been written is in %s.", writer.Path())
	}
	return err
}

// progressDisplay tells the user how a capture is going.
type progressDisplay struct {
	Options
	out     *console.Console
	targets int
	begun   bool
}

// show updates the line of progress. The first call also announces the capture.
func (d *progressDisplay) show(p rpc.Progress) {
	if !d.begun {
		d.announce(p)
	}
	d.begun = true
	switch {
	case d.During != nil: // That function shows its own progress.
	case p.Status != "":
		d.out.Progress("%.1f s: %s", p.Elapsed.Seconds(), format.Printable(p.Status))
	case d.Engine != nil:
		d.out.Progress("%.1f s of %v", min(p.Elapsed, d.maxDuration()).Seconds(), d.maxDuration())
	default:
		d.out.Progress("%.1f s of %v: %d events, %d dropped",
			min(p.Elapsed, d.Duration).Seconds(), d.Duration, p.Events, p.Dropped)
	}
}

// announce says what is being recorded, and for how long.
func (d *progressDisplay) announce(p rpc.Progress) {
	what := format.CountOf(p.Workers, "worker", "workers")
	until := fmt.Sprint("for ", d.maxDuration())
	if d.During != nil && d.maxDuration() == d.Duration {
		until = "while the load runs"
	}
	if d.Engine != nil {
		what = "through the engine's profiler"
		d.out.Printf("warning: the engine pauses serving while it exports its profile, " +
			"which can take minutes after a long capture.")
		if d.maxDuration() < d.Duration {
			until += " (--max-profile-time)"
		}
		if d.Engine.MaxSteps >= 0 {
			until += ", or up to --max-steps"
		}
	}
	if d.targets > 1 {
		what += fmt.Sprintf(" on %d of %d targets", p.Agents, d.targets)
	}
	d.out.Printf("Recording %s %s. Ctrl-C ends it early and keeps the trace.", what, until)
}

// maxDuration returns the longest that the capture can last, which an engine's time limit may shorten.
func (d *progressDisplay) maxDuration() time.Duration {
	if d.Engine == nil {
		return d.Duration
	}
	return min(d.Duration, cmp.Or(d.Engine.TimeLimit(), d.Duration))
}
