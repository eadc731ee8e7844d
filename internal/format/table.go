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

	// Title tells the table from the others in its Section. It may be empty.
	Title string
	// Help explains how to read the table. Plain text leaves it out, to save room.
	Help string
	// Legend says what the classes of the table's bars mean.
	Legend []Bar
	// Sortable lets the reader of an HTML page sort and filter the rows.
	Sortable bool
}

// Column is the heading and the layout of one column of a Table.
type Column struct {
	Name string
	// Numeric aligns the column to the right.
	Numeric bool
	// Style says how an HTML page sets the column.
	Style Style
	// Extra leaves the column out of plain text, which must fit a terminal.
	Extra bool
	// BarWidth is the number of characters in which plain text draws a column of the Chart style.
	BarWidth int
	// BarClass names the class of bar whose figures the column holds. Plain text puts that
	// class's glyph after the heading, in place of a legend.
	BarClass string
}

// Style is the kind of content in a column.
type Style string

// These are the styles. The zero value suits names and figures.
const (
	// Chart is for cells that hold bars. Markdown leaves such a column out.
	Chart Style = "chart"
	// Code is for identifiers such as kernel names.
	Code Style = "code"
	// Secondary is for details that should not draw the eye.
	Secondary Style = "secondary"
	// Prose is for sentences, which may wrap.
	Prose Style = "prose"
)

// Cell is one value of a Table.
type Cell struct {
	Text string
	// Bars are drawn in place of the text, in a column of the Chart style.
	Bars []Bar
	// Tooltip is shown when the reader of an HTML page points at the cell.
	Tooltip string
	// SortKey orders the cells of a numeric column in a sortable table.
	SortKey float64
}

// ChartColumn returns a column for bars. Plain text draws them in textWidth characters, or not at all if that is 0.
func ChartColumn(textWidth int) Column {
	return Column{Style: Chart, BarWidth: textWidth, Extra: textWidth == 0}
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

// AddChartRow appends a row to a table that has a column of the Chart style. That column gets the bars,
// and the other columns get the texts in order.
func (t *Table) AddChartRow(bars []Bar, texts ...string) {
	t.AddRow(texts...)
	chart := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Style == Chart })
	last := len(t.Rows) - 1
	t.Rows[last] = slices.Insert(t.Rows[last], chart, Cell{Bars: bars})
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

// escapedRows returns the columns that keep selects, and their texts: first the headings and then each row.
func (t *Table) escapedRows(keep func(Column) bool, escape func(string) string) ([]Column, [][]string) {
	var columns []Column
	rows := make([][]string, len(t.Rows)+1)
	for i, column := range t.Columns {
		if !keep(column) {
			continue
		}
		columns = append(columns, column)
		rows[0] = append(rows[0], escape(column.Name))
		for row, cells := range t.Rows {
			text := ""
			if i < len(cells) {
				text = escape(cells[i].Text) + barText(cells[i].Bars, column.BarWidth)
			}
			rows[row+1] = append(rows[row+1], text)
		}
	}
	return columns, rows
}

// Text returns the table with aligned columns for a terminal. Each line starts with indent.
func (t *Table) Text(indent string) string {
	columns, rows := t.escapedRows(func(c Column) bool { return !c.Extra }, Printable)
	widths := make([]int, len(columns))
	for i, column := range columns {
		if column.BarClass != "" {
			rows[0][i] += " " + barGlyph(column.BarClass)
		}
		for _, row := range rows {
			if column.Style == Code {
				row[i] = TruncateMiddle(row[i], NameWidth)
			}
			widths[i] = max(widths[i], ansi.StringWidth(row[i]))
		}
	}
	var out strings.Builder
	for _, row := range rows {
		for i, text := range row {
			padding := strings.Repeat(" ", widths[i]-ansi.StringWidth(text))
			if columns[i].Numeric {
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
	_, rows := t.escapedRows(func(c Column) bool { return c.Style != Chart }, EscapeMarkdown)
	var out strings.Builder
	for i, row := range rows {
		out.WriteString("| " + strings.Join(row, " | ") + " |\n")
		if i == 0 {
			out.WriteString("|" + strings.Repeat("---|", len(row)) + "\n")
		}
	}
	return out.String()
}
