// Package view implements the view command. It opens the terminal browser on files or on running workers, and connects
// it to the log rules and the exporters.
package view

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/cmd/internal/export"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/importer"
	"github.com/kernelight/kernelight/tui"
)

// softMemoryLimit makes the garbage collector work harder at this size. The browser itself keeps less, so only garbage
// would take it further.
const softMemoryLimit = 700 << 20

// Options configures the browser.
type Options struct {
	Title string
	// Theme is "light" or "dark". If it is empty, the terminal is asked.
	Theme string
	// Keep is how far back a live view can scroll.
	Keep time.Duration
	// Collectives matches the names of kernels to treat as collectives, besides the known ones.
	Collectives []*regexp.Regexp
	// Encoding names the character encoding of input files and logs that are not UTF-8.
	Encoding string
	// Logs names the logs that go with the trace.
	Logs diagnose.Options
	// Diagnose, if set, is used in place of Logs.
	Diagnose func(context.Context, *trace.Reader) (*analyze.Diagnosis, error)

	inputs []string
}

// CheckTerminal returns an error unless standard output is a terminal. The error suggests the alternative command.
func CheckTerminal(alternative string) error {
	if !console.IsTerminal(os.Stdout) || os.Getenv("TERM") == "dumb" {
		return fmt.Errorf("the browser needs a terminal, and the output is not one (over ssh, pass -t). "+
			"For a report as text, run: %s", alternative)
	}
	return nil
}

// Files opens the browser on traces or on other profilers' files, and returns when the user leaves.
func Files(ctx context.Context, paths []string, options Options, out *console.Console) error {
	if err := CheckTerminal("kernelight analyze " + console.QuotePath(paths[0])); err != nil {
		return err
	}
	absolute, _ := filepath.Abs(paths[0]) // A failure only spoils the title.
	options.Title = filepath.Base(absolute)
	if len(paths) > 1 {
		options.Title += fmt.Sprintf(" and %d more", len(paths)-1)
	}
	options.inputs = paths
	open := func(ctx context.Context, progress func(done, total int64)) (*trace.Reader, error) {
		return importer.Open(ctx, paths, importer.Options{
			Collectives: options.Collectives,
			Encoding:    options.Encoding,
			Progress:    progress,
			Note:        func(text string) { out.Printf("%s", text) },
		})
	}
	return options.browse(ctx, out, tui.Options{Open: open})
}

// browse completes the browser's options, in which only the source of events is set, and runs it.
// Messages to out are held back until the browser has left the terminal.
func (o Options) browse(ctx context.Context, out *console.Console, browser tui.Options) error {
	release := out.Hold()
	defer release()
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(softMemoryLimit)
	}
	o.Logs.Encoding = o.Encoding
	logs, _, err := o.Logs.WithTraceLogs(o.inputs)
	if err != nil {
		return err
	}
	if o.Diagnose == nil {
		o.Diagnose = logs.DiagnoseFunc(out)
	}
	exportOptions := export.Options{Name: o.Title, Diagnose: o.Diagnose}
	if err := exportOptions.AddFilesSavedInTrace(o.inputs); err != nil {
		return err
	}
	browser.Title = o.Title
	browser.Theme = o.Theme
	browser.Collectives = o.Collectives
	browser.Diagnose = o.Diagnose
	browser.Extensions = append([]string{traceExtension}, export.Extensions()...)
	browser.Export = func(ctx context.Context, reader *trace.Reader, only analyze.Selection, path string) error {
		err := saveSelection(ctx, reader, only, path, exportOptions, out)
		if err == nil {
			out.Printf("Wrote %s.", console.QuotePath(path))
		}
		return err
	}
	return tui.Run(ctx, browser)
}
