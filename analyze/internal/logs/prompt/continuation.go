package prompt

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/record"
)

// head is the line in which a value began. The lines that continue the value lack some of its prefix.
type head struct {
	clocks int
	// isPlain is set if it has no time and no level, as from print.
	isPlain bool
	// repeated is the prefix that vLLM writes again on each line of a message, or nil.
	repeated []byte
	// opening is the first few bytes of its message.
	opening []byte
}

func (f *finder) headOf(v field) head {
	const openingSize = 6
	before := f.text[f.line.Start:min(v.sign+1, f.line.Start+maxLook)]
	h := head{clocks: record.CountClocks(before)}
	h.isPlain = h.clocks == 0 && record.LevelOf(before) == record.Unstated
	// vLLM's prefix ends with a time and a source line, as in 09:00:00 [logger.py:49].
	source := bytes.Index(before, []byte(".py:"))
	size := bytes.Index(before[source+1:], []byte("] "))
	if source >= 0 && size >= 0 && size <= len("py:99999") {
		end := source + 1 + size + len("] ")
		start := max(bytes.LastIndexByte(before[:source], ':')-len("00:00"), 0)
		h.repeated, h.opening = before[start:end], before[end:min(end+openingSize, len(before))]
	}
	return h
}

// isContinuedBy reports whether a line is more of the head's message, and not a record of its own.
func (h head) isContinuedBy(line []byte) bool {
	line = line[:min(len(line), maxLook)]
	if h.repeated != nil {
		if _, message, found := bytes.Cut(line, h.repeated); found {
			return !bytes.HasPrefix(message, h.opening)
		}
	}
	if len(line) > 1 && (line[0] == '\t' || line[0] == ' ' && line[1] == ' ') {
		return true
	}
	return record.CountClocks(line) < max(h.clocks, 1) && !record.BeginsWithLevel(line)
}

// lineAfter returns the line that follows the one that ends at an offset.
func (f *finder) lineAfter(end int) (line Span, ok bool) {
	if end+1 >= len(f.text) {
		return Span{}, false
	}
	return Span{Start: end + 1, End: f.next('\n', end+1)}, true
}

// closerBelow returns the offset of the mark that closes a quote in a later line, or -1. The text between may hold
// anything, even the lines of another log. A logger that cuts long lines leaves a quote that never closes.
func (f *finder) closerBelow(v field, q quote) int {
	const maxRecords = 64 // Past so many lines with a prefix, the log has more likely gone on.
	if f.line.End < f.unclosedEnd {
		return -1
	}
	h, records, reached := f.headOf(v), 0, 0
	for line, ok := f.lineAfter(f.line.End); ok && records < maxRecords; line, ok = f.lineAfter(line.End) {
		text := f.text[:line.End]
		reached = line.Start
		if !h.isContinuedBy(text[line.Start:]) {
			records++
		}
		if q.count(text, line.Start)%2 == 0 {
			continue
		}
		closer := q.closerIn(text, line.Start)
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
	// crashWords are in what a process writes without its logger.
	crashWords = []string{
		record.TracebackHead, `", line `, "[rank", "CCL WARN", "CCL INFO", "Segmentation fault", "Killed",
		"(core dumped)", "terminate called", "Fatal Python error", "panic: ",
	}
	// clientOutput is what a program with no logger writes of its own results.
	clientOutput = regexp.MustCompile(`^(?:curl: |={5}|\w+ requests:|\{"(?:error|object)"|` +
		`(?i:(?:\S+ ){0,2}(?:error|failed|fatal|timed out)\b))`)
	// errorLine is how a runtime or a tool begins a complaint, perhaps behind the prefix of Docker Compose.
	errorLine = regexp.MustCompile(`^(?:\S+ +\| )?(?:(?:CUDA|HIP|NPU|NCCL|HCCL) (?:out of|error|function)|` +
		`(?:\S+ ){0,2}(?i:error|fatal) ?: )`)
	// errorClues spare most lines the patterns.
	errorClues  = []string{"rror", "RROR", "xception", "atal", "ATAL", " out of", " function"}
	troubleSign = regexp.MustCompile(`(?i)fail|error|exception|fatal|critical|shut|exit|sigquit|died|abort|" 5\d\d`)
)

// isOwnOutput reports whether a line with no prefix looks like the program's, and not like a prompt's.
func (h head) isOwnOutput(line []byte) bool {
	for _, word := range crashWords {
		if bytes.Contains(line, []byte(word)) {
			return true
		}
	}
	return h.isPlain && (clientOutput.Match(line) || errorText.Match(line))
}

// isErrorLine reports whether a line has the form of an exception or a complaint. Users paste such lines too.
func isErrorLine(line []byte) bool {
	hasClue := slices.ContainsFunc(errorClues, func(clue string) bool { return bytes.Contains(line, []byte(clue)) })
	return hasClue && (record.IsException(line) || errorLine.Match(line))
}

// hasRepeatedPrefix reports whether the logger has marked a line as part of the head's message.
func (h head) hasRepeatedPrefix(line []byte) bool {
	return h.repeated != nil && bytes.Contains(line[:min(len(line), maxLook)], h.repeated)
}

// doubtLines notes the lines below the current one, up to an offset, that nothing shows to be part of a value.
func (f *finder) doubtLines(v field, end int) {
	if end <= f.line.End {
		return
	}
	h := f.headOf(v)
	for line, ok := f.lineAfter(f.line.End); ok && line.Start < end; line, ok = f.lineAfter(line.End) {
		text := f.text[line.Start:line.End]
		isJSON := v.opener >= 0 && indentOf(text) > 0 && bytes.HasPrefix(text[indentOf(text):], []byte(`"`))
		if !isJSON && !h.hasRepeatedPrefix(text) {
			f.doubt(line)
		}
	}
}

func (f *finder) doubt(span Span) {
	isInOrder := len(f.doubtful) == 0 || f.doubtful[len(f.doubtful)-1].End <= span.Start
	if span.Start < span.End && isInOrder {
		f.doubtful = append(f.doubtful, span)
	}
}

// continuationEnd returns where a value ends that is still open at the end of its line: before the next record.
//
// A traceback there is either pasted into the prompt or the process's own. It is taken for the process's own
// unless the log goes on calmly after it, and the prompt leads up to it. A lone error line is taken for the
// process's own unless the log goes on calmly.
func (f *finder) continuationEnd(v field) int {
	if f.text[f.line.Start] == '{' && v.opener != f.line.End-1 && bytes.HasSuffix(f.text[:f.line.End], []byte("}")) {
		return f.line.End // It is a whole record in JSON.
	}
	end, beforeCrash, isLoneError := f.line.End, -1, false
	line, ok := f.lineAfter(end)
	if !ok {
		return end
	}
	h := f.headOf(v)
	for ; ok && h.isContinuedBy(f.text[line.Start:line.End]); line, ok = f.lineAfter(end) {
		text := f.text[line.Start:min(line.End, line.Start+maxLook)]
		if v.isQuoted && f.closesIndented(text) {
			return end
		}
		if beforeCrash < 0 && h.isOwnOutput(text) {
			beforeCrash = end
		}
		if beforeCrash < 0 && !h.hasRepeatedPrefix(text) && isErrorLine(text) {
			beforeCrash, isLoneError = end, true
		}
		if beforeCrash >= 0 && beforeCrash < f.crashEnd {
			return beforeCrash
		}
		end = line.End
	}
	if beforeCrash < 0 {
		return end
	}
	goesOnCalmly := ok && !troubleSign.Match(f.text[line.Start:min(line.End, line.Start+maxLook)])
	first := bytes.TrimSpace(f.text[f.line.Start:f.line.End])
	leadsUp := beforeCrash > f.line.End || bytes.HasSuffix(first, []byte(":")) || bytes.HasSuffix(first, []byte("?"))
	if goesOnCalmly && (leadsUp || isLoneError) {
		return end
	}
	f.crashEnd = end
	return beforeCrash
}

func indentOf(line []byte) int { return len(line) - len(bytes.TrimLeft(line, " \t")) }

// closesIndented reports whether a line ends a value of indented JSON that began in the current line.
func (f *finder) closesIndented(line []byte) bool {
	indent := indentOf(line)
	return indent < len(line) && isCloser(line[indent]) && indent <= indentOf(f.text[f.line.Start:f.line.End])
}

// isSourceCode reports whether the current line is code under a traceback's frame, such as run(prompt=prompt).
func (f *finder) isSourceCode(sign int) bool {
	const maxEcho = 12 // Python shows a call of several lines, with marks under each.
	line := f.text[f.line.Start:f.line.End]
	if len(line) > 2*maxLook || !bytes.Contains(f.text[f.line.Start:sign], []byte("    ")) {
		return false
	}
	end := f.line.Start - 1
	for rows := 0; rows < maxEcho && end > 0; rows++ {
		from := max(end-2*maxLook, 0)
		start := from + bytes.LastIndexByte(f.text[from:end], '\n') + 1
		if column := record.FrameColumn(f.text[start:end]); column >= 0 {
			return bytes.HasPrefix(line[min(column, len(line)):], []byte("  "))
		}
		end = start - 1
	}
	return false
}
