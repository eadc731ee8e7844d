// Package jsonscan walks JSON in place, without allocating. It forgives what
// profilers are known to write: stray commas, missing values, bare words such
// as inf, bad escapes and control characters in strings.
package jsonscan

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
)

// The ways in which a Cursor stops.
var (
	ErrIncomplete = errors.New("the JSON is cut short")
	ErrSyntax     = errors.New("the JSON is malformed")
)

// Cursor is a position in JSON text. Once Err is set, its results mean nothing.
type Cursor struct {
	Data []byte
	Pos  int
	Err  error
}

const (
	space      = 1 << iota
	comma      // skipped like space between members
	closer     // } or ]
	structural // cannot be part of a number or a word
)

var classes = [256]uint8{
	' ': space | structural, '\n': space | structural, '\r': space | structural, '\t': space | structural,
	',': comma | structural, '}': closer | structural, ']': closer | structural,
	'{': structural, '[': structural, '"': structural, ':': structural,
}

// IsSpace reports whether c is JSON whitespace.
func IsSpace(c byte) bool { return classes[c]&space != 0 }

func skip(data []byte, i int, class uint8) int {
	for i < len(data) && classes[data[i]]&class != 0 {
		i++
	}
	return i
}

func (c *Cursor) fail(at int) {
	if c.Err != nil {
		return
	}
	c.Err, c.Pos = ErrSyntax, min(at, len(c.Data))
	if at >= len(c.Data) {
		c.Err = ErrIncomplete
	}
}

// Peek moves past whitespace and commas, and returns the next byte.
func (c *Cursor) Peek() byte {
	c.Pos = skip(c.Data, c.Pos, space|comma)
	if c.Pos >= len(c.Data) {
		c.fail(c.Pos)
		return 0
	}
	return c.Data[c.Pos]
}

// Enter steps into an object or array, if the next byte is the given bracket.
func (c *Cursor) Enter(bracket byte) bool {
	if c.Err != nil || c.Pos >= len(c.Data) || c.Data[c.Pos] != bracket {
		return false
	}
	c.Pos++
	return true
}

// Key returns an object's next key, still escaped, and stops at its value.
// It returns false after the closing brace, or on an error.
func (c *Cursor) Key() ([]byte, bool) {
	data := c.Data
	i := skip(data, c.Pos, space|comma)
	if c.Err != nil || i >= len(data) || data[i] != '"' {
		if c.Err == nil && i < len(data) && data[i] == '}' {
			c.Pos = i + 1
		} else {
			c.fail(i)
		}
		return nil, false
	}
	end := closingQuote(data, i+1)
	colon := skip(data, end+1, space)
	if colon >= len(data) || data[colon] != ':' {
		c.fail(colon)
		return nil, false
	}
	c.Pos = skip(data, colon+1, space)
	return data[i+1 : end], true
}

// Value returns the text of the value at the cursor, and moves past it.
func (c *Cursor) Value() []byte {
	data, start := c.Data, c.Pos
	end := start
	if start < len(data) {
		switch data[start] {
		case '"':
			end = closingQuote(data, start+1) + 1
		case '{', '[':
			end = c.endOfNested(start)
		default:
			for end < len(data) && classes[data[end]]&structural == 0 {
				end++
			}
		}
	}
	if end >= len(data) { // a value inside an object is always followed by something
		c.fail(end)
		return nil
	}
	if c.Err == nil {
		c.Pos = end
	}
	return data[start:end]
}

// SkipFlat moves past the rest of an object and returns true, if a glance shows
// that nothing nested or escaped could hide its end.
func (c *Cursor) SkipFlat() bool {
	rest := c.Data[c.Pos:]
	rest = rest[:max(bytes.IndexByte(rest, '}'), 0)]
	if len(rest) == 0 || bytes.IndexByte(rest, '{') >= 0 || bytes.IndexByte(rest, '\\') >= 0 ||
		bytes.Count(rest, []byte{'"'})%2 != 0 {
		return false
	}
	c.Pos += len(rest) + 1
	return true
}

func (c *Cursor) endOfNested(i int) int {
	const maxDepth = 64
	var closers [maxDepth]byte
	data := c.Data
	for depth := 0; i < len(data); i++ {
		switch bracket := data[i]; bracket {
		case '{', '[':
			if depth == maxDepth {
				c.fail(i)
				return i
			}
			closers[depth] = bracket + ('}' - '{') // as far as ] is from [
			depth++
		case '}', ']':
			depth--
			if closers[depth] != bracket {
				c.fail(i)
				return i
			}
			if depth == 0 {
				return i + 1
			}
		case '"':
			i = closingQuote(data, i+1)
			// A stray quote would otherwise turn the rest of the file inside out.
			if next := skip(
				data,
				i+1,
				space,
			); next < len(data) && data[next] != ':' &&
				classes[data[next]]&(comma|closer) == 0 {
				c.fail(next)
				return next
			}
		}
	}
	return len(data)
}

// closingQuote returns the end of the string whose text begins at i, or
// len(data). It tests eight bytes at a time: most strings here are too short
// for bytes.IndexByte to repay its call.
func closingQuote(data []byte, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for i+8 <= len(data) {
		word := binary.LittleEndian.Uint64(data[i:])
		quotes, slashes := word^(ones*'"'), word^(ones*'\\')
		found := ((quotes-ones)&^quotes | (slashes-ones)&^slashes) & highs
		if found == 0 {
			i += 8
			continue
		}
		i += bits.TrailingZeros64(found) / 8
		if data[i] == '"' {
			return i
		}
		i += 2
	}
	for ; i < len(data); i++ {
		if data[i] == '"' {
			return i
		}
		if data[i] == '\\' {
			i++
		}
	}
	return len(data)
}
