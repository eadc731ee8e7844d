package perfetto

import (
	"bufio"
	"encoding/json"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/exportsource"
)

// These are the phases of the Trace Event Format that we use. A phase is the type of an event.
const (
	phaseSlice     = 'X'
	phaseCounter   = 'C'
	phaseMetadata  = 'M'
	phaseFlowStart = 's'
	phaseFlowEnd   = 'f'
)

// eventEncoder writes the JSON list of trace events, one field at a time. It does not use encoding/json,
// which would take most of an export's time.
type eventEncoder struct {
	out *bufio.Writer
	// err is the first failure to write.
	err error

	line      []byte // It holds the current event.
	hasEvents bool
	inArgs    bool

	// These are quoteJSON and objectOrString, with their results remembered.
	quote, encodeAttributes func(string) string
}

// newEventEncoder returns an encoder that buffers its output. The caller flushes its field out.
func newEventEncoder(w io.Writer) *eventEncoder {
	const bufferSize = 1 << 20
	return &eventEncoder{
		out:              bufio.NewWriterSize(w, bufferSize),
		quote:            exportsource.Memoize(quoteJSON),
		encodeAttributes: exportsource.Memoize(objectOrString),
	}
}

// quoteJSON returns a text as a JSON string. It leaves < and > alone, which fill the names of kernels.
func quoteJSON(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // A string cannot fail.
	return strings.TrimSuffix(out.String(), "\n")
}

// objectOrString returns an event's attributes as they are if they are a JSON object, and otherwise as a JSON string.
func objectOrString(text string) string {
	if strings.HasPrefix(text, "{") && json.Valid([]byte(text)) {
		return text
	}
	return quoteJSON(text)
}

// beginEvent starts a new event. Add its other fields, and then call endEvent.
func (e *eventEncoder) beginEvent(phase byte, category, name string, pid int) {
	e.line = e.line[:0]
	if e.hasEvents {
		e.addRaw(",\n")
	}
	e.hasEvents = true
	e.addRaw(`{"ph":"`)
	e.line = append(e.line, phase, '"')
	e.addText("cat", category)
	e.addKey("name")
	e.addRaw(e.quote(name))
	e.addInteger("pid", trace.Some(int64(pid)))
}

// beginArgs makes the fields that follow members of the event's args.
func (e *eventEncoder) beginArgs() {
	e.addKey("args")
	e.addRaw("{")
	e.inArgs = true
}

// endEvent closes the event and writes it.
func (e *eventEncoder) endEvent() {
	if e.inArgs {
		e.addRaw("}")
		e.inArgs = false
	}
	e.addRaw("}")
	_, e.err = e.out.Write(e.line)
}

func (e *eventEncoder) addRaw(text string) { e.line = append(e.line, text...) }

// addKey begins a field, with a comma unless it is the first of its object.
func (e *eventEncoder) addKey(key string) {
	line := e.line
	if line[len(line)-1] != '{' {
		line = append(line, ',')
	}
	line = append(line, '"')
	line = append(line, key...)
	line = append(line, '"', ':')
	e.line = line
}

// addText adds a string field, unless it is empty.
func (e *eventEncoder) addText(key, value string) {
	if value != "" {
		e.addKey(key)
		e.addRaw(e.quote(value))
	}
}

// addAttributes adds an event's attributes as one field, unless there are none.
func (e *eventEncoder) addAttributes(value string) {
	if value != "" {
		e.addKey("attributes")
		e.addRaw(e.encodeAttributes(value))
	}
}

// addInteger adds an integer field, unless it is unknown.
func (e *eventEncoder) addInteger(key string, value trace.Optional) {
	if value.Known() {
		e.addKey(key)
		e.line = strconv.AppendInt(e.line, value.Or(0), 10)
	}
}

// addFloat adds a number. JSON has none for infinity or NaN, so those become strings.
func (e *eventEncoder) addFloat(key string, value float64) {
	if math.IsInf(value, 0) || math.IsNaN(value) {
		e.addText(key, strconv.FormatFloat(value, 'g', -1, 64))
		return
	}
	e.addKey(key)
	e.line = strconv.AppendFloat(e.line, value, 'g', -1, 64)
}

// addMicroseconds adds a time in the format's unit, with decimals that keep every nanosecond.
func (e *eventEncoder) addMicroseconds(key string, nanoseconds int64) {
	e.addKey(key)
	if nanoseconds < 0 {
		e.addRaw("-")
		nanoseconds = -nanoseconds
	}
	e.line = strconv.AppendInt(e.line, nanoseconds/1000, 10)
	if rest := nanoseconds % 1000; rest != 0 {
		e.line = append(e.line, '.', byte('0'+rest/100), byte('0'+rest/10%10), byte('0'+rest%10))
		// Some releases of Perfetto round down, and a lost nanosecond would make slices that touch overlap.
		// One more decimal prevents that.
		if int64(float64(float64(nanoseconds)/1000)*1000) < nanoseconds {
			e.addRaw("1")
		}
	}
}

// writeLabel writes the two metadata events that name a "process" or a "thread", and set its position in the viewer.
func (e *eventEncoder) writeLabel(scope string, pid int, tid trace.Optional, name string, sortIndex int64) {
	e.beginEvent(phaseMetadata, "", scope+"_name", pid)
	e.addInteger("tid", tid)
	e.beginArgs()
	e.addText("name", name)
	e.endEvent()

	e.beginEvent(phaseMetadata, "", scope+"_sort_index", pid)
	e.addInteger("tid", tid)
	e.beginArgs()
	e.addInteger("sort_index", trace.Some(sortIndex))
	e.endEvent()
}
