package canvas

import (
	"github.com/charmbracelet/x/ansi"
)

// Color is a named colour. A Palette turns it into one that suits the terminal and its background.
type Color uint8

// These are the colours.
const (
	Default Color = iota
	Muted         // text that matters less
	Faint         // rules, and what is dimmed
	Accent
	Dark // text on a coloured bar
	Gray
	Red
	Orange
	Yellow
	Green
	Teal
	Blue
	Purple
	Pink
	Sand
	Steel
	Sky
	Moss
	Mint
	colorCount
)

// Style is how a cell looks. Its zero value is the terminal's default.
type Style struct {
	Foreground, Background   Color
	Bold, Reverse, Underline bool
}

// Colored returns the style of plain text in a colour.
func Colored(color Color) Style { return Style{Foreground: color} }

// ColorDepth is how many colours a terminal can show.
type ColorDepth uint8

// These are the colour depths. Terminals with more than 256 colours use Colors256.
const (
	Colors256 ColorDepth = iota
	Colors16
	NoColor
)

// colorNumbers gives each colour's number among 256 colours and among 16, for a dark and for a light background.
var colorNumbers = [colorCount]struct{ dark256, light256, dark16, light16 uint8 }{
	Muted: {246, 242, 7, 8}, Faint: {239, 251, 8, 7}, Accent: {81, 25, 14, 4}, Dark: {16, 16, 0, 0},
	Gray: {248, 246, 7, 7}, Red: {203, 203, 9, 9}, Orange: {215, 208, 3, 3}, Yellow: {221, 178, 11, 3},
	Green: {114, 71, 2, 2}, Teal: {80, 37, 6, 6}, Blue: {75, 69, 12, 12}, Purple: {141, 135, 5, 5},
	Pink: {218, 211, 13, 13}, Sand: {180, 137, 3, 3}, Steel: {110, 67, 6, 6}, Moss: {108, 108, 2, 2},
	Sky: {153, 110, 14, 14}, Mint: {151, 151, 10, 10},
}

// Palette turns styles into escape sequences for one terminal. It caches them, so make a new one to change a field.
type Palette struct {
	Depth ColorDepth
	// Light is set if the terminal's background is light.
	Light bool
	cache map[Style]string
}

// escapeSequence returns the sequence that switches the terminal from any style to the given one.
func (p *Palette) escapeSequence(style Style) string {
	sequence, isCached := p.cache[style]
	if !isCached {
		if p.cache == nil {
			p.cache = map[Style]string{}
		}
		sequence = p.ansiStyle(style).String()
		p.cache[style] = sequence
	}
	return sequence
}

// ansiStyle returns a reset followed by the style's attributes. Without colours, a background becomes reverse video,
// so that a bar is still a bar.
func (p *Palette) ansiStyle(style Style) ansi.Style {
	attributes := ansi.Style{}.Reset()
	if style.Bold {
		attributes = attributes.Bold()
	}
	if style.Underline {
		attributes = attributes.Underline(true)
	}
	if p.Depth == NoColor {
		if !style.Bold && (style.Foreground == Faint || style.Background == Faint) {
			attributes = attributes.Faint()
		}
		style = Style{Reverse: style.Reverse || style.Background != Default}
	}
	if style.Reverse {
		attributes = attributes.Reverse(true)
	}
	if style.Foreground != Default {
		attributes = attributes.ForegroundColor(p.ansiColor(style.Foreground))
	}
	if style.Background != Default {
		attributes = attributes.BackgroundColor(p.ansiColor(style.Background))
	}
	return attributes
}

// ansiColor returns the terminal's colour for a named one.
func (p *Palette) ansiColor(color Color) ansi.Color {
	numbers := colorNumbers[color]
	switch {
	case p.Depth == Colors256 && p.Light:
		return ansi.IndexedColor(numbers.light256)
	case p.Depth == Colors256:
		return ansi.IndexedColor(numbers.dark256)
	case p.Light:
		return ansi.BasicColor(numbers.light16)
	}
	return ansi.BasicColor(numbers.dark16)
}
