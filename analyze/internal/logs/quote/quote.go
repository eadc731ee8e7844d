// Package quote makes the lines of a log fit to be shown or saved.
package quote

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/kernelight/kernelight/analyze/internal/logs/prompt"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/redact"
)

// Line returns text[start:end] fit to be shown: secrets masked, control characters
// escaped, and shortened around the offset focus. The rest of the text is there to
// show where a secret began.
func Line(text string, start, end, focus int) string {
	from, to := window(text, start, end, focus)
	shown := strings.TrimSpace(mask(text, from, to))
	if from > start {
		shown = "…" + shown
	}
	if to < end {
		shown += "…"
	}
	return shown
}

// Masked is Line for the whole of a text, however long.
func Masked(text string) string { return mask(text, 0, len(text)) }

func mask(text string, from, to int) string {
	private := slices.Concat(redact.Find(text), findVendorKeys(text), prompt.FindUnlabelled(text))
	return format.Printable(strings.ReplaceAll(redact.Hide(text, from, to, private), "\t", " "))
}

func window(text string, start, end, focus int) (from, to int) {
	const size, lead = 480, 280
	from = max(start, min(focus-lead, end-size))
	to = min(end, from+size)
	for from < to && !utf8.RuneStart(text[from]) {
		from++
	}
	for to < end && !utf8.RuneStart(text[to]) {
		to++
	}
	return from, to
}
