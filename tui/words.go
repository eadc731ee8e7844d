package tui

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/kernelight/kernelight/internal/format"
)

var timeUnits = []string{"ns", "µs", "ms", "s"}

func duration(nanoseconds int64) string {
	if nanoseconds < 0 {
		return "-" + duration(-max(nanoseconds, -math.MaxInt64))
	}
	return format.Scaled(float64(nanoseconds), timeUnits...)
}

// exactly writes a time with all its digits.
func exactly(nanoseconds int64) string {
	if nanoseconds < 0 {
		return "-" + exactly(-max(nanoseconds, -math.MaxInt64))
	}
	unit, scale := 0, int64(1)
	for ; unit < len(timeUnits)-1 && nanoseconds >= 1000*scale; unit++ {
		scale *= 1000
	}
	decimals := strings.TrimRight("."+strconv.FormatInt(scale+nanoseconds%scale, 10)[1:], "0")
	return fmt.Sprint(nanoseconds/scale, strings.TrimSuffix(decimals, "."), " ", timeUnits[unit])
}

func size(bytes int64) string { return format.Scaled(float64(bytes), "B", "kB", "MB", "GB", "TB") }

func count(n int64) string { return message.NewPrinter(language.English).Sprint(n) }

func countOf[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return count(int64(n)) + " " + noun
}

func share(part, whole int64) float64 { return float64(part) / float64(max(whole, 1)) }

func percent(share float64) string {
	if share > 0 && share < 0.095 {
		return fmt.Sprintf("%.1f%%", 100*share)
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}

// joined leaves out what is empty.
func joined(parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, " · ")
}

// span says when a period is, as the ruler would.
func (b *browser) span(p period) string {
	return fmt.Sprintf("%s from %s", duration(p.length()), duration(p.from-b.origin))
}

// isShare reports whether a counter runs from 0 to 1.
func isShare(name string) bool {
	return strings.HasSuffix(name, "_usage") || strings.HasSuffix(name, "utilization") ||
		strings.HasSuffix(name, "_activity")
}

// counterUnits go by how a name ends. A total is shown as its rate.
var counterUnits = []struct{ suffix, unit string }{
	{
		"_bytes_per_second",
		"B/s",
	},
	{"_bits_per_second", "b/s"},
	{"_bytes", "B"},
	{"_hertz", "Hz"},
	{"_watts", "W"},
	{"_celsius", "°C"},
	{"_total", ""},
}

func counterLabel(name string) (label, unit string) {
	for _, u := range counterUnits {
		if stem, found := strings.CutSuffix(name, u.suffix); found {
			name, unit = stem, u.unit
			break
		}
	}
	return strings.TrimPrefix(name, "rail_"), unit
}

func counterText(name string, value float64, isRate bool) string {
	_, unit := counterLabel(name)
	if isRate {
		unit += "/s"
	}
	switch {
	case math.IsNaN(value):
		return ""
	case isShare(name) && value <= 1:
		return percent(value)
	case math.Abs(value) < 100 || value < 0:
		return strings.Replace(strings.TrimSpace(strconv.FormatFloat(value, 'g', 3, 64)+" "+unit), " /", "/", 1)
	}
	return strings.TrimSpace(format.Scaled(value, unit, "k"+unit, "M"+unit, "G"+unit, "T"+unit))
}
