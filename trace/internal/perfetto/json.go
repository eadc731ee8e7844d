package perfetto

import (
	"bufio"
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/trace"
)

// list writes events by hand, since encoding/json would take most of the time.
type list struct {
	out  *bufio.Writer
	line []byte
	more bool
	err  error

	quoted, object func(string) string
}

func quoted(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string cannot fail
	return strings.TrimSuffix(out.String(), "\n")
}

// object passes on an event's attributes, and quotes any that would break the file.
func object(text string) string {
	if strings.HasPrefix(text, "{") && json.Valid([]byte(text)) {
		return text
	}
	return quoted(text)
}

func (l *list) begin(phase byte, category, name string, pid int) *list {
	l.line = l.line[:0]
	if l.more {
		l.raw(",\n")
	}
	l.line, l.more = append(append(l.line, `{"ph":"`...), phase, '"'), true
	return l.text("cat", category).key("name").raw(l.quoted(name)).integer("pid", trace.Some(int64(pid)))
}

func (l *list) raw(text string) *list {
	l.line = append(l.line, text...)
	return l
}

func (l *list) key(key string) *list {
	if l.line[len(l.line)-1] != '{' {
		l.raw(",")
	}
	return l.raw(`"`).raw(key).raw(`":`)
}

// text and the like leave out what is unknown.
func (l *list) text(key, value string) *list {
	if value != "" {
		l.key(key).raw(l.quoted(value))
	}
	return l
}

func (l *list) attributes(value string) *list {
	if value != "" {
		l.key("attributes").raw(l.object(value))
	}
	return l
}

func (l *list) integer(key string, value trace.Optional) *list {
	if value.Known() {
		l.line = strconv.AppendInt(l.key(key).line, value.Or(0), 10)
	}
	return l
}

func (l *list) real(key string, value float64) *list {
	if math.IsInf(value, 0) || math.IsNaN(value) {
		return l.text(key, strconv.FormatFloat(value, 'g', -1, 64))
	}
	l.line = strconv.AppendFloat(l.key(key).line, value, 'g', -1, 64)
	return l
}

// time writes microseconds.
func (l *list) time(key string, nanoseconds int64) *list {
	l.key(key)
	if nanoseconds < 0 {
		l.raw("-")
		nanoseconds = -nanoseconds
	}
	l.line = strconv.AppendInt(l.line, nanoseconds/1000, 10)
	if rest := nanoseconds % 1000; rest != 0 {
		l.line = append(l.line, '.', byte('0'+rest/100), byte('0'+rest/10%10), byte('0'+rest%10))
		// Some releases of Perfetto round down. A nanosecond lost would make slices that touch overlap.
		if int64(float64(float64(nanoseconds)/1000)*1000) < nanoseconds {
			l.raw("1")
		}
	}
	return l
}

func (l *list) args() *list { return l.key("args").raw("{") }

// end closes the event with the given brackets.
func (l *list) end(brackets string) { _, l.err = l.out.Write(l.raw(brackets).line) }
