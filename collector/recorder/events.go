package recorder

import (
	"math"
	"time"

	"github.com/kernelight/kernelight/collector/internal/wire"
)

// clockBase lets events read the monotonic clock alone, at half the cost of time.Now.
var clockBase = time.Now()

// Mark is the start time of some work, as Begin returns it. It is zero if nobody was recording then.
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

// Begin returns a mark for the start of some work, to be passed to End or EndWith.
func (r *Recorder) Begin() Mark {
	if r.recording.Load() {
		return now()
	}
	return 0
}

// End records the work that began at the mark and ends now. It does nothing if the work began before the capture.
func (r *Recorder) End(began Mark, label Label) {
	if began != 0 {
		r.endSpan(began, label, &Details{})
	}
}

// EndWith is End with details.
func (r *Recorder) EndWith(began Mark, label Label, details Details) {
	if began != 0 {
		r.endSpan(began, label, &details)
	}
}

// Record records work that was timed some other way, such as a request that
// arrived before the capture began.
func (r *Recorder) Record(label Label, start time.Time, duration time.Duration, details Details) {
	if r.recording.Load() {
		r.addSpan(label, int64(start.Sub(clockBase)), int64(duration), &details)
	}
}

// Sample records a counter's present value.
func (r *Recorder) Sample(label Label, value float64) {
	if r.recording.Load() {
		record := wire.Record{
			Kind: wire.Counter, Name: label.name, Start: int64(now()),
			Fields: wire.HasAmount, Amount: math.Float64bits(value),
		}
		r.appendRecord(&record, nil)
	}
}

// now returns the time since clockBase. It is kept out of line so that Begin stays small enough to be inlined.
//
//go:noinline
func now() Mark { return Mark(time.Since(clockBase)) }

// endSpan records an event that lasts from the mark until now.
func (r *Recorder) endSpan(began Mark, label Label, d *Details) {
	r.addSpan(label, int64(began), int64(time.Since(clockBase))-int64(began), d)
}

// addSpan builds the record of an event with a duration, and appends it. start counts from clockBase.
func (r *Recorder) addSpan(label Label, start, duration int64, d *Details) {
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
	// The fields are set one by one, because a literal is built aside and then copied, which stalls the processor.
	var record wire.Record
	record.Kind = label.kind
	record.Fields = fields
	record.Name = label.name
	record.Start = start
	record.Duration = max(duration, 0)
	record.Correlation = d.Correlation
	record.Amount = uint64(d.Bytes)
	record.Sequence = d.Sequence
	record.Thread = d.Thread
	record.Stream = d.Stream
	r.appendRecord(&record, d.Attributes)
}

// appendRecord copies a record into the pending buffer, or counts it as dropped if that is full. It converts the
// record's Start, which counts from clockBase, to the wall clock. It leaves out attributes that are too long.
func (r *Recorder) appendRecord(record *wire.Record, attributes []byte) {
	if len(attributes) > wire.MaxAttributesSize {
		attributes = nil
	}
	record.AttributesSize = uint16(len(attributes))
	r.mu.Lock()
	at := len(r.pending)
	if end := at + wire.RecordSize + len(attributes); end <= cap(r.pending) {
		record.Start += r.clockBaseUnixNS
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
