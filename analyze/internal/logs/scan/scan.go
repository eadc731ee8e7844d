// Package scan reads a log once, in bounded memory, and keeps a summary of the lines that a diagnosis may need.
//
// The log is split into blocks. Each block is cleaned, masked and matched against the rules on a goroutine of its own.
// One summarizer then takes the matches of all blocks in order, because the meaning of a line depends on what follows.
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

// maxQueuedBlocks bounds the memory, however many cores there are. Two more blocks are being read and summarized.
const maxQueuedBlocks = 6

var blockPool = sync.Pool{New: func() any { return new(matchedBlock) }}

// Read summarizes a log, which may be compressed. The encoding is a name that textio knows, or "" for UTF-8.
// If reading fails part of the way, the summary covers the log that far and has ReadError set.
func Read(ctx context.Context, ruleSet *rules.Set, name string, source io.Reader, encoding string) (*Summary, error) {
	text, err := block.Open(source, encoding)
	if err != nil {
		return nil, err
	}
	defer text.Close()

	s := newSummarizer(name)
	queue := make(chan *matchedBlock, min(runtime.GOMAXPROCS(0)+1, maxQueuedBlocks))
	var summarizing sync.WaitGroup
	summarizing.Go(func() {
		for b := range queue {
			<-b.done
			s.addBlock(b)
			blockPool.Put(b)
		}
	})
	splitter := block.Splitter{Log: text}
	err = startMatching(ctx, &splitter, ruleSet, queue)
	close(queue)
	summarizing.Wait()

	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !errors.Is(err, io.EOF) && splitter.BytesRead == 0:
		return nil, err
	case !errors.Is(err, io.EOF):
		s.ReadError = err
	}
	s.Bytes = splitter.BytesRead
	return s.finish(), nil
}

// startMatching starts a goroutine that matches each block of a log, and sends the blocks to the queue in order.
// It returns the error that ended the log, which is io.EOF for a whole one.
func startMatching(
	ctx context.Context,
	splitter *block.Splitter,
	ruleSet *rules.Set,
	queue chan<- *matchedBlock,
) error {
	// Each block hands its masked tail to the next, since a prompt may run on into that one.
	previousTail := make(chan []byte, 1)
	previousTail <- nil
	for ctx.Err() == nil {
		b := blockPool.Get().(*matchedBlock)
		if err := splitter.Next(&b.Block); err != nil {
			blockPool.Put(b)
			return err
		}
		b.done = make(chan struct{})
		tail := make(chan []byte, 1)
		go func(previousTail <-chan []byte) {
			b.Clean()
			tail <- b.MaskPrompts(func() []byte { return <-previousTail })
			b.match(ruleSet)
			b.findMaskedError(ruleSet)
			close(b.done)
		}(previousTail)
		previousTail = tail
		queue <- b
	}
	return ctx.Err()
}
