package timeline

import (
	"context"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/jobs"
	"github.com/kernelight/kernelight/tui/internal/lanes"
	"github.com/kernelight/kernelight/tui/internal/model"
	"github.com/kernelight/kernelight/tui/internal/ui"
)

// search is the text that the user is searching for. Events whose names do not contain it are dimmed.
type search struct {
	text string // It is in lower case.
	// matchesByLayout caches the results of matchingLabels.
	matchesByLayout map[*lanes.Layout][]bool
}

// matchingLabels returns, for each label of a layout, whether it contains the text. It is nil if there is no search.
func (s *search) matchingLabels(layout *lanes.Layout) []bool {
	if s.text != "" && s.matchesByLayout[layout] == nil {
		if s.matchesByLayout == nil {
			s.matchesByLayout = map[*lanes.Layout][]bool{}
		}
		for _, label := range layout.Labels {
			s.matchesByLayout[layout] = append(s.matchesByLayout[layout], label.Contains(s.text))
		}
	}
	return s.matchesByLayout[layout]
}

// seekEvent pauses a live view, and tries each search in turn in the background. It calls onFound with the first event
// that it finds, and shows the notFound message if there is none.
func (t *Timeline) seekEvent(notFound string, onFound func(*trace.Event), searches ...lanes.Search) {
	t.host.Pause()
	reader := t.data().Reader
	t.host.Jobs().Start(jobs.Seek, func(ctx context.Context) (func(), error) {
		for _, s := range searches {
			event, err := lanes.Seek(ctx, reader, s)
			if err != nil {
				return nil, err
			}
			if event != nil {
				return func() { onFound(event) }, nil
			}
		}
		return func() { t.host.Notify(notFound) }, nil
	})
}

// searchAllTime returns a search that matches every event.
func searchAllTime() lanes.Search {
	return lanes.Search{From: model.AllTime.From, To: model.AllTime.To}
}

// searchInLine returns a search that matches all the events that a line shows.
func searchInLine(l *line) lanes.Search {
	s := searchAllTime()
	s.Workers = []int32{l.owner.ID}
	switch overview := l.owner.OverviewSoFar(); {
	case l.kind == laneLine:
		s.Lane = l.key
		s.Kinds = l.key.Type.Kinds()
	case l.kind == threadsLine:
		s.Kinds = slices.Concat(lanes.Thread.Kinds(), lanes.PythonThread.Kinds())
	case overview == nil || overview.Device != nil:
		s.Kinds = lanes.Stream.Kinds()
	}
	return s
}

// fromCurrentPosition makes a search continue from the selected event if that is on the screen, and otherwise from the
// screen's edge.
func (t *Timeline) fromCurrentPosition(s lanes.Search, backward bool) lanes.Search {
	visible := t.Visible()
	s.Backward = backward
	switch {
	case t.selected != nil && t.selected.event != nil && t.selected.Overlaps(visible):
		s.After = t.selected.event
	case backward:
		s.To = visible.To
	default:
		s.From = visible.From
	}
	return s
}

// selectNextInLine selects the next event or step on the line under the cursor, or the previous one.
func (t *Timeline) selectNextInLine(backward bool) {
	switch l := t.cursorLine(); {
	case l == nil:
	case l.kind == stepsLine:
		t.host.AfterAnalysis(func() { t.showNextStep(backward) })
	default:
		next := t.fromCurrentPosition(searchInLine(l), backward)
		t.seekEvent("There are no more events in this lane.", t.selectAndReveal, next)
	}
}

// selectCounterpart goes from the selected kernel to its launch, or from the selected launch to its kernel.
func (t *Timeline) selectCounterpart() {
	switch s := t.selected; {
	case s == nil || s.event == nil:
		t.host.Notify("Select a kernel or a launch first.")
	case t.host.Jobs().Has(jobs.Explain):
		s.wantsCounterpart = true
	case s.explanation == nil || s.explanation.Counterpart == nil:
		t.host.Notify("The trace records no launch of this, and no work that it launched.")
	default:
		t.selectAndReveal(s.explanation.Counterpart)
	}
}

// promptForSearch asks for a name. It dims other events as the user types, and goes to the first match on Enter.
func (t *Timeline) promptForSearch() {
	t.host.OpenPrompt(&ui.Prompt{
		Question: "/",
		Note:     "a kernel, operator or function",
		OnChange: func(text string) { t.search = search{text: strings.ToLower(text)} },
		OnAccept: func(text string) {
			t.deselect()
			if text != "" {
				t.showNextMatch(false)
			}
		},
	})
}

// showNextMatch selects the next event that matches the search, or the previous one. It wraps around at the ends.
func (t *Timeline) showNextMatch(backward bool) {
	text := t.search.text
	if text == "" {
		t.promptForSearch()
		return
	}
	labels := t.host.State().Labels
	anywhere := searchAllTime()
	anywhere.Backward = backward
	anywhere.MatchName = func(kind trace.Kind, name string) bool { return labels.Label(kind, name).Contains(text) }
	t.seekEvent("No name contains "+text+".", t.selectAndReveal, t.fromCurrentPosition(anywhere, backward), anywhere)
}

// FindEvent selects the first matching event from a moment on, or else the first of all.
// It leaves searchText as the search, so that n finds more.
func (t *Timeline) FindEvent(searchText string, from int64, matches func(trace.Kind, string) bool) {
	t.search = search{text: strings.ToLower(searchText)}
	anywhere := searchAllTime()
	anywhere.MatchName = matches
	later := anywhere
	later.From = from
	t.seekEvent("No event is named "+searchText+".", t.selectAndReveal, later, anywhere)
}
