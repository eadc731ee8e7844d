package ui

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// TimeUnits lists the units of time. Each is a thousand times the one before it.
var TimeUnits = []string{"ns", "µs", "ms", "s"}

// LargestTimeUnit returns the index in TimeUnits of the largest unit that does not exceed a time, and that unit's
// length in nanoseconds.
func LargestTimeUnit(nanoseconds int64) (unit int, unitNS int64) {
	unitNS = 1
	for unit < len(TimeUnits)-1 && nanoseconds >= 1000*unitNS {
		unit++
		unitNS *= 1000
	}
	return unit, unitNS
}

// ExactDuration writes a time with all its digits, such as "1.250003 ms".
func ExactDuration(nanoseconds int64) string {
	if nanoseconds < 0 {
		return "-" + ExactDuration(-max(nanoseconds, -math.MaxInt64))
	}
	unit, unitNS := LargestTimeUnit(nanoseconds)
	paddedFraction := strconv.FormatInt(unitNS+nanoseconds%unitNS, 10)[1:] // Adding unitNS keeps the leading zeros.
	decimals := strings.TrimSuffix(strings.TrimRight("."+paddedFraction, "0"), ".")
	return fmt.Sprint(nanoseconds/unitNS, decimals, " ", TimeUnits[unit])
}

// Percent writes a share as a percentage. Below 10% it has a decimal, so that a small share does not read as zero.
func Percent(share float64) string {
	const roundsToTen = 0.095
	if share > 0 && share < roundsToTen {
		return format.PrecisePercent(share)
	}
	return format.Percent(share)
}

// PercentOf writes part as a percentage of whole.
func PercentOf(part, whole int64) string { return Percent(stats.Share(part, whole)) }

// JoinWithDots joins the parts that are not empty with " · ".
func JoinWithDots(parts ...string) string {
	parts = slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" })
	return strings.Join(parts, " · ")
}
