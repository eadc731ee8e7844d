// Package block turns a log, however it is packed and encoded, into blocks of plain UTF-8.
package block

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrNotText is returned for a binary file.
var ErrNotText = errors.New("it is a binary file, not a log")

const (
	sampleSize    = 8 << 10
	maxZstdWindow = 128 << 20
	maxHoleSize   = 1 << 30
)

// Open unpacks and decodes a log. The caller closes the result, which leaves the file open.
func Open(file io.Reader) (io.ReadCloser, error) {
	text := &unpacked{}
	packed, err := text.unpack(bufio.NewReaderSize(file, sampleSize))
	if err == nil {
		text.Reader, err = decode(packed)
	}
	if err != nil {
		return nil, errors.Join(err, text.Close())
	}
	return text, nil
}

type unpacked struct {
	io.Reader
	decoders []*zstd.Decoder
}

func (u *unpacked) Close() error {
	for _, decoder := range u.decoders {
		decoder.Close()
	}
	return nil
}

func (u *unpacked) unpack(file *bufio.Reader) (*bufio.Reader, error) {
	const maxLayers = 2 // downloads sometimes gzip a .gz again
	for range maxLayers {
		switch head, _ := file.Peek(4); { // a failure comes back at the next read
		case bytes.HasPrefix(head, []byte("\x1f\x8b")):
			inner, err := gzip.NewReader(file)
			if err != nil {
				return nil, fmt.Errorf("its gzip header is damaged or cut short: %w", err)
			}
			file = bufio.NewReaderSize(inner, sampleSize)
		case string(head) == "\x28\xb5\x2f\xfd" || string(head) == "\x50\x2a\x4d\x18": // pzstd begins with a frame to skip
			inner, err := zstd.NewReader(file, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
			if err != nil {
				return nil, err
			}
			u.decoders, file = append(u.decoders, inner), bufio.NewReaderSize(inner, sampleSize)
		}
	}
	return file, nil
}

var archives = []struct {
	offset      int
	magic, name string
}{{257, "ustar", "tar"}, {0, "PK\x03\x04", "zip"}, {0, "\xfd7zXZ", "xz"}, {4, "1AY&SY", "bzip2"}, {0, "7z\xbc\xaf", "7z"}}

func decode(file *bufio.Reader) (io.Reader, error) {
	sample, err := sampleAfterHole(file)
	if err != nil {
		return nil, err
	}
	for _, a := range archives {
		if len(sample) > a.offset && bytes.HasPrefix(sample[a.offset:], []byte(a.magic)) &&
			isBinary(sample[:min(len(sample), 512)]) {
			return nil, fmt.Errorf("%w: unpack this %s archive first", ErrNotText, a.name)
		}
	}
	if order, ok := utf16Order(sample); ok {
		return transform.NewReader(file, unicode.UTF16(order, unicode.UseBOM).NewDecoder()), nil
	}
	if isBinary(sample) {
		return nil, ErrNotText
	}
	if bytes.HasPrefix(sample, []byte("\xef\xbb\xbf")) {
		_, _ = file.Discard(3) // they are buffered
	}
	return file, nil
}

// sampleAfterHole passes over the zeros that a log begins with after logrotate's copytruncate.
func sampleAfterHole(file *bufio.Reader) ([]byte, error) {
	for skipped := 0; skipped < maxHoleSize; {
		sample, err := file.Peek(sampleSize)
		if err != nil && (len(sample) == 0 || !errors.Is(err, io.ErrUnexpectedEOF)) && !errors.Is(err, io.EOF) {
			return nil, err
		}
		zeros := len(sample) - len(bytes.TrimLeft(sample, "\x00"))
		if len(sample) == 0 && skipped > 0 {
			break
		}
		if zeros == 0 || zeros == 1 && skipped == 0 { // big-endian UTF-16 begins with one
			return sample, nil
		}
		_, _ = file.Discard(zeros)
		skipped += zeros
	}
	return nil, ErrNotText
}

// utf16Order knows UTF-16 by its mark, or else by ASCII with a zero beside each byte.
func utf16Order(sample []byte) (order unicode.Endianness, ok bool) {
	if bytes.HasPrefix(sample, []byte("\xff\xfe")) || bytes.HasPrefix(sample, []byte("\xfe\xff")) {
		return unicode.LittleEndian, true // the mark overrides it
	}
	little, big := 0, 0
	for i := 0; i+1 < len(sample); i += 2 {
		if a, b := sample[i], sample[i+1]; b == 0 && a >= ' ' && a <= '~' {
			little++
		} else if a == 0 && b >= ' ' && b <= '~' {
			big++
		}
	}
	if big > little {
		return unicode.BigEndian, 3*big > len(sample)
	}
	return unicode.LittleEndian, 3*little > len(sample)
}

// isBinary allows the few control characters that a terminal's transcript or a crash leaves in a log.
func isBinary(sample []byte) bool {
	odd := 0
	for i, c := range sample {
		if c < ' ' && !bytes.ContainsRune([]byte("\a\b\t\n\v\f\r\x1b"), rune(c)) &&
			(c != 0 || i == 0 || sample[i-1] != 0) {
			odd++
		}
	}
	return odd > 2 && odd > len(sample)/100
}
