package analyze

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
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

// scaled writes a quantity in three digits, with the unit that suits it.
func scaled(value float64, units ...string) string {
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

func formatDuration(nanoseconds int64) string {
	return scaled(float64(nanoseconds), "ns", "µs", "ms", "s")
}

func formatBytes(bytes int64) string { return scaled(float64(bytes), "B", "kB", "MB", "GB", "TB") }

func formatShare(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

func formatCount(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func countOf(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return formatCount(n) + " " + many
}

// abridged cuts from the middle, since kernels of a family differ at the end.
func abridged(text string, width int) string {
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	tail := width / 4
	return string(runes[:width-tail-1]) + "…" + string(runes[len(runes)-tail:])
}
