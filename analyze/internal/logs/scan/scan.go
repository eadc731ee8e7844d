// Package scan reads a log once, in bounded memory, and keeps the lines that a diagnosis may need.
package scan

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/kernelight/kernelight/analyze/internal/logs/block"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
)

// maxPages bounds the memory, however many cores there are.
const maxPages = 8

var pages = sync.Pool{New: func() any { return new(page) }}

// Read digests a log. One that fails part of the way is digested that far, and has CutShort set.
func Read(ctx context.Context, book *rules.Book, name string, file io.Reader) (*Digest, error) {
	text, err := block.Open(file)
	if err != nil {
		return nil, err
	}
	defer text.Close()

	d := newDigester(name)
	inOrder, endsInNewline := make(chan *page, min(runtime.GOMAXPROCS(0)+1, maxPages-2)), true
	var digesting sync.WaitGroup
	digesting.Go(func() {
		for p := range inOrder {
			<-p.matched
			d.digest(p)
			if p.End > 0 {
				endsInNewline = p.Text[p.End-1] == '\n'
			}
			pages.Put(p)
		}
	})
	cutter := block.Cutter{Log: text}
	before := make(chan []byte, 1) // Each page hands its end to the next, since a prompt may run on into that.
	before <- nil
	for err == nil && ctx.Err() == nil {
		p := pages.Get().(*page)
		err = cutter.Next(&p.Block)
		if err != nil {
			pages.Put(p)
			break
		}
		p.matched = make(chan struct{})
		after := make(chan []byte, 1)
		go func(before <-chan []byte) {
			p.Clean()
			after <- p.MaskPrompts(func() []byte { return <-before })
			p.match(book)
			p.matchDoubtful(book)
			close(p.matched)
		}(before)
		before = after
		inOrder <- p
	}
	close(inOrder)
	digesting.Wait()

	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !errors.Is(err, io.EOF) && cutter.Size == 0:
		return nil, err
	case !errors.Is(err, io.EOF):
		d.CutShort = err
	}
	d.Bytes = cutter.Size
	if !endsInNewline {
		d.Lines++
	}
	return d.finish(), nil
}
