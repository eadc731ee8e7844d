package block

import (
	"bytes"
	"io"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/prompt"
)

// The sizes of a block's parts. Before holds a traceback's head, and after the rest of a wrapped line.
const (
	beforeSize = 48 << 10
	bodySize   = 1 << 20
	afterSize  = 8 << 10
)

// Block is a stretch of a log, Text[Start:End], with some of its neighbours on each side.
// It ends at a line's end, unless the line is longer than a block.
type Block struct {
	Text       []byte
	Start, End int
	// Doubtful is the masked text that the program itself may have written, on the lines that it had after Start.
	// It is only for finding whether a failure may have been masked, and must never be shown.
	Doubtful []byte

	spare   []byte
	prompts prompt.Found
}

// Cutter cuts a log into blocks.
type Cutter struct {
	Log io.Reader
	// Size is how much has been read.
	Size int64

	carried []byte // the next block's beginning
	start   int    // of its body
	err     error
}

// Next fills a block, whose memory it reuses. After the last one it returns io.EOF,
// or the error that cut the log short.
func (c *Cutter) Next(b *Block) error {
	if c.err != nil {
		return c.err
	}
	text := b.Text[:0]
	if c.Size > 0 { // The log has filled one block, and is likely to fill this.
		text = slices.Grow(text, beforeSize+bodySize+afterSize)
	}
	text = append(text, c.carried...)
	for full := c.start + bodySize + afterSize; len(text) < full && c.err == nil; {
		text = slices.Grow(text, min(full-len(text), max(len(text), 16<<10)))
		var n int
		n, c.err = c.Log.Read(text[len(text):min(cap(text), full)])
		text, c.Size = text[:len(text)+n], c.Size+int64(n)
	}
	b.Text, b.Start, b.End = text, c.start, len(text)
	if c.err != nil {
		if b.Start == b.End {
			return c.err
		}
		return nil
	}
	b.End -= afterSize
	if i := bytes.LastIndexByte(text[b.Start:b.End], '\n'); i >= 0 {
		b.End = b.Start + i + 1
	}
	from := max(b.End-beforeSize, 0)
	if i := bytes.IndexByte(text[from:b.End], '\n'); i >= 0 && from > 0 {
		from += i + 1
	}
	c.carried, c.start = append(c.carried[:0], text[from:]...), b.End-from
	return nil
}
