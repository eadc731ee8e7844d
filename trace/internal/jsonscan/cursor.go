// Package jsonscan parses JSON in place, without allocating. It accepts the mistakes that profilers are known to
// make: stray commas, missing values, bare words such as inf, and bad escapes or control characters in strings.
package jsonscan

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
)

// These are the errors with which a Cursor stops.
var (
	ErrIncomplete = errors.New("the JSON is cut short")
	ErrSyntax     = errors.New("the JSON is malformed")
)

// maxDepth is how deeply objects and arrays may be nested. Anything deeper counts as malformed.
const maxDepth = 64

// Cursor is a position in JSON text that is held in memory. Once Err is set, its methods' results mean nothing.
type Cursor struct {
	Data []byte
	Pos  int
	Err  error
}

// These bits classify the bytes of JSON text.
const (
	classSpace     = 1 << iota
	classComma     // A comma between members is skipped like white space.
	classCloser    // The byte is } or ].
	classDelimiter // The byte cannot be part of a number or a bare word.
)

var byteClasses = [256]uint8{
	' ':  classSpace | classDelimiter,
	'\n': classSpace | classDelimiter,
	'\r': classSpace | classDelimiter,
	'\t': classSpace | classDelimiter,
	',':  classComma | classDelimiter,
	'}':  classCloser | classDelimiter,
	']':  classCloser | classDelimiter,
	'{':  classDelimiter,
	'[':  classDelimiter,
	'"':  classDelimiter,
	':':  classDelimiter,
}

func isSpace(c byte) bool { return byteClasses[c]&classSpace != 0 }

// skipClasses returns the first index from i on whose byte is in none of the given classes, or the end of the data.
func skipClasses(data []byte, i int, classes uint8) int {
	for i < len(data) && byteClasses[data[i]]&classes != 0 {
		i++
	}
	return i
}

// fail records the cursor's first error: ErrIncomplete if the index is past the data, and otherwise ErrSyntax.
func (c *Cursor) fail(index int) {
	if c.Err != nil {
		return
	}
	c.Pos = min(index, len(c.Data))
	c.Err = ErrSyntax
	if index >= len(c.Data) {
		c.Err = ErrIncomplete
	}
}

// Peek moves past white space and commas, and returns the next byte without consuming it.
func (c *Cursor) Peek() byte {
	c.Pos = skipClasses(c.Data, c.Pos, classSpace|classComma)
	if c.Pos >= len(c.Data) {
		c.fail(c.Pos)
		return 0
	}
	return c.Data[c.Pos]
}

// Enter steps into an object or array if the next byte is the given opening bracket, and reports whether it did.
func (c *Cursor) Enter(bracket byte) bool {
	if c.Err != nil || c.Pos >= len(c.Data) || c.Data[c.Pos] != bracket {
		return false
	}
	c.Pos++
	return true
}

// Key returns an object's next key, still escaped, and leaves the cursor at that key's value.
// It returns false after the closing brace, and on an error.
func (c *Cursor) Key() ([]byte, bool) {
	data := c.Data
	i := skipClasses(data, c.Pos, classSpace|classComma)
	if c.Err != nil || i >= len(data) || data[i] != '"' {
		if c.Err == nil && i < len(data) && data[i] == '}' {
			c.Pos = i + 1
		} else {
			c.fail(i)
		}
		return nil, false
	}
	end := closingQuote(data, i+1)
	colon := skipClasses(data, end+1, classSpace)
	if colon >= len(data) || data[colon] != ':' {
		c.fail(colon)
		return nil, false
	}
	c.Pos = skipClasses(data, colon+1, classSpace)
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
			end = c.endOfContainer(start)
		default:
			for end < len(data) && byteClasses[data[end]]&classDelimiter == 0 {
				end++
			}
		}
	}
	if end >= len(data) { // A value inside an object or array is always followed by something.
		c.fail(end)
		return nil
	}
	if c.Err == nil {
		c.Pos = end
	}
	return data[start:end]
}

// SkipFlatObject moves past the rest of the current object without parsing it, and reports whether it did.
// It does so only if the next } is surely the object's end, because nothing before it is nested or escaped.
func (c *Cursor) SkipFlatObject() bool {
	length := bytes.IndexByte(c.Data[c.Pos:], '}')
	if length <= 0 {
		return false
	}
	rest := c.Data[c.Pos : c.Pos+length]
	if bytes.IndexByte(rest, '{') >= 0 || bytes.IndexByte(rest, '\\') >= 0 {
		return false
	}
	if endsInString := bytes.Count(rest, []byte{'"'})%2 != 0; endsInString {
		return false
	}
	c.Pos += length + 1
	return true
}

// endOfContainer returns the index after the object or array that starts at index i, or the end of the data if it
// is incomplete. It fails the cursor if the container is malformed.
func (c *Cursor) endOfContainer(i int) int {
	const openerToCloser = '}' - '{' // In ASCII, ] is as far from [.
	var closers [maxDepth]byte
	data := c.Data
	for depth := 0; i < len(data); i++ {
		switch bracket := data[i]; bracket {
		case '{', '[':
			if depth == maxDepth {
				c.fail(i)
				return i
			}
			closers[depth] = bracket + openerToCloser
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
			// Without this check, one unescaped quote would swap strings and structure in the rest of the file.
			next := skipClasses(data, i+1, classSpace)
			if next < len(data) && !mayFollowString(data[next]) {
				c.fail(next)
				return next
			}
		}
	}
	return len(data)
}

func mayFollowString(c byte) bool { return c == ':' || byteClasses[c]&(classComma|classCloser) != 0 }

// closingQuote returns the index of the quote that ends the string whose text starts at index i, or len(data).
// It tests eight bytes at a time, because most strings here are too short to repay a call to bytes.IndexByte.
func closingQuote(data []byte, i int) int {
	const lowBits, highBits = 0x0101010101010101, 0x8080808080808080
	for i+8 <= len(data) {
		word := binary.LittleEndian.Uint64(data[i:])
		// Each of these has a zero byte where the word has that character.
		quotes := word ^ (lowBits * '"')
		backslashes := word ^ (lowBits * '\\')
		// The lowest bit that is set here lies in the first zero byte of either.
		matches := ((quotes-lowBits)&^quotes | (backslashes-lowBits)&^backslashes) & highBits
		if matches == 0 {
			i += 8
			continue
		}
		i += bits.TrailingZeros64(matches) / 8
		if data[i] == '"' {
			return i
		}
		i += 2 // This skips the backslash and the character that it escapes.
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
