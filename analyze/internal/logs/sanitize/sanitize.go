// Package sanitize makes a line of a log safe to show or save: it masks secrets and any remaining prompts,
// and escapes control characters. It is slow, so it runs only on lines that leave the program.
package sanitize

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/kernelight/kernelight/analyze/internal/logs/prompt"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/redact"
)

const (
	// maxExcerptSize is about four rows of a terminal.
	maxExcerptSize = 480
	// sizeBeforeFocus is how much of a shortened line comes before the words that matched.
	sizeBeforeFocus = 280
)

// Line returns the whole of a line, sanitized, however long it is.
func Line(text string) string { return sanitizeRange(text, 0, len(text)) }

// Excerpt returns text[start:end], sanitized and shortened around the offset focus.
// The rest of the text is only read to see where a secret began.
func Excerpt(text string, start, end, focus int) string {
	from, to := excerptRange(text, start, end, focus)
	excerpt := strings.TrimSpace(sanitizeRange(text, from, to))
	if from > start {
		excerpt = "…" + excerpt
	}
	if to < end {
		excerpt += "…"
	}
	return excerpt
}

// sanitizeRange finds the private parts of the whole text, and returns text[from:to] without them.
func sanitizeRange(text string, from, to int) string {
	private := slices.Concat(redact.Find(text), findVendorKeys(text), prompt.FindUnlabelled(text), findUnreadable(text))
	return format.Printable(strings.ReplaceAll(redact.MaskSpans(text, from, to, private), "\t", " "))
}

// excerptRange returns a range of at most maxExcerptSize bytes within [start, end) that holds focus.
// It does not split a character.
func excerptRange(text string, start, end, focus int) (from, to int) {
	from = max(start, min(focus-sizeBeforeFocus, end-maxExcerptSize))
	to = min(end, from+maxExcerptSize)
	for from < to && !utf8.RuneStart(text[from]) {
		from++
	}
	for to < end && !utf8.RuneStart(text[to]) {
		to++
	}
	return from, to
}

// nonASCIIWord matches what a word of two or more Chinese characters becomes when it is read in the wrong encoding.
var nonASCIIWord = regexp.MustCompile(`[^\x00-\x7f]{3,}`)

// findUnreadable returns the rest of a line after the first invalid byte of its first word that was not valid UTF-8.
// That word may be the name of a password or a prompt in another encoding, and the value after it would otherwise be
// shown. Chinese has no spaces, so the value may begin within the word.
func findUnreadable(line string) []redact.Span {
	const replacement = string(utf8.RuneError)
	if !strings.Contains(line, replacement) {
		return nil
	}
	for _, word := range nonASCIIWord.FindAllStringIndex(line, -1) {
		if at := strings.Index(line[word[0]:word[1]], replacement); at >= 0 {
			return []redact.Span{{Start: word[0] + at + len(replacement), End: len(line)}}
		}
	}
	return nil
}
