package sheet

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unsafe"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// Column is a place in a row, or -1.
type Column int

// Column returns the first of the folded names that the table has.
func (t *Table) Column(names ...string) Column {
	for _, name := range names {
		if i := slices.Index(t.Columns, name); i >= 0 {
			return Column(i)
		}
	}
	return -1
}

// Has reports whether a header has all of the folded names.
func Has(columns []string, names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(columns, name) })
}

// Row is one row of a table of events. Its first unreadable number stops the reading.
type Row struct {
	cells    []string
	table    *Table
	notation Notation
	// mostDigits is the most that a number with an exponent has, in each column.
	mostDigits map[Column]int
	// mostLabels is the most label columns that one of the first rows fills.
	mostLabels int
	err        error
}

// Text returns a cell, or "" if the row or the table lacks it.
func (r *Row) Text(c Column) string { return cellAt(r.cells, c) }

// Whole reads a count or an id. What is no such number is unknown.
func (r *Row) Whole(c Column) trace.Optional {
	if text := r.Text(c); text != "" && text[0] >= '0' && text[0] <= '9' {
		if plain, err := r.notation.plain(text, true); err == nil {
			return jsonscan.Optional(bytesOf(plain))
		}
	}
	return trace.Optional{}
}

func bytesOf(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }

const keepDigits = "import the profiler's own file, or have the spreadsheet open that column as text"

// Nanoseconds reads a time whose unit is 10 to the given power of them.
func (r *Row) Nanoseconds(c Column, power int) trace.Optional {
	text := r.Text(c)
	if (text == "" || text[0] < '0' || text[0] > '9') && IsMissing(text) || isNegative(text) {
		return trace.Optional{}
	}
	plain, err := r.notation.plain(text, power == 0)
	value, fits := jsonscan.Scaled(bytesOf(plain), power)
	switch {
	case err != nil:
	case !fits:
		err = fmt.Errorf(
			"%.40q is impossibly large; a spreadsheet may have taken its decimal mark for a thousands separator",
			text,
		)
	case strings.ContainsAny(plain, "eE") && max(r.mostDigits[c], significantDigits(plain)) < len(fmt.Sprint(value))-power:
		err = fmt.Errorf("%.40q has lost digits, as a spreadsheet rounds long numbers; %s", text, keepDigits)
	default:
		return trace.Some(value)
	}
	if r.err == nil {
		r.err = fmt.Errorf("%s: %w", r.table.Columns[c], err)
	}
	return trace.Optional{}
}

// isNegative also knows a small negative number that was printed as an unsigned one of 64 bits.
func isNegative(text string) bool {
	const unsignedDigits, unsignedStart = 20, "184467"
	return len(text) > 1 && text[0] == '-' && text[1] >= '0' && text[1] <= '9' ||
		len(text) == unsignedDigits && strings.HasPrefix(text, unsignedStart) && strings.Trim(text, "0123456789") == ""
}

func significantDigits(plain string) int {
	mantissa, _, _ := strings.Cut(strings.ToLower(plain), "e")
	return len(strings.Trim(strings.Replace(mantissa, ".", "", 1), "0"))
}

// eachInHead visits the rows that are at hand without reading on.
func (r *Row) eachInHead(visit func()) {
	head, readErr := r.table.input.Head(MaxPreamble) // a failure comes back when all rows are read
	head = head[min(r.table.offset, len(head)):]
	if readErr == nil {
		head = head[:bytes.LastIndexAny(head, "\r\n")+1]
	}
	for rows := r.table.rowsOf(bytes.NewReader(head)); ; visit() {
		var err error
		r.cells, err = rows.Read()
		if errors.Is(err, io.EOF) {
			return
		}
	}
}

// survey learns from the first rows how the times are written. It reports
// whether the first of them has been cut to a spreadsheet's 15 digits.
func (t *Table) survey(times []Column) (r *Row, rounded bool) {
	const keptDigits, leastRows = 15, 5
	r = &Row{table: t, mostDigits: map[Column]int{}}
	long, full := 0, 0
	r.eachInHead(func() {
		if r.isFiller(times) {
			return
		}
		r.mostLabels = max(r.mostLabels, CountLabels(r.cells, t.Labels))
		if Classify(r.cells, t.Labels, r.mostLabels) != EventRow {
			return
		}
		for i, c := range times {
			r.notation.Observe(r.Text(c))
			if len(r.Text(c)) <= keptDigits && !strings.ContainsAny(r.Text(c), "eE") {
				continue
			}
			plain, _ := r.notation.plain(r.Text(c), false) // "" for what is no number
			if strings.ContainsAny(plain, "eE") {
				r.mostDigits[c] = max(r.mostDigits[c], significantDigits(plain))
			}
			if whole, _, _ := strings.Cut(plain, "."); i == 0 && len(whole) > keptDigits {
				long, full = long+1, max(full, significantDigits(plain))
			}
		}
	})
	return r, long >= leastRows && full <= keptDigits
}

// Peek visits the first rows, the header too, and reports nothing of their faults.
func (t *Table) Peek(visit func(*Row)) {
	r := &Row{table: t}
	r.eachInHead(func() { visit(r) })
}

// rowCount counts rows of one sort.
type rowCount struct{ rows, firstLine int }

func (c *rowCount) add(line int) {
	if c.rows == 0 {
		c.firstLine = line
	}
	c.rows++
}

// Each visits the rows, given the columns that hold times, a start first. visit
// returns false for a row that is an event but lacks its times.
func (t *Table) Each(sink *intake.Sink, times []Column, visit func(*Row) bool) error {
	r, rounded := t.survey(times)
	rows, err := t.Rows()
	if err != nil {
		return err
	}
	var lost, totals rowCount
	var repeats Repeats
	var line int
	for sink.Err() == nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		r.cells, err = rows.Read()
		if malformed, isMalformed := errors.AsType[*csv.ParseError](err); isMalformed {
			line = t.LinesBefore + malformed.StartLine
			lost.add(line)
			continue
		} else if err != nil {
			break
		}
		line, _ = rows.FieldPos(0)
		line += t.LinesBefore
		switch sort := Classify(r.cells, t.Labels, r.mostLabels); {
		case sort == TotalsRow && !r.isFiller(times):
			totals.add(line)
		case rows.LacksLineEnd() && len(r.cells) < len(t.Columns) && r.Text(0) != "":
			err = io.ErrUnexpectedEOF
		case r.isFiller(times):
			r.checkHeader(times[0])
		case sort == UnlabelledRow:
			lost.add(line)
		case repeats.Has(r.cells):
		case !visit(r):
			lost.add(line)
		}
		if r.err != nil {
			return fmt.Errorf("line %d: %w", line, r.err)
		}
	}
	switch {
	case sink.Err() != nil:
		return sink.Err()
	case errors.Is(err, errLongRow):
		return fmt.Errorf("after line %d: %w", line, err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		sink.Warnf("truncated-input", intake.FetchAgain, "it is cut short; kept the whole rows before the cut")
	case intake.IsDamage(err):
		sink.Warnf(
			"damaged-input",
			intake.FetchAgain,
			"it is damaged (%v); kept the rows before that, some of which may be wrong",
			err,
		)
	}
	if lost.rows > 0 {
		sink.Warnf("malformed-events", intake.FetchAgain,
			"left out %d row(s) that are malformed or lack their names or times, the first at line %d",
			lost.rows, lost.firstLine)
	}
	WarnOfTotals(sink.Target, totals.rows, totals.firstLine)
	repeats.Warn(sink.Target, "row(s)")
	if rounded {
		sink.Warnf(
			"lost-digits",
			"For exact times, "+keepDigits+".",
			"no %s has more than 15 digits that are not 0, which is all that a spreadsheet keeps; times have lost their last digits",
			t.Columns[times[0]],
		)
	}
	return nil
}

// isFiller knows the header, which joined files repeat, and a row that is empty or holds one remark.
func (r *Row) isFiller(times []Column) bool {
	if text := r.Text(times[0]); text != "" {
		return text[0] > '9' && Fold(text) == r.table.header[times[0]]
	}
	return len(slices.DeleteFunc(Folded(r.cells), func(cell string) bool { return cell == "" })) <= 1
}

// checkHeader stops the reading at a second table whose columns are not the first one's.
func (r *Row) checkHeader(start Column) {
	if r.Text(start) == "" {
		return
	}
	for c, name := range r.table.header {
		if Fold(r.Text(Column(c))) != name {
			r.err = errors.New("a table with other columns begins here; give each table as a file of its own")
		}
	}
}
