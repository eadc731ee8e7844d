package traceevent

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// Field numbers the members of an event, and those of its args that a dialect keeps.
type Field uint8

// The members of an event.
const (
	ignored Field = iota
	Phase
	Category
	Name
	Process
	Thread
	Timestamp
	Duration
	Key // id, which joins the ends of a flow or of an asynchronous range
	Args

	// FirstArgument is where a dialect's own fields begin.
	FirstArgument

	maxFields = 64
)

// Unit is that of a file's times, as the power of ten that makes nanoseconds of them.
type Unit int

// The units.
const (
	Nanoseconds  Unit = 0
	Microseconds Unit = 3
)

func memberField(key []byte) Field {
	switch string(key) {
	case "ph":
		return Phase
	case "cat":
		return Category
	case "name":
		return Name
	case "pid":
		return Process
	case "tid":
		return Thread
	case "ts":
		return Timestamp
	case "dur":
		return Duration
	case "id", "id2":
		return Key
	case "args":
		return Args
	}
	return ignored
}

// Record is one event, as positions in its text. It is valid only during the call that gives it.
type Record struct {
	text    []byte
	present uint64 // a bit for each field
	spans   [maxFields]struct{ from, to int32 }
}

// recordReader holds the latest record.
type recordReader struct {
	Record
	members, arguments *jsonscan.Keys[Field]
	flows              bool
}

func newRecordReader(d Dialect) *recordReader {
	return &recordReader{
		members:   jsonscan.NewKeys(memberField),
		arguments: jsonscan.NewKeys(d.Arguments),
		flows:     d.Flows,
	}
}

// read parses the object that the cursor has just entered.
func (c *recordReader) read(cursor *jsonscan.Cursor) {
	c.text, c.present = cursor.Data, 0
	c.readObject(cursor, c.members)
}

func (c *recordReader) readObject(cursor *jsonscan.Cursor, keys *jsonscan.Keys[Field]) {
	for keys.Begin(); ; {
		f, ok := keys.Next(cursor)
		if !ok {
			return
		}
		from := cursor.Pos
		if f == Args && cursor.Enter('{') {
			c.readObject(cursor, c.arguments)
		} else {
			cursor.Value()
		}
		c.spans[f%maxFields].from, c.spans[f%maxFields].to = int32(from), int32(cursor.Pos)
		c.present |= 1 << f
		// A third of all events are flow arrows, which most dialects have no use for.
		if f == Phase && !c.flows && cursor.Err == nil && isFlow(cursor.Data[from:cursor.Pos]) && cursor.SkipFlat() {
			return
		}
	}
}

func isFlow(phase []byte) bool { return string(phase) == `"s"` || string(phase) == `"f"` }

// Raw returns a field's JSON text, or nil.
func (r *Record) Raw(f Field) []byte {
	if r.present&(1<<f) == 0 {
		return nil
	}
	return r.text[r.spans[f].from:r.spans[f].to]
}

// HasAnyFrom reports whether the record has this field or a later one.
func (r *Record) HasAnyFrom(f Field) bool { return r.present>>f != 0 }

// Text returns a field as a string, which is valid only as long as the record.
func (r *Record) Text(f Field) string { return jsonscan.Text(r.Raw(f)) }

// Number reads a field, quoted or not.
func (r *Record) Number(f Field) trace.Optional {
	if r.present&(1<<f) == 0 {
		return trace.Optional{}
	}
	return jsonscan.Optional(r.Raw(f))
}

// ID reads a number for which 0 means none.
func (r *Record) ID(f Field) trace.Optional {
	if id := r.Number(f); id.Or(0) != 0 {
		return id
	}
	return trace.Optional{}
}

// Phase returns the letter that says what sort of event it is, or 0.
func (r *Record) Phase() byte {
	if phase := r.Raw(Phase); len(phase) == len(`"X"`) && phase[0] == '"' {
		return phase[1]
	}
	return 0
}

// Time returns the timestamp in nanoseconds, if it is readable.
func (r *Record) Time(unit Unit) (int64, bool) {
	start, ok := jsonscan.Scaled(r.Raw(Timestamp), int(unit))
	return start, ok && start > -intake.MaxTime && start < intake.MaxTime
}

// Span sets an event's start and duration, and reports whether they were readable.
func (r *Record) Span(e *trace.Event, unit Unit) bool {
	start, startOK := r.Time(unit)
	duration, durationOK := jsonscan.Scaled(r.Raw(Duration), int(unit))
	e.Start, e.Duration = start, duration
	return startOK && durationOK && duration <= intake.MaxDuration
}

// Samples gives one for each series of a counter event, and reports whether its time was readable.
func (r *Record) Samples(add func(*trace.Event)) bool {
	start, ok := r.Time(Microseconds)
	for key, text := range jsonscan.Members(r.Raw(Args)) {
		if value, err := strconv.ParseFloat(jsonscan.Text(text), 64); ok && err == nil {
			label := strings.TrimSpace(r.Text(Name) + " " + string(key))
			add(&trace.Event{Kind: trace.Counter, Name: cmp.Or(label, "counter"), Start: start, Value: value})
		}
	}
	return ok
}

// Stack turns PyTorch's "Call stack", innermost frame first, into an event's.
func Stack(calls string) string {
	if calls == "" {
		return ""
	}
	frames := strings.Split(strings.TrimRight(calls, ";\r\n"), ";")
	for i, frame := range frames {
		frames[i] = strings.TrimLeft(frame, "\r\n")
	}
	slices.Reverse(frames)
	return strings.Join(frames, "\n")
}
