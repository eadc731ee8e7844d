package traceevent

import (
	"bytes"
	"errors"

	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// parse is the result of reading a stretch of the traceEvents array.
type parse struct {
	stretch Stretch

	consumed int  // bytes up to the end of the last whole element
	closed   bool // the array ended there
	stuck    bool // what follows is malformed, and no later event is in sight

	losses
}

// losses describes the text that had to be passed over.
type losses struct {
	places, bytes int64
	first         int64 // the offset of the first place
}

func (l *losses) add(other losses, offset int64) {
	if l.bytes == 0 {
		l.first = offset + other.first
	}
	l.places, l.bytes = l.places+other.places, l.bytes+other.bytes
}

// parseEvents reads text that begins between two elements of the array.
func (c *recordReader) parseEvents(text []byte, p *parse) {
	p.stretch.Reset()
	*p = parse{stretch: p.stretch}
	cursor := upToZero(text, 0)
	for {
		next := cursor.Peek()
		start := cursor.Pos
		p.consumed = start
		switch {
		case cursor.Err != nil:
		case next == ']':
			p.consumed, p.closed = start+1, true
			return
		case cursor.Enter('{'):
			c.read(&cursor)
		default:
			cursor.Err = jsonscan.ErrSyntax
		}

		switch {
		case cursor.Err == nil:
			if !p.stretch.Add(&c.Record) {
				p.add(losses{1, int64(cursor.Pos - start), 0}, int64(start))
			}
		case errors.Is(cursor.Err, jsonscan.ErrIncomplete) && len(cursor.Data) == len(text):
			return
		default:
			resume := c.nextEvent(text, start+1)
			if resume < 0 {
				p.stuck = true
				return
			}
			p.add(losses{1, int64(resume - start), 0}, int64(start))
			cursor.Err, cursor.Pos = nil, resume
			if resume >= len(cursor.Data) {
				cursor = upToZero(text, resume)
			}
		}
	}
}

// upToZero returns a cursor that stops at the next zero byte. A crash or a
// broken download leaves runs of them, and one that began and ended inside
// strings would pass for a long name.
func upToZero(text []byte, from int) jsonscan.Cursor {
	if zero := bytes.IndexByte(text[from:], 0); zero >= 0 {
		text = text[:from+zero]
	}
	return jsonscan.Cursor{Data: text, Pos: from}
}

// nextEvent returns where the first whole event from the given place begins, or -1.
func (c *recordReader) nextEvent(text []byte, from int) int {
	for ; ; from++ {
		i := bytes.IndexByte(text[from:], '{')
		if i < 0 {
			return -1
		}
		from += i
		if !seemsToBeginEvent(text, from) {
			continue
		}
		cursor := jsonscan.Cursor{Data: text, Pos: from + 1}
		c.read(&cursor)
		if errors.Is(cursor.Err, jsonscan.ErrIncomplete) {
			return -1
		}
		if cursor.Err == nil && c.Raw(Phase) != nil {
			return from
		}
	}
}

// lastEvent returns the last place where an event seems to begin, or -1.
func lastEvent(text []byte) int {
	i := len(text)
	for {
		i = bytes.LastIndexByte(text[:i], '{')
		if i < 0 || seemsToBeginEvent(text, i) {
			return i
		}
	}
}

// seemsToBeginEvent looks for `},{"key":` around a brace. Text inside a string
// or a nested array can fool it.
func seemsToBeginEvent(text []byte, brace int) bool {
	const whitespace = " \t\r\n"
	before, ok := bytes.CutSuffix(bytes.TrimRight(text[:brace], whitespace), []byte(","))
	if !ok || !bytes.HasSuffix(bytes.TrimRight(before, whitespace), []byte("}")) {
		return false
	}
	const reach = 256 // keeps a run of braces from costing quadratic time
	cursor := jsonscan.Cursor{Data: text[:min(brace+reach, len(text))], Pos: brace + 1}
	key, ok := cursor.Key()
	return ok && (memberField(key) != ignored || string(key) == "bp")
}
