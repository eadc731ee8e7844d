package timeline

import (
	"fmt"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/lanes"
	"github.com/kernelight/kernelight/tui/internal/model"
	"github.com/kernelight/kernelight/tui/internal/ui"
)

// These are the lines above the lanes.
const (
	minimapLine = iota // all the devices over the whole trace
	bracketLine        // which part of that is on the screen
	rulerLine
	headerLines
)

const (
	// minTickSpacing is the number of columns that a tick's label needs.
	minTickSpacing = 11
	// maxAbsoluteTicks is how many ticks from the origin the labels grow too long, and start to count from a base.
	maxAbsoluteTicks = 5000
)

// minimapAxis returns the axis on which the whole trace fits the screen.
func (t *Timeline) minimapAxis() lanes.Axis {
	return lanes.Axis{From: t.data().From, ColumnNS: t.columnNSToFit(t.data().Period)}
}

// drawMinimap draws the mean work of all devices over the whole trace, and under it a bracket around the visible part.
func (t *Timeline) drawMinimap(area canvas.Area) {
	data := t.data()
	axis := t.minimapAxis()
	gutter := t.gutterWidth()
	minimap := area.Line(minimapLine).FromColumn(gutter)
	if len(t.minimap) != minimap.Width {
		t.minimap = make([]lanes.Column, minimap.Width)
		lanes.SampleMean(deviceRows(data.Workers, (*model.Worker).OverviewSoFar), axis, t.minimap)
	}
	for x, column := range t.minimap {
		if column.BusyNS > 0 {
			color := ui.StyleOf(column.Class, 0).Color
			minimap.Put(x, ui.HeightGlyph(stats.Share(column.BusyNS, axis.ColumnNS)), canvas.Colored(color))
		}
	}

	visible := t.Visible().ClampTo(data.Period)
	first := axis.ColumnAt(visible.From)
	last := axis.ColumnAt(visible.To - 1)
	bracket := area.Line(bracketLine).FromColumn(gutter)
	bracket.Fill('─', ui.Faint)
	bracket.Rect(first, 0, last-first+1, 1).Fill('━', ui.Accent)
	bracket.Put(first, '┗', ui.Accent)
	bracket.Put(last, '┛', ui.Accent)
	if first == last {
		bracket.Put(first, '▲', ui.Accent)
	}

	drawLength := func(y int, label string, p model.Period) {
		cell := area.Rect(0, y, gutter-1, 1)
		cell.Write(1, label, ui.Muted)
		cell.WriteRight(format.Duration(p.Length()), ui.Plain)
	}
	drawLength(minimapLine, "whole run", data.Period)
	drawLength(bracketLine, "shown", visible)
}

// drawRuler draws ticks with their times since the origin, and highlights the marked range. When those times would be
// long, it writes a base time in the gutter, and the ticks count from there.
func (t *Timeline) drawRuler(line canvas.Area) {
	origin := t.host.State().Origin
	tickNS := roundUpTo125(t.axis.ColumnNS * minTickSpacing)
	unit, unitNS := ui.LargestTimeUnit(tickNS)
	from := max(t.axis.From-origin, 0)
	heading := t.gutterHeading()
	tickLabel := ui.ExactDuration
	if unit < len(ui.TimeUnits)-1 && from/tickNS >= maxAbsoluteTicks {
		base := from - from%(1000*unitNS)
		heading = ui.ExactDuration(base)
		tickLabel = func(tick int64) string { return fmt.Sprint("+", (tick-base)/unitNS, " ", ui.TimeUnits[unit]) }
	}
	line.Rect(0, 0, t.gutterWidth()-1, 1).WriteRight(heading, ui.Muted)

	ruler := line.FromColumn(t.gutterWidth())
	firstTick := (from + tickNS - 1) / tickNS * tickNS
	for tick := firstTick; t.axis.ColumnAt(tick+origin) < ruler.Width; tick += tickNS {
		x := t.axis.ColumnAt(tick + origin)
		ruler.Put(x, '▏', ui.Muted)
		if label := tickLabel(tick); x+canvas.Width(label) < ruler.Width {
			ruler.Write(x+1, label, ui.Muted)
		}
	}
	if !t.marked.IsEmpty() {
		areaOfPeriod(ruler, t.axis, t.marked).SetStyle(ui.Highlight)
	}
}

// gutterHeading says what the figure beside each worker's name is.
func (t *Timeline) gutterHeading() string {
	switch {
	case t.selected != nil && t.selected.arrivals != nil:
		return "waits"
	case t.data().HasDeviceWork:
		return "busy"
	}
	return ""
}

// roundUpTo125 returns the smallest of 1, 2, 5, 10, 20, 50 and so on that is at least the given value.
func roundUpTo125(value int64) int64 {
	const largestPower = 1e18
	for power := int64(1); ; power *= 10 {
		for _, factor := range []int64{1, 2, 5} {
			if factor*power >= value || power == largestPower {
				return factor * power
			}
		}
	}
}

// areaOfPeriod returns the part of a line in which a period is drawn.
func areaOfPeriod(line canvas.Area, axis lanes.Axis, p model.Period) canvas.Area {
	first, end := columnsOfPeriod(axis, p)
	first = max(first, 0)
	return line.Rect(first, 0, end-first, 1)
}

// columnsOfPeriod returns the columns [first, end) whose middles a period covers. A shorter period gets one column.
func columnsOfPeriod(axis lanes.Axis, p model.Period) (first, end int) {
	halfColumn := (axis.ColumnNS - 1) / 2
	first = axis.ColumnAt(p.From + halfColumn)
	end = axis.ColumnAt(p.To + halfColumn)
	if end <= first {
		first = axis.ColumnAt(p.Middle())
		return first, first + 1
	}
	return first, end
}
