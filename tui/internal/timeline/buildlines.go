package timeline

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kernelight/kernelight/tui/internal/lanes"
	"github.com/kernelight/kernelight/tui/internal/model"
)

// expansion says which lines are expanded where the user has not chosen. Each level includes those before it.
type expansion int

const (
	expandGroups expansion = iota
	expandWorkers
	expandCounters
	expandThreads
	expandCalls
)

// maxDefaultStreamRows is the most rows that a stream shows before the user expands it.
const maxDefaultStreamRows = 3

// lineBuilder builds the timeline's lines.
type lineBuilder struct {
	lines []line
	level expansion
	// userChoices overrides level for single lines.
	userChoices map[lineID]bool
	isLive      bool
}

// buildLines returns the lines of all the workers, under headings for their groups if they have any.
func buildLines(state model.State, level expansion, userChoices map[lineID]bool) []line {
	b := &lineBuilder{level: level, userChoices: userChoices, isLive: state.IsLive}
	groupOf := state.Data.Grouping()
	if groupOf == nil {
		for _, worker := range state.Data.Workers {
			b.addWorker(worker, 0)
		}
		return b.lines
	}
	for rest := state.Data.Workers; len(rest) > 0; {
		name := groupOf(rest[0])
		size := 1
		for size < len(rest) && groupOf(rest[size]) == name {
			size++
		}
		b.addGroup(name, rest[:size])
		rest = rest[size:]
	}
	return b.lines
}

// add appends a line, and reports whether it is expanded.
func (b *lineBuilder) add(l line, expandByDefault bool) (isExpanded bool) {
	isExpanded, userHasChosen := b.userChoices[l.lineID]
	if !userHasChosen {
		isExpanded = expandByDefault
	}
	l.isExpanded = l.canExpand && isExpanded
	b.lines = append(b.lines, l)
	return l.isExpanded
}

// addGroup adds a group's heading, and its workers unless it is collapsed.
func (b *lineBuilder) addGroup(name string, members []*model.Worker) {
	id := lineID{kind: groupLine, worker: members[0].ID, name: name}
	if b.add(line{lineID: id, owner: members[0], members: members, label: name, canExpand: true}, true) {
		for _, worker := range members {
			b.addWorker(worker, 1)
		}
	}
}

// addWorker adds a worker's line. If that is expanded, it adds the worker's steps, streams, requests, counters and
// host threads.
func (b *lineBuilder) addWorker(worker *model.Worker, indent int) {
	newLine := func(kind lineKind, label string, indent int) line {
		canExpand := kind != stepsLine && kind != counterLine
		id := lineID{kind: kind, worker: worker.ID}
		return line{lineID: id, owner: worker, label: label, indent: indent, canExpand: canExpand}
	}
	if !b.add(newLine(workerLine, worker.Label, indent), b.level >= expandWorkers) {
		return
	}
	indent++
	if worker.Steps != nil {
		b.add(newLine(stepsLine, "steps", indent), false)
	}
	rowCounts, counters := lanesAndCounters(worker)
	var hostLanes []lanes.Key
	for _, key := range slices.SortedFunc(maps.Keys(rowCounts), lanes.Key.Compare) {
		if isHostLane(key) {
			hostLanes = append(hostLanes, key)
		} else {
			b.addLane(worker, key, rowCounts[key], indent)
		}
	}
	if len(counters) > 0 && b.add(newLine(countersLine, "counters", indent), b.level >= expandCounters) {
		for _, name := range counters {
			l := newLine(counterLine, lanes.CounterLabel(name), indent)
			l.name = name
			b.add(l, false)
		}
	}
	hasOnlyHostLanes := len(hostLanes) == len(rowCounts)
	if len(hostLanes) > 0 && b.add(newLine(threadsLine, "host", indent), b.level >= expandThreads || hasOnlyHostLanes) {
		for _, key := range hostLanes {
			b.addLane(worker, key, rowCounts[key], indent+1)
		}
	}
}

// isHostLane reports whether a lane is shown under a worker's "host" heading, as all but streams and requests are.
func isHostLane(key lanes.Key) bool { return key.Type != lanes.Stream && key.Type != lanes.Requests }

// lanesAndCounters returns the number of rows in each lane, and the sorted names of the counters, in all the layouts
// that a worker has so far.
func lanesAndCounters(worker *model.Worker) (rowCounts map[lanes.Key]int, counters []string) {
	rowCounts = map[lanes.Key]int{}
	for _, layout := range []*lanes.Layout{worker.OverviewSoFar(), worker.Detail} {
		if layout == nil {
			continue
		}
		for key, rows := range layout.Lanes {
			rowCounts[key] = max(rowCounts[key], len(rows))
		}
		for _, series := range layout.Counters {
			counters = append(counters, series.Name)
		}
	}
	slices.Sort(counters)
	return rowCounts, slices.Compact(counters)
}

// addLane adds a lane's first row, and its other rows if it is expanded.
func (b *lineBuilder) addLane(worker *model.Worker, key lanes.Key, rowCount, indent int) {
	id := lineID{kind: laneLine, worker: worker.ID, key: key}
	first := line{lineID: id, owner: worker, label: laneLabel(key), indent: indent, canExpand: rowCount > 1}
	if b.add(first, b.expandsLaneByDefault(key, rowCount)) {
		for id.row = 1; id.row < rowCount; id.row++ {
			b.add(line{lineID: id, owner: worker, indent: indent}, false)
		}
	}
	b.lines[len(b.lines)-1].isLastRow = true
}

// expandsLaneByDefault reports whether a lane shows all its rows where the user has not chosen.
func (b *lineBuilder) expandsLaneByDefault(key lanes.Key, rowCount int) bool {
	switch {
	case key.Type == lanes.Requests && b.isLive: // Requests are recorded when they end, so the newest are missing.
		return false
	case key.Type == lanes.PythonThread:
		return false
	case key.Type == lanes.Stream && rowCount <= maxDefaultStreamRows:
		return true
	}
	return b.level >= expandCalls
}

var laneTypeNames = map[lanes.Type]string{
	lanes.Stream:       "stream",
	lanes.Requests:     "requests",
	lanes.Thread:       "thread",
	lanes.PythonThread: "python",
	lanes.Syncs:        "syncs",
	lanes.Overhead:     "profiler",
}

// laneLabel returns a lane's name, such as "stream 7".
func laneLabel(key lanes.Key) string {
	switch {
	case key.ID.Known():
		return fmt.Sprint(laneTypeNames[key.Type], " ", key.ID)
	case key.Type == lanes.Stream:
		return "device"
	case key.Type == lanes.Thread:
		return "ranges"
	}
	return laneTypeNames[key.Type]
}
