// Package tabs defines what a tab of the browser is and what it may ask of the browser. It also holds every tab but
// the timeline.
//
// To add a tab, implement Tab and list it in tui.newBrowser. A new analyzer needs no tab: its findings appear in the
// findings tab, and its tables in the report tab.
package tabs

import (
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/jobs"
	"github.com/kernelight/kernelight/tui/internal/model"
	"github.com/kernelight/kernelight/tui/internal/ui"
)

// Tab is one of the browser's screens. The browser calls it only once a trace is open.
type Tab interface {
	// Title returns the name in the tab bar.
	Title() string
	// Prepare starts any jobs that the tab needs. It is called after every change while the tab is shown.
	Prepare()
	// Draw draws the tab from what is already in memory.
	Draw(canvas.Area)
	// HandleKey acts on a key, and reports whether the key means anything in this tab.
	HandleKey(key string) bool
	HandleMouse(ui.Mouse)
	// Hints returns the keys to show on the status line, most useful first.
	Hints() []ui.Hint
}

// Host is all that a tab can ask of the browser.
type Host interface {
	// State returns the current data and settings.
	State() model.State
	// Jobs returns the runner for anything that reads the trace.
	Jobs() *jobs.Runner
	// AfterAnalysis pauses a live view, and calls do as soon as State has an analysis of the current data.
	AfterAnalysis(do func())
	// Pause stops following a live recording. It does nothing otherwise.
	Pause()
	// Notify shows a message on the status line until the next key.
	Notify(message string)
	OpenPrompt(*ui.Prompt)
	OpenPager(title string, facts ui.Facts)
}

// Navigator takes the user from another tab to a place on the timeline.
type Navigator interface {
	// ShowEvidence goes to the worker and the time of a piece of evidence of the finding with the given id.
	ShowEvidence(findingID string, evidence *finding.Evidence)
	// ShowStep selects a worker's step by its index.
	ShowStep(worker int32, index int)
	// FindEvent selects the first matching event from a moment on, or else the first of all.
	// It leaves searchText as the timeline's search.
	FindEvent(searchText string, from int64, matches func(kind trace.Kind, name string) bool)
}
