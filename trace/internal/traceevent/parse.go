package traceevent

import (
	"bytes"
	"errors"

	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// parser parses events. It holds the latest one as its Record.
type parser struct {
	Record
	memberKeys, argumentKeys *jsonscan.KeyReader[Field]
	wantsFlows               bool
}

func newParser(dialect Dialect) *parser {
	return &parser{
		memberKeys:   jsonscan.NewKeyReader(memberField),
		argumentKeys: jsonscan.NewKeyReader(dialect.ArgumentField),
		wantsFlows:   dialect.WantsFlows,
	}
}

// parseRecord parses the event whose opening brace the cursor has just passed.
func (p *parser) parseRecord(cursor *jsonscan.Cursor) {
	p.text = cursor.Data
	p.present = 0
	p.parseFields(cursor, p.memberKeys)
}

// parseFields notes where each field of an event, or of its args, lies in the text.
func (p *parser) parseFields(cursor *jsonscan.Cursor, keys *jsonscan.KeyReader[Field]) {
	keys.BeginObject()
	for {
		field, found := keys.Next(cursor)
		if !found {
			return
		}
		start := cursor.Pos
		if field == Args && cursor.Enter('{') {
			p.parseFields(cursor, p.argumentKeys)
		} else {
			cursor.Value()
		}
		p.ranges[field%maxFields] = byteRange{int32(start), int32(cursor.Pos)} // The remainder saves a bounds check.
		p.present |= 1 << field
		// A third of all events are flow arrows, which most dialects have no use for.
		if field == Phase && !p.wantsFlows && cursor.Err == nil && isFlowPhase(cursor.Data[start:cursor.Pos]) {
			if cursor.SkipFlatObject() {
				return
			}
		}
	}
}

// isFlowPhase reports whether a phase, still in its quotes, is that of the start or the finish of a flow arrow.
func isFlowPhase(phase []byte) bool { return string(phase) == `"s"` || string(phase) == `"f"` }

// parseResult is the result of parsing one piece of the list.
type parseResult struct {
	handler ChunkHandler // It has been given the records.

	consumed int  // It is the number of bytes up to the end of the last whole event.
	closed   bool // The list ended there.
	stuck    bool // What follows is malformed, and no later event was found.
	skipped  skippedText
}

// skippedText counts the malformed text that had to be passed over.
type skippedText struct {
	places, bytes int64
	firstOffset   int64
}

// addPlace counts the text between two offsets.
func (s *skippedText) addPlace(start, end int64) {
	s.merge(skippedText{places: 1, bytes: end - start}, start)
}

// merge adds the counts of a piece of text that starts at the given offset.
func (s *skippedText) merge(other skippedText, offset int64) {
	if s.bytes == 0 {
		s.firstOffset = offset + other.firstOffset
	}
	s.places += other.places
	s.bytes += other.bytes
}

// parseEvents parses text that starts between two events, and adds each record to the result's handler.
// After a malformed event it resumes at the next whole one.
func (p *parser) parseEvents(text []byte, result *parseResult) {
	result.handler.Reset()
	*result = parseResult{handler: result.handler}
	cursor := cursorUpToZeroByte(text, 0)
	for {
		next := cursor.Peek()
		start := cursor.Pos
		result.consumed = start
		switch {
		case cursor.Err != nil:
		case next == ']':
			result.consumed++
			result.closed = true
			return
		case cursor.Enter('{'):
			p.parseRecord(&cursor)
		default:
			cursor.Err = jsonscan.ErrSyntax
		}

		switch {
		case cursor.Err == nil:
			if !result.handler.Add(&p.Record) {
				result.skipped.addPlace(int64(start), int64(cursor.Pos))
			}
		case errors.Is(cursor.Err, jsonscan.ErrIncomplete) && len(cursor.Data) == len(text):
			return // The rest of this event is in the next chunk.
		default:
			resume := p.nextWholeEvent(text, start+1)
			if resume < 0 {
				result.stuck = true
				return
			}
			result.skipped.addPlace(int64(start), int64(resume))
			cursor.Err = nil
			cursor.Pos = resume
			if resume >= len(cursor.Data) {
				cursor = cursorUpToZeroByte(text, resume)
			}
		}
	}
}

// cursorUpToZeroByte returns a cursor at an index, whose data ends at the next zero byte. A crash or a broken
// download leaves runs of zeros, and a run that began and ended inside strings would otherwise pass for a long name.
func cursorUpToZeroByte(text []byte, start int) jsonscan.Cursor {
	if zero := bytes.IndexByte(text[start:], 0); zero >= 0 {
		text = text[:start+zero]
	}
	return jsonscan.Cursor{Data: text, Pos: start}
}

// nextWholeEvent returns the index of the first well-formed event from the given index on, or -1.
func (p *parser) nextWholeEvent(text []byte, index int) int {
	for ; ; index++ {
		distance := bytes.IndexByte(text[index:], '{')
		if distance < 0 {
			return -1
		}
		index += distance
		if !isLikelyEventStart(text, index) {
			continue
		}
		cursor := jsonscan.Cursor{Data: text, Pos: index + 1}
		p.parseRecord(&cursor)
		if errors.Is(cursor.Err, jsonscan.ErrIncomplete) {
			return -1
		}
		if cursor.Err == nil && p.Has(Phase) {
			return index
		}
	}
}

// lastLikelyEventStart returns the last index at which an event seems to start, or -1.
func lastLikelyEventStart(text []byte) int {
	index := len(text)
	for {
		index = bytes.LastIndexByte(text[:index], '{')
		if index < 0 || isLikelyEventStart(text, index) {
			return index
		}
	}
}

// isLikelyEventStart reports whether the brace at an index is the one in `},{"key":`, with a key that events have.
// Text inside a string or a nested array can look the same.
func isLikelyEventStart(text []byte, brace int) bool {
	const whiteSpace = " \t\r\n"
	before, hasComma := bytes.CutSuffix(bytes.TrimRight(text[:brace], whiteSpace), []byte(","))
	if !hasComma || !bytes.HasSuffix(bytes.TrimRight(before, whiteSpace), []byte("}")) {
		return false
	}
	const maxLookahead = 256 // It keeps a long run of braces from costing quadratic time.
	cursor := jsonscan.Cursor{Data: text[:min(brace+maxLookahead, len(text))], Pos: brace + 1}
	key, found := cursor.Key()
	// A flow event may start with its binding point, "bp".
	return found && (memberField(key) != ignored || string(key) == "bp")
}
