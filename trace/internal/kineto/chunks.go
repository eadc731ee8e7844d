package kineto

import (
	"context"
	"io"
	"runtime"
	"sync"
)

// Parsing in parallel, whatever the whitespace.
//
// Only a parser that starts at the top can know where an event begins, but a
// guess is nearly always right. So one goroutine cuts the text into chunks
// where an event seems to begin, and several parse those. The chunks are then
// taken in order. If a chunk's parse ends exactly at its end, that proves the
// guess for the next one. If not, the next parse is thrown away and done again
// from the last whole event. A wrong guess costs time, never an event.

const defaultChunkSize = 1 << 20

type chunk struct {
	text   []byte
	parsed chan struct{}
	parse
	err error // why reading stopped after this chunk: io.EOF at a clean end
}

var chunkPool = sync.Pool{New: func() any { return &chunk{parsed: make(chan struct{}, 1)} }}

// splitter yields a text's chunks in order, each with its guessed parse.
type splitter struct {
	ordered chan *chunk
	stop    func()
}

func split(ctx context.Context, text io.Reader, chunkSize int) *splitter {
	// More parsers than this cannot be fed by one gzip stream or one disk.
	parsers := min(runtime.GOMAXPROCS(0), 6)
	ctx, cancel := context.WithCancel(ctx)
	s := &splitter{ordered: make(chan *chunk, 2*parsers), stop: cancel}
	unparsed := make(chan *chunk, cap(s.ordered)+2)
	for range parsers {
		go func() {
			c := newConverter()
			for next := range unparsed {
				c.parseEvents(next.text, &next.parse)
				next.parsed <- struct{}{}
			}
		}()
	}
	go s.cut(ctx, text, chunkSize, unparsed)
	return s
}

func (s *splitter) cut(ctx context.Context, text io.Reader, chunkSize int, unparsed chan<- *chunk) {
	defer close(unparsed)
	var rest []byte
	for {
		c := chunkPool.Get().(*chunk)
		c.text, c.err = readMore(append(c.text[:0], rest...), text, chunkSize)
		last := c.err != nil
		rest = rest[:0]
		if at := lastEvent(c.text); at > 0 && !last {
			c.text, rest = c.text[:at], append(rest, c.text[at:]...)
		}
		unparsed <- c
		select {
		case s.ordered <- c:
		case <-ctx.Done():
			return
		}
		if last {
			return
		}
	}
}

// next must not be called again after a chunk with an error.
func (s *splitter) next(ctx context.Context) (*chunk, error) {
	select {
	case c := <-s.ordered:
		<-c.parsed
		return c, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// readMore appends size bytes, or fewer and an error. Unlike io.ReadFull, it
// keeps a clean end apart from a gzip stream that was cut short.
func readMore(to []byte, from io.Reader, size int) ([]byte, error) {
	goal := len(to) + size
	if cap(to) < goal {
		to = append(make([]byte, 0, goal+size/16), to...)
	}
	for len(to) < goal {
		n, err := from.Read(to[len(to):goal])
		if to = to[:len(to)+n]; err != nil {
			return to, err
		}
	}
	return to, nil
}
