package collector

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

const (
	readBufferSize      = 2 * (wire.RecordSize + wire.MaxAttributesSize)
	maxWarnings         = 100
	maxNamesSize        = 256 << 20
	maxCachedAttributes = 1 << 20 // bytes
)

var errDone = errors.New("the worker has sent everything")

var traceKinds = [math.MaxUint8 + 1]trace.Kind{
	wire.Kernel: trace.Kernel, wire.Collective: trace.Collective, wire.Memcpy: trace.Memcpy, wire.Memset: trace.Memset,
	wire.Launch: trace.Launch, wire.Operator: trace.Operator, wire.Annotation: trace.Annotation,
	wire.Step: trace.Step, wire.Request: trace.Request, wire.Sync: trace.Sync, wire.Counter: trace.Counter,
}

// decoder turns a worker's frames into events. It trusts none of their sizes.
type decoder struct {
	in *bufio.Reader
	// onNews is called with each warning, or with nil when more has been dropped.
	onNews      func(*trace.Warning)
	interpreter *interpreter // for the probe's events

	remaining           int64 // of the present Records frame
	names               []string
	namesSize           int
	attributes, details textCache
	warnings            int

	dropped  int64 // by the worker
	unusable int64 // by us
}

func (d *decoder) next(event *trace.Event) error {
	for {
		for d.remaining == 0 {
			if err := d.readFrame(); err != nil {
				return err
			}
		}
		record, attributes, err := d.readRecord()
		switch {
		case err != nil:
			return err
		case traceKinds[record.Kind] == 0: // from a newer worker
		case int(record.Name) >= len(d.names) || record.Duration < 0 || record.Start+record.Duration < record.Start:
			d.unusable++
		default:
			d.fill(event, &record, attributes)
			return nil
		}
	}
}

func (d *decoder) readFrame() error {
	header, err := d.in.Peek(wire.HeaderSize) // the probe sends one for each record
	if err != nil {
		return err
	}
	t, size := wire.ParseHeader(header)
	_, _ = d.in.Discard(wire.HeaderSize) // cannot fail after Peek
	if t == wire.Records {
		d.remaining = size
		return nil
	}
	payload, err := wire.ReadPayload(d.in, size)
	switch {
	case err != nil:
		return err
	case t == wire.Done:
		return errDone
	case t == wire.Name:
		return d.addName(payload)
	case t == wire.Dropped && len(payload) >= 8:
		const plausible = 1 << 48 // leaves room to add up many workers
		d.dropped = int64(min(binary.LittleEndian.Uint64(payload), plausible))
		d.onNews(nil)
	case t == wire.Warning:
		var warning trace.Warning
		d.warnings++
		if d.warnings <= maxWarnings && json.Unmarshal(payload, &warning) == nil {
			d.onNews(&warning)
		}
	}
	return nil
}

func (d *decoder) addName(payload []byte) error {
	id, text, err := wire.SplitNumbered(payload)
	if err != nil || int(id) != len(d.names) {
		return errors.New("it sent a malformed name")
	}
	d.namesSize += len(text)
	if len(d.names) == wire.MaxNames || d.namesSize > maxNamesSize {
		return fmt.Errorf("its names are over the limit of %d, or of %d MiB", wire.MaxNames, maxNamesSize>>20)
	}
	d.names = append(d.names, string(text))
	return nil
}

func (d *decoder) readRecord() (record wire.Record, attributes []byte, err error) {
	raw, err := d.in.Peek(wire.RecordSize)
	if err != nil {
		return record, nil, err
	}
	record = wire.ParseRecord((*[wire.RecordSize]byte)(raw))
	size := wire.RecordSize + int(record.AttributesSize)
	d.remaining -= int64(size)
	if d.remaining < 0 {
		return record, nil, errors.New("it sent a record that overruns its frame")
	}
	raw, err = d.in.Peek(size)
	if err != nil {
		return record, nil, err
	}
	_, err = d.in.Discard(size)
	return record, raw[wire.RecordSize:], err
}

func (d *decoder) fill(e *trace.Event, r *wire.Record, attributes []byte) {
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
	if d.interpreter != nil {
		d.interpreter.interpret(e, r.Name)
	}
}

// jsonObject returns the text if it is one, and otherwise "".
func jsonObject(raw []byte) string {
	if raw[0] != '{' || !json.Valid(raw) {
		return ""
	}
	return string(raw)
}

// textCache spares converting the same bytes again: few attributes are distinct.
type textCache struct {
	known map[string]string
	size  int
}

func (c *textCache) text(raw []byte, convert func([]byte) string) string {
	text, ok := c.known[string(raw)]
	if !ok {
		if c.known == nil || c.size > maxCachedAttributes {
			c.known, c.size = map[string]string{}, 0
		}
		text = convert(raw)
		c.known[string(raw)] = text
		c.size += len(raw)
	}
	return text
}
