package jsonscan

import (
	"errors"
	"fmt"
	"io"
)

// Stream walks JSON that is too large to hold. Once Err is set, it gives nothing more.
type Stream struct {
	// Err wraps ErrIncomplete or ErrSyntax, or is the reader's own error.
	Err error

	reader  io.Reader
	cursor  Cursor
	offset  int64 // of the cursor's data
	readErr error
	depth   int
}

// NewStream returns a stream at the start of the text.
func NewStream(text io.Reader) *Stream { return &Stream{reader: text} }

// attempt repeats a step with more text, for as long as that is what it lacks.
func (s *Stream) attempt(step func(*Cursor)) {
	const maxValueSize = 16 << 20
	for s.Err == nil {
		c := &s.cursor
		from := c.Pos
		step(c)
		switch {
		case c.Err == nil:
			return
		case !errors.Is(c.Err, ErrIncomplete) || len(c.Data)-from > maxValueSize:
			s.Err = fmt.Errorf("%w at byte %d", ErrSyntax, s.offset+int64(c.Pos))
		case errors.Is(s.readErr, io.EOF), errors.Is(s.readErr, io.ErrUnexpectedEOF):
			s.Err = ErrIncomplete
		case s.readErr != nil:
			s.Err = s.readErr
		default:
			s.refill(from)
		}
	}
}

func (s *Stream) refill(from int) {
	const leastSize = 1 << 20
	kept, buffer := s.cursor.Data[from:], s.cursor.Data[:cap(s.cursor.Data)]
	if size := max(2*len(kept), leastSize); len(buffer) < size {
		buffer = make([]byte, size)
	}
	n := copy(buffer, kept)
	for n < len(buffer) && s.readErr == nil {
		var more int
		more, s.readErr = s.reader.Read(buffer[n:])
		n += more
	}
	s.cursor, s.offset = Cursor{Data: buffer[:n]}, s.offset+int64(from)
}

// Peek returns the first byte of what comes next, or 0.
func (s *Stream) Peek() (next byte) {
	s.attempt(func(c *Cursor) { next = c.Peek() })
	return next
}

// Value returns the next value whole. It is valid until the stream moves on.
func (s *Stream) Value() (value []byte) {
	s.attempt(func(c *Cursor) {
		c.Peek()
		value = c.Value()
		if c.Err == nil && len(value) == 0 {
			c.Err = ErrSyntax
		}
	})
	if s.Err != nil {
		return nil
	}
	return value
}

// Object calls visit at each value of an object, which visit must move past. It skips any other value.
func (s *Stream) Object(visit func(key string)) {
	if s.Peek() != '{' {
		s.Skip()
		return
	}
	s.cursor.Pos++
	for {
		var key []byte
		var more bool
		s.attempt(func(c *Cursor) { key, more = c.Key() })
		if s.Err != nil || !more {
			return
		}
		visit(string(key))
	}
}

// Array is like Object.
func (s *Stream) Array(visit func()) {
	if s.Peek() != '[' {
		s.Skip()
		return
	}
	for s.cursor.Pos++; s.Peek() != ']' && s.Err == nil; {
		visit()
	}
	s.cursor.Pos++
}

// Elements gives each whole element of an array.
func (s *Stream) Elements(visit func(element []byte)) {
	s.Array(func() {
		if element := s.Value(); element != nil {
			visit(element)
		}
	})
}

// Skip moves past a value of any size, provided that no element of an array in it is huge.
func (s *Stream) Skip() {
	const maxDepth = 64
	s.depth++
	switch next := s.Peek(); {
	case next == '{' && s.depth < maxDepth:
		s.Object(func(string) { s.Skip() })
	case next == '[':
		s.Elements(func([]byte) {})
	default:
		s.Value()
	}
	s.depth--
}

// Drain reads what follows the JSON, so that a reader which checks itself at the end gets to.
func (s *Stream) Drain() {
	if s.readErr == nil {
		_, s.readErr = io.Copy(io.Discard, s.reader)
	}
	if errors.Is(s.readErr, io.ErrUnexpectedEOF) {
		s.Err = ErrIncomplete
	} else if !errors.Is(s.readErr, io.EOF) {
		s.Err = s.readErr
	}
}
