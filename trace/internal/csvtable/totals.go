package csvtable

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// RowKind says whether the profiler wrote a row, or a person added it.
type RowKind int

const (
	// EventRow is one of the profiler's rows.
	EventRow RowKind = iota
	// TotalsRow holds sums, averages or the like.
	TotalsRow
	// UnlabelledRow lacks most of an event's text. It holds totals under an unknown label, or is a damaged event.
	UnlabelledRow
)

var (
	// totalsWord is looked for only in a row that has no other text, because Sum and Mean also name operators.
	totalsWord = regexp.MustCompile(`(?i)(^|[^\pL_])((sub)?totals?|sums?|average|avg|mean|median|min|max|count|` +
		`std|all|(gesamt|zwischen)?(summe|ergebnis)|gesamt|mittelwert|somme|moyenne|totale|suma|итог\pL*)` +
		`($|[^\pL_])|[合总總小]计|[合總小集]計|总和|汇总|平均|합계|평균`)
	// totalsLabel is looked for in a row whose other text has been filled down from the events above it.
	totalsLabel = regexp.MustCompile(`(^|\s)(Totals?|TOTALS?|Subtotal|SUBTOTAL|` +
		`Average|AVERAGE|SUM|合计|总计|小计):?$`)
)

// ClassifyRow tells the profiler's rows from those that a person added. labelColumns are the columns in which an
// event has text, and maxLabels is the most of them that any row is known to fill.
func ClassifyRow(cells []string, labelColumns []Column, maxLabels int) RowKind {
	labels := CountLabels(cells, labelColumns)
	if labels > 1 || labels >= maxLabels {
		if anyLabelMatches(cells, labelColumns, isTotalsLabel) {
			return TotalsRow
		}
		return EventRow
	}
	isCutShort := len(cells) <= int(slices.Max(labelColumns))
	switch {
	case isCutShort && !totalsWord.MatchString(cellAt(cells, 0)):
		return UnlabelledRow
	case labels == 0, anyLabelMatches(cells, labelColumns, totalsWord.MatchString):
		return TotalsRow
	case countTextCells(cells) > 1: // Totals have no text but their label.
		return EventRow
	}
	return UnlabelledRow
}

func countTextCells(cells []string) int {
	count := 0
	for _, cell := range cells {
		if isText(strings.TrimSpace(cell)) {
			count++
		}
	}
	return count
}

// isTotalsLabel reports whether a cell ends in a word that totalsLabel matches.
func isTotalsLabel(cell string) bool {
	const (
		maxLabelBytes = len(" SUBTOTAL:")
		// lastBytes holds the last byte of each of those words, by which most cells are spared the pattern.
		lastBytes = "lsLSeEM:\xa1"
	)
	if cell == "" || strings.IndexByte(lastBytes, cell[len(cell)-1]) < 0 {
		return false
	}
	return totalsLabel.MatchString(cell[max(0, len(cell)-maxLabelBytes):])
}

// anyLabelMatches reports whether the row's first cell, or one in a label column, matches.
func anyLabelMatches(cells []string, labelColumns []Column, matches func(string) bool) bool {
	for _, c := range labelColumns {
		if matches(cellAt(cells, c)) {
			return true
		}
	}
	return matches(cellAt(cells, 0))
}

// CountLabels returns how many of a row's label columns hold text that is not a number.
func CountLabels(cells []string, labelColumns []Column) int {
	count := 0
	for _, c := range labelColumns {
		if isText(cellAt(cells, c)) {
			count++
		}
	}
	return count
}

// isText reports whether a cell holds something other than a number, a missing value or a formula's error.
func isText(cell string) bool {
	const maxMissingBytes = len("(!) -nan")
	switch {
	case cell == "":
		return false
	case cell[0] == '#' && strings.HasSuffix(cell, "!"): // The average of a column of text is #DIV/0!.
		return false
	case cell[0] >= 'A' && (len(cell) > maxMissingBytes || cell[len(cell)-1] <= '9'):
		// This is a shortcut for most labels, which are long or are like "Agent 1".
		return true
	}
	return !IsNumber(cell) && !IsMissing(cell)
}

// RowCount counts the rows of one kind, and remembers where the first was.
type RowCount struct{ Rows, FirstLine int }

// Add counts the row at a line of the file.
func (c *RowCount) Add(line int) {
	if c.Rows == 0 {
		c.FirstLine = line
	}
	c.Rows++
}

// WarnOfTotals tells the target how many rows of totals were left out, if any were.
func WarnOfTotals(target *importkit.Target, totals RowCount) {
	if totals.Rows > 0 {
		target.Warnf(trace.SkippedInput, "",
			"left out %d row(s) of totals or averages, the first at line %d", totals.Rows, totals.FirstLine)
	}
}
