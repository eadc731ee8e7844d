package load

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
	"unsafe"

	"github.com/tidwall/gjson"
)

const maxEventSize = 4 << 20

// stream reads one answer's server-sent events. encoding/json would fill a core
// at 50,000 chunks a second, and so add to the times that are measured.
type stream struct {
	result   *Result
	conn     net.Conn // for its times of arrival
	keepText bool

	text, reasoning strings.Builder
	data            []byte // of an event that has more lines to come
	stray           []byte // lines that are no event
	finished, done  bool

	chunk chunkContent // of the one being parsed
	last  template
}

// chunkContent is what a chunk's first choice holds.
type chunkContent struct {
	pieces                   int // of text
	hasRole, hasToolCall     bool
	hasEmptyText, endsAnswer bool
}

// template is a chunk with its one piece of text cut out. The next one most often
// differs in nothing else, and then needs no parsing.
type template struct {
	before, after []byte
	into          *strings.Builder // nil if there is no template
}

func (t *template) match(chunk []byte) (piece string, ok bool) {
	middle, begins := bytes.CutPrefix(chunk, t.before)
	middle, ends := bytes.CutSuffix(middle, t.after)
	return view(middle), t.into != nil && begins && ends && bytes.IndexByte(middle, '"') < 0 && bytes.IndexByte(middle, '\\') < 0
}

// read returns only the connection's errors; the answer's own go in the result.
func (s *stream) read(body io.Reader) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(make([]byte, 2048), maxEventSize)
	for !s.done && s.result.Failure == nil && len(s.stray)+len(s.data) < maxEventSize && lines.Scan() {
		s.takeLine(bytes.Trim(lines.Bytes(), " \x00"))
	}
	if s.done { // any other end has no data to tell its time
		s.result.Ended = s.elapsed()
	}
	if s.result.text = s.text.String(); s.result.text == "" { // it ran out of tokens while thinking
		s.result.text = s.reasoning.String()
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		s.fail("stream", fmt.Sprintf("a line is over the limit of %d MiB", maxEventSize>>20))
	}
	s.endEvent()
	if whole := view(s.stray); !s.done && s.result.FirstToken == 0 && gjson.Valid(whole) && gjson.Get(whole, "choices").IsArray() {
		s.takeChunk(whole) // from a server that does not stream
		s.stray, s.done, s.result.text, s.result.notEvents = nil, true, s.text.String(), true
	}
	switch {
	case len(s.stray) > 0:
		s.fail("stream", string(s.stray))
	case s.done || s.finished && lines.Err() == nil:
		if s.result.FirstToken == 0 && !s.finished && !s.result.OutputTokens.Known {
			s.fail("truncated", "the stream ended with no answer in it")
		}
	case lines.Err() != nil:
		return lines.Err()
	default:
		s.fail("truncated", "the stream ended with no finish_reason and no [DONE]")
	}
	return nil
}

// elapsed is the time until the line that is being read came.
func (s *stream) elapsed() time.Duration {
	return max(arrivalTime(s.conn).Sub(s.result.Due), s.result.LastToken, 1)
}

func (s *stream) fail(kind, text string) {
	if s.result.Failure == nil {
		s.result.Failure = &Failure{Kind: kind, Text: strings.Clone(text)}
	}
}

// view is valid only until the next line is read.
func view(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

func (s *stream) takeLine(line []byte) {
	field, value, hasColon := bytes.Cut(line, []byte(":"))
	switch name := view(field); {
	case len(line) == 0:
		s.endEvent()
	case hasColon && name == "data":
		if value = bytes.TrimSpace(value); len(s.data) > 0 {
			s.data = append(append(s.data, '\n'), value...)
			value = s.data
		}
		piece, isLikeLast := s.last.match(value)
		switch text := view(value); {
		case isLikeLast && len(s.data) == 0:
			s.keep(s.last.into, piece)
			s.timeChunk(piece != "")
		case text == "[DONE]":
			s.done = true
		case gjson.Valid(text):
			s.takeChunk(text)
			s.data = s.data[:0]
		case len(s.data) == 0:
			s.data = append(s.data, value...)
		}
	case hasColon && (name == "" || name == "event" || name == "id" || name == "retry"):
	default:
		s.stray = append(append(s.stray, line...), '\n')
	}
}

func (s *stream) endEvent() {
	if len(s.data) > 0 {
		s.fail("stream", string(s.data))
	}
}

func (s *stream) takeChunk(text string) {
	chunk := gjson.Parse(text)
	s.chunk, s.last.into = chunkContent{}, nil
	if !chunk.IsObject() {
		s.fail("stream", text)
		return
	}
	chunk.ForEach(func(key, value gjson.Result) bool {
		switch name := key.Str; {
		case value.Type == gjson.Null:
		case name == "choices":
			s.takeFirstChoice(value.Get("0"), text)
		case name == "id" && s.result.ID == "":
			s.result.ID = strings.Clone(value.Str[:min(len(value.Str), 100)])
		case name == "usage":
			setCount(&s.result.PromptTokens, value.Get("prompt_tokens"))
			setCount(&s.result.OutputTokens, value.Get("completion_tokens"))
			setCount(&s.result.CachedTokens, value.Get("prompt_tokens_details.cached_tokens"))
		case name == "timings": // llama.cpp's
			setCount(&s.result.CachedTokens, value.Get("cache_n"))
			setCount(&s.result.acceptedDrafts, value.Get("draft_n_accepted"))
		case name == "error", name == "object" && value.Str == "error":
			s.fail("stream", text)
		}
		return true
	})
}

// takeFirstChoice times a chunk. A special token has no text, and neither has part of a character, so
// once the answer has begun, every chunk up to its finish_reason is timed.
func (s *stream) takeFirstChoice(choice gjson.Result, chunk string) {
	if !choice.Exists() {
		return
	}
	s.takeChoice(choice, chunk)
	switch {
	case s.chunk.pieces > 0 || s.chunk.hasToolCall:
		s.timeChunk(true)
	case s.finished:
	case s.result.FirstToken > 0:
		s.timeChunk(false)
	case s.chunk.hasEmptyText && !s.chunk.hasRole: // Servers send the role before any token exists.
		s.result.emptyChunksBefore++
	}
	s.finished = s.finished || s.chunk.endsAnswer
}

func (s *stream) takeChoice(choice gjson.Result, chunk string) {
	choice.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "delta", "message":
			s.takeChoice(value, chunk)
		case "text", "content", "refusal":
			s.takePiece(&s.text, value, chunk)
		case "reasoning", "reasoning_content":
			s.takePiece(&s.reasoning, value, chunk)
		case "tool_calls":
			s.chunk.hasToolCall = value.Get("0").Exists()
		case "role":
			s.chunk.hasRole = value.Str != ""
		case "finish_reason":
			s.chunk.endsAnswer = value.Str != ""
			if value.Str == "abort" || value.Str == "error" {
				s.fail("stream", chunk)
			}
		}
		return true
	})
}

func (s *stream) takePiece(into *strings.Builder, value gjson.Result, chunk string) {
	if value.Str == "" {
		s.chunk.hasEmptyText = s.chunk.hasEmptyText || value.Type == gjson.String
		return
	}
	s.keep(into, value.Str)
	s.last.into = nil
	s.chunk.pieces++
	if s.chunk.pieces == 1 && value.Index < len(chunk) && strings.HasPrefix(chunk[value.Index:], value.Raw) {
		opening, closing := value.Index, value.Index+len(value.Raw)-1
		s.last = template{append(s.last.before[:0], chunk[:opening+1]...), append(s.last.after[:0], chunk[closing:]...), into}
	}
}

func (s *stream) timeChunk(hasOutput bool) {
	s.result.LastToken = s.elapsed()
	if s.result.FirstToken == 0 {
		s.result.FirstToken = s.result.LastToken
	}
	if hasOutput {
		s.result.pieces++
	}
}

func (s *stream) keep(into *strings.Builder, piece string) {
	if s.keepText && into.Len() < maxLineSize {
		into.WriteString(piece)
	}
}

func setCount(count *Count, value gjson.Result) {
	if value.Type == gjson.Number && value.Num >= 0 && value.Num < 1<<40 {
		*count = Count{value.Int(), true}
	}
}
