package phrase

import (
	"bytes"
	"slices"
	"sort"
	"unicode/utf8"
)

// MaxRowSize is the length in bytes at which a long line is split into rows. It bounds the work that one row causes.
const MaxRowSize = 4096

// Text is a part of a log, split into rows and folded for searching.
//
// A row ends at \n, at the \r of a progress bar, or at MaxRowSize. Only \n starts a new line, so a line may have
// several rows.
type Text struct {
	raw, folded []byte
	// rows has one more entry than there are rows, which says where the next would begin.
	rows []rowStart
}

// rowStart is where a row begins: its offsets in the raw and the folded text, and how many lines ended before it.
type rowStart struct{ raw, folded, line int32 }

// Reset makes raw the content of the text, with no rows yet. It reuses the text's memory.
func (t *Text) Reset(raw []byte) {
	t.raw = raw
	t.rows = append(t.rows[:0], rowStart{})
	room := 2*len(raw) + gramSize
	t.folded = slices.Grow(t.folded[:0], room)[:room]
}

// SplitUpTo splits and folds the text up to an offset, at which it ends a row. It returns the number of rows so far.
func (t *Text) SplitUpTo(end int) (rows int) {
	next := t.rows[len(t.rows)-1]
	hasReturns := bytes.IndexByte(t.raw[next.raw:end], '\r') >= 0
	for int(next.raw) < end {
		text := leadingRow(t.raw[next.raw:end], hasReturns)
		next.raw += int32(len(text))
		next.folded = int32(foldInto(t.folded, int(next.folded), text))
		if text[len(text)-1] == '\n' {
			next.line++
		}
		t.rows = append(t.rows, next)
	}
	clear(t.folded[next.folded:][:gramSize])
	return t.RowCount()
}

// leadingRow returns the first row of a text, with its line end. It never splits a character.
// The caller passes false for hasReturns if the text has no \r, which saves a search.
func leadingRow(text []byte, hasReturns bool) []byte {
	size := min(len(text), MaxRowSize)
	if i := bytes.IndexByte(text[:size], '\n'); i >= 0 {
		size = i + 1
	} else {
		for size < len(text) && size > MaxRowSize-utf8.UTFMax && !utf8.RuneStart(text[size]) {
			size--
		}
	}
	if hasReturns {
		if i := bytes.IndexByte(text[:size], '\r'); i >= 0 && i < size-len("\r\n") {
			size = i + 1
		}
	}
	return text[:size]
}

// RowCount returns the number of rows.
func (t *Text) RowCount() int { return len(t.rows) - 1 }

// Row returns a row without its line end.
func (t *Text) Row(i int) []byte {
	text := t.Raw(i, i)
	for len(text) > 0 && (text[len(text)-1] == '\n' || text[len(text)-1] == '\r') {
		text = text[:len(text)-1]
	}
	return text
}

// IsFullRow reports whether a row is so long that it was probably split off a longer line.
func (t *Text) IsFullRow(i int) bool {
	const slack = 8 // A row ends a little early rather than split a character.
	return len(t.Row(i)) > MaxRowSize-slack
}

// Raw returns the rows from first to last, inclusive, as they were written.
func (t *Text) Raw(first, last int) []byte { return t.raw[t.rows[first].raw:t.rows[last+1].raw] }

// Folded returns the rows from first to last, inclusive, folded.
func (t *Text) Folded(first, last int) []byte {
	return t.folded[t.rows[first].folded:t.rows[last+1].folded]
}

// LinesBefore returns how many lines ended before a row. The row may be RowCount.
func (t *Text) LinesBefore(row int) int { return int(t.rows[row].line) }

// RowAt returns the row that holds an offset of the raw text.
func (t *Text) RowAt(offset int) int {
	return sort.Search(t.RowCount(), func(i int) bool { return int(t.rows[i+1].raw) > offset })
}

// OffsetInRow returns the offset at which a match begins in the raw text of its first row.
func (t *Text) OffsetInRow(match Match) int {
	at := t.rows[match.FirstRow].folded
	for i, c := range t.Row(match.FirstRow) {
		at += int32(byteFoldings[c] >> 16)
		if at > match.start {
			return i
		}
	}
	return 0
}

// FoldedAround returns the folded text before and after a match, within the rows from first to last.
func (t *Text) FoldedAround(match Match, first, last int) (before, after []byte) {
	return t.folded[t.rows[first].folded:match.start], t.folded[match.end:t.rows[last+1].folded]
}
