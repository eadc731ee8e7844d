package scan

import (
	"bytes"
	"slices"
	"unicode/utf8"

	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
)

// maxWrappedRows is how many rows on each side of a match are joined to it, if a terminal wrapped its line.
const maxWrappedRows = 8

// adjacentRow returns the next row in a direction of 1 or -1. It skips one blank row, because the text of a screenshot
// may have a blank row after each of its own.
func (b *matchedBlock) adjacentRow(row, direction int) (int, bool) {
	for range 2 {
		row += direction
		if row < 0 || row >= b.text.RowCount() {
			break
		}
		if len(b.text.Row(row)) > 0 {
			return row, true
		}
	}
	return 0, false
}

// wrappedRows returns the first and last row of the line that holds a match, as it was before a terminal wrapped it.
func (b *matchedBlock) wrappedRows(match phrase.Match) (first, last int) {
	first, last = match.FirstRow, match.LastRow
	for range maxWrappedRows {
		previous, ok := b.adjacentRow(first, -1)
		if !ok || !b.wrapsInto(previous, first) {
			break
		}
		first = previous
	}
	for range maxWrappedRows {
		next, ok := b.adjacentRow(last, 1)
		if !ok || !b.wrapsInto(last, next) {
			break
		}
		last = next
	}
	return first, last
}

// wrapsInto reports whether a row goes on in the next. It must reach the edge of the terminal, so no row near it may
// be much longer.
func (b *matchedBlock) wrapsInto(row, next int) bool {
	const nearbyRows = 6
	text := b.text.Row(row)
	if !logline.IsWrappedFrom(text, b.text.Row(next)) {
		return false
	}
	maxWidth := len(text) + len(text)/4 // Damage changes the length of a row by less than a quarter.
	for other := max(row-nearbyRows, 0); other < min(row+nearbyRows, b.text.RowCount()); other++ {
		if otherText := b.text.Row(other); len(otherText) > maxWidth && utf8.RuneCount(otherText) > maxWidth {
			return false
		}
	}
	return true
}

// joinRows returns the rows from first to last as one line.
func (b *matchedBlock) joinRows(first, last int) string {
	var joined []byte
	for row := first; row <= last; row++ {
		if row > first && len(b.text.Row(row-1)) == 0 { // A screenshot loses the space at which a line wraps.
			joined = append(joined, ' ')
		}
		joined = append(joined, b.text.Row(row)...)
	}
	return string(joined)
}

// offsetInJoinedRows returns where a row begins in the result of joinRows from the row first.
func (b *matchedBlock) offsetInJoinedRows(first, row int) int { return len(b.joinRows(first, row-1)) }

// timedRowAtOrAbove returns the nearest row with a time of day, searching upwards as far as a traceback reaches.
func (b *matchedBlock) timedRowAtOrAbove(row int) (int, bool) {
	for above := row; above >= max(row-maxTracebackRows, 0); above-- {
		if logline.HasTimeOfDay(b.text.Row(above)) {
			return above, true
		}
	}
	return 0, false
}

// rowsContaining returns the first two and the last two rows of the block that contain a word, other than one row.
func (b *matchedBlock) rowsContaining(word string, except int) (rows []int) {
	const rowsAtEachEnd = 2
	for from := 0; from < b.text.RowCount(); {
		rest := b.text.Raw(from, b.text.RowCount()-1)
		at := bytes.Index(rest, []byte(word))
		if at < 0 {
			break
		}
		row := b.text.RowAt(len(b.Text) - len(rest) + at)
		from = row + 1
		if row != except {
			rows = append(rows, row)
			if len(rows) > 2*rowsAtEachEnd {
				rows = slices.Delete(rows, rowsAtEachEnd, rowsAtEachEnd+1)
			}
		}
	}
	return rows
}

// A row is rare if its template occurs at most maxRareCount times in the rareWindowRows rows before an error.
const (
	rareWindowRows = 3000
	maxRareCount   = 3
	maxRareRows    = 8
)

// rareRowsBetween returns the last few rare rows that lie between two rows, at most one for each template.
func (b *matchedBlock) rareRowsBetween(after, before int) (rows []int) {
	counts := map[uint64]int{}
	for row := max(before-rareWindowRows, 0); row < before; row++ {
		counts[logline.TemplateHash(b.text.Row(row))]++
	}
	for row := before - 1; row > max(after, before-rareWindowRows, -1) && len(rows) < maxRareRows; row-- {
		template := logline.TemplateHash(b.text.Row(row))
		if count := counts[template]; count > 0 && count <= maxRareCount && !b.isUninformative(row) {
			rows = append(rows, row)
			counts[template] = 0
		}
	}
	slices.Reverse(rows)
	return rows
}

// isUninformative reports whether a row is nearly blank, a progress bar or part of a traceback.
func (b *matchedBlock) isUninformative(row int) bool {
	const minTextSize = 4
	text := b.text.Row(row)
	isProgressBar := bytes.HasSuffix(b.text.Raw(row, row), []byte("\r"))
	if isProgressBar || len(bytes.TrimSpace(text)) < minTextSize {
		return true
	}
	return logline.HasTracebackHeader(text) || b.isSourceCode(row)
}
