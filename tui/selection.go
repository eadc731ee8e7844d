package tui

import (
	"cmp"
	"context"
	"slices"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// selection is an event or a step. Its methods take nil for none.
type selection struct {
	period
	worker      int32
	event       *trace.Event
	label       lanes.Label
	explanation *inspect.Explanation
	// wantsCounterpart is set if the user asked before the explanation came.
	wantsCounterpart bool

	step      inspect.StepTime
	stepIndex int

	// partners are set for a collective that was matched.
	partners []inspect.Arrival
	late     inspect.Arrival
	// aligned is set if their clocks disagree, so that each is drawn to end with the selected one.
	aligned bool
}

func (s *selection) partOf(worker int32) *inspect.Arrival {
	if s != nil {
		if i := slices.IndexFunc(s.partners, func(a inspect.Arrival) bool { return a.Worker == worker }); i >= 0 {
			return &s.partners[i]
		}
	}
	return nil
}

func (s *selection) shiftOf(worker int32) int64 {
	if part := s.partOf(worker); part != nil && s.aligned {
		return part.EndNS - s.to
	}
	return 0
}

// dims leaves the late rank in colour, since what it did meanwhile is the next question.
func (s *selection) dims(worker int32) bool {
	return s != nil && s.partners != nil && worker != s.late.Worker
}

// extent takes in the partners, as they are drawn.
func (s *selection) extent() period {
	p := s.period
	for _, part := range s.partners {
		shift := s.shiftOf(part.Worker)
		p = period{min(p.from, part.StartNS-shift), max(p.to, part.EndNS-shift)}
	}
	return p
}

func (t *timeline) axisOf(w *worker) lanes.Axis {
	return lanes.Axis{From: t.axis.From + t.selected.shiftOf(w.ID), Width: t.axis.Width}
}

func (t *timeline) deselect() {
	t.selected = nil
	t.jobs.cancel(slot{task: "explain"})
}

func (t *timeline) selectEvent(e *trace.Event) {
	t.axis.From += t.selected.shiftOf(e.Worker) // so that its lane stays where it is drawn
	s, reader := &selection{
		period: periodOf(e),
		worker: e.Worker,
		event:  e,
		label:  t.namer.Label(e.Kind, e.Name),
	}, t.run.reader
	t.selected = s
	t.findPartners()
	t.start("explain", func(ctx context.Context) (func(), error) {
		explanation, err := inspect.Explain(ctx, reader, *e, analyze.KernelOptions{})
		return func() {
			s.explanation = explanation
			if s.wantsCounterpart {
				t.selectCounterpart()
			}
		}, err
	})
}

func (t *timeline) findPartners() {
	s := t.selected
	if s == nil || s.event == nil || s.partners != nil || t.study.Inspection == nil || !s.event.Kind.OnDevice() {
		return
	}
	s.partners = t.study.Partners(*s.event)
	if s.partners == nil {
		return
	}
	s.late = slices.MinFunc(s.partners, func(a, b inspect.Arrival) int { return cmp.Compare(a.WaitNS, b.WaitNS) })
	// On one clock, none can end before the last has begun, nor long after another.
	transfer, longest := s.late.EndNS-s.late.StartNS, s.longestWait()
	s.aligned = slices.ContainsFunc(s.partners, func(a inspect.Arrival) bool {
		return max(a.EndNS-s.late.EndNS, s.late.EndNS-a.EndNS) > transfer+longest/20
	})
}

func (s *selection) longestWait() int64 {
	return slices.MaxFunc(s.partners, func(a, b inspect.Arrival) int { return cmp.Compare(a.WaitNS, b.WaitNS) }).WaitNS
}

// reveal selects an event, and brings it onto the screen at a size that can be seen.
func (t *timeline) reveal(e *trace.Event) {
	t.selectEvent(e)
	p, shown := t.selected.period, t.visible()
	switch {
	case p.length() < t.axis.Width/4:
		t.axis.Width = max(p.length()/4, 1)
		t.center(p.middle())
	case p.from < shown.from || p.to > shown.to:
		t.center(min(p.middle(), p.from+shown.length()/3))
	}
	t.moveToEvent(e)
}

func (t *timeline) drawSelection(area canvas.Area, l *line) {
	s := t.selected
	if s == nil {
		return
	}
	axis, style := t.axisOf(l.owner), canvas.Style{Bold: true, Reverse: true}
	if part := s.partOf(l.owner.ID); part != nil {
		if t.showsPart(l, part) {
			s.drawPart(area, axis, part)
		}
		return
	}
	if l.kind == groupLine || l.owner.ID != s.worker {
		return
	}
	bar, label := cover(area, axis, s.period), s.label.Short
	if s.event == nil && l.kind != stepsLine {
		if l.kind == workerLine && !l.open {
			t.drawEdges(area, axis, s.period)
		}
		return
	}
	if s.event == nil || t.showsEvent(l, lanes.KeyOf(s.event.Kind, s.event.Stream, s.event.Thread), s.period) {
		drawBar(bar, label, 0, style)
		bar.Put(0, '[', style)
		bar.Put(bar.Width-1, ']', style)
		if bar.Width == 1 {
			bar.Put(0, '◆', style)
		}
	}
}

func (t *timeline) showsEvent(l *line, key lanes.Key, p period) bool {
	if l.kind != laneLine || l.key != key {
		return l.kind == workerLine && !l.open && key.Sort == lanes.Stream
	}
	row := t.rowOf(l.owner, key, p)
	return row == l.row || l.isLast && row > l.row
}

// showsPart looks for the partner's stream, which a match does not record.
func (t *timeline) showsPart(l *line, part *inspect.Arrival) bool {
	sheet := t.sheetOf(l)
	if l.kind != laneLine || l.key.Sort != lanes.Stream || sheet == nil {
		return l.kind == workerLine && !l.open
	}
	return slices.ContainsFunc(rowsOf(l, sheet), func(row *lanes.Row) bool {
		s := row.First(part.StartNS, part.StartNS+1)
		return s != nil && (s.IsRun && s.End >= part.EndNS || s.Start == part.StartNS && s.End == part.EndNS)
	})
}

func (s *selection) drawPart(area canvas.Area, axis lanes.Axis, part *inspect.Arrival) {
	began := part.StartNS + part.WaitNS
	if part.WaitNS >= axis.Width/2 && part.WaitNS > 0 {
		waiting, text := cover(area, axis, period{part.StartNS, began}), " waits "+duration(part.WaitNS)+" "
		waiting.Fill('░', canvas.Ink(canvas.Red))
		if canvas.Width(text)+4 <= waiting.Width {
			waiting.Write(2, text, alarm)
		}
	}
	style := canvas.Style{Ink: canvas.Dark, Paper: canvas.Orange, Bold: part.Worker == s.worker}
	drawBar(cover(area, axis, period{began, part.EndNS}), "transfer", 0, style)
	first, end := coverColumns(axis, period{began, part.EndNS})
	if flag := (canvas.Style{Ink: canvas.Red, Bold: true, Reverse: true}); *part == s.late && s.longestWait() > 0 &&
		end > 0 &&
		first < area.Width {
		if end+len(" < late ") <= area.Width {
			area.Write(end, " ◀ late ", flag)
		} else {
			area.Write(first-len(" late > "), " late ▶ ", flag)
		}
	}
}
