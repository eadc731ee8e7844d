package scan

import (
	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
	"github.com/kernelight/kernelight/analyze/internal/logs/sanitize"
	"github.com/kernelight/kernelight/trace"
)

// Line is a line that was copied out of a log.
type Line struct {
	Log *Summary
	// Number counts from 1.
	Number int64
	// Text is the line as it was before a terminal wrapped it. Its prompts are masked, but it may hold secrets,
	// so show only what Excerpt returns.
	Text string
	// HasOwnTimestamp is false if the line has no timestamp, or has only that of some line above it.
	HasOwnTimestamp bool

	// The next three fields are set only for errors and evidence.

	// LastProgress is the latest line before this one that shows work being done.
	LastProgress *Line
	// SameRequest holds other lines about the same request.
	SameRequest []*Line
	// RareBefore holds the unusual lines between LastProgress and this line.
	RareBefore []*Line

	// timedRow is the start of the row that gives the timestamp.
	timedRow string
	// start and end are the offsets in Text of the rows that matched, and focus is that of the phrase.
	start, end, focus int
	// tracebackRank is the rank in the header of the traceback that this line ends.
	tracebackRank trace.Optional
	timestamp     *logline.Timestamp // It is parsed on first use.
}

// Excerpt returns the line in a form that is safe to show, shortened if it is long.
func (l *Line) Excerpt() string { return sanitize.Excerpt(l.Text, l.start, l.end, l.focus) }

// Timestamp returns the line's timestamp, or else that of the nearest line above it.
func (l *Line) Timestamp() logline.Timestamp {
	if l.timestamp == nil {
		l.timestamp = new(logline.ParseTimestamp(l.timedRow))
	}
	return *l.timestamp
}

// Rank returns the rank that wrote the line, if its prefix, NCCL's earlier lines or its traceback give that.
func (l *Line) Rank() trace.Optional {
	if rank := logline.ParseRank(l.Text); rank.Known() {
		return rank
	}
	if member, ok := l.Log.ncclRanks[logline.ParseNCCLProcess(l.Text)]; ok {
		return trace.Some(int64(member.rank))
	}
	return l.tracebackRank
}

// lineRef refers to a line of the current block without copying it. Most such references are replaced by a later
// line, so a line is copied only if it is still referred to when its block has been summarized.
type lineRef struct {
	match phrase.Match
	isSet bool
	// line is nil until the reference is resolved.
	line *Line
}

func refTo(match phrase.Match) lineRef { return lineRef{match: match, isSet: true} }

// resolve returns the line that a reference stands for, copying it on first use. It returns nil if it was never set.
func (s *summarizer) resolve(ref *lineRef) *Line {
	if ref.isSet && ref.line == nil {
		ref.line = s.copyLine(ref.match)
	}
	return ref.line
}

// copyRow copies the line that holds a row of the current block.
func (s *summarizer) copyRow(row int) *Line {
	return s.copyLine(phrase.Match{FirstRow: row, LastRow: row})
}

// copyLine copies the line that holds a match out of the current block.
func (s *summarizer) copyLine(match phrase.Match) *Line {
	const maxTimedRowSize = 256 // A timestamp is looked for only near the start of a row.
	b := s.block
	first, last := b.wrappedRows(match)
	if first > 0 && b.text.IsFullRow(first-1) { // The name of a secret in this row may be at the end of that one.
		first--
	}
	line := &Line{Log: s.Summary, Number: s.Lines + b.linesBefore(match.FirstRow) + 1}
	line.Text = b.joinRows(first, last)
	line.start = b.offsetInJoinedRows(first, match.FirstRow)
	line.end = len(b.joinRows(first, match.LastRow))
	line.focus = line.start + b.text.OffsetInRow(match)
	if row, ok := b.timedRowAtOrAbove(match.FirstRow); ok {
		text := b.text.Row(row)
		line.timedRow = string(text[:min(len(text), maxTimedRowSize)])
		line.HasOwnTimestamp = row >= first
	}
	return line
}

// copyLineWithContext is copyLine for a line that may be the cause. It also finds the last progress before the line,
// the rank of its traceback, and the other lines about its request.
func (s *summarizer) copyLineWithContext(match phrase.Match) *Line {
	line := s.copyLine(match)
	line.LastProgress = s.resolve(&s.progress)
	first, _ := s.block.wrappedRows(match)
	hasPrefix := logline.ParseLevel(s.block.text.Row(first)) != logline.LevelNone ||
		logline.ParseNCCLProcess(line.Text) != ""
	if !hasPrefix && !line.Rank().Known() {
		line.tracebackRank = s.block.tracebackRank(first)
	}
	if request := logline.ParseRequestID(line.Text); request != "" {
		for _, row := range s.block.rowsContaining(request, match.FirstRow) {
			line.SameRequest = append(line.SameRequest, s.copyRow(row))
		}
	}
	return line
}

// addRareLines fills RareBefore of an error in a row, unless an earlier error since the last progress has those lines.
func (s *summarizer) addRareLines(line *Line, row int) {
	const maxSearches = 12 // Each search hashes thousands of rows, and only the first errors of a log are shown.
	if s.hasRareLines || s.rareLineSearches == maxSearches {
		return
	}
	s.hasRareLines = true
	s.rareLineSearches++
	for _, rare := range s.block.rareRowsBetween(s.progressRow, row) {
		line.RareBefore = append(line.RareBefore, s.copyRow(rare))
	}
}
