package block

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/width"
)

// Clean leaves plain UTF-8, with as many lines as before.
func (b *Block) Clean() {
	if !utf8.Valid(b.Text) {
		b.rewrite(appendDecoded)
	}
	if bytes.HasPrefix(b.Text, dockerRecord) {
		b.rewrite(appendUnwrapped)
	}
	if bytes.IndexByte(b.Text, escape) >= 0 {
		b.rewrite(appendUncoloured)
	}
	if hasWideLetters(b.Text) {
		b.rewrite(func(out, text []byte) []byte { return append(out, width.Fold.Bytes(text)...) })
	}
}

func (b *Block) rewrite(appendTo func(out, text []byte) []byte) {
	if cap(b.spare) < len(b.Text) {
		b.spare = make([]byte, 0, cap(b.Text))
	}
	out := appendTo(b.spare[:0], b.Text[:b.Start])
	start := len(out)
	out = appendTo(out, b.Text[b.Start:b.End])
	end := len(out)
	out = appendTo(out, b.Text[b.End:])
	b.Text, b.Start, b.End, b.spare = out, start, end, b.Text
}

// appendDecoded decides for each line, since programs with different locales share a log.
func appendDecoded(out, text []byte) []byte {
	for line := range bytes.Lines(text) {
		if !utf8.Valid(line) {
			line = fromGBK(line)
		}
		out = append(out, line...)
	}
	return out
}

// fromGBK keeps the line as UTF-8 if that loses less, as when it was only cut within a character.
func fromGBK(line []byte) []byte {
	replacement := []byte(string(utf8.RuneError))
	mended := bytes.ToValidUTF8(line, replacement)
	decoded, err := simplifiedchinese.GB18030.NewDecoder().Bytes(line)
	if err != nil || bytes.Count(decoded, replacement) >= bytes.Count(mended, replacement) {
		return mended
	}
	return decoded
}

const escape = 0x1b

func appendUncoloured(out, text []byte) []byte {
	for {
		at := bytes.IndexByte(text, escape)
		if at < 0 {
			return append(out, text...)
		}
		out, text = append(out, text[:at]...), text[at:]
		end := 2
		for end < len(text) && text[end] >= '0' && text[end] <= '?' {
			end++
		}
		if end < len(text) && text[1] == '[' && text[end] >= '@' && text[end] <= '~' {
			text = text[end+1:]
		} else { // it is shown as an escape if it is quoted
			out, text = append(out, escape), text[1:]
		}
	}
}

// hasWideLetters passes over full-width punctuation, which is ordinary in Chinese and which matching ignores.
func hasWideLetters(text []byte) bool {
	for {
		at := bytes.IndexByte(text, 0xef)
		if at < 0 {
			return false
		}
		if r, _ := utf8.DecodeRune(text[at:]); r >= '０' && r <= '９' || r >= 'Ａ' && r <= 'Ｚ' || r >= 'ａ' && r <= 'ｚ' {
			return true
		}
		text = text[at+1:]
	}
}
