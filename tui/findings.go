package tui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/canvas"
)

// findingsTab lists the findings of the trace, or those of its logs.
type findingsTab struct {
	*browser
	ofLogs  bool
	at, top int // an entry, and a line
}

// entry is a paragraph. The cursor stops at findings and their evidence.
type entry struct {
	found       *finding.Finding
	evidence    *finding.Evidence
	lead        string
	leadStyle   canvas.Style
	text        string
	style       canvas.Style
	first, size int // its lines
}

const entryIndent = 11

func (f *findingsTab) name() string {
	if f.ofLogs {
		return "Logs"
	}
	return "Findings"
}

func (f *findingsTab) plan() {}

// contents returns the findings, what to say after them, and what to say instead if there are none.
func (f *findingsTab) contents() (findings []finding.Finding, notes []string, instead string) {
	switch d := f.logs.diagnosis; {
	case !f.ofLogs && f.study.Inspection == nil:
		return nil, nil, "Analysing…"
	case !f.ofLogs:
		if note := f.scopeNote(f.study.period); note != "" {
			notes = []string{"These are of " + note + "."}
		}
		instead = "No findings: no late rank, uneven stage or idle device stands out."
		if status := f.logStatus(); status != "" {
			instead = "The trace gives no finding, and " + status + "."
		}
		if !f.run.hasWork() {
			instead = noDevice
		}
		return f.allFindings(), notes, instead
	case f.options.Diagnose == nil:
		return nil, nil, "No logs go with this trace. Name some with: kernelight view TRACE --logs LOG..."
	case f.logs.failure != nil:
		return nil, nil, "The logs could not be read: " + f.logs.failure.Error()
	case d == nil:
		return nil, nil, "Reading the logs…"
	case d.Status != "healthy":
		return d.Findings, d.Caveats, "The logs do not show a healthy run."
	default:
		return d.Findings, d.Caveats, "Nothing went wrong in " + countOf(len(d.Logs), "log") + "."
	}
}

func (f *findingsTab) entries() (entries []entry, stops []int) {
	findings, notes, _ := f.contents()
	for i := range findings {
		found := &findings[i]
		entries = append(
			entries,
			entry{
				found:     found,
				lead:      string(found.Severity),
				leadStyle: severityStyles[found.Severity],
				text:      found.ID + ": " + found.Summary,
				style:     bold,
			},
		)
		for j := range found.Evidence {
			entries = append(entries, f.entryOf(found, &found.Evidence[j]))
		}
		for _, check := range found.Checks {
			entries = append(entries, entry{lead: "check", leadStyle: muted, text: check})
		}
		if found.Advice != "" {
			entries = append(entries, entry{lead: "try", leadStyle: canvas.Ink(canvas.Green), text: found.Advice})
		}
		entries = append(entries, entry{})
	}
	for _, note := range notes {
		entries = append(entries, entry{text: note, style: muted})
	}
	line := 0
	for i := range entries {
		e := &entries[i]
		e.first, e.size = line, len(f.wrap(e))
		if e.found != nil {
			stops = append(stops, i)
		}
		line += e.size
	}
	f.at = max(min(f.at, len(stops)-1), 0)
	return entries, stops
}

func (f *findingsTab) wrap(e *entry) []string {
	return canvas.Wrap(e.text, min(f.width-entryIndent-1, 110))
}

func (f *findingsTab) entryOf(found *finding.Finding, evidence *finding.Evidence) entry {
	e := entry{found: found, evidence: evidence, leadStyle: muted, text: evidence.Text}
	if evidence.File != "" {
		e.lead, e.text = evidence.Role, fmt.Sprintf("%s:%d  %s", evidence.File, evidence.Line, evidence.Text)
		if evidence.Note != "" {
			e.text += "  (" + evidence.Note + ")"
		}
	}
	if f.places(evidence) {
		e.lead = strings.TrimSpace(e.lead + " →")
	}
	return e
}

// places reports whether evidence leads somewhere on the timeline.
func (f *findingsTab) places(e *finding.Evidence) bool {
	if e.File != "" {
		return e.TraceOffsetNS != nil
	}
	return e.Worker != nil || e.StartNS != nil
}

func (f *findingsTab) draw(area canvas.Area) {
	entries, stops := f.entries()
	if len(stops) == 0 {
		_, notes, instead := f.contents()
		drawMessage(area, strings.Join(append([]string{instead}, notes...), " "))
		return
	}
	area = area.Below(1)
	current, end := &entries[stops[f.at]], entries[len(entries)-1]
	if f.at+1 < len(stops) { // what follows it up to the next stop must be readable too
		end = entries[stops[f.at+1]-1]
	}
	f.top = min(max(f.top, end.first+end.size-area.Height), current.first)
	for i := range entries {
		e := &entries[i]
		for n, text := range f.wrap(e) {
			line := area.Line(e.first + n - f.top)
			line.Write(entryIndent, text, e.style)
			if e == current {
				line.Put(0, '▌', accent)
			}
		}
		area.Part(1, e.first-f.top, entryIndent-2, 1).WriteRight(e.lead, e.leadStyle)
	}
}

func (f *findingsTab) press(key string) bool {
	if by, moves := movement(key, 5); moves {
		f.at = max(f.at+by, 0)
	} else if key == "enter" {
		f.follow()
	} else {
		return false
	}
	return true
}

func (f *findingsTab) point(p pointer) {
	entries, stops := f.entries()
	line := p.y - 1 + f.top
	at := slices.IndexFunc(
		stops,
		func(i int) bool { return line >= entries[i].first && line < entries[i].first+entries[i].size },
	)
	f.at += p.scrolls() / 3
	if p.gesture == pressed && at == f.at {
		f.follow()
	} else if p.gesture == pressed && at >= 0 {
		f.at = at
	}
}

func (f *findingsTab) follow() {
	entries, stops := f.entries()
	if len(stops) == 0 {
		if !f.ofLogs && f.study.Inspection == nil {
			f.onceStudied(f.follow)
		}
		return
	}
	found, evidence := entries[stops[f.at]].found, entries[stops[f.at]].evidence
	if i := slices.IndexFunc(
		found.Evidence,
		func(e finding.Evidence) bool { return f.places(&e) },
	); i >= 0 &&
		(evidence == nil || !f.places(evidence)) {
		evidence = &found.Evidence[i]
	}
	if evidence == nil || !f.places(evidence) {
		f.say("This has no place on the timeline.")
		return
	}
	f.shown = f.timeline
	f.timeline.showEvidence(found.ID, evidence)
}

func (t *timeline) showEvidence(id string, e *finding.Evidence) {
	worker, hasWorker := int32(
		trace.OptionalFrom(e.Worker).Or(0),
	), e.Worker != nil &&
		t.run.byID[int32(trace.OptionalFrom(e.Worker).Or(0))] != nil
	t.mark(0, 0)
	if id == "collective-wait" {
		late := t.study.LateArrivals()
		if at := slices.IndexFunc(late, func(a inspect.Arrival) bool { return a.Worker == worker }); at >= 0 {
			t.lateAt = at + 1
			t.showLate(late[at])
			return
		}
	}
	if hasWorker {
		t.opened[lineID{kind: workerLine, worker: worker}], t.stale = true, true
		if strings.HasPrefix(id, "kv-") || strings.HasPrefix(id, "rail-") || strings.HasPrefix(id, "gpu-") {
			t.opened[lineID{kind: countersLine, worker: worker}] = true
		}
		t.moveToWorker(worker)
		t.scroll(t.cursor.at - t.cursor.top)
	}
	switch at := trace.OptionalFrom(e.StartNS).Or(0); {
	case e.StartNS == nil:
	case trace.OptionalFrom(e.EndNS).Or(at) > at:
		t.mark(at, trace.OptionalFrom(e.EndNS).Or(0))
		t.focus(t.marked)
	case t.run.holds(at):
		t.pause()
		t.pinned = e
		t.show(period{at - t.run.length()/20, at + t.run.length()/20})
		return
	case at < t.run.from:
		t.center(t.run.from)
		t.say("That line was written %s before the trace begins.", duration(t.run.from-at))
		return
	default:
		t.center(t.run.to)
		t.say("That line was written %s after the trace ends.", duration(at-t.run.to))
		return
	}
	t.say("%s", cmp.Or(e.Note, e.Text))
}

func (f *findingsTab) hints() []hint {
	return []hint{{"enter", "go to the evidence"}, {"↑↓", "move"}, {"esc", "timeline"}}
}
