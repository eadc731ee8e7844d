package canvas

import (
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
	"github.com/mattn/go-runewidth"
	"golang.org/x/text/unicode/norm"

	"github.com/kernelight/kernelight/internal/format"
)

// firstWideRune is the lowest rune that takes two columns.
const firstWideRune = 0x1100

// runeWidths measures single runes for the grid of cells, which x/ansi cannot do. It has the same settings as x/ansi.
// It ignores the locale, because terminals draw block glyphs narrow whatever the locale says.
var runeWidths = &runewidth.Condition{StrictEmojiNeutral: true}

// isWide reports whether a glyph takes two columns. It is quick for the box and block glyphs that fill most of a frame.
func isWide(glyph rune) bool {
	const firstBox, lastBlock = 0x2500, 0x259f
	return (glyph < firstBox || glyph > lastBlock) && runeWidths.RuneWidth(glyph) == 2
}

// runeWidth returns the columns that a rune of sanitized text takes: 1 or 2.
func runeWidth(glyph rune) int {
	if glyph >= firstWideRune && isWide(glyph) {
		return 2
	}
	return 1
}

// hasUncertainWidth reports whether a rune takes no column, or some terminals join it to its neighbour.
func hasUncertainWidth(r rune) bool {
	const firstSkinTone, lastSkinTone = 0x1f3fb, 0x1f3ff
	isSkinTone := r >= firstSkinTone && r <= lastSkinTone
	return isSkinTone || unicode.In(r, unicode.M, unicode.Cf, unicode.Regional_Indicator) ||
		runeWidths.RuneWidth(r) == 0
}

func isPrintableASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

// sanitize returns text as it is drawn. Control characters become escapes such as \x1b, and runes on whose width
// terminals disagree are dropped.
func sanitize(text string) string {
	if isPrintableASCII(text) {
		return text
	}
	return strings.Map(func(r rune) rune {
		if r > '~' && hasUncertainWidth(r) {
			return -1
		}
		return r
	}, norm.NFC.String(format.Printable(text)))
}

// Width returns the number of columns that text takes when it is drawn.
func Width(text string) int {
	if isPrintableASCII(text) {
		return len(text)
	}
	return ansi.StringWidthWc(sanitize(text))
}

// TruncateStart shortens text to at most width columns, by replacing its start with an ellipsis.
func TruncateStart(text string, width int) string {
	text = sanitize(text)
	excess := Width(text) - width
	if excess <= 0 {
		return text
	}
	shortened := ansi.TruncateLeftWc(text, excess+1, "…")
	if Width(shortened) > width { // The cut fell inside a wide glyph.
		shortened = ansi.TruncateLeftWc(text, excess+2, "…")
	}
	return shortened
}

// Wrap breaks text into lines of at most width columns. It breaks between words, and inside a word only if that is
// longer than a line.
func Wrap(text string, width int) (lines []string) {
	for _, line := range format.Wrap(sanitize(text), width, width) {
		lines = append(lines, strings.Split(ansi.HardwrapWc(line, width, true), "\n")...)
	}
	return lines
}
