package tui

import (
	"context"
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// usualAllowance keeps the analyzers within a few seconds and a few hundred MB.
var usualAllowance = allowance{total: 12e6, ofOne: 2e6}

// study is the analyzers' view of the run, or of a part if it is too large.
type study struct {
	*inspect.Inspection // nil until it is there
	of                  *run
	period              period
	limit               allowance
	// then is what the user asked for while it was not there.
	then func()
}

// excerpt narrows the run's reader to a period.
func (r *run) excerpt(ctx context.Context, p period) (*trace.Reader, error) {
	if p == r.period {
		return r.reader, nil
	}
	return inspect.Excerpt(ctx, r.reader, p.from, p.to)
}

func (b *browser) inspect(ctx context.Context, r *run, p period) (*inspect.Inspection, error) {
	part, err := r.excerpt(ctx, p)
	if err != nil {
		return nil, err
	}
	return inspect.Inspect(ctx, part, inspect.Options{Collectives: b.options.Collectives})
}

// planStudy studies the run once the screen has been drawn, and again when the view leaves the studied part.
func (b *browser) planStudy() {
	s, shown := &b.study, b.timeline.visible().within(b.run.period)
	left := !s.period.holds(shown.middle()) && shown.length() < s.period.length()
	if b.live.following || s.of == b.run && !left {
		return
	}
	for _, w := range b.timeline.visibleWorkers() {
		if w.overview == nil && s.then == nil && b.shown == b.timeline && b.timeline.selected == nil {
			return
		}
	}
	r, p := b.run, b.run.afford(b.run.period, shown.middle(), s.limit)
	s.of, s.period = r, p
	b.start("study", func(ctx context.Context) (func(), error) {
		found, err := b.inspect(ctx, r, p)
		if err != nil {
			return func() { s.then = nil }, err
		}
		return func() { b.adopt(found) }, nil
	})
}

func (b *browser) adopt(found *inspect.Inspection) {
	b.study.Inspection, b.timeline.stale = found, true
	for _, w := range b.run.workers {
		w.steps = stepSheet(found.Steps(w.ID))
	}
	b.timeline.findPartners()
	if then := b.study.then; then != nil {
		b.study.then = nil
		b.timeline.arrange()
		then()
	}
}

// onceStudied does something now, or as soon as it can be done.
func (b *browser) onceStudied(do func()) {
	b.pause()
	if b.study.Inspection != nil && b.study.of == b.run && !b.jobs.has("study") {
		do()
	} else if b.study.of != b.run || b.jobs.has("study") { // or else it has failed
		b.study.then = do
	}
}

// scopeNote says what part of the run some figures are of, unless that is all of it.
func (b *browser) scopeNote(p period) string {
	switch {
	case p == b.run.period:
		return ""
	case b.live.following:
		return "the last " + duration(p.length())
	case p == b.timeline.marked:
		return "the marked " + b.span(p)
	}
	return "only " + b.span(p) + ", as the trace is large"
}

// subject is what the kernel table and the flame graph describe.
type subject struct {
	of *run
	period
}

// subject is the marked range, or else what is studied.
func (b *browser) subject() subject {
	if marked := b.timeline.marked; marked.length() > 0 {
		return subject{b.run, b.run.afford(marked, marked.middle(), b.study.limit)}
	}
	return subject{b.run, b.study.period}
}

var stepsKey = lanes.Key{}

func stepSheet(steps []inspect.StepTime) *lanes.Sheet {
	if len(steps) == 0 {
		return nil
	}
	sheet, spans := &lanes.Sheet{From: always.from, To: always.to}, make([]lanes.Span, len(steps))
	for i, s := range steps {
		class := lanes.Step
		if s.Phase != "" && s.Phase != "decode" {
			class = lanes.Prefill
		}
		spans[i] = lanes.Span{Start: s.StartNS, End: s.EndNS, Label: int32(i), Class: class}
		sheet.Labels = append(sheet.Labels, lanes.Label{Short: stepName(i, s) + "  " + duration(s.EndNS-s.StartNS)})
	}
	sheet.Lanes = map[lanes.Key][]*lanes.Row{stepsKey: {lanes.NewRow(spans)}}
	return sheet
}

func stepName(index int, s inspect.StepTime) string {
	return strings.TrimSpace(fmt.Sprint("step ", index+1, " ", s.Phase))
}
