package format

import (
	"bytes"
	"encoding/json"
)

// JSON is json.Marshal without the escapes for HTML, which would garble the angle brackets in C++ names.
func JSON(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSpace(text.Bytes()), err
}

// MergeJSON encodes values that are each a JSON object, and returns one object with all their fields, in order.
// The values must not share a key.
func MergeJSON(objects ...any) (json.RawMessage, error) {
	var fields [][]byte
	for _, object := range objects {
		text, err := JSON(object)
		if err != nil {
			return nil, err
		}
		withoutBraces := text[1 : len(text)-1]
		if len(withoutBraces) > 0 {
			fields = append(fields, withoutBraces)
		}
	}
	return json.RawMessage("{" + string(bytes.Join(fields, []byte(","))) + "}"), nil
}

// NonEmpty returns a pointer to the text, or nil if it is empty. An unknown string is then null in JSON.
func NonEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// Or returns the value that the pointer refers to, or the fallback if the pointer is nil.
func Or[T any](value *T, fallback T) T {
	if value == nil {
		return fallback
	}
	return *value
}
