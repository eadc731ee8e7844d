package format

import (
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// Table is the one model from which text, Markdown, the terminal browser and HTML draw a table.
// Its strings are plain text, and each renderer escapes them.
type Table struct {
	Columns []Column
	Rows    [][]Cell
}

// Column is the heading and alignment of one column of a Table.
type Column struct {
	Name string
	// Numeric aligns the column to the right.
	Numeric bool
}

// Cell is one value of a Table.
type Cell struct {
	Text string
}

// TextColumns returns left-aligned columns with the given names.
func TextColumns(names ...string) []Column {
	columns := make([]Column, len(names))
	for i, name := range names {
		columns[i].Name = name
	}
	return columns
}

// NumericColumns returns right-aligned columns with the given names.
func NumericColumns(names ...string) []Column {
	columns := TextColumns(names...)
	for i := range columns {
		columns[i].Numeric = true
	}
	return columns
}

// AddRow appends a row of plain cells, one for each column.
func (t *Table) AddRow(texts ...string) {
	row := make([]Cell, len(texts))
	for i, text := range texts {
		row[i].Text = text
	}
	t.Rows = append(t.Rows, row)
}

// DropUnknownColumns removes each of the named columns in which every cell is Unknown.
// With no names, it considers every column but the first.
func (t *Table) DropUnknownColumns(names ...string) {
	for column := len(t.Columns) - 1; column > 0; column-- {
		if len(names) > 0 && !slices.Contains(names, t.Columns[column].Name) {
			continue
		}
		if slices.ContainsFunc(t.Rows, func(row []Cell) bool { return row[column].Text != Unknown }) {
			continue
		}
		t.Columns = slices.Delete(t.Columns, column, column+1)
		for i, row := range t.Rows {
			t.Rows[i] = slices.Delete(row, column, column+1)
		}
	}
}

// escapedRows returns the heading row and then each row, with every text escaped.
func (t *Table) escapedRows(escape func(string) string) [][]string {
	heading := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		heading[i] = escape(column.Name)
	}
	rows := [][]string{heading}
	for _, cells := range t.Rows {
		row := make([]string, len(t.Columns))
		for i, cell := range cells {
			row[i] = escape(cell.Text)
		}
		rows = append(rows, row)
	}
	return rows
}

// Text returns the table with aligned columns for a terminal. Each line starts with indent.
func (t *Table) Text(indent string) string {
	rows := t.escapedRows(Printable)
	widths := make([]int, len(t.Columns))
	for _, row := range rows {
		for i, text := range row {
			widths[i] = max(widths[i], ansi.StringWidth(text))
		}
	}
	var out strings.Builder
	for _, row := range rows {
		for i, text := range row {
			padding := strings.Repeat(" ", widths[i]-ansi.StringWidth(text))
			if t.Columns[i].Numeric {
				row[i] = padding + text
			} else {
				row[i] = text + padding
			}
		}
		out.WriteString(strings.TrimRight(indent+strings.Join(row, "  "), " ") + "\n")
	}
	return out.String()
}

// Markdown returns the table in GitHub's Markdown.
func (t *Table) Markdown() string {
	var out strings.Builder
	for i, row := range t.escapedRows(EscapeMarkdown) {
		out.WriteString("| " + strings.Join(row, " | ") + " |\n")
		if i == 0 {
			out.WriteString("|" + strings.Repeat("---|", len(row)) + "\n")
		}
	}
	return out.String()
}
