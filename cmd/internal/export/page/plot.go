package page

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// The plot's area, in the template's units.
const plotLeft, plotRight, plotTop, plotBottom = 70, 1090, 12, 232

type dot struct {
	time, duration int64
	phase          string
}

// plot is steps' durations over time.
type plot struct {
	Across, Up []tick
	Series     []*series
}

type tick struct {
	At    int
	Label string
}

type series struct {
	bar
	path strings.Builder
}

// Path draws each dot as a line of no length, with round ends.
func (s *series) Path() string { return s.path.String() }

func newPlot(dots []dot) *plot {
	first, last, shortest, longest := dots[0].time, dots[0].time+1, dots[0].duration, int64(1)
	for _, d := range dots {
		first, last, shortest, longest = min(
			first,
			d.time,
		), max(
			last,
			d.time+d.duration,
		), min(
			shortest,
			d.duration,
		), max(
			longest,
			d.duration,
		)
	}
	x := func(time int64) int { return plotLeft + int((plotRight-plotLeft)*share(time-first, last-first)) }
	p := &plot{}
	for _, at := range roundNumbers(first, last, 8) {
		p.Across = append(p.Across, tick{x(at), tickLabel(at, last)})
	}
	height := p.scaleHeights(max(shortest, 1), longest)
	drawn := map[[3]int]bool{} // so that the page's size does not grow with the steps
	for _, d := range dots {
		at := p.seriesOf(d.phase)
		if spot := [3]int{at, x(d.time) / 3, height(d.duration) / 3}; !drawn[spot] {
			drawn[spot] = true
			fmt.Fprintf(&p.Series[at].path, "M%d %dh0", x(d.time), height(d.duration))
		}
	}
	return p
}

// scaleHeights is logarithmic if a few long steps would flatten the rest.
func (p *plot) scaleHeights(shortest, longest int64) func(int64) int {
	ticks, scale := roundNumbers(0, longest, 4), func(ns int64) float64 { return share(ns, longest) }
	if longest/shortest >= 30 {
		floor := math.Pow(10, math.Floor(math.Log10(float64(shortest))))
		ticks, scale = nil, func(ns int64) float64 { return math.Log(max(float64(ns)/floor, 1)) / math.Log(float64(longest)/floor) }
		for at := floor; at <= float64(longest); at *= 10 {
			ticks = append(ticks, int64(at))
			if 3*at <= float64(longest) && float64(longest) < 1e4*floor {
				ticks = append(ticks, int64(3*at))
			}
		}
	}
	height := func(ns int64) int { return plotBottom - int((plotBottom-plotTop)*scale(ns)) }
	for _, at := range ticks {
		p.Up = append(p.Up, tick{height(at), tickLabel(at, at)})
	}
	return height
}

func (p *plot) seriesOf(phase string) int {
	class := "other"
	if slices.Contains([]string{"prefill", "decode", "mixed"}, phase) {
		class = phase
	} else if phase != "no phase" {
		phase = "other"
	}
	at := slices.IndexFunc(p.Series, func(s *series) bool { return s.Label == phase })
	if at < 0 {
		at, p.Series = len(p.Series), append(p.Series, &series{bar: bar{Class: class, Label: phase}})
	}
	return at
}

// roundNumbers returns about so many multiples of 1, 2 or 5 times a power of ten.
func roundNumbers(from, to, about int64) (numbers []int64) {
	step := int64(1)
	for i := 0; (to-from)/step > about; i++ {
		step = step * []int64{4, 5, 4}[i%3] / 2
	}
	for at := (from + step - 1) / step * step; at <= to; at += step {
		numbers = append(numbers, at)
	}
	return numbers
}

// tickLabel writes a time exactly, in the unit that suits the largest.
func tickLabel(nanoseconds, largest int64) string {
	unit, per := 0, int64(1)
	for ; unit < 3 && largest >= per*1000; unit++ {
		per *= 1000
	}
	if nanoseconds == 0 {
		return "0"
	}
	return fmt.Sprintf("%.10g %s", share(nanoseconds, per), []string{"ns", "µs", "ms", "s"}[unit])
}
