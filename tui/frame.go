package tui

import (
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/tui/internal/canvas"
)

const leastWidth, leastHeight = 60, 14

// hint is a key, and what it does.
type hint struct{ key, does string }

func (b *browser) frame() string {
	screen := canvas.New(b.width, b.height)
	body := screen.Part(0, 1, b.width, b.height-2)
	if b.width < leastWidth || b.height < leastHeight {
		drawMessage(
			screen,
			fmt.Sprintf(
				"The browser needs at least %d×%d, and this terminal is %d×%d. q leaves.",
				leastWidth,
				leastHeight,
				b.width,
				b.height,
			),
		)
		return screen.Render(&b.palette)
	}
	b.drawTabs(screen.Line(0))
	switch {
	case b.pager != nil:
		b.pager.draw(body)
	case b.run.reader == nil:
		b.drawOpening(body)
	default:
		b.shown.draw(body)
	}
	b.drawStatus(screen.Line(b.height - 1))
	return screen.Render(&b.palette)
}

func (b *browser) tabEdges() (edges []int) {
	x := 0
	for _, t := range b.tabs {
		x += len(t.name()) + len(" 1  ")
		edges = append(edges, x)
	}
	return edges
}

func (b *browser) drawTabs(line canvas.Area) {
	x := 0
	for i, t := range b.tabs {
		number, name := accent, muted
		if t == b.shown {
			number, name = chosen, chosen
		}
		x = line.Write(line.Write(x, fmt.Sprint(" ", i+1, " "), number), t.name()+" ", name)
	}
	if rest := line.Right(x + 1); canvas.Width(b.options.Title) < rest.Width {
		rest.WriteRight(b.options.Title+" ", bold)
	} else if rest.Width > 12 {
		rest.Write(0, b.options.Title, bold)
	}
}

func (b *browser) drawOpening(body canvas.Area) {
	done, total := b.opened.Load(), b.toOpen.Load()
	if total == 0 {
		drawMessage(body, "Opening "+b.options.Title+"…")
		return
	}
	drawMessage(body, fmt.Sprintf("Reading %s: %s of %s", b.options.Title, size(done), size(max(done, total))))
	bar := body.Part(body.Width/4, body.Height/2+1, body.Width/2, 1)
	bar.Fill('─', faint)
	bar.Part(0, 0, int(int64(bar.Width)*done/total), 1).Fill('━', accent)
}

// drawMessage fills an area that has nothing else to show.
func drawMessage(area canvas.Area, text string) {
	lines := canvas.Wrap(text, max(min(area.Width-2, 76), 1))
	for i, line := range lines {
		area.Line(max((area.Height-len(lines)-1)/2, 0)+i).Write(max(area.Width-canvas.Width(line), 0)/2, line, plain)
	}
}

func (b *browser) drawStatus(line canvas.Area) {
	if b.prompt != nil {
		b.prompt.draw(line)
		return
	}
	end := line.Width
	if state, style := b.liveState(); state != "" {
		end = line.Part(0, 0, end-1, 1).WriteRight(" "+state+" ", style)
	}
	if doing := b.doing(); doing != "" && b.notice.text == "" {
		const spinner = `|/-\`
		end = line.Part(0, 0, end, 1).WriteRight(fmt.Sprintf("%c %s ", spinner[b.ticks%len(spinner)], doing), muted)
	}
	line = line.Part(0, 0, end-1, 1)
	switch {
	case b.notice.isError:
		line.Write(1, "error: "+b.notice.text, canvas.Style{Ink: canvas.Red, Bold: true})
	case b.notice.text != "":
		line.Write(1, b.notice.text, bold)
	case b.pager != nil:
		drawHints(line, []hint{{"↑↓", "scroll"}}, hint{"esc", "close"})
	case b.run.reader == nil:
		drawHints(line, nil, hint{"q", "cancel"})
	default:
		drawHints(line, append(b.liveHints(), b.shown.hints()...), hint{"?", "keys"}, hint{"q", "quit"})
	}
}

// drawHints draws as many of the first as leave room for the last.
func drawHints(line canvas.Area, hints []hint, last ...hint) {
	width := func(h hint) int { return canvas.Width(h.key) + canvas.Width(h.does) + 3 }
	room, x := line.Width+1, 1
	for _, h := range last {
		room -= width(h)
	}
	for i, h := range append(hints, last...) {
		room -= width(h)
		if room >= 0 || i >= len(hints) {
			x = line.Write(line.Write(x, h.key, accent)+1, h.does, muted) + 2
		}
	}
}

// doing says what the user may be waiting for.
func (b *browser) doing() string {
	var tasks []string
	if b.jobs.has("overview") {
		tasks = append(tasks, "reading "+percent(min(share(b.read.Load(), b.run.events), 1)))
	}
	for _, task := range [][2]string{{"export", "writing"}, {"seek", "searching"}, {"study", "analysing"}, {"measure", "measuring"}, {"detail", "zooming"}} {
		if b.jobs.has(task[0]) && len(tasks) < 2 {
			tasks = append(tasks, task[1])
		}
	}
	if len(tasks) == 0 && !b.live.following && len(b.jobs.current) > 0 {
		return "working"
	}
	return strings.Join(tasks, ", ")
}

// drawRule draws a line across, with a title in it.
func drawRule(line canvas.Area, title string, style canvas.Style) {
	line.Fill('─', faint)
	if title != "" {
		line.Write(1, " "+title+" ", style)
	}
}
