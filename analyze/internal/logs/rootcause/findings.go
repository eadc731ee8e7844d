package rootcause

import (
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// These limit the lines of each kind that a finding shows, so that it fits on a screen.
const (
	maxCauseLines       = 4
	maxLinesPerResult   = 2
	maxErrorLines       = 4
	maxSameRequestLines = 8
)

// causeFinding returns the finding for a cause, with the given evidence.
func (d *diagnoser) causeFinding(c *candidate, evidence citations) finding.Finding {
	f := finding.Finding{
		ID:        c.ID,
		Severity:  c.Severity,
		Summary:   c.Summary,
		Evidence:  d.toEvidence(evidence),
		Certainty: Suggested,
		Rank:      d.faultyRank(c).Pointer(),
	}
	if c.strength() == proven {
		f.Certainty = Proven
	}
	f.Advice, f.Checks = d.adviceFor(c.Rule)
	if c.ruledOut != "" {
		f.Severity = finding.Warning
		f.Summary += ", but " + c.ruledOut
	}
	return f
}

// causeCitations returns a cause's own lines, its facts, and the other lines about the same request.
func (d *diagnoser) causeCitations(c *candidate) (list citations) {
	list.addMatches(c.matches, RoleCause, "", maxCauseLines)
	for _, fact := range c.facts {
		if i := list.indexOf(fact.line); i >= 0 {
			list[i].note = strings.TrimPrefix(list[i].note+"; "+fact.note, "; ")
		} else {
			list = append(list, fact)
		}
	}
	for _, line := range d.linesOfSameRequest(c.first()) {
		list.add(citation{line: line, role: RoleFact, note: "the same request", count: 1})
	}
	isHang := c.Fatal && c.Secondary
	if isHang && c.first().LastProgress != nil {
		list.add(d.citeLastProgress(c.first().LastProgress, c.first()))
	}
	return list
}

// linesOfSameRequest returns the other lines about a line's request: those of its own log, and the first that was
// kept of each other log.
func (d *diagnoser) linesOfSameRequest(line *scan.Line) []*scan.Line {
	lines := slices.Clone(line.SameRequest)
	request := logline.ParseRequestID(line.Text)
	for _, log := range d.logs {
		if request == "" || log == line.Log || len(lines) >= maxSameRequestLines {
			continue
		}
		var kept []*scan.Line
		for _, occurrences := range log.Matches {
			kept = append(kept, occurrences.Lines...)
		}
		for _, e := range log.Errors {
			kept = append(kept, e.Line)
		}
		kept = slices.DeleteFunc(kept, func(other *scan.Line) bool { return !strings.Contains(other.Text, request) })
		if len(kept) > 0 {
			lines = append(lines, slices.MinFunc(kept, d.compareLines))
		}
	}
	return lines
}

// faultyRank returns the rank that reports a cause, if the rule blames that rank and it is alone or clearly first.
func (d *diagnoser) faultyRank(c *candidate) (rank trace.Optional) {
	var first *scan.Line
	for _, m := range c.matches {
		// The ranks that report a failed rendezvous are the ones that waited.
		isRendezvous := m.sign != nil && m.sign.Name == "rendezvous"
		if !c.Ranked || m.strength < c.strength() || isRendezvous {
			continue
		}
		for _, line := range m.lines {
			lineRank := line.Rank()
			if !lineRank.Known() {
				continue
			}
			if first == nil {
				first, rank = line, lineRank
			}
			if delay, isTimed := d.timeBetween(first, line); lineRank != rank && (!isTimed || delay < clockJitter) {
				return trace.Optional{}
			}
		}
	}
	return rank
}

// rootFinding returns the finding for the root cause. After its own evidence come the misleading advice that was
// printed, its results in order of time, and the unknown exceptions that followed.
func (d *diagnoser) rootFinding(root *candidate) finding.Finding {
	list := d.causeCitations(root)
	for _, c := range d.symptoms {
		followsAnyCrash := c.ID == "dataset-advice"
		if c.Kind == rules.RedHerring && (root.CanCause(c.Rule, nil) || root.Fatal && followsAnyCrash) {
			misleading := citation{line: c.first(), role: RoleRedHerring, note: c.Summary, count: c.matches[0].count}
			list = append(list, misleading)
		}
	}
	firstResult := len(list)
	for _, c := range slices.Concat(d.causes, d.symptoms) {
		if c != root && c.Kind != rules.RedHerring && d.isResultOfRoot(c, root) {
			list.addMatches(d.matchesSince(c, root.first()), RoleConsequence, c.shortSummary(), maxLinesPerResult)
		}
	}
	d.sortByTime(list[firstResult:])
	laterErrors := 0
	for _, e := range d.unknownErrors() {
		if !e.IsException || laterErrors == maxLinesPerResult || !d.precedes(root.first(), e.Line) {
			continue
		}
		if list.add(citation{line: e.Line, role: RoleLaterError, count: e.Count}) {
			laterErrors++
		}
	}
	return d.causeFinding(root, list)
}

// shortSummary returns the rule's summary without a clause such as ", and the logs show no earlier cause",
// which is true only of a root cause.
func (c *candidate) shortSummary() string {
	summary, _, _ := strings.Cut(c.Summary, ", and the logs show")
	return summary
}

// isResultOfRoot reports whether a candidate follows from the root cause. A symptom may also follow from one of
// the root cause's results.
func (d *diagnoser) isResultOfRoot(c, root *candidate) bool {
	if c.Kind == rules.Cause {
		return d.isShownAsResult(c, root)
	}
	return root.CanCause(c.Rule, nil) || slices.ContainsFunc(d.causes, func(between *candidate) bool {
		return between != root && between.CanCause(c.Rule, nil) && d.isShownAsResult(between, root)
	})
}

// matchesSince returns a candidate's matches without the lines of a symptom that came well before a cause,
// and so cannot be its results.
func (d *diagnoser) matchesSince(c *candidate, cause *scan.Line) (matches []match) {
	for _, m := range c.matches {
		m.lines = slices.DeleteFunc(append(slices.Clone(m.lines), m.last), func(line *scan.Line) bool {
			lead, isTimed := d.timeBetween(line, cause)
			isEarlier := isTimed && line.HasOwnTimestamp && lead > maxReportDelay && !looksLikeZoneOffset(lead)
			return isEarlier && c.Kind == rules.Symptom && !m.sign.Transient
		})
		if len(m.lines) > 0 {
			matches = append(matches, m)
		}
	}
	return matches
}

// unknownErrors returns the errors of all logs that no rule knows, in order of time.
func (d *diagnoser) unknownErrors() (all []*scan.UnknownError) {
	for _, log := range d.logs {
		all = append(all, log.Errors...)
	}
	slices.SortStableFunc(all, func(a, b *scan.UnknownError) int { return d.compareLines(a.Line, b.Line) })
	return all
}
