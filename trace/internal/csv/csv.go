// Package csv exports a trace as one table, whose text stays text in a spreadsheet.
//
// It does not use encoding/csv, because it escapes each distinct text only once, and quotes more separators.
package csv

import (
	"bufio"
	"context"
	"io"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/kernelight/kernelight/trace/internal/exportsource"
)

const bufferSize = 1 << 20

// Write writes a header, and a row for each event.
func Write(ctx context.Context, w io.Writer, source *exportsource.Source) error {
	out := bufio.NewWriterSize(w, bufferSize)
	escapeName := exportsource.Memoize(func(text string) string { return escapeCell(text, true) })
	escapeOther := exportsource.Memoize(func(text string) string { return escapeCell(text, false) })
	var columns []column
	var names []string
	for _, c := range source.Columns() {
		escape := escapeOther
		if c.Name == "name" || c.Name == "short_name" {
			escape = escapeName
		}
		columns = append(columns, column{Column: c, escape: escape})
		names = append(names, c.Name)
	}
	if _, err := out.WriteString(strings.Join(names, ",") + "\n"); err != nil {
		return err
	}
	var line []byte
	err := source.ScanRows(ctx, nil, func(rows *exportsource.Rows) error {
		for row := range rows.Len() {
			line = line[:0]
			for i := range columns {
				line = append(columns[i].appendCell(line, rows, row), ',')
			}
			line[len(line)-1] = '\n'
			if _, err := out.Write(line); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

// column writes the cells of one column.
type column struct {
	exportsource.Column
	escape func(text string) string
	// lastCell is lastText escaped. Most columns repeat the text of the row above.
	lastText, lastCell string
}

// appendCell appends a row's value in this column. It appends nothing for null, infinity or NaN.
func (c *column) appendCell(line []byte, rows *exportsource.Rows, row int) []byte {
	switch {
	case c.Text != nil:
		if text := c.Text(rows, row); text != c.lastText {
			c.lastText = text
			c.lastCell = c.escape(text)
		}
		return append(line, c.lastCell...)
	case c.Integer != nil:
		if number := c.Integer(rows, row); number.Known() {
			return strconv.AppendInt(line, number.Or(0), 10)
		}
	default:
		if number, known := c.Float(rows, row); known && !math.IsInf(number, 0) && !math.IsNaN(number) {
			return strconv.AppendFloat(line, number, 'f', -1, 64)
		}
	}
	return line
}

var (
	// formulaStart matches text that a spreadsheet would evaluate. It also matches a leading apostrophe,
	// so that removing one apostrophe always restores the text.
	formulaStart = regexp.MustCompile(`^[\t\n']|^[\s\p{Z}]*[=+@＝＋－＠-]`)
	// convertibleText matches text that a spreadsheet would turn into a number, a date, a boolean or an error.
	convertibleText = regexp.MustCompile(`(?i)^\s*([$(.]?\d[\d\s.,:/e%)+-]*|` +
		`(\d+[ /-]?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ /-]?\d+|true|false|#[a-z/0]+[!?]?)\s*$`)
)

// escapeCell returns a text as a CSV cell that a spreadsheet shows as it is. An apostrophe goes before a formula, and
// before the name of an event that would be taken for a value. Control characters but \n and \t become escapes.
func escapeCell(text string, isEventName bool) string {
	var escaped strings.Builder
	for _, r := range text {
		if r != '\n' && r != '\t' && unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			escaped.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			escaped.WriteRune(r)
		}
	}
	text = escaped.String()
	if formulaStart.MatchString(text) || isEventName && convertibleText.MatchString(text) {
		text = "'" + text
	}
	// Many spreadsheets split at semicolons and tabs too.
	if strings.ContainsAny(text, "\",;\t\n") {
		return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
	}
	return text
}
