package trace

import (
	"encoding/json"
	"strconv"
)

// Optional is an integer that may be unknown. Its zero value is unknown. It cannot hold math.MinInt64.
type Optional struct {
	flipped uint64 // It is the value with its sign bit inverted, so that Some(0) is not the zero value.
}

const signBit = 1 << 63

// Some returns a known value.
func Some(value int64) Optional { return Optional{uint64(value) ^ signBit} }

// Known reports whether there is a value.
func (o Optional) Known() bool { return o.flipped != 0 }

// Or returns the value, or fallback if it is unknown.
func (o Optional) Or(fallback int64) int64 {
	if !o.Known() {
		return fallback
	}
	return int64(o.flipped ^ signBit)
}

// Pointer returns a pointer to a copy of the value, or nil if the value is unknown.
func (o Optional) Pointer() *int64 {
	if !o.Known() {
		return nil
	}
	return new(o.Or(0))
}

// OptionalFrom returns the value that the pointer refers to, which is unknown if the pointer is nil.
func OptionalFrom(pointer *int64) Optional {
	if pointer == nil {
		return Optional{}
	}
	return Some(*pointer)
}

// String returns the value in decimal, or "-".
func (o Optional) String() string {
	if !o.Known() {
		return "-"
	}
	return strconv.FormatInt(o.Or(0), 10)
}

// MarshalJSON writes an unknown value as null.
func (o Optional) MarshalJSON() ([]byte, error) {
	if !o.Known() {
		return []byte("null"), nil
	}
	return []byte(o.String()), nil
}

// UnmarshalJSON reads an integer or null.
func (o *Optional) UnmarshalJSON(text []byte) error {
	var value *int64
	if err := json.Unmarshal(text, &value); err != nil {
		return err
	}
	*o = Optional{}
	if value != nil {
		*o = Some(*value)
	}
	return nil
}
