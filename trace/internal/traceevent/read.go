package traceevent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"regexp"

	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// Dialect says what to take from a list.
type Dialect struct {
	// Arguments numbers the keys of args that matter, from FirstArgument, and gives 0 for others.
	Arguments func(key []byte) Field
	// Member, if set, is shown the members that follow the list.
	Member func(key string, value []byte)
	// Flows is set if flow events are wanted whole.
	Flows bool

	NewStretch func() Stretch
	// InOrder has each record added once, in the file's order. Otherwise several
	// stretches are filled at a time, and some are never kept.
	InOrder bool
}

// Stretch gathers a run of records.
type Stretch interface {
	Reset()
	// Add returns false for a record that is wanted, but whose times are unreadable.
	Add(*Record) bool
	// Keep is called on the stretches that make up the file, in order.
	Keep() error
}

// Each returns a dialect that shows every record to add, in order. Reading stops when failure, if set, returns an error.
func Each(arguments func(key []byte) Field, add func(*Record) bool, failure func() error) Dialect {
	return Dialect{Arguments: arguments, InOrder: true, NewStretch: func() Stretch { return visitor{add, failure} }}
}

type visitor struct {
	add     func(*Record) bool
	failure func() error
}

func (visitor) Reset()               {}
func (v visitor) Add(r *Record) bool { return v.add(r) }

func (v visitor) Keep() error {
	if v.failure == nil {
		return nil
	}
	return v.failure()
}

// Ending is how the reading of a list went.
type Ending struct {
	bare       bool
	pending    []byte // text after the last whole event; after the array, the rest of the file
	offset     int64  // of pending
	closed     bool
	stuck      bool
	lost       losses
	trailer    jsonscan.Cursor
	moreEvents bool
	readErr    error
}

// Read goes through the whole list.
func (l *List) Read(ctx context.Context, d Dialect) (*Ending, error) {
	text, err := l.input.Text()
	if err == nil {
		_, err = io.CopyN(io.Discard, text, int64(l.offset))
	}
	if err != nil {
		return nil, err
	}
	e := &Ending{bare: l.Bare, offset: int64(l.offset)}
	reader, reparse := newRecordReader(d), &parse{stretch: d.NewStretch()}
	chunks := split(ctx, text, l.ChunkSize, d)
	defer chunks.stop()
	for e.readErr == nil && len(e.pending) <= maxHeaderSize {
		c, err := chunks.next(ctx)
		if err != nil {
			return nil, err
		}
		switch {
		case e.closed:
			e.pending = append(e.pending, c.text...)
		case len(e.pending) > 0 || d.InOrder: // no guess, or one that was wrong
			e.pending = append(e.pending, c.text...)
			reader.parseEvents(e.pending, reparse)
			err = e.take(e.pending, reparse)
		default:
			err = e.take(c.text, &c.parse)
		}
		if err != nil {
			return nil, err
		}
		e.readErr = c.err
		chunks.spares.Put(c)
		if e.readErr == nil && !e.closed && len(e.pending) > maxEventSize {
			e.abandonPending()
		}
	}
	if e.stuck {
		e.findTrailer()
	}
	e.trailer = jsonscan.Cursor{Data: e.pending}
	e.moreEvents = e.closed && !e.bare && readMembers(&e.trailer, d.Member)
	return e, nil
}

func (e *Ending) take(text []byte, p *parse) error {
	e.lost.add(p.losses, e.offset)
	e.offset += int64(p.consumed)
	e.closed, e.stuck = p.closed, p.stuck
	e.pending = append(e.pending[:0], text[p.consumed:]...)
	return p.stretch.Keep()
}

// abandonPending gives up on an event that will not end. It keeps enough for
// the search for the next one, behind a zero byte that sets the search off.
func (e *Ending) abandonPending() {
	const kept = 1024
	dropped := len(e.pending) - kept
	e.lost.add(losses{bytes: int64(dropped)}, e.offset)
	e.offset += int64(dropped)
	e.pending = append(e.pending[:0], e.pending[dropped:]...)
	e.pending[0], e.stuck = 0, true
}

var endOfList = regexp.MustCompile(`\}\s*\]`)

// findTrailer saves the members after traceEvents when its last event is malformed.
func (e *Ending) findTrailer() {
	const attempts = 20
	for _, match := range endOfList.FindAllIndex(e.pending, attempts) {
		rest := jsonscan.Cursor{Data: e.pending[match[1]:]}
		if (e.bare || !readMembers(&rest, nil) && rest.Err == nil) && len(bytes.TrimSpace(rest.Data[rest.Pos:])) == 0 {
			e.lost.add(losses{1, int64(match[0] + 1), 0}, e.offset)
			e.pending, e.closed, e.stuck = rest.Data, true, false
			return
		}
	}
}

// AllowOpen accepts a file that lacks only its closing brackets, and reports whether this one does.
func (e *Ending) AllowOpen() bool {
	open := !e.whole() && errors.Is(e.readErr, io.EOF) && len(bytes.TrimSpace(e.pending)) == 0
	if open {
		e.closed, e.trailer.Err = true, nil
	}
	return open
}

func (e *Ending) whole() bool { return e.closed && e.trailer.Err == nil && !e.moreEvents }

// Warn stores what was lost, given how many events were kept.
func (e *Ending) Warn(target *intake.Target, events int64) {
	if e.lost.places > 0 {
		target.Warnf(
			"malformed-events",
			"A few hundred bytes are one event, often a name with unescaped quotes. More means that the file is damaged.",
			"left out %d bytes of events that are malformed or over the limit of %d MiB, in %d place(s), the first at byte %d",
			e.lost.bytes,
			maxEventSize>>20,
			e.lost.places,
			e.lost.first,
		)
	}
	switch {
	case intake.IsDamage(e.readErr):
		target.Warnf(
			"damaged-input",
			intake.FetchAgain,
			"it is damaged (%v); kept %d events, some of which may be wrong",
			e.readErr,
			events,
		)
	case e.stuck:
		target.Warnf(
			"damaged-input",
			intake.FetchAgain,
			"its end is malformed, or filled with zeros; kept the %d whole events before that",
			events,
		)
	case e.moreEvents || errors.Is(e.trailer.Err, jsonscan.ErrSyntax):
		target.Warnf(
			"damaged-input",
			intake.FetchAgain,
			"its JSON is malformed from byte %d on; kept the %d events before that",
			e.offset+int64(e.trailer.Pos),
			events,
		)
	case !e.whole() || errors.Is(e.readErr, io.ErrUnexpectedEOF):
		target.Warnf(
			"truncated-input",
			intake.FetchAgain,
			"it is cut short; kept the %d whole events before the cut",
			events,
		)
	case len(bytes.Trim(e.pending[e.trailer.Pos:], " \t\r\n\x00\x1a")) > 0:
		target.Warnf("damaged-input", "Give each trace as a file of its own.",
			"ignored the text that follows the trace, from byte %d on", e.offset+int64(e.trailer.Pos))
	}
}
