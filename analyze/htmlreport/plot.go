package htmlreport

import (
	"fmt"
	"math"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// These are the edges of the plot's area, in the units of the template's SVG.
const plotLeft, plotRight, plotTop, plotBottom = 70, 1090, 12, 232

const (
	// Each axis has about this many ticks.
	timeTicks     = 8
	durationTicks = 4
	// dotSpacing is the size of the grid cells in which only one dot is drawn,
	// so that the page does not grow with the number of steps.
	dotSpacing = 3
	// minRatioForLogScale is the ratio of the longest step to the shortest from which the scale is logarithmic.
	// A few long steps would otherwise flatten the rest.
	minRatioForLogScale = 30
)

// point is one step in the plot.
type point struct {
	startNS, durationNS int64
	phase               string
}

// plot is a scatter plot of steps' durations over time.
type plot struct {
	XTicks, YTicks []tick
	Series         []*plotSeries
}

// tick is a labelled position on an axis.
type tick struct {
	At    int
	Label string
}

// plotSeries is the dots of one phase. Its Bar gives their colour and their label in the legend.
type plotSeries struct {
	format.Bar
	path strings.Builder
}

// Path returns an SVG path that draws each dot as a line of no length, with round ends.
func (s *plotSeries) Path() string { return s.path.String() }

// newPlot computes the ticks and dots of a plot. There must be at least one point.
func newPlot(points []point) *plot {
	first, last := points[0].startNS, points[0].startNS+1
	shortest, longest := points[0].durationNS, int64(1)
	for _, pt := range points {
		first = min(first, pt.startNS)
		last = max(last, pt.startNS+pt.durationNS)
		shortest = min(shortest, pt.durationNS)
		longest = max(longest, pt.durationNS)
	}
	tickValues, scale := durationScale(max(shortest, 1), longest)
	xOf := func(ns int64) int { return plotLeft + int((plotRight-plotLeft)*stats.Share(ns-first, last-first)) }
	yOf := func(ns int64) int { return plotBottom - int((plotBottom-plotTop)*scale(ns)) }

	p := &plot{}
	for _, ns := range roundNumbers(first, last, timeTicks) {
		p.XTicks = append(p.XTicks, tick{xOf(ns), tickLabel(ns, last)})
	}
	for _, ns := range tickValues {
		p.YTicks = append(p.YTicks, tick{yOf(ns), tickLabel(ns, ns)})
	}
	type gridCell struct {
		series *plotSeries
		x, y   int
	}
	drawn := map[gridCell]bool{}
	for _, pt := range points {
		series, x, y := p.seriesOf(pt.phase), xOf(pt.startNS), yOf(pt.durationNS)
		if cell := (gridCell{series, x / dotSpacing, y / dotSpacing}); !drawn[cell] {
			drawn[cell] = true
			fmt.Fprintf(&series.path, "M%d %dh0", x, y)
		}
	}
	return p
}

// durationScale returns the ticks of the vertical axis, and a function that maps a duration to a height from 0 to 1.
func durationScale(shortest, longest int64) (ticks []int64, scale func(ns int64) float64) {
	if longest/shortest < minRatioForLogScale {
		return roundNumbers(0, longest, durationTicks), func(ns int64) float64 { return stats.Share(ns, longest) }
	}
	const maxRangeWithMiddleTicks = 1e4 // Over a wider range, only the powers of ten get a tick.
	bottom, top := math.Pow(10, math.Floor(math.Log10(float64(shortest)))), float64(longest)
	for power := bottom; power <= top; power *= 10 {
		ticks = append(ticks, int64(power))
		if 3*power <= top && top < maxRangeWithMiddleTicks*bottom {
			ticks = append(ticks, int64(3*power))
		}
	}
	return ticks, func(ns int64) float64 { return math.Log(max(float64(ns)/bottom, 1)) / math.Log(top/bottom) }
}

// seriesOf returns the series of a phase, which it adds if necessary. Phases with no colour of their own share one.
func (p *plot) seriesOf(phase string) *plotSeries {
	legend := format.Bar{Class: "other", Label: "other"}
	switch phase {
	case "prefill", "decode", "mixed":
		legend = format.Bar{Class: phase, Label: phase}
	case steps.NoPhaseLabel:
		legend.Label = phase
	}
	for _, series := range p.Series {
		if series.Bar == legend {
			return series
		}
	}
	series := &plotSeries{Bar: legend}
	p.Series = append(p.Series, series)
	return series
}

// roundNumbers returns about count evenly spaced numbers in a range. Their spacing is 1, 2 or 5 times a power of ten.
func roundNumbers(from, to, count int64) (numbers []int64) {
	spacing := roundSpacing(to-from, count)
	for n := (from + spacing - 1) / spacing * spacing; n <= to; n += spacing {
		numbers = append(numbers, n)
	}
	return numbers
}

// roundSpacing returns the smallest of 1, 2, 5, 10, 20 and so on that fits into length at most count times.
func roundSpacing(length, count int64) int64 {
	for power := int64(1); ; power *= 10 {
		for _, factor := range []int64{1, 2, 5} {
			if length/(factor*power) <= count {
				return factor * power
			}
		}
	}
}

// tickLabel formats a time exactly, in the unit that suits the largest time on its axis.
func tickLabel(nanoseconds, largest int64) string {
	if nanoseconds == 0 {
		return "0"
	}
	units := []string{"ns", "µs", "ms", "s"}
	unit, unitNS := 0, int64(1)
	for unit < len(units)-1 && largest >= unitNS*1000 {
		unit++
		unitNS *= 1000
	}
	return fmt.Sprintf("%.10g %s", stats.Share(nanoseconds, unitNS), units[unit])
}
