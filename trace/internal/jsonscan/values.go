package jsonscan

import (
	"bytes"
	"encoding/json"
	"iter"
	"unsafe"
)

// trimQuotes returns a string value without its quotes, and any other value as it is.
func trimQuotes(value []byte) []byte {
	if len(value) >= 2 && value[0] == '"' {
		return value[1 : len(value)-1]
	}
	return value
}

// UnsafeString returns a string that shares the memory of text. The text must not change while the string is in use.
func UnsafeString(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) }

// Text returns the content of a string value, or any other value as it is written. The result may share the value's
// memory. A string with bad escapes, such as a Windows path that was not escaped, is returned as it is written.
func Text(value []byte) string {
	text := trimQuotes(value)
	if bytes.IndexByte(text, '\\') >= 0 {
		var decoded string
		if json.Unmarshal(value, &decoded) == nil {
			return decoded
		}
	}
	return UnsafeString(text)
}

// AppendCompact appends a value without the white space between its tokens.
func AppendCompact(out, value []byte) []byte {
	for i := 0; i < len(value); i++ {
		if c := value[i]; c == '"' {
			end := min(closingQuote(value, i+1), len(value)-1)
			out = append(out, value[i:end+1]...)
			i = end
		} else if !isSpace(c) {
			out = append(out, c)
		}
	}
	return out
}

// Members yields the keys and values of an object. It yields nothing for any other value.
func Members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		c := Cursor{Data: object}
		if !c.Enter('{') {
			return
		}
		for {
			key, found := c.Key()
			if !found {
				return
			}
			value := c.Value()
			if c.Err != nil || !yield(key, value) {
				return
			}
		}
	}
}

// Member returns the value of one key of an object, or nil if there is none.
func Member(object []byte, key string) []byte {
	for name, value := range Members(object) {
		if string(name) == key {
			return value
		}
	}
	return nil
}

// Dimensions returns the integers under the keys x, y and z of an object. A missing one is 0.
func Dimensions(object []byte) (sizes [3]int64) {
	for key, value := range Members(object) {
		if len(key) == 1 && key[0] >= 'x' && key[0] <= 'z' {
			sizes[key[0]-'x'], _ = Int(value)
		}
	}
	return sizes
}
