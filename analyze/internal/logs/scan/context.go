package scan

import (
	"bytes"
	"slices"
	"unicode/utf8"

	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
	"github.com/kernelight/kernelight/analyze/internal/logs/record"
	"github.com/kernelight/kernelight/trace"
)

// How far to look from a row, in rows.
const (
	maxWraps     = 8
	maxEcho      = 6
	maxTraceback = 300
)

// neighbour returns the nearest row on one side that is not blank, since a screenshot's text has blank lines between its own.
func (p *page) neighbour(row, step int) (int, bool) {
	for range 2 {
		row += step
		if row < 0 || row >= p.text.Len() {
			break
		}
		if len(p.text.Row(row)) > 0 {
			return row, true
		}
	}
	return 0, false
}

// statement returns the rows of the line that holds a hit, as it was before any wrapping.
func (p *page) statement(hit phrase.Hit) (first, last int) {
	first, last = hit.First, hit.Last
	for range maxWraps {
		previous, ok := p.neighbour(first, -1)
		if !ok || !p.wraps(previous, first) {
			break
		}
		first = previous
	}
	for range maxWraps {
		next, ok := p.neighbour(last, 1)
		if !ok || !p.wraps(last, next) {
			break
		}
		last = next
	}
	return first, last
}

// wraps reports whether a row goes on in the next. It must reach the screen's edge, which no row nearby passes.
func (p *page) wraps(row, next int) bool {
	const nearby = 6
	text := p.text.Row(row)
	if !record.Continues(text, p.text.Row(next)) {
		return false
	}
	edge := len(text) + len(text)/4
	for other := max(row-nearby, 0); other < min(row+nearby, p.text.Len()); other++ {
		if longer := p.text.Row(other); len(longer) > edge && utf8.RuneCount(longer) > edge {
			return false
		}
	}
	return true
}

// unwrapped joins rows, and also returns where one of them begins.
func (p *page) unwrapped(first, last, marked int) (text string, mark int) {
	var joined []byte
	for row := first; row <= last; row++ {
		if row == marked {
			mark = len(joined)
		}
		if row > first && len(p.text.Row(row-1)) == 0 { // the space at a wrap is lost in a screenshot
			joined = append(joined, ' ')
		}
		joined = append(joined, p.text.Row(row)...)
	}
	return string(joined), mark
}

// isSourceCode reports whether a row is a traceback's frame, or the code that is echoed under one.
func (p *page) isSourceCode(row int) bool {
	text := p.text.Row(row)
	if at := record.FrameColumn(text); at >= 0 && at < 200 && len(text)-at < 300 && !record.IsException(text) {
		return true
	}
	for above := row - 1; above >= max(row-maxEcho, 0); above-- {
		if column := record.FrameColumn(p.text.Row(above)); column >= 0 {
			indented := func(r int) bool {
				return bytes.HasPrefix(p.text.Row(r)[min(column, len(p.text.Row(r))):], []byte("  "))
			}
			return indented(row) && indented(above+1) && (row == above+1 || indented(row-1)) ||
				bytes.HasPrefix(bytes.TrimSpace(text), []byte("raise "))
		}
	}
	return false
}

// clockRow returns the nearest row with a time, from this one up.
func (p *page) clockRow(row int) (int, bool) {
	for above := row; above >= max(row-maxTraceback, 0); above-- {
		if record.HasClock(p.text.Row(above)) {
			return above, true
		}
	}
	return 0, false
}

// tracebackHead returns the first row of the traceback that a row ends.
func (p *page) tracebackHead(row int) (int, bool) {
	for above, sinceFrame := row-1, 0; above >= max(row-maxTraceback, 0) && sinceFrame < maxEcho; above-- {
		text := p.text.Row(above)
		sinceFrame++
		switch {
		case bytes.Contains(text, []byte(record.TracebackHead)):
			return above, true
		case record.FrameColumn(text) >= 0:
			sinceFrame = 0
		case record.IsException(text) && !p.isSourceCode(above):
			return 0, false
		}
	}
	return 0, false
}

// tracebackEnd returns the row of a traceback's exception, whatever that is named.
func (p *page) tracebackEnd(head int) (int, bool) {
	column := -1
	for row, sinceFrame := head+1, 0; row < min(head+maxTraceback, p.limit) && sinceFrame < maxEcho; row++ {
		text := p.text.Row(row)
		sinceFrame++
		if at := record.FrameColumn(text); at >= 0 {
			column, sinceFrame = at, 0
		} else if column >= 2 && len(text) > column && record.NamesAClass(text[column-2:]) {
			return row, true
		}
	}
	return 0, false
}

// tracebackRank returns the rank at the head of the traceback that a row ends. SGLang names it only there.
func (p *page) tracebackRank(row int) (rank trace.Optional) {
	sinceFrame := 0
	for above := row - 1; above >= max(row-maxTraceback, 0) && sinceFrame < 3*maxEcho; above-- {
		text := p.text.Row(above)
		sinceFrame++
		switch {
		case bytes.Contains(text, []byte(record.TracebackHead)):
			found := record.RankOf(string(text))
			if rank.Known() && found != rank {
				return trace.Optional{} // two tracebacks are interleaved
			}
			rank, sinceFrame = found, 0
			if !rank.Known() && !p.isChainedAt(above) {
				return rank
			}
		case record.FrameColumn(text) >= 0:
			sinceFrame = 0
		case rank.Known() && record.IsException(text):
			return rank
		}
	}
	return rank
}

func (p *page) isChainedAt(head int) bool {
	return head > 0 && bytes.Contains(p.text.Raw(max(head-3, 0), head-1), []byte("above exception"))
}

// rowsWith returns the first and last few rows, other than one, that hold a word.
func (p *page) rowsWith(word string, except int) (rows []int) {
	const atEachEnd = 2
	for from := 0; from < p.text.Len(); {
		rest := p.text.Raw(from, p.text.Len()-1)
		at := bytes.Index(rest, []byte(word))
		if at < 0 {
			break
		}
		row := p.text.RowAt(len(p.Text) - len(rest) + at)
		from = row + 1
		if row != except {
			rows = append(rows, row)
			if len(rows) > 2*atEachEnd {
				rows = slices.Delete(rows, atEachEnd, atEachEnd+1)
			}
		}
	}
	return rows
}

// rareRows returns the last few rows between two whose like is seldom seen nearby.
func (p *page) rareRows(after, before int) (rows []int) {
	const nearby, seldom, shown = 3000, 3, 8
	counts := map[uint64]int{}
	for row := max(before-nearby, 0); row < before; row++ {
		counts[record.Shape(p.text.Row(row))]++
	}
	for row := before - 1; row > max(after, before-nearby, -1) && len(rows) < shown; row-- {
		text := p.text.Row(row)
		shape := record.Shape(text)
		isNoise := len(bytes.TrimSpace(text)) < 4 || bytes.Contains(text, []byte(record.TracebackHead)) ||
			bytes.HasSuffix(p.text.Raw(row, row), []byte("\r"))
		if count := counts[shape]; count > 0 && count <= seldom && !isNoise && !p.isSourceCode(row) {
			rows, counts[shape] = append(rows, row), 0
		}
	}
	slices.Reverse(rows)
	return rows
}
