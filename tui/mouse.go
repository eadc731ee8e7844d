package tui

import (
	"slices"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// drag is a button that is held.
type drag struct {
	began, last pointer
	moved       bool
}

func (t *timeline) point(p pointer) {
	column := p.x - t.gutter()
	switch p.gesture {
	case wheelUp, wheelDown:
		if column < 0 || p.other {
			t.scroll(p.scrolls())
		} else {
			t.zoom(p.gesture == wheelUp, column)
		}
	case wheelLeft:
		t.pan(-4)
	case wheelRight:
		t.pan(4)
	case pressed:
		t.drag = &drag{began: p, last: p}
		t.follow(p)
	case dragged:
		if t.drag != nil {
			t.drag.moved = true
			t.follow(p)
		}
	case released:
		if t.drag != nil && !t.drag.moved && p.y >= headLines && p.y < headLines+t.laneLines() {
			t.click(t.cursor.top+(p.y-headLines)/t.pitch(), column)
		}
		t.drag = nil
	}
}

// follow does what a drag means where it began.
func (t *timeline) follow(p pointer) {
	began, last := t.drag.began, t.drag.last
	t.drag.last = p
	switch first, column := began.x-t.gutter(), max(p.x-t.gutter(), 0); {
	case first < 0:
		t.scroll(last.y - p.y)
	case began.y < headLines-1:
		t.pause()
		t.center(t.stripAxis().At(column))
	case !t.drag.moved:
	case began.y == headLines-1 || began.other:
		t.mark(t.axis.At(min(first, column)), t.axis.At(max(first, column)+1))
	default:
		t.pan(last.x - p.x)
		t.scroll(last.y - p.y)
	}
}

func (t *timeline) scroll(lines int) {
	height := t.laneLines()
	t.cursor.top = max(min(t.cursor.top+lines, len(t.lines)-height), 0)
	t.cursor.at = min(max(t.cursor.at, t.cursor.top), t.cursor.top+height-1)
}

func (t *timeline) click(at, column int) {
	l := t.line(at)
	if l == nil {
		t.deselect()
		return
	}
	t.cursor.at = at
	if column < 0 {
		if l.foldable {
			t.toggle(at)
		}
		return
	}
	axis, sheet := t.axisOf(l.owner), t.sheetOf(l)
	if sheet == nil || l.kind == groupLine || l.kind >= countersLine || l.open && l.kind != laneLine {
		return
	}
	from, to := axis.At(column), axis.At(column+1)
	for _, row := range rowsOf(l, sheet) {
		var under [1]lanes.Column
		row.Sample(lanes.Axis{From: from, Width: axis.Width}, under[:], nil)
		if under[0].Bar != nil {
			t.pick(l, sheet, under[0].Bar, period{from, to})
			return
		} else if under[0].BusyNS > 0 {
			t.pick(l, sheet, row.First(from, to), period{from, to})
			return
		}
	}
	t.deselect()
}

// pick finds the event behind a span. On a worker's own line that may be a piece of one.
func (t *timeline) pick(l *line, sheet *lanes.Sheet, span *lanes.Span, column period) {
	if l.kind == stepsLine {
		t.pause()
		if at := slices.IndexFunc(
			t.study.Steps(l.owner.ID),
			func(s inspect.StepTime) bool { return s.EndNS > max(span.Start, column.from) },
		); at >= 0 {
			t.selectStep(l.owner.ID, at)
		}
		return
	}
	s := searchIn(l)
	s.Backward = true
	if span.IsRun {
		s.To, s.From = min(column.to, span.End), span.Start
	} else {
		name := sheet.Labels[span.Label].Name
		s.To, s.Name = span.Start+1, func(_ trace.Kind, other string) bool { return other == name || name == lanes.Unlisted }
		s.Times = func(_, end int64) bool { return end >= span.End }
	}
	t.seek("Nothing is there.", t.selectEvent, s)
}
