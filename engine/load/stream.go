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

const maxEventSize = 4 << 20

// failureName matches the names of events, and the finish reasons, that say that an answer broke off.
var failureName = regexp.MustCompile(`(?i)abort|error|cancel|time_?out|fail|exception|insufficient|overload`)

// streamReader reads one answer's server-sent events. encoding/json would fill a core
// at 50,000 chunks a second, and so add to the times that are measured.
type streamReader struct {
	result *Result
	conn   net.Conn // for its times of arrival
	// maxText is how much of the answer is kept.
	maxText int

	text, reasoning strings.Builder
	toolCalls       strings.Builder
	data            []byte // of an event that has more lines to come
	stray           []byte // lines that are no event
	finished, done  bool
	inErrorEvent    bool
	// mayBeAnswer is set if the failure's text is nothing that the server called an error.
	mayBeAnswer bool
	usage       usage

	chunk    chunkContent // of the one being parsed
	template chunkTemplate
}

// chunkContent is what a chunk's first choice holds.
type chunkContent struct {
	pieces                   int // of text
	bytes                    int // of text and tool calls
	hasChoice, hasRole       bool
	hasEmptyText, endsAnswer bool
	hasUsage                 bool
}

// chunkTemplate is a chunk with its one piece of text cut out, and its usage if that comes last. The next one
// most often differs in nothing else, and then needs little parsing.
type chunkTemplate struct {
	before, after []byte
	endsWithUsage bool
	into          *strings.Builder // nil if there is no template
}

func (t *chunkTemplate) match(chunk []byte) (piece, usage string, ok bool) {
	rest, begins := bytes.CutPrefix(chunk, t.before)
	end := bytes.IndexByte(rest, '"')
	if t.into == nil || !begins || end < 0 || bytes.IndexByte(rest[:end], '\\') >= 0 {
		return "", "", false
	}
	piece = unsafeString(rest[:end])
	rest, goesOn := bytes.CutPrefix(rest[end:], t.after)
	if !goesOn || !t.endsWithUsage {
		return piece, "", goesOn && len(rest) == 0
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

// read returns only the connection's errors; the answer's own go in the result.
func (s *streamReader) read(body io.Reader) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(make([]byte, 2048), maxEventSize)
	for !s.done && s.result.Failure == nil && len(s.stray)+len(s.data) < maxEventSize && lines.Scan() {
		s.readLine(bytes.Trim(lines.Bytes(), " \x00"))
	}
	if s.done { // any other end has no data to tell its time
		s.result.Ended = s.elapsed()
	}
	s.result.text = s.text.String()
	if s.result.text == "" { // it ran out of tokens while thinking
		s.result.text = s.reasoning.String()
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		s.fail("stream", fmt.Sprintf("a line is over the limit of %d MiB", maxEventSize>>20))
	}
	if lines.Err() == nil { // Otherwise the last line may be cut short, and the connection's error says why.
		s.endEvent()
	}
	if whole := unsafeString(
		s.stray,
	); !s.done && s.result.FirstToken == 0 && gjson.Valid(whole) &&
		gjson.Get(whole, "choices").IsArray() {
		s.readChunk(whole) // from a server that does not stream
		s.stray, s.done, s.result.text, s.result.unstreamed = nil, true, s.text.String(), true
	}
	switch {
	case len(s.stray) > 0:
		s.failOnUnreadable(string(s.stray))
	case !s.done && lines.Err() != nil:
		return lines.Err()
	case s.finished:
	case s.done && s.result.FirstToken == 0:
		s.fail("truncated", "the stream ended with no answer in it")
	default:
		s.fail("truncated", "the stream ended with no finish_reason")
	}
	return nil
}

// elapsed is the time until the line that is being read came.
func (s *streamReader) elapsed() time.Duration {
	return max(arrivalTime(s.conn).Sub(s.result.Due), s.result.LastToken, 1)
}

func (s *streamReader) fail(kind, text string) {
	if s.result.Failure == nil {
		s.result.Failure = &Failure{Kind: kind, Text: strings.Clone(text)}
	}
}

// failOnUnreadable is for text that is no chunk: an error in plain words, or an answer in another format.
func (s *streamReader) failOnUnreadable(text string) {
	if s.result.Failure != nil {
		return
	}
	s.mayBeAnswer = !isJSON(text)
	if isJSON(text) && strings.Contains(text, `"choices"`) {
		text = "a chunk is not valid JSON"
	}
	s.fail("stream", text)
}

// unsafeString is valid only until the next line is read.
func unsafeString(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

func (s *streamReader) readLine(line []byte) {
	field, value, hasColon := bytes.Cut(line, []byte(":"))
	switch name := unsafeString(field); {
	case len(line) == 0:
		s.endEvent()
	case hasColon && name == "event":
		s.inErrorEvent = failureName.Match(value)
	case hasColon && name == "data" && s.inErrorEvent:
		s.data = append(append(s.data, bytes.TrimSpace(value)...), '\n')
	case hasColon && name == "error": // llama.cpp's
		s.fail("stream", unsafeString(value))
	case hasColon && name == "data":
		value = bytes.TrimSpace(value)
		if len(s.data) > 0 {
			s.data = append(append(s.data, '\n'), value...)
			value = s.data
		}
		piece, usage, isLikeLast := s.template.match(value)
		switch text := unsafeString(value); {
		case isLikeLast && len(s.data) == 0:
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
	case hasColon && (name == "" || name == "id" || name == "retry"):
	default:
		s.stray = append(append(s.stray, line...), '\n')
	}
}

func (s *streamReader) endEvent() {
	switch {
	case s.inErrorEvent:
		s.fail("stream", cmp.Or(strings.TrimSpace(unsafeString(s.data)), "an error event with no data"))
	case len(s.data) > 0:
		s.failOnUnreadable(string(s.data))
	}
}

func (s *streamReader) readChunk(text string) {
	chunk := gjson.Parse(text)
	s.chunk, s.template.into = chunkContent{}, nil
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
			s.result.ID = strings.Clone(value.Str[:min(len(value.Str), 100)])
		case name == "usage":
			s.chunk.hasUsage = true
			usage = value.Raw
			s.usage.update(value)
		case name == "timings": // llama.cpp's
			if cached := value.Get("cache_n"); cached.Num >= 0 {
				s.usage.cached.set(cached)
			}
			setCount(&s.result.acceptedDrafts, value.Get("draft_n_accepted"))
		case name == "error" && value.Type != gjson.False && value.Raw != `""`,
			(name == "object" || name == "type") && value.Str == "error":
			s.fail("stream", text)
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
				s.fail("stream", "the finish_reason is "+value.Str)
			}
		}
		return true
	})
}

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
		opening, closing := value.Index, value.Index+len(value.Raw)-1
		s.template = chunkTemplate{
			append(s.template.before[:0], chunk[:opening+1]...),
			append(s.template.after[:0], chunk[closing:]...),
			false,
			into,
		}
	}
}

// timeChunk times the chunk that was just read. A special token has no text, and neither has part of a character, so
// once the answer has begun, every chunk up to its finish_reason is timed.
func (s *streamReader) timeChunk() {
	chunk, result := s.chunk, s.result
	if chunk.bytes > 0 && !chunk.hasUsage { // An earlier count was of part of the answer.
		s.usage.output, s.usage.total = reportedCount{}, reportedCount{}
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

func (s *streamReader) appendText(into *strings.Builder, piece string) {
	if into.Len() < s.maxText {
		into.WriteString(piece)
	}
}

func setCount(count *Count, value gjson.Result) {
	if value.Type == gjson.Number && value.Num >= 0 && value.Num < 1<<40 {
		*count = Count{value.Int(), true}
	}
}
