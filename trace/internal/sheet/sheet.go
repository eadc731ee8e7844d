// Package sheet reads a profiler's CSV, also after a spreadsheet has saved it again.
package sheet

import (
	"bytes"
	"encoding/csv"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/kernelight/kernelight/trace/internal/intake"
)

// MaxPreamble bounds the search for the header, which a title or the profiled program's own output can precede.
const MaxPreamble = 4 << 20

// Table is a CSV whose header has been found.
type Table struct {
	// Columns are the header's names, folded.
	Columns     []string
	LinesBefore int
	// Labels are the columns in which an event's row has text, and a row of totals does not.
	Labels []Column

	header      []string // Columns as they were found
	input       *intake.Input
	offset      int
	separator   rune
	returnsOnly bool
}

// Find returns the table under the first line that isHeader accepts, or nil.
// Only lines that hold the word, given in lower case, are tried.
func Find(in *intake.Input, word string, isHeader func(columns []string) bool) *Table {
	// A failure to read comes back when the rows are read.
	if first, _ := in.Head(512); isJSONOrBinary(bytes.TrimSpace(first)) {
		return nil
	}
	head, _ := in.Head(MaxPreamble)
	for start, end := 0, 0; start < len(head); start = end + 1 {
		end = len(head)
		if length := bytes.IndexAny(head[start:], "\r\n"); length >= 0 {
			end = start + length
		}
		if !bytes.Contains(bytes.ToLower(head[start:end]), []byte(word)) {
			continue
		}
		for _, separator := range ",;\t|" {
			t := &Table{input: in, offset: start, separator: separator}
			cells, _ := t.rowsOf(bytes.NewReader(head[start:end])).Read() // what is no CSV is no header
			t.Columns = Folded(cells)
			if isHeader(t.Columns) {
				t.header = slices.Clone(t.Columns)
				lineEnd := bytes.TrimLeft(head[end:], "\r")
				t.LinesBefore, t.returnsOnly = bytes.Count(
					head[:start],
					[]byte("\n"),
				), end < len(head) &&
					!bytes.HasPrefix(lineEnd, []byte("\n"))
				return t
			}
		}
	}
	return nil
}

func isJSONOrBinary(first []byte) bool {
	inList := bytes.TrimSpace(bytes.TrimPrefix(first, []byte("[")))
	return bytes.HasPrefix(inList, []byte("{")) || bytes.IndexByte(first, 0) >= 0
}

// Rows returns the rows, from the header on.
func (t *Table) Rows() (*Rows, error) {
	text, err := t.input.Text()
	if err == nil {
		_, err = io.CopyN(io.Discard, text, int64(t.offset))
	}
	if err != nil {
		return nil, err
	}
	watched := &watchedText{Reader: text}
	return &Rows{t.rowsOf(watched), watched}, nil
}

// returnsToNewlines mends the line ends of Excel's "CSV (Macintosh)".
var returnsToNewlines = runes.Map(func(r rune) rune {
	if r == '\r' {
		return '\n'
	}
	return r
})

func (t *Table) rowsOf(text io.Reader) *csv.Reader {
	if t.returnsOnly {
		text = transform.NewReader(text, returnsToNewlines)
	}
	rows := csv.NewReader(text)
	rows.Comma, rows.FieldsPerRecord, rows.ReuseRecord = t.separator, -1, true
	rows.TrimLeadingSpace = t.separator != '\t'
	return rows
}

// Fold takes from a cell what a spreadsheet's user may have changed: its case and the space around it.
func Fold(cell string) string { return strings.ToLower(strings.TrimSpace(cell)) }

// Folded returns the cells after Fold.
func Folded(cells []string) []string {
	names := make([]string, len(cells))
	for i, cell := range cells {
		names[i] = Fold(cell)
	}
	return names
}

// IsMissing reports whether a cell says that it has no value.
func IsMissing(cell string) bool {
	switch strings.TrimPrefix(Fold(cell), "(!) ") {
	case "", "n/a", "#n/a", "na", "nan", "-nan", "inf", "-", "null", "none":
		return true
	}
	return false
}
