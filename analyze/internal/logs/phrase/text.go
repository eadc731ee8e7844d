package phrase

import (
	"bytes"
	"slices"
	"sort"
	"unicode/utf8"
)

// MaxRowSize bounds the work that any one row can cause.
const MaxRowSize = 4096

// Text is some of a log, in rows. A row ends at \n, at the \r of a progress bar,
// or at MaxRowSize. Only \n starts a new line.
type Text struct {
	raw, folded []byte
	rows        []row // and one more, where the next will begin
}

type row struct{ raw, folded, line int32 }

// Reset begins anew, with no rows.
func (t *Text) Reset(raw []byte) {
	t.raw, t.rows = raw, append(t.rows[:0], row{})
	room := 2*len(raw) + gramSize
	t.folded = slices.Grow(t.folded[:0], room)[:room]
}

// SplitUpTo adds the rows before an offset, and returns how many there are now.
func (t *Text) SplitUpTo(end int) (rows int) {
	next := t.rows[len(t.rows)-1]
	hasReturns := bytes.IndexByte(t.raw[next.raw:end], '\r') >= 0
	for int(next.raw) < end {
		text := firstRow(t.raw[next.raw:end], hasReturns)
		next.raw += int32(len(text))
		next.folded = int32(foldInto(t.folded, int(next.folded), text))
		if text[len(text)-1] == '\n' {
			next.line++
		}
		t.rows = append(t.rows, next)
	}
	clear(t.folded[next.folded:][:gramSize])
	return t.Len()
}

func firstRow(text []byte, hasReturns bool) []byte {
	size := min(len(text), MaxRowSize)
	if i := bytes.IndexByte(text[:size], '\n'); i >= 0 {
		size = i + 1
	} else {
		for size < len(text) && size > MaxRowSize-utf8.UTFMax && !utf8.RuneStart(text[size]) {
			size--
		}
	}
	if hasReturns {
		if i := bytes.IndexByte(text[:size], '\r'); i >= 0 && i < size-2 {
			size = i + 1
		}
	}
	return text[:size]
}

// Len returns the number of rows.
func (t *Text) Len() int { return len(t.rows) - 1 }

// Row returns a row without its line end.
func (t *Text) Row(i int) []byte {
	text := t.Raw(i, i)
	for len(text) > 0 && (text[len(text)-1] == '\n' || text[len(text)-1] == '\r') {
		text = text[:len(text)-1]
	}
	return text
}

// Raw returns the rows from first to last, as they were written.
func (t *Text) Raw(first, last int) []byte { return t.raw[t.rows[first].raw:t.rows[last+1].raw] }

// Folded returns the rows from first to last, folded.
func (t *Text) Folded(first, last int) []byte {
	return t.folded[t.rows[first].folded:t.rows[last+1].folded]
}

// Line returns how many lines ended before a row, which may be Len.
func (t *Text) Line(i int) int { return int(t.rows[i].line) }

// RowAt returns the row that holds a byte of the raw text.
func (t *Text) RowAt(offset int) int {
	return sort.Search(t.Len(), func(i int) bool { return int(t.rows[i+1].raw) > offset })
}

// Offset returns where in the raw text a hit begins, counted from its first row.
func (t *Text) Offset(hit Hit) int {
	at := t.rows[hit.First].folded
	for i, c := range t.Row(hit.First) {
		at += int32(foldings[c] >> 16)
		if at > hit.start {
			return i
		}
	}
	return 0
}

// Around returns the folded text before and after a hit, from row first to row last.
func (t *Text) Around(hit Hit, first, last int) (before, after []byte) {
	return t.folded[t.rows[first].folded:hit.start], t.folded[hit.end:t.rows[last+1].folded]
}
