package tui

import (
	"fmt"

	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

func (t *timeline) stripAxis() lanes.Axis {
	return lanes.Axis{From: t.run.from, Width: t.widthFor(t.run.period)}
}

// drawStrip draws all devices over the whole run, and under that where the screen is.
func (t *timeline) drawStrip(area canvas.Area) {
	axis, strip, bracket := t.stripAxis(), area.Line(0).Right(t.gutter()), area.Line(1).Right(t.gutter())
	if len(t.strip) != strip.Width {
		t.strip = make([]lanes.Column, strip.Width)
		lanes.Blend(deviceRows(t.run.workers, (*worker).coarse), axis, t.strip)
	}
	for x, c := range t.strip {
		if c.BusyNS > 0 {
			strip.Put(x, heightOf(share(c.BusyNS, axis.Width)), canvas.Ink(looks[c.Class].color))
		}
	}
	shown := t.visible().within(t.run.period)
	first, last := axis.Column(shown.from), axis.Column(shown.to-1)
	bracket.Fill('─', faint)
	bracket.Part(first, 0, last-first+1, 1).Fill('━', accent)
	bracket.Put(first, '┗', accent)
	bracket.Put(last, '┛', accent)
	if first == last {
		bracket.Put(first, '▲', accent)
	}
	for y, text := range [][2]string{{"whole run", duration(t.run.length())}, {"shown", duration(shown.length())}} {
		names := area.Part(0, y, t.gutter()-1, 1)
		names.Write(1, text[0], muted)
		names.WriteRight(text[1], plain)
	}
}

// drawRuler counts from a base on the left once its labels would be long.
func (t *timeline) drawRuler(line canvas.Area) {
	const leastApart = 11
	step, unit, scale := roundStep(t.axis.Width*leastApart), 0, int64(1)
	for ; unit < len(timeUnits)-1 && step >= 1000*scale; unit++ {
		scale *= 1000
	}
	from, base, sign := max(t.axis.From-t.origin, 0), int64(0), ""
	if unit < len(timeUnits)-1 && from/step >= 5000 {
		base, sign = from/(1000*scale)*(1000*scale), "+"
		line.Part(0, 0, t.gutter()-1, 1).WriteRight(exactly(base), muted)
	} else {
		line.Part(0, 0, t.gutter()-1, 1).WriteRight(t.gutterHeading(), muted)
	}
	ruler := line.Right(t.gutter())
	for at := (from + step - 1) / step * step; t.axis.Column(at+t.origin) < ruler.Width; at += step {
		x, text := t.axis.Column(at+t.origin), fmt.Sprint(sign, (at-base)/scale, " ", timeUnits[unit])
		if sign == "" {
			text = exactly(at)
		}
		ruler.Put(x, '▏', muted)
		if x+canvas.Width(text) < ruler.Width {
			ruler.Write(x+1, text, muted)
		}
	}
	if t.marked.length() > 0 {
		cover(ruler, t.axis, t.marked).Restyle(func(canvas.Style) canvas.Style { return chosen })
	}
}

// gutterHeading says what the figure beside each rank is.
func (t *timeline) gutterHeading() string {
	switch {
	case t.selected != nil && t.selected.partners != nil:
		return "waits"
	case t.run.hasDevice:
		return "busy"
	}
	return ""
}

// roundStep returns the least of 1, 2, 5, 10 and so on that is no less.
func roundStep(least int64) int64 {
	for power := int64(1); ; power *= 10 {
		for _, factor := range []int64{1, 2, 5} {
			if factor*power >= least || power == 1e18 {
				return factor * power
			}
		}
	}
}

// cover returns the columns of a line whose middles a period covers. One that is on the screen gets at least one.
func cover(line canvas.Area, axis lanes.Axis, p period) canvas.Area {
	first, end := coverColumns(axis, p)
	return line.Part(max(first, 0), 0, end-max(first, 0), 1)
}

func coverColumns(axis lanes.Axis, p period) (first, end int) {
	half := (axis.Width - 1) / 2
	first, end = axis.Column(p.from+half), axis.Column(p.to+half)
	if end <= first {
		first = axis.Column(p.middle())
		return first, first + 1
	}
	return first, end
}
