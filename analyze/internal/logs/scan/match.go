package scan

import (
	"bytes"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/block"
	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
	"github.com/kernelight/kernelight/analyze/internal/logs/prompt"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
)

// event is a line that matches a sign. With RolePossibleError, it is an error that no rule knows.
type event struct {
	sign  *rules.Sign
	match phrase.Match
	// isOnlyWarning is set for evidence that is harmless if progress follows it.
	isOnlyWarning bool
	// isException is set for an exception or a fatal error, as opposed to a line that is only logged as an error.
	isException bool
	stats       logline.Stats
}

// rowFlags records what the signs that matched a row say about it.
type rowFlags uint8

const (
	// rowIgnored marks a harmless line, or one that echoes users' text.
	rowIgnored rowFlags = 1 << iota
	// rowHasEvidence marks a line that a rule knows.
	rowHasEvidence
	// rowRetries marks a line in which the program says that it goes on.
	rowRetries
	// rowErrorHandled marks a line that must not give an unknown error, or not a second one.
	rowErrorHandled
	// rowExcusesTraceback marks a harmless line whose traceback, below it, is harmless too.
	rowExcusesTraceback
	// rowShutdown marks a deliberate stop, such as KeyboardInterrupt.
	rowShutdown
)

// matchedBlock is a block of a log with the events that were found in it.
type matchedBlock struct {
	block.Block
	text phrase.Text
	// The block's body is the rows [firstRow, endRow).
	firstRow, endRow int
	matches          []phrase.Match
	flags            []rowFlags
	events           []event
	// lastMatchRow holds, for each sign, the row in which it last matched plus one, or 0 if it has not.
	lastMatchRow      []int32
	damagedStatsLines int
	// done is closed when the block has been matched.
	done chan struct{}

	// ambiguous is for matching Block.Ambiguous. It is kept so that its memory is reused.
	ambiguous *matchedBlock
	// maskedErrorLine is Summary.MaskedErrorLine, counted from the start of the body.
	maskedErrorLine int64
}

// match fills b.events with the lines of the body that match a sign.
func (b *matchedBlock) match(ruleSet *rules.Set) {
	b.text.Reset(b.Text)
	b.firstRow = b.text.SplitUpTo(b.Start)
	b.endRow = b.text.SplitUpTo(b.End)
	b.flags = resizeAndClear(b.flags, b.text.SplitUpTo(len(b.Text)))
	b.lastMatchRow = resizeAndClear(b.lastMatchRow, len(ruleSet.Signs))
	b.events = b.events[:0]
	b.damagedStatsLines = 0
	b.matches = ruleSet.Phrases.Find(&b.text, b.firstRow, b.endRow, b.matches[:0])
	for _, match := range b.matches {
		matchers := ruleSet.Matchers[match.Phrase]
		for i := range matchers {
			if matcher := &matchers[i]; !b.isRepeat(matcher.Sign, match) && b.signMatches(matcher, match) {
				b.lastMatchRow[matcher.Index] = int32(match.FirstRow) + 1
				b.addMatch(matcher.Sign, match)
			}
		}
	}
	kept := b.events[:0]
	for i := range b.events {
		if b.classify(&b.events[i]) {
			kept = append(kept, b.events[i])
		}
	}
	b.events = kept
}

// resizeAndClear returns a slice of zero values that reuses the memory of the old one.
func resizeAndClear[T any](old []T, size int) []T {
	resized := slices.Grow(old[:0], size)[:size]
	clear(resized)
	return resized
}

// linesBefore returns how many lines of the body end before a row.
func (b *matchedBlock) linesBefore(row int) int64 {
	return int64(b.text.LinesBefore(row) - b.text.LinesBefore(b.firstRow))
}

// isRepeat reports whether a sign has already matched in this row. A sign that only says who wrote the log is
// a repeat anywhere in the block.
func (b *matchedBlock) isRepeat(sign *rules.Sign, match phrase.Match) bool {
	last := int(b.lastMatchRow[sign.Index])
	return last == match.FirstRow+1 || last != 0 && sign.IdentifiesWriter()
}

// signMatches reports whether the line in which a phrase was found meets all the conditions of its sign.
func (b *matchedBlock) signMatches(matcher *rules.Matcher, match phrase.Match) bool {
	if matcher.Role != rules.RoleEvidence { // These are most lines of a log, and unwrapping them would be slow.
		return !matcher.HasConditions() || matcher.Matches(&b.text, match, match.FirstRow, match.LastRow)
	}
	if b.flags[match.FirstRow]&rowIgnored != 0 {
		return false
	}
	first, last := b.wrappedRows(match)
	if !matcher.Matches(&b.text, match, first, last) {
		return false
	}
	row := b.text.Row(match.FirstRow)
	if prompt.IsInUnlabelled(row, b.text.OffsetInRow(match)) {
		return false
	}
	pattern := matcher.Regexp
	if pattern == nil {
		return true
	}
	text := b.joinRows(first, last)
	return pattern.MatchString(text) || first < last && pattern.Match(row) || pattern.MatchString(logline.Repair(text))
}

// addMatch sets the row flags for a sign that matched, and adds an event unless the flags are all that the sign gives.
func (b *matchedBlock) addMatch(sign *rules.Sign, match phrase.Match) {
	isHarmless := sign.Role == rules.RoleEvidence && sign.Rule.Kind == rules.Harmless
	switch {
	case sign.Role == rules.RoleEcho || isHarmless:
		b.flagWholeLine(match, rowIgnored)
		if sign.Name == "with-traceback" {
			b.flags[match.LastRow] |= rowExcusesTraceback
		}
		return
	case sign.Role == rules.RoleRetry:
		b.flags[match.FirstRow] |= rowRetries
		return
	case sign.Role == rules.RoleBoilerplate:
		b.flags[match.FirstRow] |= rowErrorHandled
		return
	case sign.Role == rules.RoleEvidence:
		b.flagWholeLine(match, rowHasEvidence)
	case sign.Role == rules.RoleShutdown:
		b.flags[match.FirstRow] |= rowShutdown
	}
	b.events = append(b.events, event{sign: sign, match: match})
}

// flagWholeLine sets a flag on every row of the line that holds a match, however long or wrapped that is.
func (b *matchedBlock) flagWholeLine(match phrase.Match, flag rowFlags) {
	if b.flags[match.FirstRow]&flag != 0 {
		return
	}
	first, last := b.wrappedRows(match)
	for last+1 < b.text.RowCount() && b.text.IsFullRow(last) && b.text.LinesBefore(last+1) == b.text.LinesBefore(last) {
		last++
	}
	for row := first; row <= last; row++ {
		b.flags[row] |= flag
	}
}

// classify fills in an event's remaining fields, now that all the flags of its row are known.
// It reports whether the event is to be kept.
func (b *matchedBlock) classify(e *event) (keep bool) {
	row := e.match.FirstRow
	flags := b.flags[row]
	isIgnored := flags&rowIgnored != 0
	switch e.sign.Role {
	case rules.RoleStats:
		return b.parseStats(e)
	case rules.RoleEvidence:
		if isIgnored || b.isSourceCode(row) {
			return false
		}
		e.isOnlyWarning = e.sign.Transient || !e.sign.CountsAsWarning && b.isOnlyWarning(e)
		return true
	case rules.RolePossibleError:
		if flags&(rowIgnored|rowHasEvidence|rowRetries|rowErrorHandled) != 0 || !b.classifyError(e) {
			return false
		}
		b.flags[row] |= rowErrorHandled
		return true
	case rules.RoleTraceback:
		return !isIgnored && logline.ParseLevel(b.text.Row(row)) != logline.LevelBelowError &&
			!b.isExcusedTraceback(row)
	}
	return !isIgnored || e.sign.Role == rules.RoleProgram || e.sign.Role == rules.RoleFact
}

// parseStats fills e.stats, and reports whether the line has statistics. If a figure is missing, the line may be
// damaged, and it tries the slow parser.
func (b *matchedBlock) parseStats(e *event) (ok bool) {
	const maxDamagedLines = 300 // This bounds the time for a block in a format that always lacks a figure.
	e.stats, ok = logline.ParseStats(b.text.Row(e.match.FirstRow))
	if ok && e.stats.IsComplete() || b.damagedStatsLines == maxDamagedLines {
		return ok
	}
	b.damagedStatsLines++
	stats, isRepaired := logline.ParseDamagedStats(b.joinRows(b.wrappedRows(e.match)))
	if isRepaired && (!ok || stats.IsComplete()) {
		e.stats = stats
		return true
	}
	return ok
}

// isOnlyWarning reports whether the program may well go on after a line of evidence: the line announces a retry,
// ends a harmless traceback, or is logged below the level of an error.
func (b *matchedBlock) isOnlyWarning(e *event) bool {
	rule := e.sign.Rule
	if !rule.Fatal && !rule.Transient && rule.Kind != rules.Symptom {
		return false
	}
	first, last := b.wrappedRows(e.match)
	if slices.ContainsFunc(b.flags[first:last+1], func(flags rowFlags) bool { return flags&rowRetries != 0 }) {
		return true
	}
	if header, ok := b.tracebackHeaderRow(first); ok && b.isExcusedTraceback(header) {
		return true
	}
	return (rule.Fatal || rule.Transient) && logline.ParseLevel(b.text.Row(first)) == logline.LevelBelowError
}

// classifyError reports whether a line with a word such as "error" is really an error, and sets e.isException.
func (b *matchedBlock) classifyError(e *event) (isError bool) {
	row := e.match.FirstRow
	text := b.text.Row(row)
	level := logline.ParseLevel(text)
	if level == logline.LevelBelowError {
		return false
	}
	e.isException = level == logline.LevelFatal || e.sign.Name == "crash" || showsException(text)
	if !e.isException && level != logline.LevelError && !isToolError(text) {
		return false
	}
	first, _ := b.wrappedRows(e.match)
	if first < row && logline.ParseLevel(b.text.Row(first)) == logline.LevelBelowError {
		return false
	}
	if b.isSourceCode(row) || logline.HasTracebackHeader(text) {
		return false
	}
	if header, ok := b.tracebackHeaderRow(row); e.isException && ok {
		return !b.isExcusedTraceback(header)
	}
	return true
}

// showsException reports whether a row gives an exception: with a usual name, with any class name that includes its
// module, or inside a JSON record.
func showsException(text []byte) bool {
	if logline.IsException(text) || logline.IsExceptionInJSON(text) {
		return true
	}
	return logline.BeginsWithClassName(text) && bytes.ContainsRune(bytes.Fields(text)[0], '.')
}

// isExcusedTraceback reports whether the traceback that begins in a row only gives the details of a line that is
// harmless, or that says that the program goes on.
func (b *matchedBlock) isExcusedTraceback(header int) bool {
	if header == 0 {
		return false
	}
	flags := b.flags[header-1]
	if flags&rowHasEvidence != 0 {
		return false
	}
	if flags&rowExcusesTraceback != 0 {
		return true
	}
	above := b.text.Row(header - 1)
	return flags&rowRetries != 0 && logline.ParseLevel(above) == logline.LevelBelowError &&
		logline.MentionsFailure(above)
}

// isToolError reports whether a row is an error in the style of a command-line tool, which names no level.
func isToolError(text []byte) bool {
	const maxPrefixSize = 60 // The name of the tool or of a file may come first.
	prefix := text[:min(len(text), maxPrefixSize)]
	for _, start := range []string{"Error", "error:", "fatal:"} {
		if bytes.HasPrefix(prefix, []byte(start)) {
			return true
		}
	}
	return bytes.Contains(prefix, []byte(": error: ")) || isErrorReply(prefix)
}

// isErrorReply reports whether a text begins as a server's error reply in JSON does, as curl prints it.
func isErrorReply(text []byte) bool {
	if value, found := bytes.CutPrefix(text, []byte(`{"error":`)); found {
		return !bytes.HasPrefix(bytes.TrimSpace(value), []byte("null"))
	}
	return bytes.HasPrefix(text, []byte(`{"object":"error"`))
}

// findMaskedError sets b.maskedErrorLine to the first line that was masked as part of a prompt, but that would be
// a failure if the program had written it.
func (b *matchedBlock) findMaskedError(ruleSet *rules.Set) {
	b.maskedErrorLine = 0
	if len(b.Ambiguous) == 0 {
		return
	}
	if b.ambiguous == nil {
		b.ambiguous = new(matchedBlock)
	}
	b.ambiguous.Block = block.Block{Text: b.Ambiguous, End: len(b.Ambiguous)}
	b.ambiguous.match(ruleSet)
	for _, e := range b.ambiguous.events {
		isKnownFailure := e.sign.Role == rules.RoleEvidence && e.sign.Rule.Kind != rules.RedHerring
		if isKnownFailure || e.sign.Role == rules.RolePossibleError || e.sign.Role == rules.RoleTraceback {
			b.maskedErrorLine = b.ambiguous.linesBefore(e.match.FirstRow) + 1
			return
		}
	}
}
