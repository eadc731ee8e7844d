package recorder

import (
	"math"
	"time"

	"github.com/kernelight/kernelight/collector/internal/wire"
)

// clockBase lets events read the monotonic clock alone, at half the cost of time.Now.
var clockBase = time.Now()

// Mark is the start of some work. It is zero if nobody was recording then.
type Mark int64

// Details says more about an event. Zero fields mean unknown.
type Details struct {
	// Thread tells apart goroutines that record at the same time. An event
	// belongs to the operators that enclose it on its own thread.
	Thread uint32
	Stream uint32
	// Correlation joins device work to its Launch. Without one, the work is
	// taken to have run on Thread itself.
	Correlation int64
	Bytes       int64
	// Sequence numbers collectives, steps or requests, from 1.
	Sequence int64
	// Attributes is a JSON object of up to 65,535 bytes. It is copied.
	Attributes []byte
}

// Recording reports whether anyone is attached. It lets an engine skip
// building details that nobody would read.
func (r *Recorder) Recording() bool { return r.recording.Load() }

// Begin marks the start of some work.
func (r *Recorder) Begin() Mark {
	if r.recording.Load() {
		return now()
	}
	return 0
}

// End records the work that began at the mark.
func (r *Recorder) End(began Mark, label Label) {
	if began != 0 {
		r.end(began, label, &Details{})
	}
}

// EndWith is End with details.
func (r *Recorder) EndWith(began Mark, label Label, details Details) {
	if began != 0 {
		r.end(began, label, &details)
	}
}

// Record records work that was timed some other way, such as a request that
// arrived before the capture began.
func (r *Recorder) Record(label Label, start time.Time, duration time.Duration, details Details) {
	if r.recording.Load() {
		r.span(label, int64(start.Sub(clockBase)), int64(duration), &details)
	}
}

// Sample records a counter's present value.
func (r *Recorder) Sample(label Label, value float64) {
	if r.recording.Load() {
		r.add(
			&wire.Record{
				Kind:   wire.Counter,
				Name:   label.name,
				Start:  int64(now()),
				Fields: wire.HasAmount,
				Amount: math.Float64bits(value),
			},
			nil,
		)
	}
}

// now is kept out of line so that Begin stays small enough to be inlined.
//
//go:noinline
func now() Mark { return Mark(time.Since(clockBase)) }

func (r *Recorder) end(began Mark, label Label, d *Details) {
	r.span(label, int64(began), int64(time.Since(clockBase))-int64(began), d)
}

func (r *Recorder) span(label Label, start, duration int64, d *Details) {
	var fields wire.Fields
	onDevice := label.kind <= wire.Memset
	if onDevice {
		fields |= wire.HasStream
	}
	if label.kind != wire.Request && (!onDevice || d.Correlation == 0) {
		fields |= wire.HasThread
	}
	if d.Correlation != 0 {
		fields |= wire.HasCorrelation
	}
	if d.Bytes > 0 {
		fields |= wire.HasAmount
	}
	if d.Sequence != 0 {
		fields |= wire.HasSequence
	}
	// Field by field: a literal is built aside and then copied, which stalls the processor.
	var record wire.Record
	record.Kind, record.Fields, record.Name = label.kind, fields, label.name
	record.Start, record.Duration = start, max(duration, 0)
	record.Correlation, record.Amount, record.Sequence = d.Correlation, uint64(d.Bytes), d.Sequence
	record.Thread, record.Stream = d.Thread, d.Stream
	r.add(&record, d.Attributes)
}

// add takes a record whose Start counts from clockBase.
func (r *Recorder) add(record *wire.Record, attributes []byte) {
	if len(attributes) > wire.MaxAttributesSize {
		attributes = nil
	}
	record.AttributesSize = uint16(len(attributes))
	r.mu.Lock()
	if at, end := len(r.pending), len(r.pending)+wire.RecordSize+len(attributes); end <= cap(r.pending) {
		record.Start += r.epoch
		r.pending = r.pending[:end]
		record.Put((*[wire.RecordSize]byte)(r.pending[at:]))
		if len(attributes) > 0 {
			copy(r.pending[at+wire.RecordSize:], attributes)
		}
	} else {
		r.dropped++
	}
	r.mu.Unlock()
}
