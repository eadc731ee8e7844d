package tui

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

func (t *timeline) draw(area canvas.Area) {
	if t.run.events == 0 {
		drawMessage(
			area,
			map[bool]string{false: "This trace has no events.", true: "Waiting for events: the workers are idle."}[t.live.following],
		)
		return
	}
	t.arrange()
	t.drawStrip(area)
	t.drawRuler(area.Line(headLines - 1))
	height, columns := t.laneLines(), make([]lanes.Column, t.columns())
	for y, l := range t.visibleLines() {
		line := area.Line(headLines + y*t.pitch())
		t.drawName(line.Part(0, 0, t.gutter()-1, 1), &l, t.cursor.top+y == t.cursor.at)
		t.drawLine(line.Right(t.gutter()), &l, columns)
		t.drawSelection(line.Right(t.gutter()), &l)
	}
	for y := range min(height, len(t.lines)*t.pitch()) {
		area.Line(headLines+y).Put(t.gutter()-1, '│', faint)
		t.drawMarkOn(area.Line(headLines + y).Right(t.gutter()))
	}
	if len(t.lines) > height { // a scroll bar
		for y := t.cursor.top * height / len(t.lines); y*len(t.lines) < (t.cursor.top+height)*height; y++ {
			area.Line(headLines+y).Put(t.gutter()-1, '┃', muted)
		}
	}
	t.drawPanel(area.Below(headLines + height))
}

func (t *timeline) drawName(area canvas.Area, l *line, atCursor bool) {
	style, x := muted, 1+l.depth
	if l.kind <= workerLine {
		style = canvas.Style{Bold: l.kind == groupLine || l.open}
	}
	note, noteStyle := t.noteOn(l)
	if noteStyle == alarm {
		style = alarm
	}
	if atCursor {
		style, noteStyle = chosen, chosen
		area.Fill(' ', chosen)
	}
	if l.foldable {
		area.Put(x-1, map[bool]rune{false: '▸', true: '▾'}[l.open], style)
	}
	if end := area.Width; note != "" && canvas.Width(note) < end/2+2 {
		area = area.Part(0, 0, area.WriteRight(note, noteStyle)-1, 1)
	}
	if l.kind == workerLine && canvas.Width(l.label) > area.Width-x-1 { // labels differ at their ends
		label := []rune(l.label)
		for len(label) > 0 && canvas.Width(string(label)) > area.Width-x-2 {
			label = label[max(len(label)-area.Width, 1):]
		}
		area.Write(x+1, "…"+string(label), style)
		return
	}
	area.Write(x+1, l.label, style)
}

// noteOn returns what stands to the right of a line's name.
func (t *timeline) noteOn(l *line) (string, canvas.Style) {
	if part := t.selected.partOf(l.owner.ID); part != nil && l.kind == workerLine {
		if *part == t.selected.late {
			return "LATE", alarm
		}
		return duration(part.WaitNS), muted
	}
	sheet := l.owner.sheetFor(t.axisOf(l.owner), t.columns())
	switch {
	case sheet == nil:
	case l.kind == workerLine && sheet.Device != nil && sheet.Covers(t.axisOf(l.owner), t.columns()):
		var whole [1]lanes.Column
		shown := t.visible().within(t.run.period)
		sheet.Device.Sample(
			lanes.Axis{From: shown.from + t.selected.shiftOf(l.owner.ID), Width: shown.length()},
			whole[:],
			nil,
		)
		return fmt.Sprintf("%.0f%%", 100*share(whole[0].BusyNS, shown.length())), muted
	case l.kind == laneLine && l.foldable && !l.open && len(sheet.Lanes[l.key]) > 1:
		return fmt.Sprint("×", len(sheet.Lanes[l.key])), faint
	}
	return "", muted
}

// rowsOf returns what a line shows. Where a row is empty, the next shows through.
func rowsOf(l *line, sheet *lanes.Sheet) (rows []*lanes.Row) {
	switch l.kind {
	case stepsLine, laneLine:
		rows = sheet.Lanes[l.key]
		if l.row >= len(rows) {
			return nil
		} else if l.isLast {
			return rows[l.row:]
		}
		return rows[l.row:][:1]
	case workerLine:
		if sheet.Device != nil {
			return []*lanes.Row{sheet.Device}
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(sheet.Lanes), lanes.Key.Compare) {
		if key.Sort > lanes.Requests || l.kind == workerLine {
			rows = append(rows, sheet.Lanes[key]...)
		}
	}
	return rows
}

func (t *timeline) sheetOf(l *line) *lanes.Sheet {
	if l.kind == stepsLine {
		return l.owner.steps
	}
	return l.owner.sheetFor(t.axisOf(l.owner), t.columns())
}

func (t *timeline) drawLine(area canvas.Area, l *line, columns []lanes.Column) {
	axis, sheet := t.axisOf(l.owner), t.sheetOf(l)
	clear(columns)
	switch {
	case l.kind == groupLine && l.open:
		area.Fill('─', faint)
		return
	case l.kind == workerLine && l.open:
		drawRule(area, l.owner.description(), muted)
		return
	case l.kind == groupLine:
		lanes.Blend(
			deviceRows(l.members, func(w *worker) *lanes.Sheet { return w.sheetFor(axis, len(columns)) }),
			axis,
			columns,
		)
	case sheet == nil || l.open && l.kind != laneLine:
	case l.kind == counterLine:
		t.drawCounter(area, sheet.Counter(l.name), axis, false)
	case l.kind == countersLine || l.kind == workerLine && len(sheet.Lanes) == 0:
		t.drawCounter(area, leadingCounter(sheet), axis, true)
	default:
		var wanted []bool
		if l.kind != stepsLine {
			wanted = t.search.labelsIn(sheet)
		}
		for _, row := range rowsOf(l, sheet) {
			row.Sample(axis, columns, wanted)
		}
	}
	if !sheet.Covers(axis, len(columns)) && l.kind != groupLine {
		drawUnread(area, l.owner, sheet, axis)
	}
	t.drawColumns(area, l, columns, sheet)
}

func (w *worker) description() string {
	var device, process string
	if w.Device.Known() {
		device = "device " + w.Device.String()
	}
	if w.PID.Known() {
		process = "pid " + w.PID.String()
	}
	return joined(w.Host, w.Container, w.Engine, process, device, w.DeviceName)
}

func deviceRows(workers []*worker, sheetOf func(*worker) *lanes.Sheet) (rows []*lanes.Row) {
	for _, w := range workers {
		if sheet := sheetOf(w); sheet != nil && sheet.Device != nil {
			rows = append(rows, sheet.Device)
		}
	}
	return rows
}

// drawUnread dots the columns where the index has events and the sheet does not reach.
func drawUnread(area canvas.Area, w *worker, sheet *lanes.Sheet, axis lanes.Axis) {
	for _, x := range w.extents {
		for column := max(axis.Column(x.Start), 0); column <= min(axis.Column(x.End), area.Width-1); column++ {
			if sheet == nil || axis.At(column) >= sheet.To || axis.At(column+1) <= sheet.From {
				area.Put(column, '·', faint)
			}
		}
	}
}

// drawColumns draws an event that fills some columns as a bar, and elsewhere how busy each column is.
func (t *timeline) drawColumns(area canvas.Area, l *line, columns []lanes.Column, sheet *lanes.Sheet) {
	dimmed := t.selected.dims(l.owner.ID)
	for x := 0; x < len(columns); x++ {
		c, end := columns[x], x+1
		if c.BusyNS == 0 || c.IsFringe {
			continue
		}
		look, busy := lookAt(c.Class, l.row), share(c.BusyNS, t.axis.Width)
		style := barStyle(look.color)
		if dimmed || c.Unwanted {
			look.color, style = canvas.Faint, canvas.Style{Ink: canvas.Muted, Paper: canvas.Faint}
		}
		for c.Bar != nil && end < len(columns) && columns[end].Bar == c.Bar {
			end++
		}
		switch {
		case end > x+1:
			if !t.letters {
				look.letter = 0
			}
			drawBar(area.Part(x, 0, end-x, 1), sheet.Labels[c.Bar.Label].Short, look.letter, style)
			x = end - 1
		case t.letters && look.letter != 0 && busy >= 0.5:
			area.Put(x, look.letter, style)
		default:
			area.Put(x, heightOf(busy), canvas.Ink(look.color))
		}
	}
}

// leadingCounter stands for a worker's counters while they are folded.
func leadingCounter(sheet *lanes.Sheet) *lanes.Series {
	for _, leads := range []func(*lanes.Series) bool{
		func(s *lanes.Series) bool { return isShare(s.Name) }, func(s *lanes.Series) bool { return s.Rail() != "" }, func(*lanes.Series) bool { return true },
	} {
		if i := slices.IndexFunc(sheet.Counters, leads); i >= 0 {
			return sheet.Counters[i]
		}
	}
	return nil
}

// drawCounter begins with the highest value on the screen. A share is drawn against 100%, a gauge against its peak.
func (t *timeline) drawCounter(area canvas.Area, series *lanes.Series, axis lanes.Axis, named bool) {
	if series == nil {
		return
	}
	values, highest := make([]float64, area.Width), math.NaN()
	for x := range values {
		values[x] = math.NaN()
		if axis.At(x) < t.run.to {
			values[x] = series.Over(axis.At(x), axis.At(x+1))
		}
		if cmp.Less(highest, values[x]) {
			highest = values[x]
		}
	}
	top := series.Peak
	if series.IsTotal() {
		top = highest
	} else if isShare(series.Name) {
		top = max(top, 1)
	}
	for x, value := range values {
		if value > 0 {
			area.Put(x, heightOf(value/top), canvas.Ink(canvas.Moss))
		} else if !math.IsNaN(value) {
			area.Put(x, '_', faint)
		}
	}
	x := 0
	if label, _ := counterLabel(series.Name); named {
		x = area.Write(0, label+" ", muted)
	}
	if !math.IsNaN(highest) {
		area.Write(x, "max "+counterText(series.Name, highest, series.IsTotal())+" ", muted)
	}
}
