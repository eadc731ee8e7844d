// Package bench is the workflow of `kernelight bench`. It runs a load, records the workers meanwhile if asked,
// diagnoses the failed requests, and prints the report.
package bench

import (
	"cmp"
	"context"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/engine/load"
)

// runLoad runs the benchmark, and records the workers meanwhile unless recording is nil.
// It returns a report whenever the load began, even if the recording failed.
func runLoad(
	ctx context.Context, options load.Options, recording *capture.Options, out *console.Console,
) (*load.Report, error) {
	defer out.EndProgress()
	var requests Requests
	options.Progress = ProgressPrinter(out)
	if recording != nil {
		options.Finished = requests.Add
	}
	if recording != nil && recording.Engine != nil {
		recording.Pause = capture.NewExportPause()
		options.Disturbed = repeatAfterExport(recording.Pause, out)
	}
	session, err := load.Prepare(ctx, options)
	if err != nil {
		return nil, err
	}
	var report *load.Report
	if recording == nil {
		report = session.Run(ctx)
	} else {
		err = requests.Record(ctx, *recording, out, func() { report = session.Run(ctx) })
	}
	if report == nil {
		return nil, err
	}
	return report, cmp.Or(err, diagnoseFailures(ctx, report))
}

// repeatAfterExport returns a load.Options.Disturbed that repeats the level during which the engine paused
// to export its profile, once that pause is over.
func repeatAfterExport(pause *capture.ExportPause, out *console.Console) func(context.Context, load.Level) bool {
	return func(ctx context.Context, level load.Level) bool {
		paused := pause.WaitIfBegun(ctx)
		if paused && ctx.Err() == nil {
			out.Printf("The engine paused to export its profile, so the level at %s runs again. "+
				"The trace has both runs.", level)
		}
		return paused
	}
}

// ProgressPrinter returns a load.Options.Progress that keeps one line of progress up to date on the console.
func ProgressPrinter(out *console.Console) func(load.Progress) {
	return func(p load.Progress) {
		switch {
		case p.WarmingUp:
			out.Progress("warming up: waiting for the server's first answers, %.0f s", p.Elapsed.Seconds())
		case p.Draining:
			out.Progress("%s: waiting for the server to drain, %.0f s", p.Level, p.Elapsed.Seconds())
		default:
			out.Progress("%s: %.0f s, %d done, %d failed, %d under way",
				p.Level, p.Elapsed.Seconds(), p.Done, p.Failed, p.InFlight)
		}
	}
}
