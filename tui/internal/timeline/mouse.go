package timeline

import (
	"slices"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/lanes"
	"github.com/kernelight/kernelight/tui/internal/model"
	"github.com/kernelight/kernelight/tui/internal/ui"
)

// wheelPanColumns is how far one step of a horizontal wheel pans.
const wheelPanColumns = 4

// drag tracks a mouse button from its press to its release.
type drag struct {
	start, last ui.Mouse
	hasMoved    bool
}

// HandleMouse zooms or scrolls with the wheel, selects with a click, and pans or marks a range with a drag.
func (t *Timeline) HandleMouse(mouse ui.Mouse) {
	column := mouse.X - t.gutterWidth()
	switch mouse.Action {
	case ui.WheelUp, ui.WheelDown:
		switch {
		case column < 0 || mouse.IsSecondary:
			t.scroll(mouse.ScrollLines())
		case mouse.Action == ui.WheelUp:
			t.zoomIn(column)
		default:
			t.zoomOut(column)
		}
	case ui.WheelLeft:
		t.pan(-wheelPanColumns)
	case ui.WheelRight:
		t.pan(wheelPanColumns)
	case ui.Press:
		t.drag = &drag{start: mouse, last: mouse}
		t.dragTo(mouse)
	case ui.Drag:
		if t.drag != nil {
			t.drag.hasMoved = true
			t.dragTo(mouse)
		}
	case ui.Release:
		isOverLanes := mouse.Y >= headerLines && mouse.Y < headerLines+t.laneAreaHeight()
		if t.drag != nil && !t.drag.hasMoved && isOverLanes {
			t.click(t.cursor.Top+(mouse.Y-headerLines)/t.lineSpacing(), column)
		}
		t.drag = nil
	}
}

// dragTo continues a drag. What it does depends on where the drag began: it scrolls in the gutter, jumps in the
// minimap, marks a range on the ruler or with the secondary button, and otherwise pans.
func (t *Timeline) dragTo(mouse ui.Mouse) {
	start := t.drag.start
	last := t.drag.last
	t.drag.last = mouse
	startColumn := start.X - t.gutterWidth()
	column := max(mouse.X-t.gutterWidth(), 0)
	switch {
	case startColumn < 0:
		t.scroll(last.Y - mouse.Y)
	case start.Y < rulerLine:
		t.host.Pause()
		t.centerOn(t.minimapAxis().TimeAt(column))
	case !t.drag.hasMoved:
	case start.Y == rulerLine || start.IsSecondary:
		t.Mark(t.axis.TimeAt(min(startColumn, column)), t.axis.TimeAt(max(startColumn, column)+1))
	default:
		t.pan(last.X - mouse.X)
		t.scroll(last.Y - mouse.Y)
	}
}

// click moves the cursor to the line with an index, and selects what is drawn in a column of it. A negative column is
// in the gutter, where a click expands or collapses the line.
func (t *Timeline) click(index, column int) {
	l := t.lineAt(index)
	if l == nil {
		t.deselect()
		return
	}
	t.cursor.Index = index
	if column < 0 {
		if l.canExpand {
			t.toggleAtCursor()
		}
		return
	}
	layout := t.layoutOfLine(l)
	isHeading := l.kind == groupLine || l.isExpanded && l.kind != laneLine
	if layout == nil || isHeading || l.kind == countersLine || l.kind == counterLine {
		return
	}
	axis := t.axisFor(l.owner)
	clicked := model.Period{From: axis.TimeAt(column), To: axis.TimeAt(column + 1)}
	switch span := spanInColumn(rowsOfLine(l, layout), clicked); {
	case span == nil:
		t.deselect()
	case l.kind == stepsLine:
		t.selectStepAt(l.owner.ID, max(span.Start, clicked.From))
	default:
		t.selectEventOfSpan(l, layout, span, clicked)
	}
}

// spanInColumn returns the span that the rows show in the column with the given period, or nil if that is empty.
func spanInColumn(rows []*lanes.Row, column model.Period) *lanes.Span {
	for _, row := range rows {
		var sampled [1]lanes.Column
		row.Sample(lanes.Axis{From: column.From, ColumnNS: max(column.Length(), 1)}, sampled[:], nil)
		if sampled[0].Bar != nil {
			return sampled[0].Bar
		}
		if sampled[0].BusyNS > 0 {
			return row.First(column.From, column.To)
		}
	}
	return nil
}

// selectStepAt selects a worker's first step that ends after a moment.
func (t *Timeline) selectStepAt(worker int32, moment int64) {
	t.host.Pause()
	steps := t.host.State().Analysis.Steps(worker)
	if index := slices.IndexFunc(steps, func(s inspect.StepTime) bool { return s.EndNS > moment }); index >= 0 {
		t.selectStep(worker, index)
	}
}

// selectEventOfSpan finds and selects the event that a clicked span shows. Of a merged span, it takes the last event
// that starts by the end of the clicked column. On a worker's own line, a span may be only a piece of its event.
func (t *Timeline) selectEventOfSpan(l *line, layout *lanes.Layout, span *lanes.Span, clicked model.Period) {
	s := searchInLine(l)
	s.Backward = true
	if span.IsMerged {
		s.From = span.Start
		s.To = min(clicked.To, span.End)
	} else {
		wanted := layout.Labels[span.Label].Name
		s.To = span.Start + 1
		s.MatchName = func(_ trace.Kind, name string) bool { return name == wanted || wanted == lanes.OverflowName }
		s.MatchTimes = func(_, end int64) bool { return end >= span.End }
	}
	t.seekEvent("Nothing is there.", t.selectEvent, s)
}
