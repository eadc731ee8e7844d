package attach

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"github.com/kernelight/kernelight/collector/internal/wire"
	"github.com/kernelight/kernelight/trace"
)

// readBufferSize leaves room to peek at the largest possible record.
const readBufferSize = 2 * (wire.RecordSize + wire.MaxAttributesSize)

// These bound the memory that a faulty worker can make the agent use.
const (
	maxWarnings             = 100
	maxNameBytes            = 256 << 20
	maxCachedAttributeBytes = 1 << 20
)

var errDone = errors.New("the worker has sent everything")

// traceKinds maps every possible wire kind to a trace's kind, or to 0 if it is not known.
var traceKinds = [math.MaxUint8 + 1]trace.Kind{
	wire.Kernel: trace.Kernel, wire.Collective: trace.Collective, wire.Memcpy: trace.Memcpy, wire.Memset: trace.Memset,
	wire.Launch: trace.Launch, wire.Operator: trace.Operator, wire.Annotation: trace.Annotation,
	wire.Step: trace.Step, wire.Request: trace.Request, wire.Sync: trace.Sync, wire.Counter: trace.Counter,
}

// decoder turns a worker's frames into events. It checks every size that the worker gives.
type decoder struct {
	in         *bufio.Reader
	onWarning  func(trace.Warning)
	onDropped  func()      // It is called when droppedByWorker has changed.
	normalizer *normalizer // It is nil unless the worker is the probe.

	recordBytesLeft     int64 // in the current Records frame
	names               []string
	nameBytes           int
	attributes, details textCache
	warningCount        int

	droppedByWorker int64
	invalidRecords  int64
}

// next reads frames until it has decoded one event. It returns errDone at the worker's Done frame.
func (d *decoder) next(event *trace.Event) error {
	for {
		for d.recordBytesLeft == 0 {
			if err := d.readFrame(); err != nil {
				return err
			}
		}
		record, attributes, err := d.readRecord()
		switch {
		case err != nil:
			return err
		case traceKinds[record.Kind] == 0: // A newer worker may send kinds that we do not know.
		case !d.isValid(&record):
			d.invalidRecords++
		default:
			d.fillEvent(event, &record, attributes)
			return nil
		}
	}
}

// isValid reports whether a record has a name that was sent, and an end that neither precedes its start nor overflows.
func (d *decoder) isValid(r *wire.Record) bool {
	return int(r.Name) < len(d.names) && r.Duration >= 0 && r.Start+r.Duration >= r.Start
}

// readFrame handles the next frame. Of a Records frame it reads only the header, and leaves the rest to readRecord.
func (d *decoder) readFrame() error {
	header, err := d.in.Peek(wire.HeaderSize) // The probe sends a header for each record, so none is copied.
	if err != nil {
		return err
	}
	frameType, size := wire.ParseHeader(header)
	_, _ = d.in.Discard(wire.HeaderSize) // It cannot fail after Peek.
	if frameType == wire.Records {
		d.recordBytesLeft = size
		return nil
	}
	payload, err := wire.ReadPayload(d.in, size)
	switch {
	case err != nil:
		return err
	case frameType == wire.Done:
		return errDone
	case frameType == wire.Name:
		return d.addName(payload)
	case frameType == wire.Dropped && len(payload) >= 8:
		const maxDropped = 1 << 48 // This leaves room to add up many workers' counts.
		d.droppedByWorker = int64(min(binary.LittleEndian.Uint64(payload), maxDropped))
		d.onDropped()
	case frameType == wire.Warning:
		var warning trace.Warning
		d.warningCount++
		if d.warningCount <= maxWarnings && json.Unmarshal(payload, &warning) == nil {
			d.onWarning(warning)
		}
	}
	return nil
}

// addName stores the text of a Name frame, whose id must be the next in sequence.
func (d *decoder) addName(payload []byte) error {
	id, text, err := wire.SplitNumbered(payload)
	if err != nil || int(id) != len(d.names) {
		return errors.New("it sent a malformed name")
	}
	d.nameBytes += len(text)
	if len(d.names) == wire.MaxNames || d.nameBytes > maxNameBytes {
		return fmt.Errorf("its names are over the limit of %d, or of %d MiB", wire.MaxNames, maxNameBytes>>20)
	}
	d.names = append(d.names, string(text))
	return nil
}

// readRecord reads one record of the current Records frame. The attributes are valid until the next read.
func (d *decoder) readRecord() (record wire.Record, attributes []byte, err error) {
	raw, err := d.in.Peek(wire.RecordSize)
	if err != nil {
		return record, nil, err
	}
	record = wire.ParseRecord((*[wire.RecordSize]byte)(raw))
	size := wire.RecordSize + int(record.AttributesSize)
	d.recordBytesLeft -= int64(size)
	if d.recordBytesLeft < 0 {
		return record, nil, errors.New("it sent a record that overruns its frame")
	}
	raw, err = d.in.Peek(size)
	if err != nil {
		return record, nil, err
	}
	_, err = d.in.Discard(size)
	return record, raw[wire.RecordSize:], err
}

// fillEvent overwrites e with the content of a valid record.
func (d *decoder) fillEvent(e *trace.Event, r *wire.Record, attributes []byte) {
	field := func(f wire.Fields, value int64) (o trace.Optional) {
		if r.Fields&f != 0 {
			o = trace.Some(value)
		}
		return o
	}
	*e = trace.Event{
		Kind: traceKinds[r.Kind], Name: d.names[r.Name], Start: r.Start, Duration: r.Duration,
		Device: field(wire.HasDevice, int64(r.Device)), Stream: field(wire.HasStream, int64(r.Stream)),
		Thread: field(wire.HasThread, int64(r.Thread)), Correlation: field(wire.HasCorrelation, r.Correlation),
		Sequence: field(wire.HasSequence, r.Sequence),
	}
	if e.Kind == trace.Counter {
		e.Value = math.Float64frombits(r.Amount)
	} else {
		e.Bytes = field(wire.HasAmount, int64(r.Amount))
	}
	if r.Fields&wire.HasDetails != 0 {
		e.Attributes = d.details.text(attributes, wire.DetailsText)
	} else if len(attributes) > 0 {
		e.Attributes = d.attributes.text(attributes, jsonObject)
	}
	if d.normalizer != nil {
		d.normalizer.normalize(e, r.Name)
	}
}

// jsonObject returns raw as a string if it is a JSON object, and otherwise "".
func jsonObject(raw []byte) string {
	if raw[0] != '{' || !json.Valid(raw) {
		return ""
	}
	return string(raw)
}

// textCache remembers the text for each run of attribute bytes. Few are distinct, so it saves most conversions.
type textCache struct {
	texts map[string]string
	size  int
}

// text returns convert(raw), from the cache if it can. A full cache is emptied.
func (c *textCache) text(raw []byte, convert func([]byte) string) string {
	text, ok := c.texts[string(raw)]
	if !ok {
		if c.texts == nil || c.size > maxCachedAttributeBytes {
			c.texts, c.size = map[string]string{}, 0
		}
		text = convert(raw)
		c.texts[string(raw)] = text
		c.size += len(raw)
	}
	return text
}
