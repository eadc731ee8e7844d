package importkit

import (
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"unicode/utf8"

	"github.com/kernelight/kernelight/internal/textio"
)

// progressReader reads an input's file, reports progress, and stops when the input's context ends.
type progressReader struct {
	input *Input
	file  io.Reader
	total int64
}

// Read reports no progress while the format is still being recognized.
func (p *progressReader) Read(into []byte) (int, error) {
	in := p.input
	if in.ctx != nil && in.ctx.Err() != nil {
		return 0, in.ctx.Err()
	}
	n, err := p.file.Read(into)
	p.total += int64(n)
	if in.passes > 0 && in.Progress != nil {
		in.Progress(int64(n) / in.passes)
	}
	return n, err
}

// errorReader fails every read with one error.
type errorReader struct{ err error }

func (r errorReader) Read([]byte) (int, error) { return 0, r.err }

// ignoreTrailingData ends cleanly where other data follows a complete compressed stream, as gzip itself does.
type ignoreTrailingData struct{ content io.Reader }

func (r ignoreTrailingData) Read(into []byte) (int, error) {
	n, err := r.content.Read(into)
	if err != nil && errors.Is(err, textio.ErrTrailingData) {
		err = io.EOF
	}
	return n, err
}

// utf8Validator passes text through unchanged, and notes whether any of it is not valid UTF-8.
type utf8Validator struct {
	source io.Reader
	// partial holds the first bytes of a character that the last read split.
	partial      []byte
	foundInvalid atomic.Bool
}

func (v *utf8Validator) Read(into []byte) (int, error) {
	n, err := v.source.Read(into)
	if !v.foundInvalid.Load() && !v.continuesValidly(into[:n]) {
		v.foundInvalid.Store(true)
	}
	return n, err
}

// continuesValidly reports whether the text is valid after what came before it. Its last character may be incomplete.
func (v *utf8Validator) continuesValidly(text []byte) bool {
	for len(v.partial) > 0 && len(text) > 0 {
		v.partial = append(v.partial, text[0])
		text = text[1:]
		if utf8.FullRune(v.partial) {
			if !utf8.Valid(v.partial) {
				return false
			}
			v.partial = v.partial[:0]
		}
	}
	for start := max(len(text)-(utf8.UTFMax-1), 0); start < len(text); start++ {
		if !utf8.FullRune(text[start:]) {
			v.partial = append(v.partial, text[start:]...)
			return utf8.Valid(text[:start])
		}
	}
	return utf8.Valid(text)
}

// AppendFrom appends size bytes from a reader, or fewer together with the reader's error. Unlike io.ReadFull, it
// returns io.ErrUnexpectedEOF only if the reader does, so a clean end can be told from a truncated compressed file.
func AppendFrom(buffer []byte, reader io.Reader, size int) ([]byte, error) {
	// The buffer grows in two steps, because many files are far smaller than the size that is asked for.
	const firstStepBytes = 16 << 10
	wanted := len(buffer) + size
	for len(buffer) < wanted {
		missing := wanted - len(buffer)
		switch {
		case len(buffer) < cap(buffer):
		case len(buffer) < firstStepBytes:
			buffer = slices.Grow(buffer, min(firstStepBytes, missing))
		default:
			spare := size / 16 // It lets a buffer that is used again start with some bytes, and still not grow.
			buffer = slices.Grow(buffer, missing+spare)
		}
		n, err := reader.Read(buffer[len(buffer):min(wanted, cap(buffer))])
		buffer = buffer[:len(buffer)+n]
		if err != nil {
			return buffer, err
		}
	}
	return buffer, nil
}

// IsDamage reports whether a read failed for another reason than that the text ended, whether early or not.
func IsDamage(err error) bool {
	return err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF)
}
