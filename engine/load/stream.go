package load

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"time"
	"unsafe"

	"github.com/tidwall/gjson"
)

// maxEventSize bounds the memory that one event, or a body that is not events, can take.
const maxEventSize = 4 << 20

// failureName matches the names of events, and the finish reasons, that say that an answer broke off.
var failureName = regexp.MustCompile(`(?i)abort|error|cancel|time_?out|fail|exception|insufficient|overload`)

// streamReader reads one answer's server-sent events into a Result. It avoids encoding/json, which would fill
// a core at 50,000 chunks a second, and so add to the latencies that are measured.
type streamReader struct {
	result *Result
	// conn gives the times at which data arrived.
	conn net.Conn
	// maxText is how many bytes of the answer are kept.
	maxText int

	text, reasoning, toolCalls strings.Builder
	// data holds an event that has more lines to come, and stray the lines that belong to no event.
	data, stray []byte
	// finished is set at the finish_reason, and done at [DONE].
	finished, done bool
	inErrorEvent   bool
	// mayBeAnswer is set if the failure's text is not something that the server called an error.
	mayBeAnswer bool
	usage       usage

	// chunk describes the chunk that is being parsed.
	chunk    chunkContent
	template chunkTemplate
}

// chunkContent is what a chunk's first choice holds.
type chunkContent struct {
	// pieces counts the fields with text, and bytes is the size of the text and tool calls.
	pieces, bytes            int
	hasChoice, hasRole       bool
	hasEmptyText, endsAnswer bool
	hasUsage                 bool
}

// chunkTemplate is the previous chunk with its one piece of text cut out, and also its usage if that comes last.
// The next chunk most often differs in nothing else, and then needs almost no parsing.
type chunkTemplate struct {
	before, after []byte
	endsWithUsage bool
	// into is where the text of a matching chunk goes. It is nil if there is no template.
	into *strings.Builder
}

// match returns a chunk's text and usage, if the chunk differs from the template in nothing else.
func (t *chunkTemplate) match(chunk []byte) (piece, usage string, ok bool) {
	rest, begins := bytes.CutPrefix(chunk, t.before)
	end := bytes.IndexByte(rest, '"')
	if t.into == nil || !begins || end < 0 {
		return "", "", false
	}
	if bytes.IndexByte(rest[:end], '\\') >= 0 { // Text with an escape needs the full parser.
		return "", "", false
	}
	piece = unsafeString(rest[:end])
	rest, matches := bytes.CutPrefix(rest[end:], t.after)
	if !matches || !t.endsWithUsage {
		return piece, "", matches && len(rest) == 0
	}
	rest, closes := bytes.CutSuffix(rest, []byte("}"))
	return piece, unsafeString(rest), closes && bytes.HasPrefix(rest, []byte("{")) && gjson.ValidBytes(rest)
}

// cutUsage takes a chunk's usage out of the template, or gives the template up if that is not its last member.
func (t *chunkTemplate) cutUsage(usage string) {
	t.after, t.endsWithUsage = bytes.CutSuffix(t.after, []byte(usage+"}"))
	if !t.endsWithUsage {
		t.into = nil
	}
}

// read reads the stream to its end. It returns only the connection's errors; an error in the answer itself goes in the
// result.
func (s *streamReader) read(body io.Reader) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(make([]byte, 2048), maxEventSize)
	for s.wantsMore() && lines.Scan() {
		s.readLine(bytes.Trim(lines.Bytes(), " \x00"))
	}
	if s.done { // Any other end comes with no data, and so with no time of arrival.
		s.result.Ended = s.elapsed()
	}
	s.result.text = s.text.String()
	if s.result.text == "" { // The model may have run out of tokens while reasoning.
		s.result.text = s.reasoning.String()
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		s.fail(failedStream, fmt.Sprintf("a line is over the limit of %d MiB", maxEventSize>>20))
	}
	if lines.Err() == nil { // Otherwise the last line may be cut short, and the connection's error says why.
		s.endEvent()
	}
	if !s.done && s.result.FirstToken == 0 {
		s.readUnstreamedAnswer()
	}
	switch {
	case len(s.stray) > 0:
		s.failOnUnreadable(string(s.stray))
	case !s.done && lines.Err() != nil:
		return lines.Err()
	case s.finished:
	case s.done && s.result.FirstToken == 0:
		s.fail(failedTruncated, "the stream ended with no answer in it")
	default:
		s.fail(failedTruncated, "the stream ended with no finish_reason")
	}
	return nil
}

// wantsMore reports whether to read another line: the stream has not ended, failed or grown too large.
func (s *streamReader) wantsMore() bool {
	return !s.done && s.result.Failure == nil && len(s.stray)+len(s.data) < maxEventSize
}

// readUnstreamedAnswer takes the stray lines as the whole answer, if they are the JSON of one.
// A server that ignores "stream" sends that.
func (s *streamReader) readUnstreamedAnswer() {
	body := unsafeString(s.stray)
	if !gjson.Valid(body) || !gjson.Get(body, "choices").IsArray() {
		return
	}
	s.readChunk(body)
	s.stray = nil
	s.done = true
	s.result.text = s.text.String()
	s.result.unstreamed = true
}

// elapsed returns the time from the request until the present line arrived. It is never 0, and never goes backwards.
func (s *streamReader) elapsed() time.Duration {
	return max(arrivalTime(s.conn).Sub(s.result.Due), s.result.LastToken, 1)
}

// fail records a failure, unless the result already has one.
func (s *streamReader) fail(kind, text string) {
	if s.result.Failure == nil {
		s.result.Failure = &Failure{Kind: kind, Text: strings.Clone(text)}
	}
}

// failOnUnreadable records a failure for text that is not a chunk: an error in plain words, or an answer in another
// format.
func (s *streamReader) failOnUnreadable(text string) {
	if s.result.Failure != nil {
		return
	}
	s.mayBeAnswer = !isJSON(text)
	if isJSON(text) && strings.Contains(text, `"choices"`) {
		text = "a chunk is not valid JSON"
	}
	s.fail(failedStream, text)
}

// unsafeString returns the bytes as a string without copying them. It is valid only until the next line is read.
func unsafeString(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

// readLine handles one line of the server-sent events.
func (s *streamReader) readLine(line []byte) {
	field, value, hasColon := bytes.Cut(line, []byte(":"))
	switch name := unsafeString(field); {
	case len(line) == 0:
		s.endEvent()
	case hasColon && name == "event":
		s.inErrorEvent = failureName.Match(value)
	case hasColon && name == "data" && s.inErrorEvent:
		s.data = append(append(s.data, bytes.TrimSpace(value)...), '\n')
	case hasColon && name == "error": // Only llama.cpp sends this.
		s.fail(failedStream, unsafeString(value))
	case hasColon && name == "data":
		s.readData(bytes.TrimSpace(value))
	case hasColon && (name == "" || name == "id" || name == "retry"):
	default:
		s.stray = append(append(s.stray, line...), '\n')
	}
}

// readData handles the value of a "data:" line. If that is not yet whole JSON, it is kept for the next line.
func (s *streamReader) readData(value []byte) {
	if len(s.data) > 0 {
		s.data = append(append(s.data, '\n'), value...)
		value = s.data
	}
	piece, usage, matchesTemplate := s.template.match(value)
	switch text := unsafeString(value); {
	case matchesTemplate && len(s.data) == 0:
		s.appendText(s.template.into, piece)
		s.chunk.bytes = len(piece)
		if usage != "" {
			s.usage.update(gjson.Parse(usage))
		}
		s.timeChunk()
	case text == "[DONE]":
		s.done = true
	case gjson.Valid(text):
		s.readChunk(text)
		s.data = s.data[:0]
	case len(s.data) == 0:
		s.data = append(s.data, value...)
	}
}

// endEvent handles the end of an event. It fails the request if that was an error event, or its data never became whole
// JSON.
func (s *streamReader) endEvent() {
	switch {
	case s.inErrorEvent:
		s.fail(failedStream, cmp.Or(strings.TrimSpace(unsafeString(s.data)), "an error event with no data"))
	case len(s.data) > 0:
		s.failOnUnreadable(string(s.data))
	}
}

// readChunk parses one chunk of valid JSON in full: its choice, id, usage and error.
func (s *streamReader) readChunk(text string) {
	chunk := gjson.Parse(text)
	s.chunk = chunkContent{}
	s.template.into = nil
	if !chunk.IsObject() {
		s.failOnUnreadable(text)
		return
	}
	var usage string
	chunk.ForEach(func(key, value gjson.Result) bool {
		switch name := key.Str; {
		case value.Type == gjson.Null:
		case name == "choices":
			choice := value.Get("0")
			s.chunk.hasChoice = choice.Exists()
			s.readChoice(choice, text)
		case name == "id" && s.result.ID == "":
			const maxIDLength = 100
			s.result.ID = strings.Clone(value.Str[:min(len(value.Str), maxIDLength)])
		case name == "usage":
			s.chunk.hasUsage = true
			usage = value.Raw
			s.usage.update(value)
		case name == "timings": // Only llama.cpp sends this.
			if cached := value.Get("cache_n"); cached.Num >= 0 {
				s.usage.cached.set(cached)
			}
			setCount(&s.result.acceptedDrafts, value.Get("draft_n_accepted"))
		case name == "error" && value.Type != gjson.False && value.Raw != `""`,
			(name == "object" || name == "type") && value.Str == "error":
			s.fail(failedStream, text)
		}
		return true
	})
	if s.chunk.endsAnswer { // A chunk that matches the template must hold nothing but text and usage.
		s.template.into = nil
	}
	if s.chunk.hasUsage && s.template.into != nil {
		s.template.cutUsage(usage)
	}
	if s.chunk.hasChoice {
		s.timeChunk()
	}
}

// readChoice takes the text, tool calls and finish_reason from a choice, or from its delta or message. chunk is the
// whole JSON that holds the choice.
func (s *streamReader) readChoice(choice gjson.Result, chunk string) {
	choice.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "delta", "message":
			s.readChoice(value, chunk)
		case "text", "content", "refusal":
			s.readText(&s.text, value, chunk)
		case "reasoning", "reasoning_content":
			s.readText(&s.reasoning, value, chunk)
		case "tool_calls":
			for _, call := range value.Array() {
				arguments := call.Get("function.arguments").Str
				s.appendText(&s.toolCalls, arguments)
				s.chunk.bytes += max(len(call.Get("function.name").Str)+len(arguments), 1)
			}
		case "role":
			s.chunk.hasRole = value.Str != ""
		case "finish_reason":
			s.chunk.endsAnswer = value.Str != "" && value.Str != "null"
			if s.chunk.endsAnswer && failureName.MatchString(value.Str) {
				s.fail(failedStream, "the finish_reason is "+value.Str)
			}
		}
		return true
	})
}

// readText appends a field's text to the answer. If that is the chunk's only text so far, it makes the chunk the
// template for the next.
func (s *streamReader) readText(into *strings.Builder, value gjson.Result, chunk string) {
	if value.Str == "" {
		s.chunk.hasEmptyText = s.chunk.hasEmptyText || value.Type == gjson.String
		return
	}
	s.appendText(into, value.Str)
	s.template.into = nil
	s.chunk.pieces++
	s.chunk.bytes += len(value.Str)
	if s.chunk.pieces == 1 && value.Index < len(chunk) && strings.HasPrefix(chunk[value.Index:], value.Raw) {
		// These are the offsets of the quotes around the text.
		opening, closing := value.Index, value.Index+len(value.Raw)-1
		s.template = chunkTemplate{
			before: append(s.template.before[:0], chunk[:opening+1]...),
			after:  append(s.template.after[:0], chunk[closing:]...),
			into:   into,
		}
	}
}

// timeChunk times the chunk that was just read. A special token has no text, and neither has part of a character, so
// once the answer has begun, every chunk up to its finish_reason is timed.
func (s *streamReader) timeChunk() {
	chunk, result := s.chunk, s.result
	if chunk.bytes > 0 && !chunk.hasUsage { // An earlier count was of part of the answer.
		s.usage.output = reportedCount{}
		s.usage.total = reportedCount{}
	}
	switch {
	case chunk.bytes > 0, result.FirstToken > 0 && !s.finished:
		result.LastToken = s.elapsed()
		result.FirstToken = cmp.Or(result.FirstToken, result.LastToken)
		result.timing.add(result.LastToken, chunk.bytes, chunk.endsAnswer, int64(s.usage.output.value))
	case !s.finished && chunk.hasEmptyText && !chunk.hasRole: // Servers send the role before any token exists.
		result.timing.emptyBefore++
	}
	s.finished = s.finished || chunk.endsAnswer
}

// appendText appends a piece of the answer, unless maxText bytes have been kept already.
func (s *streamReader) appendText(into *strings.Builder, piece string) {
	if into.Len() < s.maxText {
		into.WriteString(piece)
	}
}

// setCount sets a count from a JSON value, if that is a number in the range of token counts.
func setCount(count *Count, value gjson.Result) {
	if value.Type == gjson.Number && value.Num >= 0 && value.Num < maxCount {
		*count = Count{value.Int(), true}
	}
}
