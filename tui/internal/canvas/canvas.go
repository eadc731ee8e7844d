// Package canvas is a grid of terminal cells on which one frame is drawn. Control characters in the text that it is
// given are shown as escapes, so a name from a trace cannot control the terminal.
package canvas

import "strings"

// cell is one column of one line.
type cell struct {
	glyph rune // It is 0 for the right half of a wide glyph.
	style Style
}

// Area is a rectangle of a frame. Whatever is drawn outside it is clipped.
type Area struct {
	cells         []cell
	stride        int // It is the width of the whole frame.
	Width, Height int
}

// New returns a blank frame.
func New(width, height int) Area {
	a := Area{cells: make([]cell, width*height), stride: width, Width: width, Height: height}
	a.Fill(' ', Style{})
	return a
}

// Rect returns a rectangle within the area, clipped to it. The result is empty if x or y is negative.
func (a Area) Rect(x, y, width, height int) Area {
	width = min(width, a.Width-x)
	height = min(height, a.Height-y)
	if x < 0 || y < 0 || width <= 0 || height <= 0 {
		return Area{}
	}
	return Area{a.cells[y*a.stride+x:], a.stride, width, height}
}

// Line returns line y of the area.
func (a Area) Line(y int) Area { return a.Rect(0, y, a.Width, 1) }

// FromLine returns the part of the area from line y down.
func (a Area) FromLine(y int) Area { return a.Rect(0, y, a.Width, a.Height) }

// FromColumn returns the part of the area from column x to the right.
func (a Area) FromColumn(x int) Area { return a.Rect(x, 0, a.Width, a.Height) }

// Fill covers the area with a glyph that is one column wide.
func (a Area) Fill(glyph rune, style Style) {
	for y := range a.Height {
		for x := range a.Width {
			a.cells[y*a.stride+x] = cell{glyph, style}
		}
	}
}

// Put draws a glyph that is one column wide at column x of the first line.
func (a Area) Put(x int, glyph rune, style Style) {
	if x >= 0 && x < a.Width {
		a.cells[x] = cell{glyph, style}
	}
}

// SetStyle gives the whole first line a new style, and keeps its glyphs.
func (a Area) SetStyle(style Style) {
	for x := range a.Width {
		a.cells[x].style = style
	}
}

// Write draws text from column x of the first line, and returns the column after it.
// Text that is too long ends in an ellipsis.
func (a Area) Write(x int, text string, style Style) int {
	if x < 0 || x >= a.Width {
		return x
	}
	for _, glyph := range sanitize(text) {
		width := runeWidth(glyph)
		if x+width > a.Width {
			a.Put(a.Width-1, '…', style)
			return a.Width
		}
		a.cells[x] = cell{glyph, style}
		if width == 2 {
			a.cells[x+1] = cell{0, style}
		}
		x += width
	}
	return x
}

// WriteRight draws text so that it ends at the right edge, and returns the column in which it begins.
func (a Area) WriteRight(text string, style Style) int {
	x := max(a.Width-Width(text), 0)
	a.Write(x, text, style)
	return x
}

// Render returns the area as lines of text, with the palette's escape sequences for their styles.
func (a Area) Render(palette *Palette) string {
	const typicalBytesPerCell = 4
	var out strings.Builder
	out.Grow(typicalBytesPerCell * a.Width * a.Height)
	for y := range a.Height {
		if y > 0 {
			out.WriteByte('\n')
		}
		renderLine(&out, a.cells[y*a.stride:][:a.Width], palette)
	}
	return out.String()
}

// renderLine writes one line without its trailing blanks, and leaves the terminal in its default style.
func renderLine(out *strings.Builder, line []cell, palette *Palette) {
	for len(line) > 0 && line[len(line)-1] == (cell{glyph: ' '}) {
		line = line[:len(line)-1]
	}
	var style Style
	for x := 0; x < len(line); x++ {
		c := line[x]
		if c.style != style {
			style = c.style
			out.WriteString(palette.escapeSequence(style))
		}
		wide := c.glyph >= firstWideRune && isWide(c.glyph)
		switch {
		case wide && x+1 < len(line) && line[x+1].glyph == 0:
			x++
		case wide || c.glyph == 0: // The other half of this wide glyph has been drawn over.
			c.glyph = ' '
		}
		// A renderer may draw trailing spaces by erasing, which loses their colour on some terminals.
		if c.glyph == ' ' && x == len(line)-1 {
			c.glyph = '\u00a0'
		}
		out.WriteRune(c.glyph)
	}
	if style != (Style{}) {
		out.WriteString(palette.escapeSequence(Style{}))
	}
}
