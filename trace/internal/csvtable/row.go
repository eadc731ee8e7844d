package csvtable

import (
	"errors"
	"fmt"
	"strconv"
	"unsafe"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// adviceKeepDigits is the fix for numbers that a spreadsheet has rounded.
const adviceKeepDigits = "import the profiler's own file, or have the spreadsheet open that column as text"

// Row is the current row of a table of events. It is valid only during the call that it is passed to.
type Row struct {
	cells []string
	table *Table
	// err stops the reading of the table. It is set by the first time that cannot be read.
	err error

	// The remaining fields are learned from the table's first rows.
	style NumberStyle
	// maxDigits is, for each column, the most significant digits of any number with an exponent.
	maxDigits map[Column]int
	// maxLabels is the most label columns that any row fills.
	maxLabels int
}

// Text returns a cell without the space around it, or "" if the row or the table lacks that column.
func (r *Row) Text(c Column) string { return cellAt(r.cells, c) }

// Int returns a cell that holds a count or an id. It is unknown if the cell holds anything else.
func (r *Row) Int(c Column) trace.Optional {
	cell := r.Text(c)
	if !startsWithDigit(cell) {
		return trace.Optional{}
	}
	number, err := r.style.toJSONNumber(cell, true)
	if err != nil {
		return trace.Optional{}
	}
	return jsonscan.OptionalInt(unsafeBytes(number))
}

// unsafeBytes returns the memory of a string without copying it. The caller must not change it.
func unsafeBytes(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }

// Nanoseconds returns a cell that holds a time, in a unit of 10 to the given power of nanoseconds. It is unknown if
// the time is missing or negative. Any other cell that cannot be read exactly stops the reading of the table.
func (r *Row) Nanoseconds(c Column, unitPower int) trace.Optional {
	cell := r.Text(c)
	if isNegative(cell) || !startsWithDigit(cell) && IsMissing(cell) {
		return trace.Optional{}
	}
	nanoseconds, err := r.parseTime(c, cell, unitPower)
	if err == nil {
		return trace.Some(nanoseconds)
	}
	if r.err == nil {
		r.err = fmt.Errorf("%s: %w", r.table.Columns[c], err)
	}
	return trace.Optional{}
}

// parseTime converts a cell of a column to nanoseconds. It fails if a spreadsheet has changed the number's value.
func (r *Row) parseTime(c Column, cell string, unitPower int) (int64, error) {
	number, err := r.style.toJSONNumber(cell, unitPower == 0)
	if err != nil {
		return 0, err
	}
	nanoseconds, fits := jsonscan.ScaledInt(unsafeBytes(number), unitPower)
	if !fits {
		return 0, fmt.Errorf("%.40q is impossibly large; "+
			"a spreadsheet may have taken its decimal mark for a thousands separator", cell)
	}
	if hasExponent(number) {
		// One number may simply end in zeros, so the column's longest number counts too.
		keptDigits := max(r.maxDigits[c], significantDigits(number))
		wholeDigits := len(strconv.FormatInt(nanoseconds, 10)) - unitPower
		if keptDigits < wholeDigits {
			return 0, fmt.Errorf("%.40q has lost digits, because a spreadsheet rounds long numbers; %s",
				cell, adviceKeepDigits)
		}
	}
	return nanoseconds, nil
}

// isHeaderOrRemark reports whether the row is the header, which concatenated files repeat, or is empty but for
// at most one cell.
func (r *Row) isHeaderOrRemark(startColumn Column) bool {
	if start := r.Text(startColumn); start != "" {
		return start[0] > '9' && Normalize(start) == r.table.header[startColumn]
	}
	filled := 0
	for c := range r.cells {
		if r.Text(Column(c)) != "" {
			filled++
		}
	}
	return filled <= 1
}

// checkRepeatedHeader stops the reading if the row is the header of a second table with other columns.
func (r *Row) checkRepeatedHeader(startColumn Column) {
	if r.Text(startColumn) == "" { // It is a remark.
		return
	}
	for c, name := range r.table.header {
		if Normalize(r.Text(Column(c))) != name {
			r.err = errors.New("a table with other columns begins here; give each table as a file of its own")
		}
	}
}
