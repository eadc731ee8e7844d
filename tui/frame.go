package tui

import (
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/jobs"
	"github.com/kernelight/kernelight/tui/internal/ui"
)

const (
	// The tabs cannot be laid out on a terminal smaller than this.
	minWidth, minHeight = 60, 14
	// minTitleWidth is the least room in which a title that must be cut is still worth showing.
	minTitleWidth = 12
	// maxActivitiesShown leaves room on the status line for the hints.
	maxActivitiesShown = 2
	spinnerFrames      = `|/-\`
)

// activities names the jobs that the user may be waiting for, most important first.
var activities = []struct {
	kind jobs.Kind
	verb string
}{
	{jobs.Export, "writing"},
	{jobs.Seek, "searching"},
	{jobs.Analysis, "analysing"},
	{jobs.Measure, "measuring"},
	{jobs.Detail, "zooming"},
}

// frame draws the whole screen, and returns it with its escape sequences.
func (b *browser) frame() string {
	width := b.state.Width
	height := b.state.Height + chromeLines
	screen := canvas.New(width, height)
	if width < minWidth || height < minHeight {
		ui.DrawMessage(screen, fmt.Sprintf("The browser needs at least %d×%d, and this terminal is %d×%d. q quits.",
			minWidth, minHeight, width, height))
		return screen.Render(&b.palette)
	}
	b.drawTabBar(screen.Line(0))
	body := screen.Rect(0, 1, width, b.state.Height)
	switch {
	case b.pager != nil:
		b.pager.Draw(body)
	case !b.isOpen():
		b.drawOpeningProgress(body)
	default:
		b.currentTab.Draw(body)
	}
	b.drawStatusLine(screen.Line(height - 1))
	return screen.Render(&b.palette)
}

// tabLabels returns each tab's text in the tab bar, such as " 1 Timeline ". It leaves out the spaces after the names
// if the title would otherwise have too little room.
func (b *browser) tabLabels() []string {
	labels := make([]string, len(b.tabs))
	width := 0
	for i, tab := range b.tabs {
		labels[i] = fmt.Sprint(" ", i+1, " ", tab.Title())
		width += len(labels[i]) + 1
	}
	if width+minTitleWidth < b.state.Width {
		for i := range labels {
			labels[i] += " "
		}
	}
	return labels
}

// drawTabBar draws the tabs' numbers and names, and the title at the right if there is room.
func (b *browser) drawTabBar(line canvas.Area) {
	x := 0
	for i, label := range b.tabLabels() {
		if b.tabs[i] == b.currentTab {
			x = line.Write(x, label, ui.Highlight)
			continue
		}
		numberEnd := len(" 1 ")
		x = line.Write(x, label[:numberEnd], ui.Accent)
		x = line.Write(x, label[numberEnd:], ui.Muted)
	}
	if rest := line.FromColumn(x + 1); canvas.Width(b.options.Title) < rest.Width {
		rest.WriteRight(b.options.Title+" ", ui.Bold)
	} else if rest.Width >= minTitleWidth {
		rest.Write(0, b.options.Title, ui.Bold)
	}
}

// drawOpeningProgress shows how much of the input has been read, with a bar once its size is known.
func (b *browser) drawOpeningProgress(body canvas.Area) {
	done := b.bytesOpened.Load()
	total := b.bytesToOpen.Load()
	if total == 0 {
		ui.DrawMessage(body, "Opening "+b.options.Title+"…")
		return
	}
	progress := format.Bytes(done) + " of " + format.Bytes(max(done, total))
	ui.DrawMessage(body, "Reading "+b.options.Title+": "+progress)
	bar := body.Rect(body.Width/4, body.Height/2+1, body.Width/2, 1)
	bar.Fill('─', ui.Faint)
	bar.Rect(0, 0, int(int64(bar.Width)*done/total), 1).Fill('━', ui.Accent)
}

// drawStatusLine draws the prompt if one is open. Otherwise it draws the message or the hints, and at the right the
// running jobs and the state of the recording.
func (b *browser) drawStatusLine(line canvas.Area) {
	if b.prompt != nil {
		b.prompt.Draw(line)
		return
	}
	end := line.Width
	if badge, style := b.recordingBadge(); badge != "" {
		end = line.Rect(0, 0, end-1, 1).WriteRight(" "+badge+" ", style)
	}
	if activity := b.describeActivity(); activity != "" && b.message.text == "" {
		spinner := spinnerFrames[b.ticks%len(spinnerFrames)]
		end = line.Rect(0, 0, end, 1).WriteRight(fmt.Sprintf("%c %s ", spinner, activity), ui.Muted)
	}
	line = line.Rect(0, 0, end-1, 1)
	switch {
	case b.message.isError:
		line.Write(1, "error: "+b.message.text, ui.Alert)
	case b.message.text != "":
		line.Write(1, b.message.text, ui.Bold)
	case b.pager != nil:
		ui.DrawHints(line, ui.Hints("↑↓", "scroll"), ui.Hints("esc", "close")...)
	case !b.isOpen():
		ui.DrawHints(line, nil, ui.Hints("q", "cancel")...)
	default:
		ui.DrawHints(line, append(b.liveHints(), b.currentTab.Hints()...), ui.Hints("?", "keys", "q", "quit")...)
	}
}

// describeActivity says which background jobs the user may be waiting for. It is empty if there are none.
func (b *browser) describeActivity() string {
	var verbs []string
	if b.jobs.Has(jobs.Overview) {
		total := b.state.Data.EventCount
		verbs = append(verbs, "reading "+ui.PercentOf(min(b.overviewEventsRead.Load(), total), total))
	}
	for _, activity := range activities {
		if b.jobs.Has(activity.kind) && len(verbs) < maxActivitiesShown {
			verbs = append(verbs, activity.verb)
		}
	}
	if len(verbs) == 0 && !b.state.IsFollowing && b.jobs.HasAny() {
		return "working"
	}
	return strings.Join(verbs, ", ")
}
