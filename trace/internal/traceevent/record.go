package traceevent

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// Field identifies a member of an event, or one of the args that a dialect keeps.
type Field uint8

// These are the members of an event.
const (
	ignored Field = iota
	Phase
	Category
	Name
	Process
	Thread
	Timestamp
	Duration
	ID // It joins the ends of a flow or of an asynchronous range.
	Args

	// FirstArgument is the first of the fields that a dialect defines for itself.
	FirstArgument

	// maxFields is the number of bits in Record.present.
	maxFields = 64
)

// These are the phases, which say what sort of event a record is.
const (
	PhaseComplete   = 'X' // It is a range with a duration.
	PhaseBegin      = 'B'
	PhaseEnd        = 'E'
	PhaseAsyncBegin = 'b'
	PhaseAsyncEnd   = 'e'
	PhaseInstant    = 'i'
	PhaseOldInstant = 'I'
	PhaseCounter    = 'C'
	PhaseFlowStart  = 's'
	PhaseMetadata   = 'M' // It names a process or a thread.
)

// Unit is the unit of a file's times, as the power of ten that converts them to nanoseconds.
type Unit int

// These are the units that profilers use.
const (
	Nanoseconds  Unit = 0
	Microseconds Unit = 3
)

// memberField returns the Field for a key of an event.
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
		return ID
	case "args":
		return Args
	}
	return ignored
}

// Record is one event of the file, as the positions of its fields in the text. It and the strings that it returns
// are valid only during the call that it is passed to.
type Record struct {
	text    []byte
	present uint64 // It has a bit for each field that the event has.
	ranges  [maxFields]byteRange
}

type byteRange struct{ start, end int32 }

// Has reports whether the record has a field.
func (r *Record) Has(f Field) bool { return r.present&(1<<f) != 0 }

// HasAnyFrom reports whether the record has the given field, or one with a higher number.
func (r *Record) HasAnyFrom(f Field) bool { return r.present>>f != 0 }

// Raw returns a field's JSON text, or nil if the record lacks it.
func (r *Record) Raw(f Field) []byte {
	if !r.Has(f) {
		return nil
	}
	return r.text[r.ranges[f].start:r.ranges[f].end]
}

// Text returns a field as a string, or "" if the record lacks it.
func (r *Record) Text(f Field) string { return jsonscan.Text(r.Raw(f)) }

// Number returns a field as an integer, whether it is quoted or not.
func (r *Record) Number(f Field) trace.Optional {
	if !r.Has(f) {
		return trace.Optional{}
	}
	return jsonscan.OptionalInt(r.Raw(f))
}

// NonZero is Number for a field in which 0 means that there is no value.
func (r *Record) NonZero(f Field) trace.Optional {
	if number := r.Number(f); number.Or(0) != 0 {
		return number
	}
	return trace.Optional{}
}

// Phase returns the letter that says what sort of event the record is, or 0 if it has none.
func (r *Record) Phase() byte {
	if phase := r.Raw(Phase); len(phase) == len(`"X"`) && phase[0] == '"' {
		return phase[1]
	}
	return 0
}

// Time returns the record's timestamp in nanoseconds, and reports whether it is a number within range.
func (r *Record) Time(unit Unit) (int64, bool) {
	start, ok := jsonscan.ScaledInt(r.Raw(Timestamp), int(unit))
	return start, ok && start > -importkit.MaxTime && start < importkit.MaxTime
}

// ReadTimes sets an event's start and duration from the record, and reports whether both are numbers within range.
func (r *Record) ReadTimes(e *trace.Event, unit Unit) bool {
	start, startOK := r.Time(unit)
	duration, durationOK := jsonscan.ScaledInt(r.Raw(Duration), int(unit))
	e.Start, e.Duration = start, duration
	return startOK && durationOK && duration <= importkit.MaxDuration
}

// EachCounterSample calls add with an event for each numeric series in the args of a counter record.
// It reports whether the record's time could be read.
func (r *Record) EachCounterSample(add func(*trace.Event)) bool {
	start, ok := r.Time(Microseconds)
	if !ok {
		return false
	}
	for key, text := range jsonscan.Members(r.Raw(Args)) {
		value, err := strconv.ParseFloat(jsonscan.Text(text), 64)
		if err != nil {
			continue
		}
		name := strings.TrimSpace(r.Text(Name) + " " + string(key))
		add(&trace.Event{Kind: trace.Counter, Name: cmp.Or(name, "counter"), Start: start, Value: value})
	}
	return true
}

// ConvertCallStack converts PyTorch's "Call stack", which has semicolons between its frames and the innermost first,
// to an event's Stack, which has one frame on each line and the outermost first.
func ConvertCallStack(callStack string) string {
	if callStack == "" {
		return ""
	}
	frames := strings.Split(strings.TrimRight(callStack, ";\r\n"), ";")
	for i, frame := range frames {
		frames[i] = strings.TrimLeft(frame, "\r\n")
	}
	slices.Reverse(frames)
	return strings.Join(frames, "\n")
}
