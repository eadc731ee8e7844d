// Package textio is the one way in which Kernelight opens, decompresses and decodes the files that users give it.
//
// Open, NewReader and ReadFile return a file's content as UTF-8. They decompress gzip, zstd, xz and bzip2, which they
// recognize by content and never by name. An Unpacker turns a zip or tar archive into a temporary directory.
// limits.go states how much the package is willing to unpack.
package textio

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"unicode/utf8"

	"github.com/kernelight/kernelight/internal/format"
)

// NewReader returns the text of a stream, decompressed and decoded to UTF-8. It is Decompress followed by Decode,
// and has their errors. Closing the result does not close the source.
func NewReader(source io.Reader, encodingName string) (io.ReadCloser, error) {
	content, err := Decompress(source)
	if err != nil {
		return nil, err
	}
	text, err := Decode(content, encodingName)
	if err != nil {
		return nil, errors.Join(err, content.Close())
	}
	return readCloser{Reader: text, close: content.Close}, nil
}

// Open is NewReader for the file at a path. Closing the result closes the file.
func Open(path, encodingName string) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	text, err := NewReader(file, encodingName)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	closeBoth := func() error { return errors.Join(text.Close(), file.Close()) }
	return readCloser{Reader: text, close: closeBoth}, nil
}

// ReadFile returns the whole text of a small file, such as a model's config.json. It fails if the text is longer
// than maxBytes, and with ErrNotUTF8 if it is not valid UTF-8. As with os.ReadFile, every error names the path.
func ReadFile(path, encodingName string, maxBytes int64) ([]byte, error) {
	text, err := readAtMost(path, encodingName, maxBytes)
	if _, namesPath := errors.AsType[*os.PathError](err); err != nil && !namesPath {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, err
}

// readAtMost is ReadFile, except that its errors may lack the path.
func readAtMost(path, encodingName string, maxBytes int64) ([]byte, error) {
	file, err := Open(path, encodingName)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	switch {
	case err != nil:
		return nil, err
	case int64(len(text)) > maxBytes:
		return nil, fmt.Errorf("%w: its text is longer than %s", ErrOverLimit, format.Bytes(maxBytes))
	case !utf8.Valid(text):
		return nil, ErrNotUTF8
	}
	return text, nil
}

// readCloser gives a reader the Close method of whatever it reads from.
type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }

var compressionSuffixes = regexp.MustCompile(`(?i)(\.(gz|zstd?|xz|bz2))+$`)

// TrimCompressionSuffix returns the name that a compressed file has once it is decompressed: server.log for
// server.log.zst. It is for code that groups or filters files by name.
func TrimCompressionSuffix(name string) string {
	return compressionSuffixes.ReplaceAllString(name, "")
}
