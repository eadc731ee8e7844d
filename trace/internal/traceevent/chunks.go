package traceevent

import (
	"context"
	"io"
	"runtime"
	"sync"

	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// This file parses a list of events in parallel, whatever its white space.
//
// Only a parser that starts at the top can know where an event begins, but a guess is nearly always right. So one
// goroutine cuts the text into chunks where an event seems to begin, and several others parse those chunks. The
// chunks are then taken in order. If a chunk's parse ends exactly at its end, that proves the guess for the next
// chunk. If not, the next chunk's parse is discarded, and done again from the last whole event. A wrong guess costs
// time, but never an event.

const (
	defaultChunkSize = 1 << 20
	// maxParsers is as many parsers as one gzip stream or one disk can keep busy.
	maxParsers = 6
)

// chunk is a piece of the text, with the result of parsing it on the guess that it starts at an event.
type chunk struct {
	text    []byte
	parsed  chan struct{} // It receives a value when result is ready.
	result  parseResult
	readErr error // It says why reading stopped after this chunk, and is io.EOF at a clean end.
}

// chunkPipeline reads and parses a text's chunks in the background, and yields them in order.
type chunkPipeline struct {
	ordered chan *chunk
	free    sync.Pool
	stop    func()
}

// startChunkPipeline starts the goroutines that read and parse the text. The caller must call stop.
func startChunkPipeline(ctx context.Context, text io.Reader, chunkSize int, dialect Dialect) *chunkPipeline {
	parsers := min(runtime.GOMAXPROCS(0), maxParsers)
	ctx, cancel := context.WithCancel(ctx)
	p := &chunkPipeline{ordered: make(chan *chunk, 2*parsers), stop: cancel}
	p.free.New = func() any {
		return &chunk{parsed: make(chan struct{}, 1), result: parseResult{handler: dialect.NewHandler()}}
	}
	unparsed := make(chan *chunk, cap(p.ordered)+2)
	for range parsers {
		go parseChunks(unparsed, dialect)
	}
	go p.readChunks(ctx, text, chunkSize, unparsed)
	return p
}

// parseChunks parses chunks until the channel is closed. For a dialect that needs its records in order it only
// passes them on, and List.Read parses them.
func parseChunks(unparsed <-chan *chunk, dialect Dialect) {
	parser := newParser(dialect)
	for c := range unparsed {
		if !dialect.InOrder {
			parser.parseEvents(c.text, &c.result)
		}
		c.parsed <- struct{}{}
	}
}

// readChunks cuts the text where events seem to begin, and sends each chunk both to the parsers and to the method next.
func (p *chunkPipeline) readChunks(ctx context.Context, text io.Reader, chunkSize int, unparsed chan<- *chunk) {
	defer close(unparsed)
	var carried []byte // This text follows the last cut, and starts the next chunk.
	for {
		c := p.free.Get().(*chunk)
		c.text = append(c.text[:0], carried...)
		c.text, c.readErr = importkit.AppendFrom(c.text, text, chunkSize)
		isLast := c.readErr != nil
		carried = carried[:0]
		if cut := lastLikelyEventStart(c.text); cut > 0 && !isLast {
			carried = append(carried, c.text[cut:]...)
			c.text = c.text[:cut]
		}
		unparsed <- c
		select {
		case p.ordered <- c:
		case <-ctx.Done():
			return
		}
		if isLast {
			return
		}
	}
}

// next waits for the next chunk to be parsed, and returns it. It must not be called after a chunk with a readErr.
func (p *chunkPipeline) next(ctx context.Context) (*chunk, error) {
	select {
	case c := <-p.ordered:
		<-c.parsed
		return c, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
