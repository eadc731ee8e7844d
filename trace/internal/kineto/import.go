package kineto

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

const (
	// Times from here on, the year 2001, already count from the epoch.
	epochFloor = 1_000_000_000_000_000_000
	maxDevices = 1024

	copyAgain = "If the profiler was still writing, or a copy was interrupted, fetch the file again."
)

// run is the state of one file's import. It sees the chunks in order.
type run struct {
	*File
	target *intake.Target

	converter *converter
	reparse   parse
	pending   []byte // text after the last whole event; after the array, the rest of the file
	closed    bool
	stuck     bool

	events    int64
	lost      losses
	pid       trace.Optional
	devices   []trace.Optional // one for each worker
	relative  bool             // times count from baseTimeNanoseconds
	earlyBase int64            // the base, if the header gave it before the events
}

// Import writes the file's events and workers to the target.
func (f *File) Import(ctx context.Context, target *intake.Target) error {
	r := &run{File: f, target: target, converter: newConverter(), earlyBase: f.base()}
	chunks := split(ctx, f.events, f.chunkSize)
	defer chunks.stop()
	for {
		c, err := chunks.next(ctx)
		if err == nil {
			err = r.take(c)
		}
		if err != nil {
			return err
		}
		readErr := c.err
		chunkPool.Put(c)
		if readErr != nil || len(r.pending) > maxHeaderSize {
			return r.finish(readErr)
		}
		if !r.closed && len(r.pending) > maxEventSize {
			r.abandonPending()
		}
	}
}

// abandonPending gives up on an event that will not end. It keeps enough for
// the search for the next one, behind a zero byte that sets the search off.
func (r *run) abandonPending() {
	const kept = 1024
	dropped := len(r.pending) - kept
	r.lost.add(losses{bytes: int64(dropped)}, r.offset)
	r.offset += int64(dropped)
	r.pending = append(r.pending[:0], r.pending[dropped:]...)
	r.pending[0], r.stuck = 0, true
}

var endOfList = regexp.MustCompile(`\}\s*\]`)

// findTrailer saves the members after traceEvents when its last event is malformed.
func (r *run) findTrailer() {
	const attempts = 20
	for _, match := range endOfList.FindAllIndex(r.pending, attempts) {
		rest := jsonscan.Cursor{Data: r.pending[match[1]:]}
		if !new(header).readMembers(&rest) && rest.Err == nil && len(bytes.TrimSpace(rest.Data[rest.Pos:])) == 0 {
			r.lost.add(losses{1, int64(match[0] + 1), 0}, r.offset)
			r.pending, r.closed, r.stuck = rest.Data, true, false
			return
		}
	}
}

func (r *run) take(c *chunk) error {
	if r.closed {
		r.pending = append(r.pending, c.text...)
		return nil
	}
	text, p := c.text, &c.parse
	if len(r.pending) > 0 { // the chunk did not begin with an event after all
		r.pending = append(r.pending, c.text...)
		text, p = r.pending, &r.reparse
		r.converter.parseEvents(text, p)
	}
	r.lost.add(p.losses, r.offset)
	r.offset += int64(p.consumed)
	r.closed, r.stuck = p.closed, p.stuck
	r.pending = append(r.pending[:0], text[p.consumed:]...)
	if !r.pid.Known() {
		r.pid = p.pid
	}
	return r.write(&p.batch)
}

func (r *run) write(batch *trace.Batch) error {
	if batch.Len() == 0 {
		return nil
	}
	if r.events == 0 {
		r.relative = slices.Max(batch.Start) < epochFloor
	}
	r.events += int64(batch.Len())
	for row, kind := range batch.Kind {
		if r.relative {
			batch.Start[row] += r.earlyBase
		}
		n := slices.Index(r.devices, batch.Device[row])
		if n < 0 && kind.OnDevice() && batch.Device[row].Known() {
			if n = len(r.devices); n == maxDevices {
				return fmt.Errorf("it names more devices than the limit of %d", maxDevices)
			}
			r.devices = append(r.devices, batch.Device[row])
		}
		batch.Worker[row] = r.target.WorkerID(max(n, 0))
	}
	return r.target.Write(batch)
}

func (r *run) finish(readErr error) error {
	if r.stuck {
		r.findTrailer()
	}
	trailer := jsonscan.Cursor{Data: r.pending}
	moreEvents := r.closed && r.readMembers(&trailer)
	if err := r.checkVersion(); err != nil {
		return err
	}
	if r.events == 0 && !r.isKineto {
		return fmt.Errorf("%w: it has traceEvents, but none of the PyTorch profiler's", intake.ErrUnknownFormat)
	}
	r.warn(&trailer, moreEvents, readErr)

	if len(r.devices) == 0 {
		r.devices = append(r.devices, trace.Optional{})
	}
	for n, device := range r.devices {
		worker := r.worker(device)
		worker.ID, worker.PID, worker.File = r.target.WorkerID(n), r.pid, r.target.Name
		worker.Engine, worker.Ranks = placeByFileName(r.target.Name)
		if n > 0 {
			worker.SharesProcessWith = trace.Some(int64(r.target.WorkerID(0)))
		}
		r.target.SetWorker(worker)
		if r.relative {
			r.target.Shift(worker.ID, r.base()-r.earlyBase)
		}
	}
	return nil
}

func (r *run) warn(trailer *jsonscan.Cursor, moreEvents bool, readErr error) {
	if r.lost.places > 0 {
		r.target.Warnf("malformed-events", "A few hundred bytes are one event, often a name with unescaped quotes. More means that the file is damaged.",
			"left out %d bytes of malformed or oversized events, in %d place(s), the first at byte %d", r.lost.bytes, r.lost.places, r.lost.first)
	}
	whole := r.closed && trailer.Err == nil && !moreEvents
	switch {
	case isDamage(readErr):
		r.target.Warnf("damaged-input", copyAgain, "it is damaged (%v); kept %d events, some of which may be wrong", readErr, r.events)
	case r.stuck:
		r.target.Warnf("damaged-input", copyAgain, "its end is malformed, or filled with zeros; kept the %d whole events before that", r.events)
	case moreEvents || errors.Is(trailer.Err, jsonscan.ErrSyntax):
		r.target.Warnf("damaged-input", copyAgain, "its JSON is malformed from byte %d on; kept the %d events before that",
			r.offset+int64(trailer.Pos), r.events)
	case !whole || errors.Is(readErr, io.ErrUnexpectedEOF):
		r.target.Warnf("truncated-input", copyAgain, "it is cut short; kept the %d whole events before the cut", r.events)
	case len(bytes.Trim(r.pending[trailer.Pos:], " \t\r\n\x00\x1a")) > 0:
		r.target.Warnf("damaged-input", "Give each trace as a file of its own.",
			"ignored the text that follows the trace, from byte %d on", r.offset+int64(trailer.Pos))
	}
}
