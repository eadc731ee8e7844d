// Package traceevent reads Chrome's trace event format, in which several
// profilers write, each giving it a meaning of its own.
package traceevent

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

const (
	maxHeaderSize = 64 << 20 // on each side of traceEvents
	maxEventSize  = 16 << 20
)

// List is the array of events in a file.
type List struct {
	// Bare is set if the file is nothing but the array.
	Bare bool
	// ChunkSize is how much is parsed at a time.
	ChunkSize int

	input  *intake.Input
	offset int // of the first event, in the text
}

// Find reads up to the first event, and shows the members before it to member,
// if that is set. With no list, its error says why; it is nil for a file that
// is not JSON, or is whole and has none.
func Find(in *intake.Input, member func(key string, value []byte)) (*List, error) {
	for size := 64 << 10; ; size = min(2*size, maxHeaderSize) {
		head, readErr := in.Head(size)
		cursor := jsonscan.Cursor{Data: head}
		bare := cursor.Peek() == '['
		if bare || cursor.Enter('{') && readMembers(&cursor, member) {
			cursor.Peek()
			if cursor.Enter('[') {
				return &List{Bare: bare, ChunkSize: defaultChunkSize, input: in, offset: cursor.Pos}, nil
			}
		}
		switch incomplete := errors.Is(cursor.Err, jsonscan.ErrIncomplete); {
		case cursor.Err == nil:
			return nil, nil
		case !incomplete:
			return nil, fmt.Errorf("its JSON is malformed at byte %d, before its first event", cursor.Pos)
		case intake.IsDamage(readErr):
			return nil, fmt.Errorf("it is damaged before its first event: %w", readErr)
		case readErr != nil && len(bytes.TrimSpace(head)) == 0:
			return nil, intake.ErrEmpty
		case readErr != nil:
			return nil, ErrCutShort
		case size == maxHeaderSize:
			return nil, fmt.Errorf("its header is over the limit of %d MiB", maxHeaderSize>>20)
		}
	}
}

// ErrCutShort is what Find returns for JSON that ends too soon to tell what it is.
var ErrCutShort = errors.New("it is cut short before its first event")

// readMembers stops at the value of traceEvents, and reports whether it did.
func readMembers(c *jsonscan.Cursor, member func(key string, value []byte)) bool {
	for {
		key, ok := c.Key()
		if !ok || string(key) == "traceEvents" {
			return ok
		}
		if value := c.Value(); c.Err == nil && member != nil {
			member(string(key), value)
		}
	}
}

// Sample shows the first events, by which a dialect is recognised.
func (l *List) Sample(arguments func(key []byte) Field, visit func(*Record)) {
	const size = 512 << 10
	head, _ := l.input.Head(l.offset + size) // a failure comes back when the list is read
	d := Each(arguments, func(r *Record) bool { visit(r); return true }, nil)
	newRecordReader(d).parseEvents(head[min(l.offset, len(head)):], &parse{stretch: d.NewStretch()})
}
