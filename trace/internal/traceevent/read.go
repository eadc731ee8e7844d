package traceevent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"regexp"

	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// ReadResult describes how a list ended, and what was lost while reading it. Warn turns it into warnings.
type ReadResult struct {
	isBareArray bool
	// pending is the text after the last whole event. Once the list is closed, it is the rest of the file.
	pending       []byte
	pendingOffset int64

	closed  bool // The list's closing bracket was found.
	stuck   bool // The pending text is malformed, and no later event was found.
	skipped skippedText
	// trailer has parsed the members after the list.
	trailer       jsonscan.Cursor
	hasSecondList bool
	readErr       error
}

// Read parses the whole list, and gives its records to the dialect's handlers. It fails only if the context ends,
// a handler fails or the file cannot be opened. Damage to the file is described in the result.
func (l *List) Read(ctx context.Context, dialect Dialect) (*ReadResult, error) {
	text, err := l.input.Text()
	if err != nil {
		return nil, err
	}
	if _, err := io.CopyN(io.Discard, text, int64(l.offset)); err != nil {
		return nil, err
	}
	r := &ReadResult{isBareArray: l.IsBareArray, pendingOffset: int64(l.offset)}
	parser := newParser(dialect)
	reparsed := &parseResult{handler: dialect.NewHandler()}
	chunks := startChunkPipeline(ctx, text, l.ChunkSize, dialect)
	defer chunks.stop()
	for r.readErr == nil && len(r.pending) <= maxHeaderBytes {
		c, err := chunks.next(ctx)
		if err != nil {
			return nil, err
		}
		switch {
		case r.closed:
			r.pending = append(r.pending, c.text...)
		case len(r.pending) > 0 || dialect.InOrder: // The chunk does not start at an event, or has not been parsed.
			r.pending = append(r.pending, c.text...)
			parser.parseEvents(r.pending, reparsed)
			err = r.commit(r.pending, reparsed)
		default:
			err = r.commit(c.text, &c.result)
		}
		if err != nil {
			return nil, err
		}
		r.readErr = c.readErr
		chunks.free.Put(c)
		if r.readErr == nil && !r.closed && len(r.pending) > maxEventBytes {
			r.dropOversizedEvent()
		}
	}
	if r.stuck {
		r.recoverTrailer()
	}
	r.trailer = jsonscan.Cursor{Data: r.pending}
	if r.closed && !r.isBareArray {
		r.hasSecondList = seekTraceEvents(&r.trailer, dialect.VisitMember)
	}
	return r, nil
}

// commit accepts the parse of a text that started at an event, and keeps the text's unparsed end as pending.
func (r *ReadResult) commit(text []byte, parsed *parseResult) error {
	r.skipped.merge(parsed.skipped, r.pendingOffset)
	r.pendingOffset += int64(parsed.consumed)
	r.closed = parsed.closed
	r.stuck = parsed.stuck
	r.pending = append(r.pending[:0], text[parsed.consumed:]...)
	return parsed.handler.Commit()
}

// dropOversizedEvent gives up on a pending event that does not end. It keeps the last of its text, in which the next
// event may start, and puts a zero byte first so that the parser searches for that event.
func (r *ReadResult) dropOversizedEvent() {
	const keptBytes = 1024
	dropped := len(r.pending) - keptBytes
	r.skipped.merge(skippedText{bytes: int64(dropped)}, r.pendingOffset)
	r.pendingOffset += int64(dropped)
	r.pending = append(r.pending[:0], r.pending[dropped:]...)
	r.pending[0] = 0
	r.stuck = true
}

var endOfList = regexp.MustCompile(`\}\s*\]`)

// recoverTrailer finds the end of a list whose last event is malformed, so that the members after it are not lost.
func (r *ReadResult) recoverTrailer() {
	const maxAttempts = 20
	for _, match := range endOfList.FindAllIndex(r.pending, maxAttempts) {
		rest := r.pending[match[1]:]
		if r.isValidTrailer(rest) {
			r.skipped.addPlace(r.pendingOffset, r.pendingOffset+int64(match[0]+1))
			r.pending = rest
			r.closed = true
			r.stuck = false
			return
		}
	}
}

// isValidTrailer reports whether the text is all that may follow the list's closing bracket.
func (r *ReadResult) isValidTrailer(text []byte) bool {
	cursor := jsonscan.Cursor{Data: text}
	if !r.isBareArray {
		foundList := seekTraceEvents(&cursor, nil)
		if foundList || cursor.Err != nil {
			return false
		}
	}
	return len(bytes.TrimSpace(text[cursor.Pos:])) == 0
}

// AcceptUnclosed makes a file that lacks only its closing brackets count as complete.
// It reports whether this file is such a one.
func (r *ReadResult) AcceptUnclosed() bool {
	isUnclosed := !r.isComplete() && errors.Is(r.readErr, io.EOF) && len(bytes.TrimSpace(r.pending)) == 0
	if isUnclosed {
		r.closed = true
		r.trailer.Err = nil
	}
	return isUnclosed
}

func (r *ReadResult) isComplete() bool { return r.closed && r.trailer.Err == nil && !r.hasSecondList }

// Warn gives the target a warning for each kind of loss, given the number of events that were kept.
func (r *ReadResult) Warn(target *importkit.Target, keptEvents int64) {
	if r.skipped.places > 0 {
		target.Warnf(importkit.MalformedEvents,
			"A few hundred bytes are one event, often a name with unescaped quotes. "+
				"More means that the file is damaged.",
			"left out %d bytes of events that are malformed or over the limit of %d MiB, "+
				"in %d place(s), the first at byte %d",
			r.skipped.bytes, maxEventBytes>>20, r.skipped.places, r.skipped.firstOffset)
	}
	const padding = " \t\r\n\x00\x1a" // The last of these is the end-of-file mark of DOS.
	endOffset := r.pendingOffset + int64(r.trailer.Pos)
	switch {
	case importkit.IsDamage(r.readErr):
		target.Warnf(importkit.DamagedInput, importkit.AdviceFetchAgain,
			"it is damaged (%v); kept %d events, some of which may be wrong", r.readErr, keptEvents)
	case r.stuck:
		target.Warnf(importkit.DamagedInput, importkit.AdviceFetchAgain,
			"its end is malformed, or filled with zeros; kept the %d whole events before that", keptEvents)
	case r.hasSecondList || errors.Is(r.trailer.Err, jsonscan.ErrSyntax):
		target.Warnf(importkit.DamagedInput, importkit.AdviceFetchAgain,
			"its JSON is malformed from byte %d on; kept the %d events before that", endOffset, keptEvents)
	case !r.isComplete() || errors.Is(r.readErr, io.ErrUnexpectedEOF):
		target.WarnTruncated(keptEvents)
	case len(bytes.Trim(r.pending[r.trailer.Pos:], padding)) > 0:
		target.Warnf(importkit.DamagedInput, "Give each trace as a file of its own.",
			"ignored the text that follows the trace, from byte %d on", endOffset)
	}
}
