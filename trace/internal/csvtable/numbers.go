package csvtable

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// NumberStyle records which decimal marks a file's numbers have proved it to use. A profiler may follow the locale,
// and a spreadsheet may rewrite some cells and not others, so a file can show one mark, both or neither.
type NumberStyle struct{ sawDecimalPoint, sawDecimalComma bool }

var (
	withDecimalPoint = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d+)?([eE][-+]?\d+)?$`)
	withDecimalComma = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?$`)

	// dropDecoration removes the other thousands separators, a percent sign, and the ="…" that marks text in Excel.
	dropDecoration = strings.NewReplacer(
		" ", "", "\t", "", "\u00a0", "", "\u202f", "", "'", "", "’", "", "%", "", "=", "", `"`, "")
	fromDecimalPoint = strings.NewReplacer(",", "")
	fromDecimalComma = strings.NewReplacer(".", "", ",", ".")
)

// interpretations returns the number that a cell holds if the decimal mark is a point, and if it is a comma.
// Each is spelled as in JSON, or is "" if the cell is not a number with that mark.
func interpretations(cell string) (ifPoint, ifComma string) {
	cell, _, _ = strings.Cut(cell, " (") // ncu's --print-metric-instances appends a list.
	cell = dropDecoration.Replace(cell)
	if withDecimalPoint.MatchString(cell) {
		ifPoint = fromDecimalPoint.Replace(cell)
	}
	if withDecimalComma.MatchString(cell) {
		ifComma = fromDecimalComma.Replace(cell)
	}
	return ifPoint, ifComma
}

// IsNumber reports whether a cell holds a number that is not negative, with either decimal mark.
func IsNumber(cell string) bool {
	cell = strings.TrimSpace(cell)
	if !startsWithDigit(cell) {
		return false
	}
	ifPoint, ifComma := interpretations(cell)
	return ifPoint != "" || ifComma != ""
}

func startsWithDigit(text string) bool { return text != "" && text[0] >= '0' && text[0] <= '9' }

// Observe notes the decimal mark of a cell that is a number with only one of the two marks.
func (s *NumberStyle) Observe(cell string) {
	// Most cells can show nothing new, and are spared the patterns.
	if !strings.ContainsAny(cell, ".,") || s.sawDecimalPoint && !strings.Contains(cell, ",") {
		return
	}
	ifPoint, ifComma := interpretations(cell)
	switch {
	case ifPoint != "" && ifComma == "":
		s.sawDecimalPoint = true
	case ifPoint == "" && ifComma != "":
		s.sawDecimalComma = true
	}
}

func (s NumberStyle) usesOnlyPoint() bool { return s.sawDecimalPoint && !s.sawDecimalComma }
func (s NumberStyle) usesOnlyComma() bool { return s.sawDecimalComma && !s.sawDecimalPoint }

// ParseFloat parses a number that is not negative. It fails if the number is ambiguous, as 1.024 may be. If the
// number is known to be an integer, a single mark before three digits is a thousands separator.
func (s NumberStyle) ParseFloat(cell string, isInteger bool) (float64, error) {
	number, err := s.toJSONNumber(cell, isInteger)
	return floatValue(number), err
}

// floatValue returns the value of a JSON number. It returns infinity for one that is too large, and 0 for "".
func floatValue(number string) float64 {
	value, _ := strconv.ParseFloat(number, 64)
	return value
}

// toJSONNumber is like ParseFloat, but returns the number as JSON would spell it, so that no digit is lost.
func (s NumberStyle) toJSONNumber(cell string, isInteger bool) (string, error) {
	// Nearly every cell is spelled that way already, and is spared the patterns.
	digits, points := countDigitsAndPoints(cell)
	hasSureDecimalPoint := points == 1 && !isInteger && s.usesOnlyPoint()
	if digits > 0 && (points == 0 || hasSureDecimalPoint) {
		return cell, nil
	}
	ifPoint, ifComma := interpretations(cell)
	smaller, larger := ifPoint, ifComma
	if floatValue(ifPoint) > floatValue(ifComma) {
		smaller, larger = ifComma, ifPoint
	}
	switch {
	case ifPoint == "" && ifComma == "":
		return "", fmt.Errorf("%.40q is not a number, or is negative", cell)
	case ifComma == "", ifPoint == ifComma:
		return ifPoint, nil
	case ifPoint == "":
		return ifComma, nil
	case isInteger && floatValue(smaller) != math.Trunc(floatValue(smaller)):
		return larger, nil
	case s.usesOnlyPoint():
		return ifPoint, nil
	case s.usesOnlyComma():
		return ifComma, nil
	case isInteger:
		return larger, nil
	}
	return "", fmt.Errorf("%q is ambiguous: it could be %v or %v, "+
		"and the other numbers do not show which mark is the decimal one", cell, smaller, larger)
}

// countDigitsAndPoints counts the digits and the points in a text. It returns zeros if the text has anything else.
func countDigitsAndPoints(text string) (digits, points int) {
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

func hasExponent(number string) bool { return strings.ContainsAny(number, "eE") }

// significantDigits counts the digits of a JSON number from its first to its last that is not 0.
func significantDigits(number string) int {
	mantissa, _, _ := strings.Cut(strings.ToLower(number), "e")
	return len(strings.Trim(strings.Replace(mantissa, ".", "", 1), "0"))
}

// isNegative reports whether a cell holds a negative number, or a small one that was printed as an unsigned
// 64-bit integer.
func isNegative(cell string) bool {
	const maxUint64Digits, maxUint64Start = 20, "184467"
	if magnitude, hasMinus := strings.CutPrefix(cell, "-"); hasMinus {
		return startsWithDigit(magnitude)
	}
	return len(cell) == maxUint64Digits && strings.HasPrefix(cell, maxUint64Start) &&
		strings.Trim(cell, "0123456789") == ""
}
