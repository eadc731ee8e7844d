// Package tui is the terminal browser, which docs/view.md describes. It serves the view command, and is not a stable
// API.
//
// This package is the browser's shell: it opens the trace, starts the analysis, routes keys, and draws the tab bar and
// the status line. The tabs are in internal/timeline and internal/tabs, and see the shell only as a tabs.Host.
//
// One goroutine owns all the state, and draws only from what is already in memory. Whatever reads the trace runs as a
// background job, whose result that goroutine applies.
package tui

import (
	"cmp"
	"context"
	"errors"
	"regexp"

	tea "charm.land/bubbletea/v2"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/trace"
)

// Options says what to browse. Exactly one of Open and Live must be set. The other fields may be left zero.
type Options struct {
	Title string
	// Open returns the trace, which Run closes. It may report its progress in bytes.
	Open func(ctx context.Context, progress func(done, total int64)) (*trace.Reader, error)
	// Live is a running recording to follow.
	Live Feed
	// Collectives matches the names of kernels to treat as collectives, besides those that the trace marks.
	Collectives []*regexp.Regexp
	// Diagnose finds the root cause in the logs that go with the trace.
	Diagnose func(context.Context, *trace.Reader) (*analyze.Diagnosis, error)
	// Export writes the trace, or a range of it, to a new file whose name ends in one of Extensions.
	Export     func(ctx context.Context, reader *trace.Reader, only analyze.Selection, path string) error
	Extensions []string
	// Theme is "light" or "dark". If it is empty, the terminal is asked for its background.
	Theme string
}

// Feed is a running recording. Its methods are called from background goroutines.
type Feed interface {
	// Snapshot returns a reader of the latest events, which the browser closes.
	Snapshot() *trace.Reader
	// HasWorkers reports whether any worker is being recorded now.
	HasWorkers() bool
	// Err returns nil until the recording has ended, and then the reason.
	Err() error
}

// Run takes over the terminal until the user quits or ctx ends, and then restores it.
func Run(ctx context.Context, options Options) error {
	if (options.Open == nil) == (options.Live == nil) {
		return errors.New("the browser needs either a trace to open or a live feed")
	}
	b := newBrowser(ctx, options)
	defer b.close()
	// Bubble Tea is not given ctx, because it would treat the end of ctx as a kill.
	program := tea.NewProgram(&teaModel{browser: b}, tea.WithoutSignalHandler())
	stopQuitting := context.AfterFunc(ctx, func() { program.Send(tea.QuitMsg{}) })
	defer stopQuitting()
	_, err := program.Run()
	return cmp.Or(ctx.Err(), b.fatalErr, err)
}
