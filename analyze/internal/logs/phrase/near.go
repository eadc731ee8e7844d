package phrase

import "bytes"

// croppedAtMost is how many letters a screenshot's edge may cut from a wrapped line, for one edit.
const croppedAtMost = 4

// confirm checks the rest of a phrase, one of whose anchors is at an offset in a row.
func (s *Set) confirm(t *Text, a anchor, at, row int) (Hit, bool) {
	p := s.phrases[a.phrase]
	text := t.folded[:t.rows[t.Len()].folded]
	start, end := at-a.offset, at-a.offset+len(p.text)
	if start < 0 || !bytes.HasPrefix(text[start:], p.text) {
		if p.edits == 0 {
			return Hit{}, false
		}
		var ok bool
		c := comparison{
			phrase:   p.text,
			text:     text,
			rowStart: int(t.rows[row].folded),
			rowEnd:   int(t.rows[row+1].folded),
		}
		start, end, ok = c.around(a.offset, at, p.edits)
		if !ok {
			return Hit{}, false
		}
	}
	hit := Hit{Phrase: a.phrase, First: row, Last: row, start: int32(start), end: int32(end)}
	for t.rows[hit.First].folded > hit.start {
		hit.First--
	}
	for t.rows[hit.Last+1].folded < hit.end {
		hit.Last++
	}
	return hit, true
}

// comparison aligns a phrase with the text on both sides of a gram that they share.
type comparison struct {
	phrase, text     []byte
	rowStart, rowEnd int
}

func (c *comparison) around(inPhrase, inText, edits int) (start, end int, ok bool) {
	for spent := 0; spent <= edits; spent++ {
		start, ok = c.reach(inPhrase-1, inText-1, -1, spent)
		if ok {
			end, ok = c.reach(inPhrase+gramSize, inText+gramSize, 1, edits-spent)
			return start + 1, end, ok
		}
	}
	return 0, 0, false
}

// reach walks to one end of the phrase, and returns the place in the text just beyond it.
func (c *comparison) reach(p, t, step, edits int) (beyond int, ok bool) {
	for uint(p) < uint(len(c.phrase)) && uint(t) < uint(len(c.text)) && c.phrase[p] == c.text[t] {
		p, t = p+step, t+step
	}
	if uint(p) >= uint(len(c.phrase)) {
		return t, true
	}
	if edits == 0 || uint(t) >= uint(len(c.text)) {
		return 0, false
	}
	lost := 1
	if t == c.rowEnd && step > 0 || t == c.rowStart-1 && step < 0 {
		lost = croppedAtMost
	}
	for skipped := 1; skipped <= lost; skipped++ {
		// A cropped phrase must go on in the other row, or any line that ends in most of it would match.
		if rest := p + (skipped+1)*step; skipped > 1 && uint(rest) >= uint(len(c.phrase)) {
			break
		}
		beyond, ok = c.reach(p+skipped*step, t, step, edits-1)
		if ok {
			return beyond, true
		}
	}
	beyond, ok = c.reach(p+step, t+step, step, edits-1)
	if ok {
		return beyond, true
	}
	return c.reach(p, t+step, step, edits-1)
}
