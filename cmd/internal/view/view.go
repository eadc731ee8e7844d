// Package view opens the terminal browser on files or on running workers.
package view

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/cmd/internal/export"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
	"github.com/kernelight/kernelight/tui"
)

// Options adjusts the browser.
type Options struct {
	Title, Theme string
	Keep         time.Duration // of a live recording
	Collectives  []*regexp.Regexp
	Logs         diagnose.Options
	// Diagnose, if set, takes the place of Logs.
	Diagnose func(context.Context, *trace.Reader) (*analyze.Diagnosis, error)

	inputs []string
}

// CheckTerminal fails if nobody could use the browser, and names a command to run instead.
func CheckTerminal(instead string) error {
	if !console.IsTerminal(os.Stdout) || os.Getenv("TERM") == "dumb" {
		return fmt.Errorf(
			"the browser needs a terminal, and this output is none (over ssh, pass -t). For a report as text, run: %s",
			instead,
		)
	}
	return nil
}

// Files browses traces, or other profilers' files.
func Files(ctx context.Context, paths []string, options Options, out *console.Console) error {
	if err := CheckTerminal("kernelight analyze " + console.QuotePath(paths[0])); err != nil {
		return err
	}
	absolute, _ := filepath.Abs(paths[0]) // on failure it goes without a title
	options.Title = filepath.Base(absolute)
	if len(paths) > 1 {
		options.Title += fmt.Sprintf(" and %d more", len(paths)-1)
	}
	options.inputs = paths
	return options.browse(
		ctx,
		out,
		tui.Options{Open: func(ctx context.Context, progress func(done, total int64)) (*trace.Reader, error) {
			return importer.Open(
				ctx,
				paths,
				importer.Options{
					Collectives: options.Collectives,
					Progress:    progress,
					Note:        func(text string) { out.Say("%s", text) },
				},
			)
		}},
	)
}

// Live follows running workers.
func Live(ctx context.Context, recording capture.Options, options Options, out *console.Console) error {
	if err := CheckTerminal("kernelight attach, and then kernelight analyze"); err != nil {
		return err
	}
	recording.Collectives = options.Collectives
	return capture.Follow(
		ctx,
		recording,
		options.Keep,
		out,
		func(feed *capture.Feed) error { return options.browse(ctx, out, tui.Options{Live: feed}) },
	)
}

func (o Options) browse(ctx context.Context, out *console.Console, source tui.Options) error {
	defer out.Hold()()
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(700 << 20) // it keeps less, so only garbage would take it further
	}
	source.Title, source.Theme, source.Collectives, source.Diagnose = o.Title, o.Theme, o.Collectives, o.Diagnose
	logs, _, err := o.Logs.OrOwn(o.inputs)
	if source.Diagnose == nil {
		source.Diagnose = logs.Reader(out)
	}
	source.Extensions = extensions
	exporting := export.Options{Name: o.Title, Diagnose: source.Diagnose}
	if err := cmp.Or(err, exporting.FindBeside(o.inputs)); err != nil {
		return err
	}
	source.Export = func(ctx context.Context, reader *trace.Reader, only analyze.Selection, path string) error {
		err := save(ctx, reader, only, path, exporting, out)
		if err == nil {
			out.Say("Wrote %s.", console.QuotePath(path))
		}
		return err
	}
	return tui.Run(ctx, source)
}
