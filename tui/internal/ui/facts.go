package ui

import (
	"slices"
	"unicode/utf8"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/tui/internal/canvas"
)

const (
	factLabelWidth = 12
	// minFactTextWidth keeps wrapping sensible in an area that is too narrow to use.
	minFactTextWidth = 8
	// maxLinesPerFact is how much of a long fact a panel shows when it has room. A pager shows up to maxPagerLines.
	maxLinesPerFact = 4
	maxPagerLines   = 1000
)

// Facts is a list of labelled texts that describe something. A fact with no label continues the one before it.
type Facts []format.Fact

// Add appends a fact, unless its text is empty.
func (f *Facts) Add(label, text string) {
	if text != "" {
		*f = append(*f, format.Fact{Label: label, Text: text})
	}
}

// wrap returns one fact for each line on a screen of the given width. No fact gets more than maxLines.
func (f Facts) wrap(screenWidth, maxLines int) (lines Facts) {
	width := max(screenWidth-factLabelWidth-2, minFactTextWidth)
	maxBytes := utf8.UTFMax * width * (maxLines + 1) // A kernel's name can be far longer than any screen.
	for _, fact := range f {
		wrapped := canvas.Wrap(fact.Text[:min(len(fact.Text), maxBytes)], width)
		if len(wrapped) > maxLines {
			wrapped[maxLines-1] += " " + wrapped[maxLines] // The overlong line is drawn with an ellipsis.
			wrapped = wrapped[:maxLines]
		}
		label := fact.Label
		for _, line := range wrapped {
			lines = append(lines, format.Fact{Label: label, Text: line})
			label = ""
		}
	}
	return lines
}

// fit wraps the facts to at most height lines. To make them fit, it first shortens long facts, then drops facts that
// continue another, and then drops the last ones.
func (f Facts) fit(width, height int) (lines Facts) {
	for maxLines := maxLinesPerFact; maxLines > 0; maxLines-- {
		lines = f.wrap(width, maxLines)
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

// drawLines draws facts that have been wrapped already, one on each line.
func (f Facts) drawLines(area canvas.Area) {
	for y, fact := range f[:min(len(f), area.Height)] {
		area.Rect(0, y, factLabelWidth, 1).Write(1, fact.Label, Accent)
		area.Line(y).Write(factLabelWidth+1, fact.Text, Plain)
	}
}

// DrawPanel draws a rule with a title, and under it as much of the facts as fits.
func DrawPanel(area canvas.Area, title string, facts Facts) {
	DrawRule(area.Line(0), title, Bold)
	facts.fit(area.Width, area.Height-1).drawLines(area.FromLine(1))
}

// Pager shows facts in full, in place of the current tab.
type Pager struct {
	Title string
	Facts Facts
	top   int
}

// Scroll moves down by so many lines, or up if that is negative.
func (p *Pager) Scroll(lines int) { p.top += lines }

// Draw draws the title and the visible lines, and limits the scrolling to the text.
func (p *Pager) Draw(area canvas.Area) {
	DrawRule(area.Line(0), p.Title, Bold)
	lines := p.Facts.wrap(area.Width, maxPagerLines)
	body := area.FromLine(1)
	p.top = max(min(p.top, len(lines)-body.Height), 0)
	lines[p.top:].drawLines(body)
	if p.top+body.Height < len(lines) {
		area.Line(0).WriteRight(" ↓ more ", Accent)
	}
}
