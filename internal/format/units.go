// Package format writes quantities, text and tables for a person to read, so that every command and
// every kind of output shows the same figure in the same way.
package format

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

// Unknown stands in a table for a figure that is not known.
const Unknown = "-"

// Scaled writes a quantity with three significant digits, in the largest unit that keeps it at 1 or more.
// Each unit is a thousand times the one before it. A quantity in the first unit has no decimals.
func Scaled(value float64, units ...string) string {
	unit := 0
	for math.Abs(value) >= 999.5 && unit < len(units)-1 {
		value /= 1000
		unit++
	}
	if unit == 0 {
		return fmt.Sprintf("%.0f %s", value, units[0])
	}
	return Number(value) + " " + units[unit]
}

// Number writes a value with two decimals below 10, one decimal below 100, and none from there up.
func Number(value float64) string {
	switch size := math.Abs(value); {
	case size < 9.995:
		return fmt.Sprintf("%.2f", value)
	case size < 99.95:
		return fmt.Sprintf("%.1f", value)
	}
	return humanize.Commaf(math.Round(value))
}

// Duration writes a time such as "1.25 ms".
func Duration(nanoseconds int64) string {
	return Scaled(float64(nanoseconds), "ns", "µs", "ms", "s")
}

// byteUnits are the decimal units of size, the smallest first.
var byteUnits = []string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}

// Bytes writes a size in decimal units, such as "4.10 kB".
func Bytes(bytes int64) string {
	return Scaled(float64(bytes), byteUnits...)
}

// Bandwidth writes a rate such as "23.4 GB/s".
func Bandwidth(bytesPerSecond float64) string {
	return Scaled(bytesPerSecond, byteUnits...) + "/s"
}

// Percent writes a fraction of one as a whole percentage, for use in a sentence.
func Percent(share float64) string {
	return fmt.Sprintf("%.0f%%", 100*share)
}

// PrecisePercent writes a fraction of one as a percentage with one decimal, for use in a table.
func PrecisePercent(share float64) string {
	return fmt.Sprintf("%.1f%%", 100*share)
}

// Count writes an integer with commas between its thousands.
func Count[N ~int | ~int32 | ~int64](n N) string {
	return humanize.Comma(int64(n))
}

// CountOf writes an integer followed by the singular or the plural of a noun.
func CountOf[N ~int | ~int32 | ~int64](n N, singular, plural string) string {
	if n == 1 {
		return "1 " + singular
	}
	return Count(n) + " " + plural
}

// OrUnknown formats the value, or returns Unknown if it is nil.
func OrUnknown[T any](value *T, write func(T) string) string {
	if value == nil {
		return Unknown
	}
	return write(*value)
}
