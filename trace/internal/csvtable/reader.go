package csvtable

import (
	"encoding/csv"
	"fmt"
	"io"
)

// maxRowBytes bounds the memory for a quotation mark that is never closed.
const maxRowBytes = 4 << 20

var errRowTooLong = fmt.Errorf("a row is over the limit of %d MiB; a quotation mark may never be closed",
	maxRowBytes>>20)

// RowReader is a csv.Reader that uses bounded memory, and can tell a truncated last row.
type RowReader struct {
	*csv.Reader
	limiter *rowLimiter
}

// Read returns the next row, as csv.Reader does. After a row that is too long, every call fails.
func (r *RowReader) Read() ([]string, error) {
	if !r.limiter.isRowTooLong() {
		r.limiter.rowStart = r.limiter.offset
	}
	cells, err := r.Reader.Read()
	if r.limiter.isRowTooLong() {
		return nil, errRowTooLong
	}
	return cells, err
}

// LacksLineEnd reports whether the row just read ran to the end of the file with no line end, as a truncated one does.
func (r *RowReader) LacksLineEnd() bool {
	last := r.limiter.lastByte
	return r.InputOffset() == r.limiter.offset && last != '\n' && last != '\r'
}

// rowLimiter feeds text to a csv.Reader, and fails once that has read too much for one row.
type rowLimiter struct {
	text             io.Reader
	offset, rowStart int64
	lastByte         byte
}

func (l *rowLimiter) isRowTooLong() bool { return l.offset-l.rowStart > maxRowBytes }

// Read passes text on unless the current row is too long, and notes the offset and the last byte.
func (l *rowLimiter) Read(into []byte) (int, error) {
	if l.isRowTooLong() {
		return 0, errRowTooLong
	}
	n, err := l.text.Read(into)
	if n > 0 {
		l.offset += int64(n)
		l.lastByte = into[n-1]
	}
	return n, err
}
