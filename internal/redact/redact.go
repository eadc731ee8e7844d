// Package redact hides keys and passwords in command lines and logs, since traces and reports get shared.
//
// A command line has a structure, so Arguments keeps only what is known to be safe. A line of a log has none, so
// Find looks for secrets by the names beside them and by their form.
package redact

import (
	"slices"
	"strings"
)

// Masked stands in for whatever is hidden.
const Masked = "***"

// Span is the part of a text from Start up to End.
type Span struct{ Start, End int }

// Find returns where the secrets in a line are. The spans are in no order, and may overlap.
func Find(line string) []Span {
	return slices.Concat(findNamed(line), findNameValuePairs(line), findByPattern(line))
}

// Mask returns text[from:to] with *** in place of each secret. The rest of the text is only read to see where a secret
// began.
func Mask(text string, from, to int) string { return MaskSpans(text, from, to, Find(text)) }

// MaskSpans returns text[from:to] with *** in place of the given spans of the whole text.
func MaskSpans(text string, from, to int, secrets []Span) string {
	if len(secrets) == 0 {
		return text[from:to]
	}
	hidden := make([]bool, len(text))
	for _, secret := range secrets {
		for i := secret.Start; i < secret.End; i++ {
			hidden[i] = true
		}
	}
	var shown strings.Builder
	for i := from; i < to; i++ {
		switch {
		case !hidden[i]:
			shown.WriteByte(text[i])
		case i == from || !hidden[i-1]:
			shown.WriteString(Masked)
		}
	}
	return shown.String()
}

type wordSet map[string]bool

// setOf returns the set of the words in a text.
func setOf(words string) wordSet {
	set := wordSet{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

func isDigit(c byte) bool        { return c >= '0' && c <= '9' }
func isUpper(c byte) bool        { return c >= 'A' && c <= 'Z' }
func isLower(c byte) bool        { return c >= 'a' && c <= 'z' }
func isAlphanumeric(c byte) bool { return isDigit(c) || isUpper(c) || isLower(c) }

// splitWords splits a name such as HF_TOKEN, x-api-key or accessToken into words in lower case.
func splitWords(name string) (words []string) {
	start := 0
	for i := 0; i <= len(name); i++ {
		isSeparator := i == len(name) || !isAlphanumeric(name[i])
		beginsWord := !isSeparator && i > 0 && isUpper(name[i]) && isLower(name[i-1])
		if !isSeparator && !beginsWord {
			continue
		}
		if i > start {
			words = append(words, strings.ToLower(name[start:i]))
		}
		start = i
		if isSeparator {
			start++
		}
	}
	return words
}
