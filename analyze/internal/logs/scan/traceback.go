package scan

import (
	"bytes"

	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
	"github.com/kernelight/kernelight/trace"
)

const (
	// maxTracebackRows is more rows than the tracebacks of the engines have.
	maxTracebackRows = 300
	// maxRowsPerFrame is how many rows of source code and ^^^ marks Python prints under a frame.
	maxRowsPerFrame = 6
	// A frame begins within maxFrameColumn bytes of prefix, and is shorter than maxFrameSize. A longer row only
	// quotes a frame, as a JSON record does.
	maxFrameColumn, maxFrameSize = 200, 300
)

// isSourceCode reports whether a row is a traceback's frame, or the code that Python prints under one.
// Such code may hold the words of any error.
func (b *matchedBlock) isSourceCode(row int) bool {
	text := b.text.Row(row)
	column := logline.FrameColumn(text)
	isFrame := column >= 0 && column < maxFrameColumn && len(text)-column < maxFrameSize
	if isFrame && !logline.IsException(text) {
		return true
	}
	for frame := row - 1; frame >= max(row-maxRowsPerFrame, 0); frame-- {
		column := logline.FrameColumn(b.text.Row(frame))
		if column < 0 {
			continue
		}
		isIndented := func(row int) bool {
			text := b.text.Row(row)
			return bytes.HasPrefix(text[min(column, len(text)):], []byte("  "))
		}
		isUnderFrame := isIndented(row) && isIndented(frame+1) && (row == frame+1 || isIndented(row-1))
		return isUnderFrame || bytes.HasPrefix(bytes.TrimSpace(text), []byte("raise "))
	}
	return false
}

// tracebackHeaderRow returns the first row of the traceback that ends in a row.
func (b *matchedBlock) tracebackHeaderRow(row int) (int, bool) {
	sinceFrame := 0
	for above := row - 1; above >= max(row-maxTracebackRows, 0) && sinceFrame < maxRowsPerFrame; above-- {
		text := b.text.Row(above)
		sinceFrame++
		switch {
		case logline.HasTracebackHeader(text):
			return above, true
		case logline.FrameColumn(text) >= 0:
			sinceFrame = 0
		case logline.IsException(text) && !b.isSourceCode(above):
			return 0, false
		}
	}
	return 0, false
}

// exceptionRow returns the row of the exception that ends the traceback with a header, whatever its class is called.
func (b *matchedBlock) exceptionRow(header int) (int, bool) {
	const frameIndent = 2
	frameColumn := -1
	sinceFrame := 0
	for row := header + 1; row < min(header+maxTracebackRows, b.endRow) && sinceFrame < maxRowsPerFrame; row++ {
		text := b.text.Row(row)
		sinceFrame++
		if column := logline.FrameColumn(text); column >= 0 {
			frameColumn = column
			sinceFrame = 0
			continue
		}
		reachesColumn := frameColumn >= frameIndent && len(text) > frameColumn
		if reachesColumn && logline.BeginsWithClassName(text[frameColumn-frameIndent:]) {
			return row, true
		}
	}
	return 0, false
}

// tracebackRank returns the rank in the header of the traceback that ends in a row. SGLang names it only there.
// If the tracebacks of two ranks are interleaved, the rank is unknown.
func (b *matchedBlock) tracebackRank(row int) (rank trace.Optional) {
	const maxRowsBetweenFrames = 3 * maxRowsPerFrame // This reaches across the gap between chained tracebacks.
	sinceFrame := 0
	for above := row - 1; above >= max(row-maxTracebackRows, 0) && sinceFrame < maxRowsBetweenFrames; above-- {
		text := b.text.Row(above)
		sinceFrame++
		switch {
		case logline.HasTracebackHeader(text):
			headerRank := logline.ParseRank(string(text))
			if rank.Known() && headerRank != rank {
				return trace.Optional{}
			}
			rank = headerRank
			sinceFrame = 0
			if !rank.Known() && !b.isChainedTraceback(above) {
				return rank
			}
		case logline.FrameColumn(text) >= 0:
			sinceFrame = 0
		case rank.Known() && logline.IsException(text):
			return rank
		}
	}
	return rank
}

// isChainedTraceback reports whether the traceback with a header was raised while Python handled an earlier one.
func (b *matchedBlock) isChainedTraceback(header int) bool {
	const rowsAbove = 3 // Python puts a blank row on each side of its sentence.
	return header > 0 && bytes.Contains(b.text.Raw(max(header-rowsAbove, 0), header-1), []byte("above exception"))
}
