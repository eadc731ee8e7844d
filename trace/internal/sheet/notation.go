package sheet

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Notation is what a file's numbers show of their decimal mark. A profiler may
// follow the locale, and a spreadsheet may rewrite some cells and not others.
type Notation struct{ decimalPoint, decimalComma bool }

var (
	withDecimalPoint = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d+)?([eE][-+]?\d+)?$`)
	withDecimalComma = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?$`)

	dropPadding = strings.NewReplacer(
		" ",
		"",
		"\t",
		"",
		"\u00a0",
		"",
		"\u202f",
		"",
		"'",
		"",
		"’",
		"",
		"%",
		"",
		"=",
		"",
		`"`,
		"",
	)
	fromPoint = strings.NewReplacer(",", "")
	fromComma = strings.NewReplacer(".", "", ",", ".")
)

// readings returns a text as a plain decimal under each decimal mark, or "".
func readings(text string) (point, comma string) {
	text, _, _ = strings.Cut(text, " (") // ncu's --print-metric-instances appends a list
	text = dropPadding.Replace(text)
	if withDecimalPoint.MatchString(text) {
		point = fromPoint.Replace(text)
	}
	if withDecimalComma.MatchString(text) {
		comma = fromComma.Replace(text)
	}
	return point, comma
}

// Observe learns from a cell.
func (n *Notation) Observe(text string) {
	if n.decimalPoint && !strings.Contains(text, ",") || !strings.ContainsAny(text, ".,") {
		return // most cells, which could teach nothing
	}
	point, comma := readings(text)
	n.decimalPoint = n.decimalPoint || point != "" && comma == ""
	n.decimalComma = n.decimalComma || point == "" && comma != ""
}

// Float reads a number. If it is known to be whole, a lone mark before three digits separates thousands.
func (n Notation) Float(text string, whole bool) (float64, error) {
	plain, err := n.plain(text, whole)
	return toFloat(plain), err
}

// toFloat reads too large a number as infinite.
func toFloat(plain string) float64 {
	value, _ := strconv.ParseFloat(plain, 64)
	return value
}

// plain returns a number as JSON would spell it.
func (n Notation) plain(text string, whole bool) (string, error) {
	if digits, marks := countPlain(
		text,
	); digits > 0 &&
		(marks == 0 || marks == 1 && !whole && n.decimalPoint && !n.decimalComma) {
		return text, nil // nearly every cell, so it is spared the patterns
	}
	point, comma := readings(text)
	smaller, larger := point, comma
	if toFloat(point) > toFloat(comma) {
		smaller, larger = comma, point
	}
	switch {
	case point == "" && comma == "":
		return "", fmt.Errorf("%.40q is not a number from 0 up", text)
	case comma == "", point == comma:
		return point, nil
	case point == "":
		return comma, nil
	case whole && toFloat(smaller) != math.Trunc(toFloat(smaller)):
		return larger, nil
	case n.decimalPoint && !n.decimalComma:
		return point, nil
	case n.decimalComma && !n.decimalPoint:
		return comma, nil
	case whole:
		return larger, nil
	}
	return "", fmt.Errorf(
		"%q is ambiguous: it could be %v or %v, and the other numbers do not show which mark is the decimal one",
		text,
		smaller,
		larger,
	)
}

// countPlain counts digits and points. It finds no digits in a text that has anything else.
func countPlain(text string) (digits, points int) {
	for i := range len(text) {
		switch c := text[i]; {
		case c == '.':
			points++
		case c >= '0' && c <= '9':
			digits++
		default:
			return 0, 0
		}
	}
	return digits, points
}
