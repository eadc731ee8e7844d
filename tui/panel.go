package tui

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// leastPanel is the lines under the lanes when nothing is selected.
const leastPanel = 3

const noDevice = "This trace has no device events: no kernel or copy was recorded."

// laneLines is the height of the lanes. The panel has the rest, and all that they do not need.
func (t *timeline) laneLines() int {
	if t.selected == nil && t.marked.length() == 0 && t.pinned == nil {
		return max(t.height-2-headLines-leastPanel, 1)
	}
	return max(min(t.linesBesidePanel(), len(t.lines)*t.pitch()+2-t.pitch()), 1)
}

func (t *timeline) linesBesidePanel() int {
	room := t.height - 2 - headLines
	return room - min(room*2/5, 12)
}

// pitch puts a blank line between folded workers, if there is room to spare.
func (t *timeline) pitch() int {
	if 2*len(t.lines) > t.linesBesidePanel() ||
		slices.ContainsFunc(t.lines, func(l line) bool { return l.kind > workerLine }) {
		return 1
	}
	return 2
}

func (t *timeline) drawPanel(area canvas.Area) {
	if title, facts := t.details(area.Height - 5); title != "" {
		drawRule(area.Line(0), title, bold)
		drawFacts(area.Below(1), fitFacts(facts, area.Width, area.Height-2))
	} else {
		drawRule(area.Line(0), "", plain)
		t.drawHeadline(area.Line(1))
	}
	var present [lanes.FamilyCount]bool
	for _, w := range t.run.workers {
		if sheet := w.coarse(); sheet != nil {
			for class, has := range sheet.Families {
				present[class] = present[class] || has
			}
		}
	}
	t.drawLegend(area.Line(area.Height-1), func(class lanes.Class) bool { return present[class] })
}

// drawHeadline gives the gravest finding, or else the size of the trace.
func (t *timeline) drawHeadline(line canvas.Area) {
	findings := t.allFindings()
	switch s := &t.study; {
	case !t.run.hasWork():
		line.Write(1, noDevice, severityStyles[finding.Warning])
	case finding.AnyAtLeast(findings, finding.Warning):
		f := findings[slices.IndexFunc(findings, func(f finding.Finding) bool { return f.Severity != finding.Info })]
		way := hint{"2", "tell me more"}
		if f.ID == "collective-wait" {
			way = hint{"c", "show me"}
		}
		x := line.Write(1, string(f.Severity)+" ", severityStyles[f.Severity])
		x = line.Part(0, 0, line.Width-len(way.does)-4, 1).Write(x, f.Summary, plain)
		drawHints(line.Right(x+1), nil, way)
	default:
		text := countOf(len(t.run.workers), "worker") + ", " + countOf(t.run.events, "event")
		if t.run.hostOnly {
			text = joined(text, "no device events")
		}
		if s.Inspection != nil {
			text = joined(text, cmp.Or(t.logStatus(), "no warnings"), t.scopeNote(s.period))
		}
		line.Write(1, text, muted)
	}
}

func (t *timeline) pageDetails() {
	if title, facts := t.details(200); title != "" {
		t.pager = &pager{title: title, facts: facts}
	} else {
		t.say("Select something first: . takes the next event in the lane.")
	}
}

// details describes the selection or else the range, with lists of about so many items.
func (t *timeline) details(items int) (title string, facts []format.Fact) {
	s := t.selected
	switch {
	case s == nil && t.pinned != nil:
		return "At " + exactly(trace.OptionalFrom(t.pinned.StartNS).Or(0)-t.origin), t.pinFacts()
	case s == nil && t.marked.length() == 0:
		return "", nil
	case s == nil:
		return "Range of " + t.span(t.marked), t.markFacts(max(items, 1))
	case s.event == nil:
		return joined(stepName(s.stepIndex, s.step), t.run.byID[s.worker].label), t.stepFacts()
	}
	return joined(
		s.label.Short,
		s.label.Class.String(),
		t.run.byID[s.worker].label,
		laneLabel(lanes.KeyOf(s.event.Kind, s.event.Stream, s.event.Thread)),
	), t.eventFacts()
}

// factList gathers facts, and passes over the empty.
type factList []format.Fact

func (l *factList) add(label, text string) {
	if text != "" {
		*l = append(*l, format.Fact{Label: label, Text: text})
	}
}

func (t *timeline) when(p period, length int64) string {
	return fmt.Sprintf("%s, at %s", exactly(length), exactly(p.from-t.origin))
}

func (t *timeline) stepFacts() (facts factList) {
	s, steps := t.selected.step, t.study.Steps(t.selected.worker)
	length, slower, lengths := s.EndNS-s.StartNS, 0, []int64{}
	for _, other := range steps {
		lengths = append(lengths, other.EndNS-other.StartNS)
		if other.EndNS-other.StartNS > length {
			slower++
		}
	}
	facts.add("time", t.when(t.selected.period, length))
	slices.Sort(lengths)
	if len(lengths) > 1 {
		facts.add(
			"among steps",
			joined(
				fmt.Sprintf(
					"number %d by length of %d, whose median is %s",
					slower+1,
					len(steps),
					duration(lengths[len(lengths)/2]),
				),
				t.scopeNote(t.study.period),
			),
		)
	}
	facts.add("compute", fmt.Sprintf("%s, %s of the step", duration(s.ComputeNS), percent(share(s.ComputeNS, length))))
	if s.WaitNS+s.LateNS > 0 {
		facts.add(
			"collectives",
			fmt.Sprintf("it waits %s for others, and they wait %s for it", duration(s.WaitNS), duration(s.LateNS)),
		)
	}
	var batch []string
	if s.Requests.Known() {
		batch = append(batch, countOf(s.Requests.Or(0), "request"))
	}
	if s.Tokens.Known() {
		batch = append(batch, countOf(s.Tokens.Or(0), "token"))
	}
	facts.add("batch", strings.Join(batch, ", "))
	if s.Partial {
		facts.add("partial", "the recording begins or ends within it")
	}
	return facts
}

func (t *timeline) eventFacts() (facts factList) {
	s, e := t.selected, t.selected.event
	t.addWaiting(&facts)
	moved := ""
	if e.Bytes.Known() {
		moved = size(e.Bytes.Or(0))
	}
	if e.Bytes.Or(0) > 0 && e.Duration > 0 && e.Kind != trace.Collective {
		moved += " at " + size(int64(1e9*share(e.Bytes.Or(0), e.Duration))) + "/s"
	}
	facts.add("time", joined(t.when(s.period, e.Duration), moved))
	if name := kernelclass.Demangle(e.Name); name != s.label.Short || canvas.Width(name) > t.width/2 {
		facts.add("name", name)
	}
	x := s.explanation
	if x == nil {
		return facts
	}
	facts.add("stack", stackText(x.Stack))
	facts.add(t.counterpartFact(x.Counterpart))
	facts = append(facts, x.Facts...)
	facts.add("recorded", attributesText(e.Attributes))
	return mostTellingFirst(facts, e.Kind == trace.Collective)
}

// mostTellingFirst orders facts for a small screen, which loses the last.
func mostTellingFirst(facts []format.Fact, isCollective bool) []format.Fact {
	order := []string{
		"late",
		"waiting",
		"clocks",
		"partners",
		"time",
		"name",
		"launch",
		"measured",
		"estimate",
		"stack",
		"launched",
		"operator",
	}
	var groups [][]format.Fact
	for _, f := range facts {
		if f.Label != "" {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], f)
	}
	groups = slices.DeleteFunc(groups, func(g []format.Fact) bool { return isCollective && g[0].Label == "estimate" })
	place := func(g []format.Fact) int {
		return (slices.Index(order, g[0].Label) + len(order) + 1) % (len(order) + 1)
	}
	slices.SortStableFunc(groups, func(a, b []format.Fact) int { return place(a) - place(b) })
	return slices.Concat(groups...)
}

func (t *timeline) addWaiting(facts *factList) {
	s := t.selected
	if s.partners == nil {
		if s.event.Kind == trace.Collective && t.study.Inspection != nil && !t.jobs.has("study") {
			facts.add("partners", "unknown: it matches no collective on another rank of this trace")
		}
		return
	}
	var total int64
	for _, part := range s.partners {
		total += part.WaitNS
	}
	others := int64(len(s.partners) - 1)
	among := fmt.Sprint(len(s.partners))
	if t.study.Inspection != nil && t.study.InIncompleteGroup(*s.event) {
		among = "the " + among + " in the trace"
	}
	late := t.run.byID[s.late.Worker].label
	facts.add("late", fmt.Sprintf("%s comes last of %s, %s after the first", late, among, duration(s.longestWait())))
	facts.add(
		"waiting",
		fmt.Sprintf(
			"%s on each other rank on average; the transfer takes %s",
			duration(total/max(others, 1)),
			duration(s.late.EndNS-s.late.StartNS),
		),
	)
	if s.aligned {
		facts.add("clocks", "they disagree, so the ranks are drawn to end this collective together")
	}
}

func (t *timeline) counterpartFact(other *trace.Event) (label, text string) {
	switch e := t.selected.event; {
	case other == nil:
		return "", ""
	case e.Kind == trace.Launch:
		return "starts", fmt.Sprintf(
			"%s, %s later (o goes there)",
			t.namer.Label(other.Kind, other.Name).Short,
			duration(other.Start-e.Start),
		)
	default:
		return "launched", fmt.Sprintf("by %s, %s earlier (o goes there)", other.Name, duration(e.Start-other.Start))
	}
}

// stackText begins with the innermost frame, which tells most.
func stackText(frames []string) string {
	var inward []string
	for _, frame := range slices.Backward(frames) {
		inward = append(inward, lanes.FunctionFirst(frame))
	}
	return strings.Join(inward, " ‹ ")
}

func attributesText(attributes string) string {
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(attributes), &fields) != nil {
		return attributes
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains([]string{"grid", "block", "registers", "shared_bytes", "measured"}, name) ||
			fields["grid"] == nil { // they have their own lines
			parts = append(parts, name+" "+string(bytes.Trim(fields[name], `"`)))
		}
	}
	return strings.Join(parts, ", ")
}
