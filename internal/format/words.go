// Package format writes quantities and names for a person to read.
package format

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable returns text that cannot act on a terminal or break a line: control
// characters and changes of writing direction become escapes such as \x1b.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Scaled writes a quantity in three digits, with the unit that suits it.
func Scaled(value float64, units ...string) string {
	unit := 0
	for ; value >= 999.5 && unit < len(units)-1; unit++ {
		value /= 1000
	}
	decimals := 0
	if unit > 0 && value < 9.995 {
		decimals = 2
	} else if unit > 0 && value < 99.95 {
		decimals = 1
	}
	return fmt.Sprintf("%.*f %s", decimals, value, units[unit])
}

// Duration writes a time such as 1.25 ms.
func Duration(nanoseconds int64) string {
	return Scaled(float64(nanoseconds), "ns", "µs", "ms", "s")
}

// Bytes writes a size in decimal units.
func Bytes(bytes int64) string { return Scaled(float64(bytes), "B", "kB", "MB", "GB", "TB") }

// Share writes a fraction of one as a percentage.
func Share(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

// Count writes a number with commas between its thousands.
func Count(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// CountOf writes a number with the form of the noun that suits it.
func CountOf(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return Count(n) + " " + many
}

// Abridged cuts from the middle, since kernels of a family differ at the end.
func Abridged(text string, width int) string {
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	tail := width / 4
	return string(runes[:width-tail-1]) + "…" + string(runes[len(runes)-tail:])
}

// Percent is a share in whole per cent, for prose.
func Percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// List joins items as a sentence does.
func List(items []string) string {
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:len(items)-1], ", ") + " and " + items[len(items)-1]
}

// Wrap breaks text between words into lines of about so many characters.
func Wrap(text string, firstWidth, width int) (lines []string) {
	length, room := 0, firstWidth
	for word := range strings.SplitSeq(text, " ") {
		runes := utf8.RuneCountInString(word)
		if len(lines) == 0 || length+1+runes > room {
			if lines, length = append(lines, word), runes; len(lines) > 1 {
				room = width
			}
		} else {
			lines[len(lines)-1], length = lines[len(lines)-1]+" "+word, length+1+runes
		}
	}
	return lines
}

// Tail cuts from the front, since a path tells most at its end.
func Tail(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return "…" + string(runes[len(runes)-width+1:])
	}
	return text
}
