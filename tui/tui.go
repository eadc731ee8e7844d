// Package tui is the terminal browser. docs/view.md describes it.
//
// One goroutine owns the browser's state, and draws only from what is already in
// memory. Whatever reads the trace is a job, whose result that goroutine applies.
package tui

import (
	"cmp"
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/canvas"
)

// Options says what to browse. Either Open or Live must be set, and the rest may be left zero.
type Options struct {
	Title string
	// Open returns the trace, which Run then closes. It may tell of its progress in bytes.
	Open func(ctx context.Context, progress func(done, total int64)) (*trace.Reader, error)
	Live Feed
	// Collectives marks more kernels as collectives than the trace does.
	Collectives []*regexp.Regexp
	// Diagnose reads the logs that go with the trace.
	Diagnose func(context.Context, *trace.Reader) (*analyze.Diagnosis, error)
	// Export writes the trace, or a range of it, to a new file whose name ends in one of Extensions.
	Export     func(ctx context.Context, reader *trace.Reader, only analyze.Selection, path string) error
	Extensions []string
	// Theme is "light" or "dark". Otherwise the terminal is asked.
	Theme string
}

// Feed is a recording that is under way.
type Feed interface {
	Snapshot() *trace.Reader
	HasWorkers() bool
	// Err is nil until the recording ends, and then says why.
	Err() error
}

// Run takes over the terminal until the user leaves or ctx ends, and then restores it.
func Run(ctx context.Context, options Options) error {
	if (options.Open == nil) == (options.Live == nil) {
		return errors.New("the browser needs either a trace to open or a live feed")
	}
	b := newBrowser(ctx, options)
	defer b.close()
	// With a context of its own, Bubble Tea would treat its end as a kill.
	program := tea.NewProgram(&adapter{browser: b}, tea.WithoutSignalHandler())
	defer context.AfterFunc(ctx, func() { program.Send(tea.QuitMsg{}) })()
	_, err := program.Run()
	return cmp.Or(ctx.Err(), b.fatal, err)
}

// adapter is all that knows of Bubble Tea.
type adapter struct {
	*browser
	ticking bool
}

type tick time.Time

func (a *adapter) Init() tea.Cmd {
	if a.options.Theme != "" {
		a.palette.Light = a.options.Theme == "light"
		return a.listen
	}
	background := os.Getenv("COLORFGBG") // a first guess, for terminals that will not answer
	a.palette.Light = strings.HasSuffix(background, ";15") || strings.HasSuffix(background, ";7")
	return tea.Batch(a.listen, tea.RequestBackgroundColor)
}

func (a *adapter) listen() tea.Msg {
	select {
	case <-a.jobs.ready:
		return a.jobs.ready
	case <-a.jobs.ctx.Done():
		return nil
	}
}

func (a *adapter) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	var next tea.Cmd
	switch m := message.(type) {
	case chan struct{}:
		a.collect()
		next = a.listen
	case tick:
		a.ticking = false
		a.tick(time.Time(m))
	case tea.WindowSizeMsg:
		a.resize(m.Width, m.Height)
	case tea.ColorProfileMsg:
		a.setDepth(depthOf(m.Profile))
	case tea.BackgroundColorMsg:
		a.palette = canvas.Palette{Depth: a.palette.Depth, Light: !m.IsDark()}
	case tea.KeyPressMsg:
		if m.String() == "ctrl+z" {
			return a, tea.Suspend
		}
		key, afterEscape := strings.CutPrefix(m.String(), "alt+") // as a quick Esc and another key arrive
		if afterEscape {
			a.press("esc")
		}
		a.press(key)
	case tea.PasteMsg:
		a.paste(m.Content)
	case tea.MouseMsg:
		if p, known := pointerOf(m); known {
			a.point(p)
		}
	}
	if a.leaving {
		return a, tea.Quit
	}
	a.plan()
	if !a.ticking && (a.options.Live != nil || a.jobs.busy()) {
		a.ticking, next = true, tea.Batch(
			next,
			tea.Tick(100*time.Millisecond, func(now time.Time) tea.Msg { return tick(now) }),
		)
	}
	return a, next
}

func (a *adapter) View() tea.View {
	return tea.View{Content: a.frame(), AltScreen: true, MouseMode: tea.MouseModeCellMotion}
}

func depthOf(profile colorprofile.Profile) canvas.Depth {
	switch {
	case profile <= colorprofile.ASCII || os.Getenv("NO_COLOR") != "":
		return canvas.None
	case profile == colorprofile.ANSI:
		return canvas.Sixteen
	}
	return canvas.Full
}

var wheels = map[tea.MouseButton]gesture{
	tea.MouseWheelUp:    wheelUp,
	tea.MouseWheelDown:  wheelDown,
	tea.MouseWheelLeft:  wheelLeft,
	tea.MouseWheelRight: wheelRight,
}

func pointerOf(message tea.MouseMsg) (p pointer, known bool) {
	m := message.Mouse()
	p = pointer{x: m.X, y: m.Y, other: m.Button == tea.MouseRight || m.Mod != 0}
	switch message.(type) {
	case tea.MouseClickMsg:
		p.gesture = pressed
	case tea.MouseMotionMsg:
		p.gesture = dragged
	case tea.MouseReleaseMsg:
		p.gesture = released
	default:
		p.gesture = wheels[m.Button]
	}
	return p, p.gesture != 0
}
