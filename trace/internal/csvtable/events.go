package csvtable

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

var lostDigits = finding.Register("lost-digits", "import",
	"A spreadsheet has rounded the timestamps of a CSV file to 15 digits, so times are not exact.")

const (
	// spreadsheetDigits is how many significant digits a spreadsheet keeps.
	spreadsheetDigits = 15
	// minRoundedRows is how many longer timestamps must all end in zeros for that not to be chance.
	minRoundedRows = 5
)

// EachHeadRow calls visit with each row in the first HeadBytes of the file, including the header. It ignores faults,
// and leaves the table ready to be read from its start.
func (t *Table) EachHeadRow(visit func(*Row)) { t.eachHeadRow(&Row{table: t}, visit) }

// eachHeadRow is EachHeadRow with a Row that the caller supplies, and that keeps what it learns between calls.
func (t *Table) eachHeadRow(row *Row, visit func(*Row)) {
	head, readErr := t.input.Head(HeadBytes)
	head = head[min(t.headerOffset, len(head)):]
	if readErr == nil { // The file goes on, so the head's last line is incomplete.
		head = head[:bytes.LastIndexAny(head, "\r\n")+1]
	}
	reader := t.newCSVReader(bytes.NewReader(head))
	for {
		var err error
		row.cells, err = reader.Read()
		if errors.Is(err, io.EOF) {
			return
		}
		visit(row)
	}
}

// learnFromHead returns a Row that knows how the table's first rows write their times. It also reports whether
// a spreadsheet has rounded the start times, which are in the first of the time columns.
func (t *Table) learnFromHead(timeColumns []Column) (row *Row, startsAreRounded bool) {
	row = &Row{table: t, maxDigits: map[Column]int{}}
	longStarts, maxStartDigits := 0, 0
	t.eachHeadRow(row, func(r *Row) {
		if r.isHeaderOrRemark(timeColumns[0]) {
			return
		}
		r.maxLabels = max(r.maxLabels, CountLabels(r.cells, t.LabelColumns))
		if ClassifyRow(r.cells, t.LabelColumns, r.maxLabels) != EventRow {
			return
		}
		for i, c := range timeColumns {
			cell := r.Text(c)
			r.style.Observe(cell)
			if len(cell) <= spreadsheetDigits && !hasExponent(cell) {
				continue
			}
			number, _ := r.style.toJSONNumber(cell, false) // It is "" if the cell is not a number.
			if hasExponent(number) {
				r.maxDigits[c] = max(r.maxDigits[c], significantDigits(number))
			}
			if whole, _, _ := strings.Cut(number, "."); i == 0 && len(whole) > spreadsheetDigits {
				longStarts++
				maxStartDigits = max(maxStartDigits, significantDigits(number))
			}
		}
	})
	return row, longStarts >= minRoundedRows && maxStartDigits <= spreadsheetDigits
}

// EachEventRow calls visit with each row that the profiler wrote, and gives the sink warnings for the others.
// timeColumns are the columns that hold times, with the start first. visit returns false for a row that lacks its
// times. EachEventRow fails at a time that cannot be read exactly.
func (t *Table) EachEventRow(sink *importkit.Sink, timeColumns []Column, visit func(*Row) bool) error {
	row, startsAreRounded := t.learnFromHead(timeColumns)
	reader, err := t.NewRowReader()
	if err != nil {
		return err
	}
	scan := &eventScan{table: t, reader: reader, row: row, startColumn: timeColumns[0], visit: visit}
	for sink.Err() == nil && scan.readErr == nil {
		scan.readRow()
		if row.err != nil {
			return fmt.Errorf("line %d: %w", scan.line, row.err)
		}
	}
	if sink.Err() != nil {
		return sink.Err()
	}
	if errors.Is(scan.readErr, errRowTooLong) {
		return fmt.Errorf("after line %d: %w", scan.line, scan.readErr)
	}
	scan.warn(sink.Target)
	if startsAreRounded {
		sink.Warnf(lostDigits, "For exact times, "+adviceKeepDigits+".",
			"no %s has more than %d significant digits, which is all that a spreadsheet keeps; "+
				"the times have lost their last digits", t.Columns[timeColumns[0]], spreadsheetDigits)
	}
	return nil
}

// eventScan is the state of one call of EachEventRow.
type eventScan struct {
	table       *Table
	reader      *RowReader
	row         *Row
	startColumn Column
	visit       func(*Row) bool

	line    int   // It is the line of the file at which the latest row starts.
	readErr error // It says why there are no more rows.

	malformed, totals RowCount
	duplicates        DuplicateDetector
}

// readRow reads one row, and visits it or counts it.
func (s *eventScan) readRow() {
	t, row := s.table, s.row
	var err error
	row.cells, err = s.reader.Read()
	if parseErr, isMalformed := errors.AsType[*csv.ParseError](err); isMalformed {
		s.line = t.LinesBeforeHeader + parseErr.StartLine
		s.malformed.Add(s.line)
		return
	}
	if err != nil {
		s.readErr = err
		return
	}
	line, _ := s.reader.FieldPos(0)
	s.line = t.LinesBeforeHeader + line

	kind := ClassifyRow(row.cells, t.LabelColumns, row.maxLabels)
	switch {
	case kind == TotalsRow && !row.isHeaderOrRemark(s.startColumn):
		s.totals.Add(s.line)
	case s.reader.LacksLineEnd() && len(row.cells) < len(t.Columns) && row.Text(0) != "":
		s.readErr = io.ErrUnexpectedEOF
	case row.isHeaderOrRemark(s.startColumn):
		row.checkRepeatedHeader(s.startColumn)
	case kind == UnlabelledRow:
		s.malformed.Add(s.line)
	case s.duplicates.IsDuplicate(row.cells):
	default:
		if hasTimes := s.visit(row); !hasTimes {
			s.malformed.Add(s.line)
		}
	}
}

// warn gives the target a warning for each kind of row that was left out.
func (s *eventScan) warn(target *importkit.Target) {
	switch {
	case errors.Is(s.readErr, io.ErrUnexpectedEOF):
		target.Warnf(importkit.TruncatedInput, importkit.AdviceFetchAgain,
			"it is cut short; kept the whole rows before the cut")
	case importkit.IsDamage(s.readErr):
		target.Warnf(importkit.DamagedInput, importkit.AdviceFetchAgain,
			"it is damaged (%v); kept the rows before that, some of which may be wrong", s.readErr)
	}
	if s.malformed.Rows > 0 {
		target.Warnf(importkit.MalformedEvents, importkit.AdviceFetchAgain,
			"left out %d row(s) that are malformed or lack their names or times, the first at line %d",
			s.malformed.Rows, s.malformed.FirstLine)
	}
	WarnOfTotals(target, s.totals)
	s.duplicates.Warn(target, "row(s)")
}
