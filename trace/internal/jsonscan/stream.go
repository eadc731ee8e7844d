package jsonscan

import (
	"errors"
	"fmt"
	"io"
)

// Stream parses JSON that is too large to hold in memory. Once Err is set, it gives nothing more.
type Stream struct {
	// Err wraps ErrIncomplete or ErrSyntax, or is the reader's own error.
	Err error

	reader    io.Reader
	readErr   error
	cursor    Cursor
	offset    int64 // It is the offset in the text of the cursor's data.
	skipDepth int
}

// NewStream returns a stream that is at the start of the text.
func NewStream(text io.Reader) *Stream { return &Stream{reader: text} }

// parse runs one step of parsing. While the step fails for lack of text, it reads more and runs the step again.
func (s *Stream) parse(step func(*Cursor)) {
	const maxValueBytes = 16 << 20 // A value that has not ended by then counts as malformed.
	for s.Err == nil {
		c := &s.cursor
		start := c.Pos
		step(c)
		switch {
		case c.Err == nil:
			return
		case !errors.Is(c.Err, ErrIncomplete) || len(c.Data)-start > maxValueBytes:
			s.Err = fmt.Errorf("%w at byte %d", ErrSyntax, s.offset+int64(c.Pos))
		case errors.Is(s.readErr, io.EOF), errors.Is(s.readErr, io.ErrUnexpectedEOF):
			s.Err = ErrIncomplete
		case s.readErr != nil:
			s.Err = s.readErr
		default:
			s.refill(start)
		}
	}
}

// refill drops the buffered text before an index, reads more after the rest, and puts the cursor at that index.
func (s *Stream) refill(keepFrom int) {
	const minBufferBytes = 1 << 20
	kept := s.cursor.Data[keepFrom:]
	buffer := s.cursor.Data[:cap(s.cursor.Data)]
	if size := max(2*len(kept), minBufferBytes); len(buffer) < size {
		buffer = make([]byte, size)
	}
	filled := copy(buffer, kept)
	for filled < len(buffer) && s.readErr == nil {
		var n int
		n, s.readErr = s.reader.Read(buffer[filled:])
		filled += n
	}
	s.cursor = Cursor{Data: buffer[:filled]}
	s.offset += int64(keepFrom)
}

// Peek returns the first byte of the next token without consuming it, or 0 on an error.
func (s *Stream) Peek() byte {
	var next byte
	s.parse(func(c *Cursor) { next = c.Peek() })
	return next
}

// Value returns the text of the next value, or nil on an error. It is valid until the stream's next call.
func (s *Stream) Value() []byte {
	var value []byte
	s.parse(func(c *Cursor) {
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

// WalkObject calls visit with each key of the next object, and visit must consume that key's value.
// If the next value is not an object, it is skipped.
func (s *Stream) WalkObject(visit func(key string)) {
	if s.Peek() != '{' {
		s.Skip()
		return
	}
	s.cursor.Pos++
	for {
		var key []byte
		var found bool
		s.parse(func(c *Cursor) { key, found = c.Key() })
		if s.Err != nil || !found {
			return
		}
		visit(string(key))
	}
}

// WalkArray calls visit at each element of the next array, and visit must consume that element.
// If the next value is not an array, it is skipped.
func (s *Stream) WalkArray(visit func()) {
	if s.Peek() != '[' {
		s.Skip()
		return
	}
	s.cursor.Pos++
	for s.Peek() != ']' && s.Err == nil {
		visit()
	}
	s.cursor.Pos++
}

// EachElement calls visit with the text of each complete element of the next array.
func (s *Stream) EachElement(visit func(element []byte)) {
	s.WalkArray(func() {
		if element := s.Value(); element != nil {
			visit(element)
		}
	})
}

// Skip moves past the next value. The value may be of any size, but each element of an array in it must fit in memory.
func (s *Stream) Skip() {
	s.skipDepth++
	next := s.Peek()
	switch {
	case next == '{' && s.skipDepth < maxDepth:
		s.WalkObject(func(string) { s.Skip() })
	case next == '[':
		s.EachElement(func([]byte) {})
	default:
		s.Value()
	}
	s.skipDepth--
}

// Drain reads whatever follows the JSON, so that a decompressor reaches its checksum. It sets Err if that fails.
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
