package sqlitefile

import (
	"fmt"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// Row is one result of a query. Its methods take the index of a column.
type Row []any

// Number returns a column as an integer, even if it is stored as text. It is unknown for null.
func (r Row) Number(i int) trace.Optional {
	switch value := r[i].(type) {
	case int64:
		return trace.Some(value)
	case float64:
		return trace.Some(int64(value))
	case string:
		return jsonscan.OptionalInt([]byte(value))
	}
	return trace.Optional{}
}

// Int is like Number, but returns 0 for unknown.
func (r Row) Int(i int) int64 { return r.Number(i).Or(0) }

// Text returns a column as a string, or "" for null.
func (r Row) Text(i int) string {
	switch value := r[i].(type) {
	case nil:
		return ""
	case string:
		return value
	case []byte:
		return string(value)
	}
	return fmt.Sprint(r[i])
}

// Event returns an event whose start and end are the row's first two columns. If either is null, the event gets
// an impossible time, so that a Sink counts it as malformed.
func (r Row) Event(kind trace.Kind, name string) trace.Event {
	start, end := r.Number(0), r.Number(1)
	if !start.Known() || !end.Known() {
		return trace.Event{Start: importkit.MaxTime}
	}
	return trace.Event{Kind: kind, Name: name, Start: start.Or(0), Duration: end.Or(0) - start.Or(0)}
}
