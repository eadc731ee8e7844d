package timeline

import (
	"slices"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/lanes"
	"github.com/kernelight/kernelight/tui/internal/model"
)

// lineKind says what a line of the timeline shows. The kinds are in order from the outermost to the innermost.
type lineKind int

const (
	groupLine    lineKind = iota + 1 // a host or a replica, which holds workers
	workerLine                       // a worker, which holds all the kinds below
	stepsLine                        // a worker's steps
	laneLine                         // one row of a stream or a thread
	threadsLine                      // the heading of a worker's host threads
	countersLine                     // the heading of a worker's counters
	counterLine                      // one counter
)

// lineID identifies a line, even after the lines have been built again.
type lineID struct {
	kind   lineKind
	worker int32
	name   string // It is the name of a group or a counter.
	key    lanes.Key
	row    int
}

// line is one line of the timeline.
type line struct {
	lineID
	// owner is the line's worker. For a group it is the first of members.
	owner   *model.Worker
	members []*model.Worker
	label   string
	indent  int
	// isLastRow is set on a lane's last line, which also shows any rows beyond it.
	isLastRow             bool
	canExpand, isExpanded bool
}

// isCollapsedWorker reports whether the line stands for a whole worker, and so shows all its device work.
func (l *line) isCollapsedWorker() bool { return l.kind == workerLine && !l.isExpanded }

// UpdateLines builds the lines again if they are stale, and keeps the cursor on its line and on the screen.
func (t *Timeline) UpdateLines() {
	if t.linesAreStale {
		var cursorID lineID
		if l := t.cursorLine(); l != nil {
			cursorID = l.lineID
		}
		t.lines = buildLines(t.host.State(), t.defaultExpansion(), t.expanded)
		t.linesAreStale = false
		t.minimap = nil
		t.search.matchesByLayout = nil
		t.moveCursorTo(cursorID)
	}
	t.cursor.Clamp(len(t.lines), t.laneAreaHeight())
}

// defaultExpansion returns how much to expand where the user has not chosen: as much as fits the screen.
func (t *Timeline) defaultExpansion() expansion {
	const (
		// Up to this many ranks are always expanded.
		alwaysExpandedRanks = 2
		// More ranks than this stay collapsed, because they are easier to compare side by side.
		maxExpandedRanks = 4
		spareLines       = 2
	)
	state := t.host.State()
	ranks := 0
	for _, worker := range state.Data.Workers {
		if worker.RunsModel() {
			ranks++
		}
	}
	level := expandGroups
	if ranks > maxExpandedRanks {
		return level
	}
	if ranks <= alwaysExpandedRanks {
		level = expandWorkers
	}
	room := state.Height - headerLines - minPanelLines - spareLines
	for level < expandCalls && len(buildLines(state, level+1, nil)) <= room {
		level++
	}
	return level
}

// lineAt returns the line with an index, or nil if there is none.
func (t *Timeline) lineAt(index int) *line {
	if index < 0 || index >= len(t.lines) {
		return nil
	}
	return &t.lines[index]
}

// cursorLine returns the line under the cursor, or nil if there are no lines.
func (t *Timeline) cursorLine() *line { return t.lineAt(t.cursor.Index) }

// moveCursorTo puts the cursor on the line with an id, and reports whether there is one.
func (t *Timeline) moveCursorTo(id lineID) bool {
	index := slices.IndexFunc(t.lines, func(l line) bool { return l.lineID == id })
	if index >= 0 {
		t.cursor.Index = index
	}
	return index >= 0
}

// setExpanded expands or collapses a line. That takes effect at the next UpdateLines.
func (t *Timeline) setExpanded(id lineID, isExpanded bool) {
	t.expanded[id] = isExpanded
	t.Invalidate()
}

// toggleAtCursor expands or collapses the line under the cursor. If that cannot expand, it collapses the nearest
// expanded line above it.
func (t *Timeline) toggleAtCursor() {
	for index := min(t.cursor.Index, len(t.lines)-1); index >= 0; index-- {
		l := &t.lines[index]
		if l.canExpand && (index == t.cursor.Index || l.isExpanded) {
			t.cursor.Index = index
			t.setExpanded(l.lineID, !l.isExpanded)
			t.UpdateLines()
			return
		}
	}
}

// toggleAllWorkers collapses every worker if any is expanded, and otherwise expands them all.
func (t *Timeline) toggleAllWorkers() {
	anyExpanded := slices.ContainsFunc(t.lines, func(l line) bool { return l.kind == workerLine && l.isExpanded })
	for _, worker := range t.data().Workers {
		t.setExpanded(lineID{kind: workerLine, worker: worker.ID}, !anyExpanded)
	}
	if l := t.cursorLine(); l != nil {
		t.moveCursorToWorker(l.owner.ID)
	}
}

// moveCursorToWorker puts the cursor on a worker's own line, and expands its group if need be.
func (t *Timeline) moveCursorToWorker(id int32) {
	worker := t.data().WorkerByID[id]
	for _, l := range t.lines {
		if !l.isExpanded && slices.Contains(l.members, worker) {
			t.setExpanded(l.lineID, true)
		}
	}
	t.UpdateLines()
	t.moveCursorTo(lineID{kind: workerLine, worker: id})
	t.UpdateLines()
}

// moveCursorToEvent puts the cursor on the line that shows an event, and expands whatever hides it.
// Device work needs no expanding, because a collapsed worker shows it on its own line.
func (t *Timeline) moveCursorToEvent(e *trace.Event) {
	t.moveCursorToWorker(e.Worker)
	lane := lineID{kind: laneLine, worker: e.Worker, key: laneKeyOf(e)}
	if !e.Kind.OnDevice() {
		t.setExpanded(lineID{kind: workerLine, worker: e.Worker}, true)
		t.setExpanded(lane, true)
		if e.Kind != trace.Request {
			t.setExpanded(lineID{kind: threadsLine, worker: e.Worker}, true)
		}
		t.UpdateLines()
	}
	if t.moveCursorTo(lane) {
		lane.row = t.rowOfEvent(t.data().WorkerByID[e.Worker], e)
		t.moveCursorTo(lane)
	}
	t.UpdateLines()
}

func laneKeyOf(e *trace.Event) lanes.Key { return lanes.KeyOf(e.Kind, e.Stream, e.Thread) }

// rowOfEvent returns the row of its lane in which an event is drawn. If the event has been merged with others, that is
// the first row with a merged span at its start.
func (t *Timeline) rowOfEvent(worker *model.Worker, e *trace.Event) int {
	layout := t.layoutFor(worker)
	if layout == nil {
		return 0
	}
	period := model.PeriodOf(e)
	firstMerged := -1
	for i, row := range layout.Lanes[laneKeyOf(e)] {
		switch span := row.First(period.From, period.From+1); {
		case span == nil:
		case !span.IsMerged && span.Start == period.From && span.End == period.To:
			return i
		case span.IsMerged && firstMerged < 0:
			firstMerged = i
		}
	}
	return max(firstMerged, 0)
}

// visibleLines returns the lines that are on the screen.
func (t *Timeline) visibleLines() []line {
	top := min(t.cursor.Top, len(t.lines))
	return t.lines[top:min(top+t.laneAreaHeight(), len(t.lines))]
}

// VisibleWorkers returns the workers whose events are on the screen, including those in a collapsed group.
func (t *Timeline) VisibleWorkers() (workers []*model.Worker) {
	for _, l := range t.visibleLines() {
		if l.kind != groupLine {
			workers = append(workers, l.owner)
		} else if !l.isExpanded {
			workers = append(workers, l.members...)
		}
	}
	return slices.Compact(workers)
}

// scroll moves the lines up by so many, and keeps the cursor on the screen.
func (t *Timeline) scroll(lines int) {
	height := t.laneAreaHeight()
	t.cursor.Top = max(min(t.cursor.Top+lines, len(t.lines)-height), 0)
	t.cursor.Index = min(max(t.cursor.Index, t.cursor.Top), t.cursor.Top+height-1)
}
