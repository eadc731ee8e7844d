package tui

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// mark sets the range, from its anchor to its other end, and measures it.
func (t *timeline) mark(anchor, other int64) {
	t.deselect()
	t.jobs.cancel(slot{task: "measure"})
	t.marked, t.anchor, t.measures, t.pinned = (period{}), anchor, nil, nil
	if anchor == other {
		return
	}
	t.pause()
	reader, p := t.run.reader, period{min(anchor, other), max(anchor, other)}.within(t.run.period)
	t.marked = p
	t.start("measure", func(ctx context.Context) (func(), error) {
		measures, err := lanes.Measure(ctx, reader, &t.namer, p.from, p.to)
		return func() { t.measures = measures }, err
	})
}

func (t *timeline) markShown() {
	p := t.visible()
	if t.selected != nil {
		p = t.selected.extent()
	}
	t.mark(p.from, p.to)
}

// stretchMark begins in the middle of the screen.
func (t *timeline) stretchMark(columns int) {
	anchor, end := t.anchor, t.marked.to
	if t.marked.length() == 0 {
		anchor = t.axis.At(t.columns() / 2)
		end = anchor
	} else if t.marked.from < anchor {
		end = t.marked.from
	}
	end += int64(columns) * t.axis.Width
	t.mark(anchor, end)
	if !t.visible().holds(end) {
		t.pan(columns)
	}
}

func (t *timeline) drawMarkOn(line canvas.Area) {
	if t.marked.length() > 0 {
		t.drawEdges(line, t.axis, t.marked)
	} else if t.pinned != nil {
		line.Put(t.axis.Column(trace.OptionalFrom(t.pinned.StartNS).Or(0)), '┃', accent)
	}
}

func (t *timeline) pinFacts() (facts factList) {
	e := t.pinned
	facts.add("shows", e.Note)
	if e.Line > 0 {
		facts.add("from", fmt.Sprint(e.File, ":", e.Line))
	}
	facts.add("says", e.Text)
	return facts
}

// drawEdges puts a line on either side of a period.
func (t *timeline) drawEdges(line canvas.Area, axis lanes.Axis, p period) {
	first, end := coverColumns(axis, p)
	line.Put(first-1, '┃', accent)
	line.Put(end, '┃', accent)
}

func (t *timeline) markFacts(kernels int) []format.Fact {
	m := t.measures
	if m == nil {
		return []format.Fact{{Text: "Measuring…"}}
	} else if m.Count == 0 {
		return []format.Fact{{Text: "No device did anything in this range."}}
	}
	var total int64
	var families []lanes.Class
	for class, nanoseconds := range m.FamilyNS {
		total += nanoseconds
		if nanoseconds > 0 {
			families = append(families, lanes.Class(class))
		}
	}
	slices.SortStableFunc(families, func(a, b lanes.Class) int { return cmp.Compare(m.FamilyNS[b], m.FamilyNS[a]) })
	var parts []string
	for _, class := range families {
		parts = append(parts, fmt.Sprint(class, " ", percent(share(m.FamilyNS[class], total))))
	}
	work := countOf(m.Count, "event") + " on devices, " + duration(total) + " in all"
	if m.Bytes > 0 {
		work += ", " + size(m.Bytes) + " copied"
	}
	facts := []format.Fact{
		{Label: "work", Text: work},
		{Label: "busy", Text: t.busyText()},
		{Label: "families", Text: strings.Join(parts, ", ")},
	}
	for _, k := range m.Kernels[:min(len(m.Kernels), kernels)] {
		facts = append(
			facts,
			format.Fact{
				Label: percent(share(k.NS, total)),
				Text:  fmt.Sprintf("%9s %8s×  %s", duration(k.NS), count(k.Count), k.Short),
			},
		)
	}
	return facts
}

func (t *timeline) busyText() string {
	busy := t.measures.BusyNS
	ids := slices.SortedFunc(
		maps.Keys(busy),
		func(a, b int32) int { return cmp.Or(cmp.Compare(busy[a], busy[b]), cmp.Compare(a, b)) },
	)
	of := func(id int32) string {
		return percent(share(busy[id], t.marked.length())) + " on " + t.run.byID[id].label
	}
	switch len(ids) {
	case 0:
		return "0%"
	case 1:
		return of(ids[0])
	}
	return "from " + of(ids[0]) + " to " + of(ids[len(ids)-1])
}
