package kineto

import (
	"bytes"
	"errors"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// parse is the result of reading a stretch of the traceEvents array.
type parse struct {
	batch trace.Batch
	pid   trace.Optional

	consumed int  // bytes up to the end of the last whole element
	closed   bool // the array ended there
	stuck    bool // what follows is malformed, and no later event is in sight

	malformed      int // elements that were passed over
	firstMalformed int // the offset of the first
}

// parseEvents reads text that begins between two elements of the array.
func (c *converter) parseEvents(text []byte, p *parse) {
	p.batch.Reset()
	*p = parse{batch: p.batch}
	cursor := jsonscan.Cursor{Data: text}
	for {
		next := cursor.Peek()
		start := cursor.Pos
		p.consumed = start
		switch {
		case cursor.Err != nil:
			return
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
			if !c.appendTo(p) {
				p.countMalformed(start)
			}
		case errors.Is(cursor.Err, jsonscan.ErrIncomplete):
			return
		default:
			resume := nextEvent(text, start+1)
			if resume < 0 {
				p.stuck = true
				return
			}
			p.countMalformed(start)
			cursor = jsonscan.Cursor{Data: text, Pos: resume}
		}
	}
}

func (p *parse) countMalformed(offset int) {
	if p.malformed == 0 {
		p.firstMalformed = offset
	}
	p.malformed++
}

// nextEvent returns the first place from the given one where an event seems to begin, or -1.
func nextEvent(text []byte, from int) int {
	for {
		i := bytes.IndexByte(text[from:], '{')
		if i < 0 {
			return -1
		}
		if from += i; seemsToBeginEvent(text, from) {
			return from
		}
		from++
	}
}

// lastEvent returns the last place where an event seems to begin, or -1.
func lastEvent(text []byte) int {
	i := len(text)
	for {
		if i = bytes.LastIndexByte(text[:i], '{'); i < 0 || seemsToBeginEvent(text, i) {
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
	return ok && (memberField(key) != ignored || string(key) == "bp" || string(key) == "id")
}
