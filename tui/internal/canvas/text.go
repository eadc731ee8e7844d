package canvas

import (
	"iter"
	"strings"
	"unicode"

	"github.com/mattn/go-runewidth"
	"golang.org/x/text/unicode/norm"

	"github.com/kernelight/kernelight/internal/format"
)

const firstWide = 0x1100

// widths ignores the locale: terminals draw block glyphs narrow, whatever it says.
var widths = &runewidth.Condition{StrictEmojiNeutral: true}

func isWide(glyph rune) bool {
	const firstBox, lastBlock = 0x2500, 0x259f // most of a frame
	return (glyph < firstBox || glyph > lastBlock) && widths.RuneWidth(glyph) == 2
}

// joins reports whether terminals disagree on a rune's width, because some join it to its neighbour.
func joins(r rune) bool {
	const firstTone, lastTone = 0x1f3fb, 0x1f3ff
	return r >= firstTone && r <= lastTone || unicode.In(r, unicode.M, unicode.Cf, unicode.Regional_Indicator)
}

// glyphs yields what is shown of a text, with each width. Control characters become escapes such as \x1b.
func glyphs(text string) iter.Seq2[rune, int] {
	return func(yield func(rune, int) bool) {
		if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
			text = norm.NFC.String(format.Printable(text))
		}
		for _, r := range text {
			width := 1
			if r > '~' {
				width = widths.RuneWidth(r)
			}
			if width > 0 && (r <= '~' || !joins(r)) && !yield(r, width) {
				return
			}
		}
	}
}

// Width returns the columns that a text takes.
func Width(text string) (columns int) {
	for _, width := range glyphs(text) {
		columns += width
	}
	return columns
}

// Wrap breaks text into lines, between words where it can.
func Wrap(text string, width int) (lines []string) {
	var line []rune
	used, lastSpace := 0, 0
	for glyph, size := range glyphs(text) {
		if used+size > width && len(line) > 0 {
			cut := len(line)
			if glyph != ' ' && lastSpace > cut/2 {
				cut = lastSpace
			}
			lines, line = append(lines, strings.TrimRight(string(line[:cut]), " ")), line[cut:]
			used, lastSpace = Width(string(line)), 0
			if glyph == ' ' {
				continue
			}
		}
		line, used = append(line, glyph), used+size
		if glyph == ' ' {
			lastSpace = len(line)
		}
	}
	return append(lines, string(line))
}
