package textio

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// EncodingAdvice tells a user how to have a file read that is not in UTF-8.
const EncodingAdvice = "name its encoding with --encoding, such as --encoding gbk or --encoding utf-16le"

// ErrNotUTF8 is the error for text that is not valid UTF-8. ReadFile returns it. A caller that reads a stream checks
// the parts of the text that it uses, so that the rest costs no time.
var ErrNotUTF8 = errors.New("it is not valid UTF-8; " + EncodingAdvice)

// CheckEncoding returns an error unless the name is one that Decode accepts.
func CheckEncoding(name string) error {
	_, err := lookUpEncoding(name)
	return err
}

// lookUpEncoding returns the encoding with one of the names in the WHATWG Encoding Standard.
// For UTF-8, and for an empty name, it returns the encoding that changes nothing.
func lookUpEncoding(name string) (encoding.Encoding, error) {
	if name == "" {
		return encoding.Nop, nil
	}
	named, err := htmlindex.Get(name)
	// The standard maps a few names to an encoding that discards all of its input.
	if err != nil || named == encoding.Replacement {
		return nil, fmt.Errorf("unknown encoding %q; use a name such as utf-8, utf-16le, utf-16be, gbk, gb18030, "+
			"big5, shift_jis, euc-kr or windows-1252", name)
	}
	if named == unicode.UTF8 {
		return encoding.Nop, nil
	}
	return named, nil
}

// Decode converts text to UTF-8. A byte order mark at its start decides the encoding, and is removed. Without one,
// the text is in the named encoding, or in UTF-8 if the name is empty. Nothing is guessed, and bytes that are not
// valid UTF-8 pass through unchanged.
func Decode(content io.Reader, encodingName string) (io.Reader, error) {
	fallback, err := lookUpEncoding(encodingName)
	if err != nil {
		return nil, err
	}
	buffered := bufio.NewReader(content)
	// No byte order mark starts with ASCII, so the decoder would only copy such text twice, 4 kB at a time.
	first, _ := buffered.Peek(1) // A failure comes back at the next read.
	if fallback == encoding.Nop && len(first) == 1 && first[0] < utf8.RuneSelf {
		return buffered, nil
	}
	return transform.NewReader(buffered, unicode.BOMOverride(fallback.NewDecoder())), nil
}

// NewDecodingWriter is Decode for text that arrives in pieces. What is written to the result reaches out as UTF-8,
// even if a piece ends inside a character. Close writes anything that is still held back.
func NewDecodingWriter(out io.Writer, encodingName string) (io.WriteCloser, error) {
	fallback, err := lookUpEncoding(encodingName)
	if err != nil {
		return nil, err
	}
	return transform.NewWriter(out, unicode.BOMOverride(fallback.NewDecoder())), nil
}
