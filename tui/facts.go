package tui

import (
	"slices"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/tui/internal/canvas"
)

const labelWidth = 12

// wrapFacts returns a fact for each line of the screen, with at most so many lines for each of the given.
func wrapFacts(facts []format.Fact, width, most int) (lines []format.Fact) {
	width = max(width-labelWidth-2, 8)
	for _, f := range facts {
		text := f.Text[:min(len(f.Text), 4*width*(most+1))] // a name can be far longer than any screen
		wrapped := canvas.Wrap(text, width)
		if len(wrapped) > most {
			wrapped[most-1] += " " + wrapped[most]
			wrapped = wrapped[:most]
		}
		for _, line := range wrapped {
			lines, f.Label = append(lines, format.Fact{Label: f.Label, Text: line}), ""
		}
	}
	return lines
}

// fitFacts shortens long facts, then drops those that continue another, and then the last.
func fitFacts(facts []format.Fact, width, height int) (lines []format.Fact) {
	for most := 4; most > 0; most-- {
		lines = wrapFacts(facts, width, most)
		if len(lines) <= height {
			return lines
		}
	}
	for i := len(lines) - 1; i > 0 && len(lines) > height; i-- {
		if lines[i].Label == "" {
			lines = slices.Delete(lines, i, i+1)
		}
	}
	return lines[:min(len(lines), max(height, 0))]
}

func drawFacts(area canvas.Area, lines []format.Fact) {
	for y, f := range lines[:min(len(lines), area.Height)] {
		area.Line(y).Part(0, 0, labelWidth, 1).Write(1, f.Label, accent)
		area.Line(y).Write(labelWidth+1, f.Text, plain)
	}
}

// pager shows facts in full, over the tab.
type pager struct {
	title string
	facts []format.Fact
	top   int
}

func (p *pager) draw(area canvas.Area) {
	drawRule(area.Line(0), p.title, bold)
	lines, body := wrapFacts(p.facts, area.Width, 1000), area.Below(1)
	p.top = max(min(p.top, len(lines)-body.Height), 0)
	drawFacts(body, lines[p.top:])
	if p.top+body.Height < len(lines) {
		area.Line(0).WriteRight(" ↓ more ", accent)
	}
}

func (b *browser) pressInPager(key string) {
	if by, moves := movement(key, b.height-4); moves {
		b.pager.top += by
	} else {
		b.pager = nil
	}
}

// movement returns by how many lines a key moves through a list.
func movement(key string, page int) (by int, moves bool) {
	const far = 1 << 30
	by, moves = map[string]int{
		"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -page, "ctrl+u": -page, "pgdown": page, "ctrl+d": page, "g": -far, "home": -far, "G": far, "end": far,
	}[key]
	return by, moves
}

// cursor is a place in a list that scrolls.
type cursor struct{ at, top int }

// fit brings the cursor within the list, and onto the screen.
func (c *cursor) fit(length, height int) {
	c.at = max(min(c.at, length-1), 0)
	c.top = max(min(max(c.top, c.at-height+1), c.at, length-height), 0)
}

func helpFacts() []format.Fact {
	return []format.Fact{
		{Label: "c C", Text: "Who is late: the collective with the most waiting, then the next"},
		{Label: "w s  + -", Text: "Zoom in and out. 0 shows all, and f fits the selection"},
		{Label: "a d  ← →", Text: "Pan; also h and l. A and D pan by a screen"},
		{Label: "↑ ↓  j k", Text: "Choose a lane; also PgUp, PgDn, g and G"},
		{Label: "enter  z", Text: "Fold or unfold it; z folds or unfolds every rank"},
		{Label: ". ,", Text: "Select the next or previous event in the lane"},
		{Label: "] [", Text: "The next or previous step"},
		{Label: "} {", Text: "The slowest step, then the next slowest, and back"},
		{Label: "/ n N", Text: "Search for a name; the next and previous match"},
		{Label: "o", Text: "From a kernel to its launch, and back"},
		{Label: "i", Text: "All that is known of the selection or the range"},
		{Label: "m  H L", Text: "Mark the selection or the screen as a range; move its end"},
		{Label: "e", Text: "Save or export the range, or everything"},
		{Label: "space", Text: "Pause or follow a live view"},
		{Label: "t", Text: "Letters for kernel families, besides colours"},
		{Label: "1-6 tab", Text: "Change tab. Kernels and Flame describe the range, if one is marked"},
		{Label: "esc  q", Text: "Drop the selection, range or search; quit"},
		{
			Label: "mouse",
			Text:  "The wheel zooms, or over the names scrolls. Click to select, and drag to pan. Drag on the ruler, or with the right button, to mark a range.",
		},
		{Label: "▁▃▅▇", Text: "How busy a lane is, where its events are too short to draw"},
		{Label: "░░░", Text: "Waiting for other ranks, in the selected collective"},
		{Label: "···", Text: "Events that have not been read yet"},
	}
}
