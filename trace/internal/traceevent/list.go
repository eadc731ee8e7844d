// Package traceevent parses Chrome's trace event format. Several profilers write that format, and each gives it a
// meaning of its own, which a Dialect describes.
package traceevent

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// These limits bound the memory that a damaged file can take.
const (
	// maxHeaderBytes is the most JSON that a file may have on each side of traceEvents.
	maxHeaderBytes = 64 << 20
	maxEventBytes  = 16 << 20
)

// ErrCutShort is returned by Find for JSON that ends too early to tell what it is.
var ErrCutShort = errors.New("it is cut short before its first event")

// List is the array of events in a file.
type List struct {
	// IsBareArray is set if the file is nothing but the array, and not an object with the member traceEvents.
	IsBareArray bool
	// ChunkSize is the number of bytes that are parsed at a time.
	ChunkSize int

	input  *importkit.Input
	offset int // It is the offset of the first event in the text.
}

// Find reads an input up to its first event, and calls visitMember, if it is not nil, with each member before
// traceEvents. If there is no list, it returns nil, with an error unless the file is not JSON or is complete JSON.
func Find(in *importkit.Input, visitMember func(key string, value []byte)) (*List, error) {
	const firstHeadBytes = 64 << 10
	for size := firstHeadBytes; ; size = min(2*size, maxHeaderBytes) {
		head, readErr := in.Head(size)
		cursor := jsonscan.Cursor{Data: head}
		isBareArray := cursor.Peek() == '['
		if isBareArray || cursor.Enter('{') && seekTraceEvents(&cursor, visitMember) {
			cursor.Peek()
			if cursor.Enter('[') {
				return &List{IsBareArray: isBareArray, ChunkSize: defaultChunkSize, input: in, offset: cursor.Pos}, nil
			}
		}
		switch {
		case cursor.Err == nil:
			return nil, nil
		case !errors.Is(cursor.Err, jsonscan.ErrIncomplete):
			return nil, fmt.Errorf("its JSON is malformed at byte %d, before its first event", cursor.Pos)
		case importkit.IsDamage(readErr):
			return nil, fmt.Errorf("it is damaged before its first event: %w", readErr)
		case readErr != nil && len(bytes.TrimSpace(head)) == 0:
			return nil, importkit.ErrEmpty
		case readErr != nil:
			return nil, ErrCutShort
		case size == maxHeaderBytes:
			return nil, fmt.Errorf("its header is over the limit of %d MiB", maxHeaderBytes>>20)
		}
	}
}

// seekTraceEvents moves through an object's members to the value of traceEvents, and reports whether it found that.
// It calls visitMember, if it is not nil, with each member that it passes.
func seekTraceEvents(c *jsonscan.Cursor, visitMember func(key string, value []byte)) bool {
	for {
		key, found := c.Key()
		if !found || string(key) == "traceEvents" {
			return found
		}
		value := c.Value()
		if c.Err == nil && visitMember != nil {
			visitMember(string(key), value)
		}
	}
}

// Sample calls visit with the first events of the list, so that a format can tell whether the file is its own.
// argumentField is as in Dialect.
func (l *List) Sample(argumentField func(key []byte) Field, visit func(*Record)) {
	const sampleBytes = 512 << 10
	head, _ := l.input.Head(l.offset + sampleBytes)
	add := func(r *Record) bool {
		visit(r)
		return true
	}
	dialect := InOrderDialect(argumentField, add, nil)
	newParser(dialect).parseEvents(head[min(l.offset, len(head)):], &parseResult{handler: dialect.NewHandler()})
}
