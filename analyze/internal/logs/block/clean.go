package block

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// Clean makes the block plain UTF-8, with as many lines as before. It replaces invalid bytes, unwraps Docker's JSON
// records, removes colour codes, and turns full-width letters into ordinary ones.
func (b *Block) Clean() {
	b.Invalid = InvalidUTF8{}
	if !utf8.Valid(b.Text) {
		b.Invalid = findInvalidUTF8(b.Text[b.Start:b.End])
		b.rewrite(appendValidUTF8)
	}
	if bytes.HasPrefix(b.Text, dockerRecordPrefix) {
		b.rewrite(appendDockerLines)
	}
	if bytes.IndexByte(b.Text, escape) >= 0 {
		b.rewrite(appendWithoutColours)
	}
	if hasFullWidthLetters(b.Text) {
		b.rewrite(func(out, text []byte) []byte { return append(out, width.Fold.Bytes(text)...) })
	}
}

// rewrite replaces each of the block's three parts, in order, with what a function appends for it.
func (b *Block) rewrite(appendPart func(out, part []byte) []byte) {
	if cap(b.spare) < len(b.Text) {
		b.spare = make([]byte, 0, cap(b.Text))
	}
	out := appendPart(b.spare[:0], b.Text[:b.Start])
	start := len(out)
	out = appendPart(out, b.Text[b.Start:b.End])
	end := len(out)
	out = appendPart(out, b.Text[b.End:])
	b.Text, b.spare = out, b.Text
	b.Start, b.End = start, end
}

const escape = 0x1b

// appendWithoutColours appends a text without its ANSI control sequences, such as ESC [ 3 1 m. Any other escape
// character stays, and is made printable if its line is quoted. Unlike ansi.Strip, this never removes a line end
// or the text after an unfinished sequence.
func appendWithoutColours(out, text []byte) []byte {
	for {
		at := bytes.IndexByte(text, escape)
		if at < 0 {
			return append(out, text...)
		}
		out = append(out, text[:at]...)
		text = text[at:]
		end := len("\x1b[")
		for end < len(text) && text[end] >= '0' && text[end] <= '?' {
			end++
		}
		isSequence := end < len(text) && text[1] == '[' && text[end] >= '@' && text[end] <= '~'
		if isSequence {
			text = text[end+1:]
		} else {
			out = append(out, escape)
			text = text[1:]
		}
	}
}

// hasFullWidthLetters reports whether a text has a full-width letter or digit. Full-width punctuation does not count,
// since it is ordinary in Chinese and matching ignores it.
func hasFullWidthLetters(text []byte) bool {
	const leadByte = 0xef // Every full-width form begins with it.
	for {
		at := bytes.IndexByte(text, leadByte)
		if at < 0 {
			return false
		}
		r, _ := utf8.DecodeRune(text[at:])
		if r >= '０' && r <= '９' || r >= 'Ａ' && r <= 'Ｚ' || r >= 'ａ' && r <= 'ｚ' {
			return true
		}
		text = text[at+1:]
	}
}
