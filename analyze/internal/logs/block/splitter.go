package block

import (
	"bytes"
	"io"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/prompt"
)

// These are the sizes of a block's three parts.
const (
	// contextBeforeSize is enough to hold the start of a long traceback.
	contextBeforeSize = 48 << 10
	bodySize          = 1 << 20
	// contextAfterSize is enough to hold the rest of a wrapped line.
	contextAfterSize = 8 << 10
	// minReadSize is where the buffer starts to grow from, so that a short log takes little memory.
	minReadSize = 16 << 10
)

// Block is one part of a log. Its body is Text[Start:End], and the rest of Text is context that repeats its
// neighbours. The body ends at the end of a line, unless the line is longer than a block.
type Block struct {
	Text       []byte
	Start, End int
	// Invalid describes the bytes of the body that were not valid UTF-8. Clean sets it.
	Invalid InvalidUTF8
	// Ambiguous is the text that was masked as part of a prompt, but that the program itself may have written.
	// Each piece is on the line that it had in the body. MaskPrompts sets it. It is only for finding out whether
	// a failure may have been masked, and must never be shown.
	Ambiguous []byte

	// spare is a second buffer, which swaps with Text at each rewrite.
	spare   []byte
	prompts prompt.Spans
}

// Splitter splits a log into blocks.
type Splitter struct {
	Log io.Reader
	// BytesRead is how much of the log has been read so far.
	BytesRead int64

	// carried is the beginning of the next block, whose body begins at nextStart.
	carried   []byte
	nextStart int
	err       error
}

// Next fills a block, reusing its memory. After the last block it returns io.EOF, or the error that cut the log short.
func (s *Splitter) Next(b *Block) error {
	if s.err != nil {
		return s.err
	}
	b.Text = s.fill(b.Text[:0])
	b.Start, b.End = s.nextStart, len(b.Text)
	if s.err != nil {
		if b.Start == b.End {
			return s.err
		}
		return nil
	}
	b.End -= contextAfterSize
	if i := bytes.LastIndexByte(b.Text[b.Start:b.End], '\n'); i >= 0 {
		b.End = b.Start + i + 1
	}
	carryFrom := max(b.End-contextBeforeSize, 0)
	if i := bytes.IndexByte(b.Text[carryFrom:b.End], '\n'); i >= 0 && carryFrom > 0 {
		carryFrom += i + 1
	}
	s.carried = append(s.carried[:0], b.Text[carryFrom:]...)
	s.nextStart = b.End - carryFrom
	return nil
}

// fill appends to an empty buffer the carried text, and then more of the log, until it is a full block or the log ends.
func (s *Splitter) fill(text []byte) []byte {
	if s.BytesRead > 0 { // The log has filled one block, and is likely to fill this one too.
		text = slices.Grow(text, contextBeforeSize+bodySize+contextAfterSize)
	}
	text = append(text, s.carried...)
	fullSize := s.nextStart + bodySize + contextAfterSize
	for len(text) < fullSize && s.err == nil {
		text = slices.Grow(text, min(fullSize-len(text), max(len(text), minReadSize)))
		var n int
		n, s.err = s.Log.Read(text[len(text):min(cap(text), fullSize)])
		text = text[:len(text)+n]
		s.BytesRead += int64(n)
	}
	return text
}
