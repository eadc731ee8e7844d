package block

import (
	"bytes"
	"unicode/utf8"
)

// InvalidUTF8 describes the bytes of a text that are not valid UTF-8. Its zero value means that there are none.
type InvalidUTF8 struct {
	// FirstLine is the first line that has such a byte, counted from 1.
	FirstLine int64
	// HasUnreadableLine is set if a line has more than a few stray bytes, so that words may have been lost.
	HasUnreadableLine bool
}

// findInvalidUTF8 describes the invalid bytes of a text.
func findInvalidUTF8(text []byte) (invalid InvalidUTF8) {
	var number int64
	for line := range bytes.Lines(text) {
		number++
		if utf8.Valid(line) {
			continue
		}
		if invalid.FirstLine == 0 {
			invalid.FirstLine = number
		}
		if !hasOnlyStrayBytes(line) {
			invalid.HasUnreadableLine = true
			break
		}
	}
	return invalid
}

// maxStrayBytes is what remains of a character when a logger truncates a line within it.
const maxStrayBytes = utf8.UTFMax - 1

// hasOnlyStrayBytes reports whether the invalid bytes of a line are too few to be a word in another encoding.
// Parts of such a word are valid UTF-8 by chance, so each run of bytes outside ASCII is judged as a whole too.
func hasOnlyStrayBytes(line []byte) bool {
	if len(line)-len(bytes.ToValidUTF8(line, nil)) > maxStrayBytes {
		return false
	}
	for run := range bytes.FieldsFuncSeq(line, func(r rune) bool { return r < utf8.RuneSelf }) {
		if len(run) > maxStrayBytes && !isTruncatedUTF8(run) {
			return false
		}
	}
	return true
}

// isTruncatedUTF8 reports whether a text is valid UTF-8, except that it may begin or end within a character.
func isTruncatedUTF8(text []byte) bool {
	for len(text) > 0 && !utf8.RuneStart(text[0]) {
		text = text[1:]
	}
	for utf8.FullRune(text) {
		r, size := utf8.DecodeRune(text)
		if r == utf8.RuneError && size == 1 {
			return false
		}
		text = text[size:]
	}
	return true
}

// appendValidUTF8 appends a text with U+FFFD in place of each invalid byte.
func appendValidUTF8(out, text []byte) []byte {
	for line := range bytes.Lines(text) {
		if utf8.Valid(line) {
			out = append(out, line...)
			continue
		}
		for _, r := range string(line) {
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}
