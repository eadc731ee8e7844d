// Package csvtable reads a profiler's CSV file, even after a spreadsheet has saved it again. That may add a title
// or rows of totals, and may change the separator, the letter case, the line ends and the way numbers are written.
package csvtable

import (
	"bytes"
	"encoding/csv"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// HeadBytes is how much of a file is searched for the header, which a title or the profiled program's own output
// may precede. The rows within it also show how the file writes its numbers.
const HeadBytes = 4 << 20

// separators are tried in this order.
const separators = ",;\t|"

// Table is a CSV file whose header has been found.
type Table struct {
	// Columns are the names in the header, after Normalize. A format may rewrite them to one spelling.
	Columns []string
	// LinesBeforeHeader converts a line number of a RowReader to one of the file.
	LinesBeforeHeader int
	// LabelColumns are the columns in which an event's row has text and a row of totals does not.
	// A format sets them before it calls EachEventRow.
	LabelColumns []Column

	header       []string // It is Columns as they were found.
	input        *importkit.Input
	headerOffset int
	separator    rune
	hasCROnly    bool // Its lines end in a carriage return alone.
}

// Column is the index of a cell in a row, or -1 for a column that the table lacks.
type Column int

// Find returns the table under the first line that isHeader accepts, or nil if there is none. To save time, it tries
// only the lines that contain the keyword, which is given in lower case. isHeader gets normalized names.
func Find(in *importkit.Input, keyword string, isHeader func(columns []string) bool) *Table {
	const sniffBytes = 512
	if start, _ := in.Head(sniffBytes); isJSONOrBinary(bytes.TrimSpace(start)) {
		return nil
	}
	head, _ := in.Head(HeadBytes)
	for start, end := 0, 0; start < len(head); start = end + 1 {
		end = len(head)
		if length := bytes.IndexAny(head[start:], "\r\n"); length >= 0 {
			end = start + length
		}
		line := head[start:end]
		if !bytes.Contains(bytes.ToLower(line), []byte(keyword)) {
			continue
		}
		for _, separator := range separators {
			t := &Table{input: in, headerOffset: start, separator: separator}
			cells, _ := t.newCSVReader(bytes.NewReader(line)).Read() // A line that is not CSV is not a header.
			t.Columns = NormalizeAll(cells)
			if !isHeader(t.Columns) {
				continue
			}
			t.header = slices.Clone(t.Columns)
			t.LinesBeforeHeader = bytes.Count(head[:start], []byte("\n"))
			afterReturns := bytes.TrimLeft(head[end:], "\r")
			t.hasCROnly = end < len(head) && !bytes.HasPrefix(afterReturns, []byte("\n"))
			return t
		}
	}
	return nil
}

func isJSONOrBinary(start []byte) bool {
	insideArray := bytes.TrimSpace(bytes.TrimPrefix(start, []byte("[")))
	return bytes.HasPrefix(insideArray, []byte("{")) || bytes.IndexByte(start, 0) >= 0
}

// Column returns the column with the first of the normalized names that the table has, or -1.
func (t *Table) Column(names ...string) Column {
	for _, name := range names {
		if i := slices.Index(t.Columns, name); i >= 0 {
			return Column(i)
		}
	}
	return -1
}

// HasColumns reports whether a header has all of the normalized names.
func HasColumns(columns []string, names ...string) bool {
	for _, name := range names {
		if !slices.Contains(columns, name) {
			return false
		}
	}
	return true
}

// NewRowReader returns a reader of all of the table's rows, starting with the header.
func (t *Table) NewRowReader() (*RowReader, error) {
	text, err := t.input.Text()
	if err != nil {
		return nil, err
	}
	if _, err := io.CopyN(io.Discard, text, int64(t.headerOffset)); err != nil {
		return nil, err
	}
	limiter := &rowLimiter{text: text}
	return &RowReader{Reader: t.newCSVReader(limiter), limiter: limiter}, nil
}

// returnsToNewlines converts the line ends of Excel's "CSV (Macintosh)".
var returnsToNewlines = runes.Map(func(r rune) rune {
	if r == '\r' {
		return '\n'
	}
	return r
})

// newCSVReader returns a reader for text with the table's separator and line ends. It reuses the slice of each row.
func (t *Table) newCSVReader(text io.Reader) *csv.Reader {
	if t.hasCROnly {
		text = transform.NewReader(text, returnsToNewlines)
	}
	reader := csv.NewReader(text)
	reader.Comma = t.separator
	reader.FieldsPerRecord = -1
	reader.ReuseRecord = true
	reader.TrimLeadingSpace = t.separator != '\t'
	return reader
}

// Normalize returns a cell in lower case and without the space around it, since a person may have changed either.
func Normalize(cell string) string { return strings.ToLower(strings.TrimSpace(cell)) }

// NormalizeAll returns a new slice with each cell normalized.
func NormalizeAll(cells []string) []string {
	normalized := make([]string, len(cells))
	for i, cell := range cells {
		normalized[i] = Normalize(cell)
	}
	return normalized
}

// IsMissing reports whether a cell is empty, or says in some way that it has no value.
func IsMissing(cell string) bool {
	switch strings.TrimPrefix(Normalize(cell), "(!) ") { // Nsight Compute puts this before a value that it lacks.
	case "", "n/a", "#n/a", "na", "nan", "-nan", "inf", "-", "null", "none":
		return true
	}
	return false
}

// cellAt returns a cell without the space around it, or "" if the row lacks that column.
func cellAt(cells []string, c Column) string {
	if c < 0 || int(c) >= len(cells) {
		return ""
	}
	return strings.TrimSpace(cells[c])
}
