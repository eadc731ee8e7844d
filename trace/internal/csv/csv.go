// Package csv exports a trace as one table, whose text stays text in a spreadsheet.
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

	"github.com/kernelight/kernelight/trace/internal/outlet"
)

// Write writes a header, and a row for each event.
func Write(ctx context.Context, w io.Writer, s outlet.Source) error {
	out, columns := bufio.NewWriterSize(w, 1<<20), outlet.Columns(s)
	nameCell, otherCell := outlet.Cached(
		func(text string) string { return cell(text, true) },
	), outlet.Cached(
		func(text string) string { return cell(text, false) },
	)
	cells, lastTexts, lastCells := make(
		[]func(string) string,
		len(columns),
	), make(
		[]string,
		len(columns),
	), make(
		[]string,
		len(columns),
	)
	var line []byte
	for i, c := range columns {
		line, cells[i] = append(append(line, c.Name...), ','), otherCell
		if c.Name == "name" || c.Name == "short_name" {
			cells[i] = nameCell
		}
	}
	flush := func() error {
		line[len(line)-1] = '\n'
		_, err := out.Write(line)
		line = line[:0]
		return err
	}
	if err := flush(); err != nil {
		return err
	}
	err := outlet.ScanRows(ctx, s, nil, func(r *outlet.Rows) (err error) {
		for row := 0; row < r.Len() && err == nil; row++ {
			for i := range columns {
				if c := &columns[i]; c.Text == nil {
					line = appendNumber(line, c, r, row)
				} else {
					if text := c.Text(r, row); text != lastTexts[i] {
						lastTexts[i], lastCells[i] = text, cells[i](text)
					}
					line = append(line, lastCells[i]...)
				}
				line = append(line, ',')
			}
			err = flush()
		}
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

func appendNumber(line []byte, c *outlet.Column, r *outlet.Rows, row int) []byte {
	if c.Integer != nil {
		if number := c.Integer(r, row); number.Known() {
			return strconv.AppendInt(line, number.Or(0), 10)
		}
	} else if number, known := c.Real(r, row); known && !math.IsInf(number, 0) && !math.IsNaN(number) {
		return strconv.AppendFloat(line, number, 'f', -1, 64)
	}
	return line
}

var (
	// The apostrophe is here so that dropping one always restores the text.
	formula = regexp.MustCompile(`^[\t\n']|^[\s\p{Z}]*[=+@＝＋－＠-]`)
	// A spreadsheet would turn these into a number, a date, a truth value or an error.
	value = regexp.MustCompile(
		`(?i)^\s*([$(.]?\d[\d\s.,:/e%)+-]*|(\d+[ /-]?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ /-]?\d+|true|false|#[a-z/0]+[!?]?)\s*$`,
	)
)

func cell(text string, isName bool) string {
	var escaped strings.Builder
	for _, r := range text {
		if r != '\n' && r != '\t' && unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			escaped.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			escaped.WriteRune(r)
		}
	}
	text = escaped.String()
	if formula.MatchString(text) || isName && value.MatchString(text) {
		text = "'" + text
	}
	// Many spreadsheets split at semicolons and tabs too.
	if strings.ContainsAny(text, "\",;\t\n") {
		return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
	}
	return text
}
