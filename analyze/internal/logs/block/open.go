// Package block turns a log into blocks of plain UTF-8, with prompts masked, that can be searched in parallel.
package block

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/kernelight/kernelight/internal/textio"
)

// ErrNotText is returned for a binary file.
var ErrNotText = errors.New("it is a binary file, not a log; if it is text, " + textio.EncodingAdvice)

const (
	// sampleSize is how much of a file's start is examined to tell text from binary data.
	sampleSize = 8 << 10
	// maxLeadingZeros bounds the time spent on an endless source of zeros, such as /dev/zero.
	maxLeadingZeros = 1 << 30
)

// Open returns the text of a log, decompressed and decoded by textio. It fails with ErrNotText for a binary file, and
// with textio.ErrNotUTF8 for text in UTF-16 that has no byte order mark. Closing the result does not close the source.
func Open(source io.Reader, encoding string) (io.ReadCloser, error) {
	decoded, err := textio.NewReader(source, encoding)
	if err != nil {
		return nil, err
	}
	text := bufio.NewReaderSize(decoded, sampleSize)
	sample, err := sampleAfterLeadingZeros(text)
	if err == nil {
		err = cmp.Or(checkIsText(sample), checkEncodingFits(sample, encoding))
	}
	if err != nil {
		return nil, errors.Join(err, decoded.Close())
	}
	return struct {
		io.Reader
		io.Closer
	}{text, decoded}, nil
}

// sampleAfterLeadingZeros discards the zeros with which a log begins after logrotate's copytruncate. It returns the
// first bytes after them, and leaves those unread.
func sampleAfterLeadingZeros(text *bufio.Reader) ([]byte, error) {
	for skipped := 0; skipped < maxLeadingZeros; {
		sample, err := text.Peek(sampleSize)
		// If a log is cut short after some text, that text still counts. The error comes back after it.
		if err != nil && len(sample) == 0 && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if len(sample) == 0 && skipped > 0 {
			break
		}
		zeros := len(sample) - len(bytes.TrimLeft(sample, "\x00"))
		if zeros == 0 {
			return sample, nil
		}
		_, _ = text.Discard(zeros) // It cannot fail for bytes that are buffered.
		skipped += zeros
	}
	return nil, ErrNotText
}

const (
	// A terminal's transcript or a crash leaves a few control characters in a log. Binary data has about 10%.
	maxControlBytes = 2
	maxControlShare = 0.01
	// minWideShare is how much of a sample must be ASCII characters with a zero byte after each, for the file to be
	// refused as text in another encoding. Such a file is a log that was missed, whereas a binary file is not.
	minWideShare = 0.25
)

// checkIsText returns an error if a sample has too many control characters to be a log in UTF-8.
// A run of zeros counts as one.
func checkIsText(sample []byte) error {
	controls, wideBytes := 0, 0
	var previous byte
	for i, c := range sample {
		isUsualControl := c >= '\a' && c <= '\r' || c == escape
		if c < ' ' && !isUsualControl && (c != 0 || previous != 0) {
			controls++
		}
		if c == 0 && endsWithWideText(sample[:i+1]) {
			wideBytes += 2
		}
		previous = c
	}
	switch size := float64(len(sample)); {
	case controls <= maxControlBytes || float64(controls) <= maxControlShare*size:
		return nil
	case float64(wideBytes) >= minWideShare*size:
		return textio.ErrNotUTF8
	}
	return ErrNotText
}

// endsWithWideText reports whether data ends with two ASCII characters that each have a zero byte after them.
// One such character is not enough, because an array of 32-bit numbers often has one in each number.
func endsWithWideText(data []byte) bool {
	const size = len("a\x00b\x00")
	if len(data) < size {
		return false
	}
	end := data[len(data)-size:]
	isPrintable := func(c byte) bool { return c >= ' ' && c <= '~' }
	return isPrintable(end[0]) && end[1] == 0 && isPrintable(end[2]) && end[3] == 0
}

// checkEncodingFits returns an error if a sample that was decoded from a named encoding has no ASCII at all, not even
// a line end. That is what UTF-8 looks like when it is read as UTF-16, and no rule would match it.
func checkEncodingFits(sample []byte, encoding string) error {
	hasASCII := slices.ContainsFunc(sample, func(c byte) bool { return c < utf8.RuneSelf })
	if encoding == "" || len(sample) == 0 || hasASCII {
		return nil
	}
	return fmt.Errorf("it is not in %s; --encoding applies to every log, so convert those in other encodings", encoding)
}
