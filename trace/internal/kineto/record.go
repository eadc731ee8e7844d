package kineto

import (
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// field numbers the members of an event, and of its args, that we keep.
type field uint8

const (
	ignored field = iota
	phase
	category
	name
	pid
	tid
	timestamp
	duration
	args

	externalID
	correlation
	device
	stream
	byteCount
	sequence
	callStack
	inElements
	outElements
	deviceType
	deviceID
	totalAllocated

	// The rest become attributes, in this order.
	grid
	block
	registers
	sharedBytes
	shapes
	inputTypes
	collective
	dtype
	group
	groupSize
	groupRanks

	fieldCount
)

func memberField(key []byte) field {
	switch string(key) {
	case "ph":
		return phase
	case "cat":
		return category
	case "name":
		return name
	case "pid":
		return pid
	case "tid":
		return tid
	case "ts":
		return timestamp
	case "dur":
		return duration
	case "args":
		return args
	}
	return ignored
}

func argumentField(key []byte) field {
	switch string(key) {
	case "External id", "external id":
		return externalID
	case "correlation":
		return correlation
	case "device":
		return device
	case "stream":
		return stream
	case "bytes":
		return byteCount
	case "Seq":
		return sequence
	case "Call stack":
		return callStack
	case "In msg nelems":
		return inElements
	case "Out msg nelems":
		return outElements
	case "Device Type":
		return deviceType
	case "Device Id":
		return deviceID
	case "Total Allocated":
		return totalAllocated
	case "grid":
		return grid
	case "block":
		return block
	case "registers per thread":
		return registers
	case "shared memory":
		return sharedBytes
	case "Input Dims", "Input dims":
		return shapes
	case "Input type":
		return inputTypes
	case "Collective name":
		return collective
	case "dtype":
		return dtype
	case "Process Group Name":
		return group
	case "Group size":
		return groupSize
	case "Process Group Ranks":
		return groupRanks
	}
	return ignored
}

// record is one element of traceEvents, as positions in its text.
type record struct {
	text    []byte
	present uint64 // a bit for each field
	spans   [fieldCount]struct{ from, to int32 }
}

// recordReader holds the latest record.
type recordReader struct {
	record
	members, arguments *jsonscan.Keys[field]
}

func newRecordReader() recordReader {
	return recordReader{members: jsonscan.NewKeys(memberField), arguments: jsonscan.NewKeys(argumentField)}
}

// read parses the object that the cursor has just entered.
func (r *recordReader) read(c *jsonscan.Cursor) {
	r.text, r.present = c.Data, 0
	r.readObject(c, r.members)
}

func (r *recordReader) readObject(c *jsonscan.Cursor, keys *jsonscan.Keys[field]) {
	for keys.Begin(); ; {
		f, ok := keys.Next(c)
		if !ok {
			return
		}
		from := c.Pos
		if f == args && c.Enter('{') {
			r.readObject(c, r.arguments)
		} else {
			c.Value()
		}
		r.set(f, from, c.Pos)
		// A third of all events are flow arrows, which we have no use for.
		if f == phase && c.Err == nil && isFlow(c.Data[from:c.Pos]) && c.SkipFlat() {
			return
		}
	}
}

func isFlow(phase []byte) bool { return string(phase) == `"s"` || string(phase) == `"f"` }

func (r *record) set(f field, from, to int) {
	r.spans[f].from, r.spans[f].to = int32(from), int32(to)
	r.present |= 1 << f
}

// raw returns a field's JSON text, or nil.
func (r *record) raw(f field) []byte {
	if r.present&(1<<f) == 0 {
		return nil
	}
	return r.text[r.spans[f].from:r.spans[f].to]
}

// string is valid only as long as the record's text.
func (r *record) string(f field) string { return jsonscan.Text(r.raw(f)) }

func (r *record) number(f field) trace.Optional {
	if r.present&(1<<f) == 0 {
		return trace.Optional{}
	}
	return optional(r.raw(f))
}

// id reads a number for which Kineto writes 0 when there is none.
func (r *record) id(f field) trace.Optional {
	if id := r.number(f); id.Or(0) != 0 {
		return id
	}
	return trace.Optional{}
}

func optional(value []byte) trace.Optional {
	if n, ok := jsonscan.Int(value); ok {
		return trace.Some(n)
	}
	return trace.Optional{}
}
