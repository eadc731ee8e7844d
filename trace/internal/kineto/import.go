package kineto

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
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

	events         int64
	malformed      int
	firstMalformed int64
	pid            trace.Optional
	devices        []trace.Optional // one for each worker
	relative       bool             // times count from baseTimeNanoseconds
	earlyBase      int64            // the base, if the header gave it before the events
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
		overflowing := len(r.pending) > maxEventSize && !r.closed || len(r.pending) > maxHeaderSize
		if overflowing && !r.stuck && !r.closed {
			return fmt.Errorf("the event at byte %d is over the limit of %d MiB", r.offset, maxEventSize>>20)
		}
		if readErr != nil || overflowing {
			return r.finish(readErr)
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
	if r.malformed == 0 {
		r.firstMalformed = r.offset + int64(p.firstMalformed)
	}
	r.malformed += p.malformed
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
	if r.malformed > 0 {
		r.target.Warnf("malformed-events", "PyTorch can write unescaped quotes into names when with_stack is on.",
			"left out %d malformed event(s), the first at byte %d", r.malformed, r.firstMalformed)
	}
	whole := r.closed && trailer.Err == nil && !moreEvents
	switch {
	case isDamage(readErr):
		r.target.Warnf("damaged-input", copyAgain, "it is damaged (%v); kept %d events, some of which may be wrong", readErr, r.events)
	case r.stuck || moreEvents || errors.Is(trailer.Err, jsonscan.ErrSyntax):
		r.target.Warnf("damaged-input", copyAgain, "its JSON is malformed from byte %d on; kept the %d events before that",
			r.offset+int64(trailer.Pos), r.events)
	case !whole || errors.Is(readErr, io.ErrUnexpectedEOF):
		r.target.Warnf("truncated-input", copyAgain, "it is cut short; kept the %d whole events before the cut", r.events)
	case len(bytes.Trim(r.pending[trailer.Pos:], " \t\r\n\x00\x1a")) > 0:
		r.target.Warnf("damaged-input", "Give each trace as a file of its own.",
			"ignored the text that follows the trace, from byte %d on", r.offset+int64(trailer.Pos))
	}
}
