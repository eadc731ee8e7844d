package intake

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrEmpty is returned for a file with no content.
var ErrEmpty = errors.New("the file is empty")

// Text returns a file's content as UTF-8, unpacked if it is gzipped. A gzip
// stream that is cut short ends in io.ErrUnexpectedEOF.
func Text(file io.Reader) (io.Reader, error) {
	const maxLayers = 2 // downloads sometimes gzip a .gz again
	text := bufio.NewReaderSize(file, 32<<10)
	for range maxLayers {
		if !startsWith(text, gzipMagic) {
			break
		}
		unpacked, err := gzip.NewReader(text)
		if err != nil {
			return nil, fmt.Errorf("its gzip header is damaged or cut short: %w", err)
		}
		unpacked.Multistream(false)
		text = bufio.NewReader(gzipMembers{unpacked, text})
	}
	if _, err := text.Peek(1); errors.Is(err, io.EOF) {
		return nil, ErrEmpty
	} else if err != nil {
		return nil, fmt.Errorf("cannot read its first byte: %w", err)
	}
	if startsWith(text, "\xef\xbb\xbf") || startsWith(text, "\xff\xfe") || startsWith(text, "\xfe\xff") {
		return transform.NewReader(text, unicode.BOMOverride(transform.Nop)), nil
	}
	return text, nil
}

const gzipMagic = "\x1f\x8b"

// gzipMembers reads member after member and, like gzip itself, passes over
// whatever padding follows the last.
type gzipMembers struct {
	member *gzip.Reader
	packed *bufio.Reader
}

func (g gzipMembers) Read(into []byte) (int, error) {
	n, err := g.member.Read(into)
	if errors.Is(err, io.EOF) && startsWith(g.packed, gzipMagic) {
		err = g.member.Reset(g.packed)
		g.member.Multistream(false)
	}
	return n, err
}

func startsWith(text *bufio.Reader, prefix string) bool {
	head, _ := text.Peek(len(prefix)) // a failure comes back at the next read
	return bytes.Equal(head, []byte(prefix))
}
