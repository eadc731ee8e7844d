package kineto

import (
	"encoding/json"

	"github.com/kernelight/kernelight/trace/internal/jsonscan"
	"github.com/kernelight/kernelight/trace/internal/traceevent"
)

// attributeKeys has the key in an event's attributes for each field that becomes one.
var attributeKeys = [fieldCount]string{
	argGrid:        "grid",
	argBlock:       "block",
	argRegisters:   "registers",
	argSharedBytes: "shared_bytes",
	argShapes:      "shapes",
	argInputTypes:  "dtypes",
	argCollective:  "collective",
	argDtype:       "dtype",
	argGroup:       "group",
	argGroupSize:   "group_size",
	argGroupRanks:  "group_ranks",
}

// attributeEncoder copies a record's args to a JSON object with the trace's own keys.
type attributeEncoder struct {
	text []byte
	// validated holds the objects known to be valid JSON. Few are distinct, and validating one costs more than
	// parsing its event.
	validated      map[string]bool
	validatedBytes int
}

// encode returns a record's attributes, or "" if it has none. It leaves out any value that is not valid JSON.
// The result is valid until the next call.
func (a *attributeEncoder) encode(r *traceevent.Record) string {
	if !r.HasAnyFrom(firstAttribute) {
		return ""
	}
	a.build(r, isNotEmpty)
	if !a.validated[string(a.text)] {
		a.build(r, json.Valid)
		a.markValidated()
	}
	return jsonscan.UnsafeString(a.text)
}

func isNotEmpty(value []byte) bool { return len(value) > 0 }

// build sets a.text to an object with those of the record's values that keep accepts.
func (a *attributeEncoder) build(r *traceevent.Record, keep func(value []byte) bool) {
	a.text = a.text[:0]
	separator := byte('{')
	for field := firstAttribute; field < fieldCount; field++ {
		value := r.Raw(field)
		if value == nil || !keep(value) {
			continue
		}
		// Kineto writes the ranks as a list inside a string. One that it has shortened with "..." stays a string.
		if field == argGroupRanks && value[0] == '"' && json.Valid([]byte(r.Text(field))) {
			value = []byte(r.Text(field))
		}
		a.text = append(a.text, separator, '"')
		a.text = append(a.text, attributeKeys[field]...)
		a.text = append(a.text, '"', ':')
		a.text = jsonscan.AppendCompact(a.text, value)
		separator = ','
	}
	if len(a.text) > 0 {
		a.text = append(a.text, '}')
	}
}

// markValidated remembers that a.text is valid JSON. It first forgets the others if they take too much memory.
func (a *attributeEncoder) markValidated() {
	const maxValidatedBytes = 4 << 20
	if a.validated == nil || a.validatedBytes > maxValidatedBytes {
		a.validated = map[string]bool{}
		a.validatedBytes = 0
	}
	a.validated[string(a.text)] = true
	a.validatedBytes += len(a.text)
}
