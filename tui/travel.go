package tui

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"strings"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// seek tries each search in turn, and says so if none finds anything.
func (t *timeline) seek(none string, found func(*trace.Event), searches ...lanes.Search) {
	t.pause()
	reader := t.run.reader
	t.start("seek", func(ctx context.Context) (func(), error) {
		for _, s := range searches {
			if e, err := lanes.Seek(ctx, reader, s); err != nil {
				return nil, err
			} else if e != nil {
				return func() { found(e) }, nil
			}
		}
		return func() { t.say("%s", none) }, nil
	})
}

// searchIn returns a search of all that a line shows.
func searchIn(l *line) lanes.Search {
	s := lanes.Search{Workers: []int32{l.owner.ID}, From: always.from, To: always.to}
	switch sheet := l.owner.coarse(); {
	case l.kind == laneLine:
		s.Lane, s.Kinds = l.key, l.key.Sort.Kinds()
	case l.kind == threadsLine:
		s.Kinds = slices.Concat(lanes.Thread.Kinds(), lanes.PythonThread.Kinds())
	case sheet == nil || sheet.Device != nil:
		s.Kinds = lanes.Stream.Kinds()
	}
	return s
}

// onward continues a search from the selection if that is on the screen, and else from the screen's edge.
func (t *timeline) onward(s lanes.Search, backward bool) lanes.Search {
	shown, selected := t.visible(), t.selected
	s.Backward = backward
	switch {
	case selected != nil && selected.to > shown.from && selected.from < shown.to && selected.event != nil:
		s.Beyond = selected.event
	case backward:
		s.To = shown.to
	default:
		s.From = shown.from
	}
	return s
}

func (t *timeline) selectNext(backward bool) {
	switch l := t.line(t.cursor.at); {
	case l == nil:
	case l.kind == stepsLine:
		t.onceStudied(func() { t.nextStep(backward) })
	default:
		t.seek("There are no more events in this lane.", t.reveal, t.onward(searchIn(l), backward))
	}
}

func (t *timeline) selectCounterpart() {
	switch s := t.selected; {
	case s == nil || s.event == nil:
		t.say("Select a kernel or a launch first.")
	case t.jobs.has("explain"):
		s.wantsCounterpart = true
	case s.explanation == nil || s.explanation.Counterpart == nil:
		t.say("The trace records no launch of this, and no work that it launched.")
	default:
		t.reveal(s.explanation.Counterpart)
	}
}

// search is a name that was asked for. Whatever lacks it is dimmed.
type search struct {
	text   string // in lower case
	wanted map[*lanes.Sheet][]bool
}

func mentions(label lanes.Label, lowered string) bool {
	return strings.Contains(strings.ToLower(label.Short), lowered) ||
		strings.Contains(strings.ToLower(label.Name), lowered)
}

func (s *search) labelsIn(sheet *lanes.Sheet) []bool {
	if s.text != "" && s.wanted[sheet] == nil {
		if s.wanted == nil {
			s.wanted = map[*lanes.Sheet][]bool{}
		}
		for _, label := range sheet.Labels {
			s.wanted[sheet] = append(s.wanted[sheet], mentions(label, s.text))
		}
	}
	return s.wanted[sheet]
}

func (t *timeline) askForSearch() {
	t.prompt = &prompt{
		question: "/", note: "a kernel, operator or function",
		change: func(text string) { t.search = search{text: strings.ToLower(text)} },
		accept: func(text string) {
			t.deselect()
			if text != "" {
				t.nextMatch(false)
			}
		},
	}
}

func (t *timeline) nextMatch(backward bool) {
	text := t.search.text
	if text == "" {
		t.askForSearch()
		return
	}
	all := lanes.Search{
		From:     always.from,
		To:       always.to,
		Backward: backward,
		Name: func(kind trace.Kind, name string) bool {
			return mentions(t.namer.Label(kind, name), text)
		},
	}
	t.seek("Nothing is named like "+text+".", t.reveal, t.onward(all, backward), all)
}

// turn moves through a list whose places count from 1, and round its ends.
func turn(at *int, length int, backward bool) int {
	*at = *at%length + 1
	if backward {
		*at = (*at+2*length-3)%length + 1
	}
	return *at - 1
}

func (t *timeline) nextLate(backward bool) {
	late := t.study.LateArrivals()
	if len(late) == 0 {
		t.say("No rank waits for another: no collective is matched across ranks here.")
		return
	}
	if t.selected == nil || t.selected.partners == nil {
		t.lateAt, backward = 0, false
	}
	t.showLate(late[turn(&t.lateAt, len(late), backward)])
}

func (t *timeline) showLate(a inspect.Arrival) {
	s := lanes.Search{
		Workers: []int32{a.Worker},
		Kinds:   lanes.Stream.Kinds(),
		From:    a.StartNS,
		To:      a.StartNS + 1,
		Times:   func(_, end int64) bool { return end >= a.EndNS },
	}
	t.seek("That collective is no longer in the trace.", func(e *trace.Event) {
		t.selectEvent(e)
		t.focus(t.selected.extent())
		if partners := t.selected.partners; partners != nil { // as many as fit come onto the screen
			if len(t.lines) > t.laneLines() {
				for _, part := range partners {
					t.opened[lineID{kind: workerLine, worker: part.Worker}], t.stale = false, true
				}
			}
			t.moveToWorker(partners[len(partners)-1].Worker)
			t.moveToWorker(partners[0].Worker)
		}
		t.moveToWorker(e.Worker)
	}, s)
}

// stepper returns the worker at the cursor if it has steps, or else the first that has.
func (t *timeline) stepper() *worker {
	if l := t.line(t.cursor.at); l != nil && l.owner.steps != nil {
		return l.owner
	}
	if i := slices.IndexFunc(t.run.workers, func(w *worker) bool { return w.steps != nil }); i >= 0 {
		return t.run.workers[i]
	}
	t.say("No steps are marked in this trace, and none could be inferred.")
	return nil
}

func (t *timeline) nextStep(backward bool) {
	w := t.stepper()
	if w == nil {
		return
	}
	steps, moment := t.study.Steps(w.ID), t.visible().from-1
	if backward {
		moment = t.visible().to
	}
	if s := t.selected; s != nil && s.to > t.visible().from && s.from < t.visible().to {
		moment = s.from
	}
	at := sort.Search(len(steps), func(i int) bool { return steps[i].StartNS > moment })
	if backward {
		at = sort.Search(len(steps), func(i int) bool { return steps[i].StartNS >= moment }) - 1
	}
	switch studied := t.study.period; {
	case at >= 0 && at < len(steps):
		t.showStep(w.ID, at)
	case backward && studied.from > t.run.from:
		t.deselect()
		t.center(studied.from - 1) // which studies the part before
	case !backward && studied.to < t.run.to:
		t.deselect()
		t.center(studied.to + 1)
	default:
		t.say("There are no more steps.")
	}
}

func (t *timeline) slowStep(backward bool) {
	w := t.stepper()
	if w == nil {
		return
	}
	steps := t.study.Steps(w.ID)
	order := make([]int, len(steps))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Compare(steps[b].EndNS-steps[b].StartNS, steps[a].EndNS-steps[a].StartNS)
	})
	if s := t.selected; s == nil || s.event != nil || t.slowAt < 1 || t.slowAt > len(order) ||
		order[t.slowAt-1] != s.stepIndex {
		t.slowAt, backward = 0, false
	}
	t.showStep(w.ID, order[turn(&t.slowAt, len(order), backward)])
}

func (t *timeline) selectStep(worker int32, at int) {
	step := t.study.Steps(worker)[at]
	t.axis.From += t.selected.shiftOf(worker)
	t.deselect()
	t.selected = &selection{
		period:    period{step.StartNS, max(step.EndNS, step.StartNS+1)},
		worker:    worker,
		step:      step,
		stepIndex: at,
	}
	t.selected.label.Short = stepName(at, step) + "  " + duration(t.selected.length())
}

func (t *timeline) showStep(worker int32, at int) {
	t.selectStep(worker, at)
	t.focus(t.selected.period)
	if t.line(t.cursor.at) == nil || t.line(t.cursor.at).owner.ID != worker {
		t.moveToWorker(worker)
	}
}

// find comes from another tab to the first event of a name within a period, and leaves a search for more.
func (t *timeline) find(text string, within period, is func(trace.Kind, string) bool) {
	t.shown, t.search = t, search{text: strings.ToLower(text)}
	all := lanes.Search{From: always.from, To: always.to, Name: is}
	first := all
	first.From = within.from
	t.seek("No event is named "+text+".", t.reveal, first, all)
}
