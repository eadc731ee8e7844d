package tui

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

type lineKind int

const (
	groupLine lineKind = iota + 1 // a host, or a replica
	workerLine
	stepsLine
	laneLine
	threadsLine
	countersLine
	counterLine
)

type lineID struct {
	kind   lineKind
	worker int32
	name   string // of a group or a counter
	key    lanes.Key
	row    int
}

// line is one line of the timeline.
type line struct {
	lineID
	owner   *worker // of a group, its first
	members []*worker
	label   string
	depth   int
	// isLast is set on a lane's last line, which also shows the rows beyond it.
	isLast         bool
	foldable, open bool
}

// unfolding is how much is open where the user has not said.
type unfolding int

const (
	groupsOpen unfolding = iota
	workersOpen
	countersOpen
	threadsOpen
	callsOpen
)

// mostStreamRows bounds a stream's lines until it is unfolded.
const mostStreamRows = 3

// arrange unfolds as much as fits the screen, and keeps the cursor on its line.
func (t *timeline) arrange() {
	if t.stale {
		var was lineID
		if at := t.line(t.cursor.at); at != nil {
			was = at.lineID
		}
		t.lines, t.stale, t.strip, t.search.wanted = t.build(t.unfolding(), t.opened), false, nil, nil
		t.moveTo(was)
	}
	t.cursor.fit(len(t.lines), t.laneLines())
}

func (t *timeline) unfolding() unfolding {
	room, level, ranks := t.height-headLines-leastPanel-4, groupsOpen, 0
	for _, w := range t.run.workers {
		if w.ranks() {
			ranks++
		}
	}
	if ranks <= 2 {
		level = workersOpen
	} else if ranks > 4 { // side by side, they are easier to compare
		return level
	}
	for level < callsOpen && len(t.build(level+1, nil)) <= room {
		level++
	}
	return level
}

func (t *timeline) line(at int) *line {
	if at < 0 || at >= len(t.lines) {
		return nil
	}
	return &t.lines[at]
}

func (t *timeline) moveTo(id lineID) bool {
	at := slices.IndexFunc(t.lines, func(l line) bool { return l.lineID == id })
	if at >= 0 {
		t.cursor.at = at
	}
	return at >= 0
}

// groupOf returns a function that names each worker's group, or nil if all are in one.
func (r *run) groupOf() func(*worker) string {
	for _, name := range []func(*worker) string{
		func(w *worker) string { return cmp.Or(w.Host, "unknown host") },
		func(w *worker) string { return cmp.Or(joined(w.Role, w.Replica), "other") },
	} {
		sizes := map[string]int{}
		for _, w := range r.workers {
			if w.ranks() {
				sizes[name(w)]++
			}
		}
		if len(sizes) > 1 && slices.Max(slices.Collect(maps.Values(sizes))) > 1 {
			return name
		}
	}
	return nil
}

// arranger builds the lines.
type arranger struct {
	lines  []line
	level  unfolding
	opened map[lineID]bool
	isLive bool
}

// add reports whether the line is open.
func (a *arranger) add(l line, openByDefault bool) bool {
	open, said := a.opened[l.lineID]
	l.open = l.foldable && (open || !said && openByDefault)
	a.lines = append(a.lines, l)
	return l.open
}

func (t *timeline) build(level unfolding, opened map[lineID]bool) []line {
	a, groupOf := &arranger{level: level, opened: opened, isLive: t.options.Live != nil}, t.run.groupOf()
	for rest := t.run.workers; len(rest) > 0; {
		members, depth := rest, 0
		if groupOf != nil {
			name := groupOf(rest[0])
			if end := slices.IndexFunc(rest, func(w *worker) bool { return groupOf(w) != name }); end >= 0 {
				members = rest[:end]
			}
			id := lineID{kind: groupLine, worker: rest[0].ID, name: name}
			depth = 1
			if !a.add(line{lineID: id, owner: rest[0], members: members, label: name, foldable: true}, true) {
				rest = rest[len(members):]
				continue
			}
		}
		for _, w := range members {
			a.addWorker(w, depth)
		}
		rest = rest[len(members):]
	}
	return a.lines
}

func (a *arranger) addWorker(w *worker, depth int) {
	of := func(kind lineKind, label string, foldable bool) line {
		return line{
			lineID:   lineID{kind: kind, worker: w.ID},
			owner:    w,
			label:    label,
			depth:    depth + 1,
			foldable: foldable,
		}
	}
	head := of(workerLine, w.label, true)
	head.depth--
	if !a.add(head, a.level >= workersOpen) {
		return
	}
	if w.steps != nil {
		a.add(of(stepsLine, "steps", false), false)
	}
	rows, counters := w.contents()
	keys := slices.SortedFunc(maps.Keys(rows), lanes.Key.Compare)
	onHost := slices.IndexFunc(keys, func(k lanes.Key) bool { return k.Sort > lanes.Requests })
	if onHost < 0 {
		onHost = len(keys)
	}
	for _, key := range keys[:onHost] {
		a.addLane(w, key, rows[key], depth+1)
	}
	if len(counters) > 0 && a.add(of(countersLine, "counters", true), a.level >= countersOpen) {
		for _, name := range counters {
			l := of(counterLine, "", false)
			l.label, _ = counterLabel(name)
			l.name, l.depth = name, depth+1
			a.add(l, false)
		}
	}
	if onHost < len(keys) && a.add(of(threadsLine, "host", true), a.level >= threadsOpen || onHost == 0) {
		for _, key := range keys[onHost:] {
			a.addLane(w, key, rows[key], depth+2)
		}
	}
}

// contents returns the rows in each lane, and the counters' names.
func (w *worker) contents() (rows map[lanes.Key]int, counters []string) {
	rows = map[lanes.Key]int{}
	for _, sheet := range []*lanes.Sheet{w.coarse(), w.detail} {
		if sheet == nil {
			continue
		}
		for key, lane := range sheet.Lanes {
			rows[key] = max(rows[key], len(lane))
		}
		for _, series := range sheet.Counters {
			counters = append(counters, series.Name)
		}
	}
	slices.Sort(counters)
	return rows, slices.Compact(counters)
}

func (a *arranger) addLane(w *worker, key lanes.Key, rows, depth int) {
	l := line{
		lineID:   lineID{kind: laneLine, worker: w.ID, key: key},
		owner:    w,
		label:    laneLabel(key),
		depth:    depth,
		foldable: rows > 1,
	}
	byDefault := key.Sort == lanes.Stream && rows <= mostStreamRows ||
		key.Sort != lanes.PythonThread && a.level >= callsOpen
	if key.Sort == lanes.Requests && a.isLive { // they are recorded as they end, so the newest are missing
		byDefault = false
	}
	if !a.add(l, byDefault) {
		rows = 1
	}
	for l.row, l.label, l.foldable = 1, "", false; l.row < rows; l.row++ {
		a.add(l, false)
	}
	a.lines[len(a.lines)-1].isLast = true
}

func laneLabel(key lanes.Key) string {
	name := [...]string{
		lanes.Stream: "stream", lanes.Requests: "requests", lanes.Thread: "thread", lanes.PythonThread: "python", lanes.Waits: "syncs", lanes.Overhead: "profiler",
	}[key.Sort]
	switch {
	case key.ID.Known():
		return fmt.Sprint(name, " ", key.ID)
	case key.Sort == lanes.Stream:
		return "device"
	case key.Sort == lanes.Thread:
		return "ranges"
	}
	return name
}

// toggle folds or unfolds a line, or else folds what holds it.
func (t *timeline) toggle(at int) {
	for l := t.line(at); l != nil; at, l = at-1, t.line(at-1) {
		if l.foldable && (at == t.cursor.at || l.open) {
			t.cursor.at, t.opened[l.lineID], t.stale = at, !l.open, true
			t.arrange()
			return
		}
	}
}

func (t *timeline) toggleAll() {
	open := !slices.ContainsFunc(t.lines, func(l line) bool { return l.kind == workerLine && l.open })
	for _, w := range t.run.workers {
		t.opened[lineID{kind: workerLine, worker: w.ID}] = open
	}
	at := t.line(t.cursor.at)
	t.stale = true
	t.arrange()
	if at != nil {
		t.moveToWorker(at.owner.ID)
	}
}

// moveToWorker unfolds its group if need be.
func (t *timeline) moveToWorker(id int32) {
	for _, l := range t.lines {
		if !l.open && slices.Contains(l.members, t.run.byID[id]) {
			t.opened[l.lineID], t.stale = true, true
		}
	}
	t.arrange()
	t.moveTo(lineID{kind: workerLine, worker: id})
	t.arrange()
}

// moveToEvent unfolds what hides an event's lane. Device work shows on a folded worker's own line.
func (t *timeline) moveToEvent(e *trace.Event) {
	t.moveToWorker(e.Worker)
	lane := lineID{kind: laneLine, worker: e.Worker, key: lanes.KeyOf(e.Kind, e.Stream, e.Thread)}
	if !e.Kind.OnDevice() {
		t.opened[lineID{kind: workerLine, worker: e.Worker}], t.opened[lane], t.stale = true, true, true
		if e.Kind != trace.Request {
			t.opened[lineID{kind: threadsLine, worker: e.Worker}] = true
		}
		t.arrange()
	}
	if t.moveTo(lane) {
		lane.row = t.rowOf(t.run.byID[e.Worker], lane.key, periodOf(e))
		t.moveTo(lane)
	}
	t.arrange()
}

// rowOf returns the row in which an event is drawn: its own, or the first where a run may hold it.
func (t *timeline) rowOf(w *worker, key lanes.Key, p period) int {
	sheet, inRun := w.sheetFor(t.axisOf(w), t.columns()), -1
	if sheet == nil {
		return 0
	}
	for i, row := range sheet.Lanes[key] {
		switch s := row.First(p.from, p.from+1); {
		case s == nil:
		case !s.IsRun && s.Start == p.from && s.End == p.to:
			return i
		case s.IsRun && inRun < 0:
			inRun = i
		}
	}
	return max(inRun, 0)
}

func (t *timeline) visibleLines() []line {
	top := min(t.cursor.top, len(t.lines))
	return t.lines[top:min(top+t.laneLines(), len(t.lines))]
}

func (t *timeline) visibleWorkers() (workers []*worker) {
	for _, l := range t.visibleLines() {
		if l.kind != groupLine {
			workers = append(workers, l.owner)
		} else if !l.open {
			workers = append(workers, l.members...)
		}
	}
	return slices.Compact(workers)
}
