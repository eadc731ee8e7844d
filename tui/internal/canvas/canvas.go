// Package canvas is a grid of cells that becomes one frame. Whatever text it is given stays text.
package canvas

import "strings"

type cell struct {
	glyph rune // 0 for the right half of a wide one
	style Style
}

// Area is a rectangle of a frame. What is drawn outside it is cut off.
type Area struct {
	cells         []cell
	stride        int
	Width, Height int
}

// New returns a blank frame.
func New(width, height int) Area {
	a := Area{make([]cell, width*height), width, width, height}
	a.Clear()
	return a
}

// Part returns a rectangle within the area.
func (a Area) Part(x, y, width, height int) Area {
	width, height = min(width, a.Width-x), min(height, a.Height-y)
	if x < 0 || y < 0 || width <= 0 || height <= 0 {
		return Area{}
	}
	return Area{a.cells[y*a.stride+x:], a.stride, width, height}
}

// Line returns one line.
func (a Area) Line(y int) Area { return a.Part(0, y, a.Width, 1) }

// Below returns all lines from the given one on.
func (a Area) Below(y int) Area { return a.Part(0, y, a.Width, a.Height) }

// Right returns all columns from the given one on.
func (a Area) Right(x int) Area { return a.Part(x, 0, a.Width, a.Height) }

// Clear blanks the area.
func (a Area) Clear() { a.Fill(' ', Style{}) }

// Fill covers the area with a narrow glyph.
func (a Area) Fill(glyph rune, style Style) {
	for y := range a.Height {
		for x := range a.Width {
			a.cells[y*a.stride+x] = cell{glyph, style}
		}
	}
}

// Put draws a narrow glyph on the first line.
func (a Area) Put(x int, glyph rune, style Style) {
	if x >= 0 && x < a.Width {
		a.cells[x] = cell{glyph, style}
	}
}

// Restyle changes the styles of the first line.
func (a Area) Restyle(change func(Style) Style) {
	for x := range a.Width {
		a.cells[x].style = change(a.cells[x].style)
	}
}

// Write draws text on the first line and returns where it ends. If it is too long, it ends in an ellipsis.
func (a Area) Write(x int, text string, style Style) int {
	if x < 0 || x >= a.Width {
		return x
	}
	for glyph, width := range glyphs(text) {
		if x+width > a.Width {
			a.Put(a.Width-1, '…', style)
			return a.Width
		}
		a.cells[x] = (cell{glyph, style})
		if width == 2 {
			a.cells[x+1] = cell{0, style}
		}
		x += width
	}
	return x
}

// WriteRight draws text that ends at the right edge, and returns where it begins.
func (a Area) WriteRight(text string, style Style) int {
	x := max(a.Width-Width(text), 0)
	a.Write(x, text, style)
	return x
}

// Render returns the area's lines, with the escape codes of a palette.
func (a Area) Render(palette *Palette) string {
	var out strings.Builder
	out.Grow(4 * a.Width * a.Height)
	for y := range a.Height {
		if y > 0 {
			out.WriteByte('\n')
		}
		line, current := a.cells[y*a.stride:][:a.Width], Style{}
		for len(line) > 0 && line[len(line)-1] == (cell{' ', Style{}}) {
			line = line[:len(line)-1]
		}
		for x := 0; x < len(line); x++ {
			c := line[x]
			if c.style != current {
				current = c.style
				out.WriteString(palette.code(current))
			}
			// Half of a wide glyph may have been drawn over.
			if wide := c.glyph >= firstWide && isWide(c.glyph); wide && x+1 < len(line) && line[x+1].glyph == 0 {
				x++
			} else if wide || c.glyph == 0 {
				c.glyph = ' '
			}
			// A renderer may draw trailing spaces by erasing, which loses their colour on some terminals.
			if c.glyph == ' ' && x == len(line)-1 {
				c.glyph = '\u00a0'
			}
			out.WriteRune(c.glyph)
		}
		if current != (Style{}) {
			out.WriteString(palette.code(Style{}))
		}
	}
	return out.String()
}
