package sheet

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/intake"
)

// Sort says whether a row is the profiler's, or one that a person has added.
type Sort int

// The sorts of row.
const (
	EventRow Sort = iota
	// TotalsRow holds sums, averages or the like.
	TotalsRow
	// UnlabelledRow lacks most of an event's text. It holds totals under an unknown label, or is a damaged event.
	UnlabelledRow
)

var (
	// totalsWord is looked for in a row that has no other text. Sum and Mean are also the names of operators.
	totalsWord = regexp.MustCompile(`(?i)(^|[^\pL_])((sub)?totals?|sums?|average|avg|mean|median|min|max|count|` +
		`std|all|(gesamt|zwischen)?(summe|ergebnis)|gesamt|mittelwert|somme|moyenne|totale|suma|итог\pL*)` +
		`($|[^\pL_])|[合总總小]计|[合總小集]計|总和|汇总|平均|합계|평균`)
	// totalsLabel is looked for in a row whose other text has been filled down from the events above it.
	totalsLabel = regexp.MustCompile(`(^|\s)(Totals?|TOTALS?|Subtotal|SUBTOTAL|` +
		`Average|AVERAGE|SUM|合计|总计|小计):?$`)
)

// Classify takes the columns in which an event has text, and the most of them that any row is known to fill.
func Classify(cells []string, labels []Column, mostLabels int) Sort {
	filled := CountLabels(cells, labels)
	lacksText := filled <= 1 && filled < mostLabels
	switch {
	case !lacksText && hasCell(cells, labels, isTotalsLabel):
		return TotalsRow
	case !lacksText:
		return EventRow
	case len(cells) <= int(slices.Max(labels)) && !totalsWord.MatchString(cellAt(cells, 0)): // It has been cut short.
		return UnlabelledRow
	case filled == 0, hasCell(cells, labels, totalsWord.MatchString):
		return TotalsRow
	case countTexts(cells) > 1: // Totals have no text but their label.
		return EventRow
	}
	return UnlabelledRow
}

func countTexts(cells []string) (texts int) {
	for c := range cells {
		if isText(cellAt(cells, Column(c))) {
			texts++
		}
	}
	return texts
}

func isTotalsLabel(cell string) bool {
	if cell == "" {
		return false
	}
	// Most cells are spared the pattern, by their last byte.
	const longestLabel = len(" SUBTOTAL:")
	return strings.IndexByte("lsLSeEM:\xa1", cell[len(cell)-1]) >= 0 &&
		totalsLabel.MatchString(cell[max(0, len(cell)-longestLabel):])
}

// hasCell looks in the label columns and in the first one.
func hasCell(cells []string, labels []Column, matches func(string) bool) bool {
	for _, c := range labels {
		if matches(cellAt(cells, c)) {
			return true
		}
	}
	return matches(cellAt(cells, 0))
}

// CountLabels returns how many of the columns hold text that is no number.
func CountLabels(cells []string, labels []Column) (filled int) {
	for _, c := range labels {
		if isText(cellAt(cells, c)) {
			filled++
		}
	}
	return filled
}

func isText(cell string) bool {
	const longestMissing = len("(!) -nan")
	switch {
	case cell == "", cell[0] == '#' && strings.HasSuffix(cell, "!"): // The average of text is #DIV/0!.
		return false
	case cell[0] >= 'A' && (len(cell) > longestMissing || cell[len(cell)-1] <= '9'): // most labels, as in "Agent 1"
		return true
	}
	return !IsNumber(cell) && !IsMissing(cell)
}

// IsNumber reports whether a cell holds a number from 0 up, in any notation.
func IsNumber(cell string) bool {
	cell = strings.TrimSpace(cell)
	if cell == "" || cell[0] < '0' || cell[0] > '9' {
		return false
	}
	point, comma := readings(cell)
	return point != "" || comma != ""
}

func cellAt(cells []string, c Column) string {
	if c < 0 || int(c) >= len(cells) {
		return ""
	}
	return strings.TrimSpace(cells[c])
}

// WarnOfTotals stores how many rows of totals were left out, if any were.
func WarnOfTotals(target *intake.Target, rows, firstLine int) {
	if rows > 0 {
		target.Warnf(trace.SkippedInput, "",
			"left out %d row(s) of totals or averages, the first at line %d", rows, firstLine)
	}
}
