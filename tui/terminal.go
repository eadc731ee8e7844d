package tui

import (
	"os"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"

	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/ui"
)

// tickInterval is how often the screen is drawn again while a job runs or a recording is followed.
const tickInterval = 100 * time.Millisecond

// teaModel connects a browser to Bubble Tea, which no other file but tui.go knows of.
type teaModel struct {
	browser *browser
	// isTickPending is set while a tickMsg is on its way.
	isTickPending bool
}

type (
	// tickMsg comes every tickInterval while something on the screen is changing.
	tickMsg time.Time
	// jobsFinishedMsg says that the results of some jobs can be collected.
	jobsFinishedMsg struct{}
)

// Init chooses between the light and the dark colours, and starts listening for finished jobs.
func (m *teaModel) Init() tea.Cmd {
	b := m.browser
	if b.options.Theme != "" {
		b.setLightBackground(b.options.Theme == "light")
		return m.waitForJobs
	}
	colors := os.Getenv("COLORFGBG") // This is a first guess, for terminals that do not answer the request.
	b.setLightBackground(strings.HasSuffix(colors, ";15") || strings.HasSuffix(colors, ";7"))
	return tea.Batch(m.waitForJobs, tea.RequestBackgroundColor)
}

// waitForJobs is the command that sends a jobsFinishedMsg when some job has finished.
func (m *teaModel) waitForJobs() tea.Msg {
	if !m.browser.jobs.Wait() {
		return nil
	}
	return jobsFinishedMsg{}
}

// Update passes one message to the browser, and then starts whatever work the screen still needs.
func (m *teaModel) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	b := m.browser
	var next tea.Cmd
	switch message := message.(type) {
	case jobsFinishedMsg:
		b.jobs.Collect()
		next = m.waitForJobs
	case tickMsg:
		m.isTickPending = false
		b.tick(time.Time(message))
	case tea.WindowSizeMsg:
		b.resize(message.Width, message.Height)
	case tea.ColorProfileMsg:
		b.setColorDepth(colorDepthOf(message.Profile))
	case tea.BackgroundColorMsg:
		b.setLightBackground(!message.IsDark())
	case tea.KeyPressMsg:
		if message.String() == "ctrl+z" {
			return m, tea.Suspend
		}
		// Esc followed quickly by another key arrives as that key with Alt.
		key, followsEscape := strings.CutPrefix(message.String(), "alt+")
		if followsEscape {
			b.handleKey("esc")
		}
		b.handleKey(key)
	case tea.PasteMsg:
		if b.prompt != nil {
			b.prompt.Insert(message.Content)
		}
	case tea.MouseMsg:
		if mouse := mouseEventOf(message); mouse.Action != 0 {
			b.handleMouse(mouse)
		}
	}
	if b.isQuitting {
		return m, tea.Quit
	}
	b.prepare()
	if !m.isTickPending && (b.state.IsLive || b.jobs.Busy()) {
		m.isTickPending = true
		next = tea.Batch(next, tea.Tick(tickInterval, func(now time.Time) tea.Msg { return tickMsg(now) }))
	}
	return m, next
}

// View returns the browser's frame, for the alternate screen and with the mouse enabled.
func (m *teaModel) View() tea.View {
	return tea.View{Content: m.browser.frame(), AltScreen: true, MouseMode: tea.MouseModeCellMotion}
}

// colorDepthOf returns how many colours to use on a terminal. NO_COLOR turns them all off.
func colorDepthOf(profile colorprofile.Profile) canvas.ColorDepth {
	switch {
	case profile <= colorprofile.ASCII || os.Getenv("NO_COLOR") != "":
		return canvas.NoColor
	case profile == colorprofile.ANSI:
		return canvas.Colors16
	}
	return canvas.Colors256
}

var wheelActions = map[tea.MouseButton]ui.MouseAction{
	tea.MouseWheelUp:    ui.WheelUp,
	tea.MouseWheelDown:  ui.WheelDown,
	tea.MouseWheelLeft:  ui.WheelLeft,
	tea.MouseWheelRight: ui.WheelRight,
}

// mouseEventOf converts Bubble Tea's mouse message. The result's Action is 0 if the browser has no use for it.
func mouseEventOf(message tea.MouseMsg) ui.Mouse {
	raw := message.Mouse()
	mouse := ui.Mouse{X: raw.X, Y: raw.Y, IsSecondary: raw.Button == tea.MouseRight || raw.Mod != 0}
	switch message.(type) {
	case tea.MouseClickMsg:
		mouse.Action = ui.Press
	case tea.MouseMotionMsg:
		mouse.Action = ui.Drag
	case tea.MouseReleaseMsg:
		mouse.Action = ui.Release
	default:
		mouse.Action = wheelActions[raw.Button]
	}
	return mouse
}
