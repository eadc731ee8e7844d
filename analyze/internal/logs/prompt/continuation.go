package prompt

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
)

// messageStart describes the line in which a value began. The lines that continue the value lack some of its prefix,
// which is how they are told from new records.
type messageStart struct {
	timesOfDay int
	// isPlain is set if it has no time and no level, as from print.
	isPlain bool
	// repeatedPrefix is the prefix that vLLM writes again on each line of a message, or nil.
	repeatedPrefix []byte
	// opening is the first few bytes of its message.
	opening []byte
}

// messageStartOf describes the prefix of the current line, in which a field begins.
func (f *finder) messageStartOf(v field) messageStart {
	const openingSize = 6
	before := f.text[f.line.Start:min(v.separator+1, f.line.Start+maxLookSize)]
	first := messageStart{timesOfDay: logline.CountTimesOfDay(before)}
	first.isPlain = first.timesOfDay == 0 && logline.ParseLevel(before) == logline.LevelNone
	// vLLM's prefix ends with a time and a source line, as in 09:00:00 [logger.py:49].
	source := bytes.Index(before, []byte(".py:"))
	size := bytes.Index(before[source+1:], []byte("] "))
	if source >= 0 && size >= 0 && size <= len("py:99999") {
		end := source + 1 + size + len("] ")
		start := max(bytes.LastIndexByte(before[:source], ':')-len("00:00"), 0)
		first.repeatedPrefix = before[start:end]
		first.opening = before[end:min(end+openingSize, len(before))]
	}
	return first
}

// isContinuedBy reports whether a line is more of the same message, and not a new record.
func (first messageStart) isContinuedBy(line []byte) bool {
	line = line[:min(len(line), maxLookSize)]
	if first.repeatedPrefix != nil {
		if _, message, found := bytes.Cut(line, first.repeatedPrefix); found {
			return !bytes.HasPrefix(message, first.opening)
		}
	}
	if len(line) > 1 && (line[0] == '\t' || line[0] == ' ' && line[1] == ' ') {
		return true
	}
	return logline.CountTimesOfDay(line) < max(first.timesOfDay, 1) && !logline.BeginsWithLevel(line)
}

// lineAfter returns the line that follows the one that ends at an offset.
func (f *finder) lineAfter(end int) (line Span, ok bool) {
	if end+1 >= len(f.text) {
		return Span{}, false
	}
	return Span{Start: end + 1, End: f.nextByte('\n', end+1)}, true
}

// closingQuoteBelow returns the offset of the quote that closes a value in a later line, or -1. The text between may
// hold anything, even the lines of another log. A logger that truncates long lines leaves a quote that never closes.
func (f *finder) closingQuoteBelow(v field, q quoteStyle) int {
	const maxRecords = 64 // Past so many lines with a prefix, the log has more likely gone on.
	if f.line.End < f.unclosedEnd {
		return -1
	}
	first := f.messageStartOf(v)
	records, reached := 0, 0
	for line, ok := f.lineAfter(f.line.End); ok && records < maxRecords; line, ok = f.lineAfter(line.End) {
		text := f.text[:line.End]
		reached = line.Start
		if !first.isContinuedBy(text[line.Start:]) {
			records++
		}
		if q.count(text, line.Start)%2 == 0 {
			continue
		}
		closer := q.closingQuoteIn(text, line.Start)
		if closer >= 0 && (records == 0 || endsValue(text[closer+1:])) {
			return closer
		}
		if records > 0 {
			break
		}
	}
	f.unclosedEnd = reached
	return -1
}

var (
	// crashWords occur in what a crashing process writes without its logger.
	crashWords = []string{
		logline.TracebackHeader, `", line `, "[rank", "CCL WARN", "CCL INFO", "Segmentation fault", "Killed",
		"(core dumped)", "terminate called", "Fatal Python error", "panic: ",
	}
	// clientOutput is what a program with no logger writes of its own results.
	clientOutput = regexp.MustCompile(`^(?:curl: |={5}|\w+ requests:|\{"(?:error|object)"|` +
		`(?i:(?:\S+ ){0,2}(?:error|failed|fatal|timed out)\b))`)
	// errorLine is how a runtime or a tool begins a complaint, perhaps behind the prefix of Docker Compose.
	errorLine = regexp.MustCompile(`^(?:\S+ +\| )?(?:(?:CUDA|HIP|NPU|NCCL|HCCL) (?:out of|error|function)|` +
		`(?:\S+ ){0,2}(?i:error|fatal) ?: )`)
	// errorKeywords occur in every error line, so that other lines need not be tried against the patterns.
	errorKeywords = []string{"rror", "RROR", "xception", "atal", "ATAL", " out of", " function"}
	// troubleWords matches a record that suggests that the program did not go on normally.
	troubleWords = regexp.MustCompile(`(?i)fail|error|exception|fatal|critical|shut|exit|sigquit|died|abort|" 5\d\d`)
)

// isProgramOutput reports whether a line with no prefix looks like the program's own output, and not like part of a
// prompt.
func (first messageStart) isProgramOutput(line []byte) bool {
	for _, word := range crashWords {
		if bytes.Contains(line, []byte(word)) {
			return true
		}
	}
	return first.isPlain && (clientOutput.Match(line) || errorText.Match(line))
}

// isErrorLine reports whether a line has the form of an exception or of a tool's error message. Users paste such lines
// into prompts too.
func isErrorLine(line []byte) bool {
	isInLine := func(keyword string) bool { return bytes.Contains(line, []byte(keyword)) }
	hasKeyword := slices.ContainsFunc(errorKeywords, isInLine)
	return hasKeyword && (logline.IsException(line) || errorLine.Match(line))
}

// hasRepeatedPrefix reports whether the logger has marked a line as part of the same message.
func (first messageStart) hasRepeatedPrefix(line []byte) bool {
	return first.repeatedPrefix != nil && bytes.Contains(line[:min(len(line), maxLookSize)], first.repeatedPrefix)
}

// markLinesAmbiguous marks as ambiguous each line after the current one, up to an offset, unless its form shows that it
// is part of the field's value.
func (f *finder) markLinesAmbiguous(v field, end int) {
	if end <= f.line.End {
		return
	}
	first := f.messageStartOf(v)
	for line, ok := f.lineAfter(f.line.End); ok && line.Start < end; line, ok = f.lineAfter(line.End) {
		text := f.text[line.Start:line.End]
		isJSON := v.opener >= 0 && indentOf(text) > 0 && bytes.HasPrefix(text[indentOf(text):], []byte(`"`))
		if !isJSON && !first.hasRepeatedPrefix(text) {
			f.markAmbiguous(line)
		}
	}
}

// markAmbiguous records a masked span that the program itself may have written.
func (f *finder) markAmbiguous(span Span) {
	isInOrder := len(f.ambiguous) == 0 || f.ambiguous[len(f.ambiguous)-1].End <= span.Start
	if span.Start < span.End && isInOrder {
		f.ambiguous = append(f.ambiguous, span)
	}
}

// continuationEnd returns where a value ends that is still open at the end of its line: before the next record.
//
// A traceback there is either pasted into the prompt or the process's own. It is taken for the process's own
// unless the log goes on calmly after it, and the prompt leads up to it. A lone error line is taken for the
// process's own unless the log goes on calmly.
func (f *finder) continuationEnd(v field) int {
	isJSONRecord := f.text[f.line.Start] == '{' && bytes.HasSuffix(f.text[:f.line.End], []byte("}"))
	if isJSONRecord && v.opener != f.line.End-1 {
		return f.line.End
	}
	end := f.line.End
	beforeCrash := -1 // This becomes the end of the last line before one that may be the program's own.
	isLoneError := false
	line, ok := f.lineAfter(end)
	if !ok {
		return end
	}
	first := f.messageStartOf(v)
	for ; ok && first.isContinuedBy(f.text[line.Start:line.End]); line, ok = f.lineAfter(end) {
		text := f.text[line.Start:min(line.End, line.Start+maxLookSize)]
		if v.isQuoted && f.closesIndentedJSON(text) {
			return end
		}
		if beforeCrash < 0 && first.isProgramOutput(text) {
			beforeCrash = end
		}
		if beforeCrash < 0 && !first.hasRepeatedPrefix(text) && isErrorLine(text) {
			beforeCrash = end
			isLoneError = true
		}
		if beforeCrash >= 0 && beforeCrash < f.crashEnd {
			return beforeCrash
		}
		end = line.End
	}
	if beforeCrash < 0 {
		return end
	}
	continuesNormally := ok && !troubleWords.Match(f.text[line.Start:min(line.End, line.Start+maxLookSize)])
	firstLine := bytes.TrimSpace(f.text[f.line.Start:f.line.End])
	introducesTraceback := beforeCrash > f.line.End ||
		bytes.HasSuffix(firstLine, []byte(":")) || bytes.HasSuffix(firstLine, []byte("?"))
	if continuesNormally && (introducesTraceback || isLoneError) {
		return end
	}
	f.crashEnd = end
	return beforeCrash
}

// indentOf returns the number of spaces and tabs with which a line begins.
func indentOf(line []byte) int { return len(line) - len(bytes.TrimLeft(line, " \t")) }

// closesIndentedJSON reports whether a line ends a value of indented JSON that began in the current line.
func (f *finder) closesIndentedJSON(line []byte) bool {
	indent := indentOf(line)
	return indent < len(line) && isCloser(line[indent]) && indent <= indentOf(f.text[f.line.Start:f.line.End])
}

// isSourceCode reports whether the current line is code under a traceback's frame, such as run(prompt=prompt).
func (f *finder) isSourceCode(separator int) bool {
	const maxSourceLines = 12 // Python shows a call of several lines, with marks under each.
	line := f.text[f.line.Start:f.line.End]
	if len(line) > 2*maxLookSize || !bytes.Contains(f.text[f.line.Start:separator], []byte("    ")) {
		return false
	}
	end := f.line.Start - 1
	for rows := 0; rows < maxSourceLines && end > 0; rows++ {
		from := max(end-2*maxLookSize, 0)
		start := from + bytes.LastIndexByte(f.text[from:end], '\n') + 1
		if column := logline.FrameColumn(f.text[start:end]); column >= 0 {
			return bytes.HasPrefix(line[min(column, len(line)):], []byte("  "))
		}
		end = start - 1
	}
	return false
}
