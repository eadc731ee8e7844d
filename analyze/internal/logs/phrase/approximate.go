package phrase

import "bytes"

// maxCroppedLetters is how many letters the edge of a screenshot may cut from a wrapped line, counted as one edit.
const maxCroppedLetters = 4

// matchAround checks the rest of a phrase, given that one of its anchors was found at an offset in a row.
func (s *Set) matchAround(t *Text, a anchor, at, row int) (Match, bool) {
	p := s.phrases[a.phrase]
	text := t.folded[:t.rows[t.RowCount()].folded]
	start := at - a.offset
	end := start + len(p.text)
	if start < 0 || !bytes.HasPrefix(text[start:], p.text) {
		if p.maxEdits == 0 {
			return Match{}, false
		}
		aligner := aligner{
			phrase:   p.text,
			text:     text,
			rowStart: int(t.rows[row].folded),
			rowEnd:   int(t.rows[row+1].folded),
		}
		var ok bool
		start, end, ok = aligner.align(a.offset, at, p.maxEdits)
		if !ok {
			return Match{}, false
		}
	}
	match := Match{Phrase: a.phrase, FirstRow: row, LastRow: row, start: int32(start), end: int32(end)}
	for t.rows[match.FirstRow].folded > match.start {
		match.FirstRow--
	}
	for t.rows[match.LastRow+1].folded < match.end {
		match.LastRow++
	}
	return match, true
}

// aligner compares a phrase with a text, allowing some edits, on both sides of a gram that they share.
type aligner struct {
	phrase, text []byte
	// rowStart and rowEnd bound the row of the text that holds the gram.
	rowStart, rowEnd int
}

// align takes the gram's offsets in the phrase and in the text. It returns the range of the text that equals the
// phrase within maxEdits, if there is one.
func (a *aligner) align(inPhrase, inText, maxEdits int) (start, end int, ok bool) {
	const backward, forward = -1, 1
	for editsBefore := 0; editsBefore <= maxEdits; editsBefore++ {
		start, ok = a.extend(inPhrase-1, inText-1, backward, editsBefore)
		if ok {
			end, ok = a.extend(inPhrase+gramSize, inText+gramSize, forward, maxEdits-editsBefore)
			return start + 1, end, ok
		}
	}
	return 0, 0, false
}

// extend compares from offset p of the phrase and offset t of the text, in a direction of 1 or -1, to the phrase's
// end on that side. If that takes at most the given edits, it returns the offset in the text just beyond the phrase.
func (a *aligner) extend(p, t, direction, edits int) (beyond int, ok bool) {
	for isIndexOf(a.phrase, p) && isIndexOf(a.text, t) && a.phrase[p] == a.text[t] {
		p += direction
		t += direction
	}
	if !isIndexOf(a.phrase, p) {
		return t, true
	}
	if edits == 0 || !isIndexOf(a.text, t) {
		return 0, false
	}
	maxLost := 1
	isAtRowEdge := t == a.rowEnd && direction > 0 || t == a.rowStart-1 && direction < 0
	if isAtRowEdge {
		maxLost = maxCroppedLetters
	}
	for lost := 1; lost <= maxLost; lost++ {
		// A cropped phrase must go on in the other row, or any line that ends in most of it would match.
		if lost > 1 && !isIndexOf(a.phrase, p+(lost+1)*direction) {
			break
		}
		beyond, ok = a.extend(p+lost*direction, t, direction, edits-1)
		if ok {
			return beyond, true
		}
	}
	// No letter was lost. Try a wrong letter, and then an extra one.
	beyond, ok = a.extend(p+direction, t+direction, direction, edits-1)
	if ok {
		return beyond, true
	}
	return a.extend(p, t+direction, direction, edits-1)
}

func isIndexOf(text []byte, i int) bool { return uint(i) < uint(len(text)) }
