package verdict

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/record"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
	"github.com/kernelight/kernelight/trace"
)

// How many lines of a kind a finding shows.
const (
	shownOfCause  = 4
	shownOfResult = 2
	shownOfErrors = 4
)

// describe gives a cause's own lines and facts.
func (c *court) describe(k *candidate) *Finding {
	f := &Finding{ID: k.ID, Severity: k.Severity, Summary: k.Summary, Certainty: Suggested, Rank: c.rankAtFault(k)}
	if k.strength() == proven {
		f.Certainty = Proven
	}
	f.Advice, f.Checks = c.advise(k.Rule)
	if k.excuse != "" {
		f.Severity, f.Summary = "warning", f.Summary+", but "+k.excuse
	}
	f.addSightings(k, Cause, "", shownOfCause)
	for _, fact := range k.facts {
		if i := f.find(fact.Line); i >= 0 {
			f.Links[i].Note = strings.TrimPrefix(f.Links[i].Note+"; "+fact.Note, "; ")
		} else {
			f.Links = append(f.Links, fact)
		}
	}
	for _, l := range c.sameRequest(k.first()) {
		f.add(Link{Line: l, Role: Fact, Note: "the same request", Count: 1})
	}
	if k.Fatal && k.Secondary && k.first().LastProgress != nil {
		f.add(c.lastProgress(k.first().LastProgress, k.first()))
	}
	return f
}

func (f *Finding) find(l *scan.Line) int {
	return slices.IndexFunc(f.Links, func(link Link) bool { return link.Log == l.Log && link.Number == l.Number })
}

// add shows a line once, in the first part that it is given.
func (f *Finding) add(link Link) (added bool) {
	added = f.find(link.Line) < 0
	if added {
		f.Links = append(f.Links, link)
	}
	return added
}

// addSightings folds a sign's lines over the logs, once there are more of them than are shown.
func (f *Finding) addSightings(k *candidate, role, note string, most int) {
	shown := map[*rules.Sign]int{}
	for _, s := range k.sightings {
		if i, ok := shown[s.sign]; ok && s.sign != nil && most <= 0 {
			f.Links[i].Count += s.count
		} else if most > 0 && f.add(Link{Line: s.first(), Role: role, Note: cmp.Or(note, s.note), Count: s.count}) {
			shown[s.sign], most = len(f.Links)-1, most-1
		}
	}
}

// sameRequest follows a line's request through its own log, and through what was kept of the others.
func (c *court) sameRequest(l *scan.Line) []*scan.Line {
	lines, request := slices.Clone(l.Related), record.RequestOf(l.Statement)
	for _, log := range c.logs {
		if request == "" || log == l.Log || len(lines) >= 2*shownOfCause {
			continue
		}
		var found []*scan.Line
		for _, tally := range log.Seen {
			found = append(found, tally.Lines...)
		}
		for _, e := range log.Errors {
			found = append(found, e.Line)
		}
		found = slices.DeleteFunc(
			found,
			func(other *scan.Line) bool { return !strings.Contains(other.Statement, request) },
		)
		if len(found) > 0 {
			lines = append(lines, slices.MinFunc(found, c.order))
		}
	}
	return lines
}

// rankAtFault is the rank that reports a cause, if it is alone or clearly first.
func (c *court) rankAtFault(k *candidate) (rank trace.Optional) {
	var first *scan.Line
	for _, s := range k.sightings {
		if !k.Ranked || s.strength < k.strength() ||
			s.sign != nil && s.sign.Name == "rendezvous" { // there, it is those who waited
			continue
		}
		for _, l := range s.lines {
			if its := l.Rank(); its.Known() && first == nil {
				first, rank = l, its
			} else if gap, known := c.gap(first, l); its.Known() && its != rank && (!known || gap < jitter) {
				return trace.Optional{}
			}
		}
	}
	return rank
}

// explain adds to the root all that followed from it, in order.
func (c *court) explain(root *candidate) *Finding {
	f := c.describe(root)
	for _, k := range c.symptoms {
		if k.Kind == rules.RedHerring && (root.ExplainsAway(k.Rule, nil) || root.Fatal && k.ID == "dataset-advice") {
			f.Links = append(
				f.Links,
				Link{Line: k.first(), Role: RedHerring, Note: k.Summary, Count: k.sightings[0].count},
			)
		}
	}
	own := len(f.Links)
	for _, k := range slices.Concat(c.candidates, c.symptoms) {
		if k != root && k.Kind != rules.RedHerring && c.isResult(k, root) {
			summary, _, _ := strings.Cut(k.Summary, ", and the logs show")
			f.addSightings(c.since(k, root.first()), Consequence, summary, shownOfResult)
		}
	}
	slices.SortStableFunc(f.Links[own:], func(a, b Link) int { return c.order(a.Line, b.Line) })
	shown := 0
	for _, e := range c.errors() {
		if e.Grave && shown < shownOfResult && c.precedes(root.first(), e.Line) &&
			f.add(Link{Line: e.Line, Role: LaterError, Count: e.Count}) {
			shown++
		}
	}
	return f
}

func (c *court) isResult(k, root *candidate) bool {
	if k.Kind == rules.Cause {
		return c.follows(k, root)
	}
	return root.ExplainsAway(k.Rule, nil) || slices.ContainsFunc(c.candidates, func(between *candidate) bool {
		return between != root && between.ExplainsAway(k.Rule, nil) && c.follows(between, root)
	})
}

// since leaves out the lines that came well before a cause, and so are not its results.
func (c *court) since(k *candidate, cause *scan.Line) *candidate {
	later := &candidate{Rule: k.Rule}
	for _, s := range k.sightings {
		s.lines = slices.DeleteFunc(append(slices.Clone(s.lines), s.last), func(l *scan.Line) bool {
			gap, known := c.gap(l, cause)
			return known && gap > lateReport && l.OwnTime && k.Kind == rules.Symptom && !s.sign.Passing &&
				!looksLikeAZone(gap)
		})
		if len(s.lines) > 0 {
			later.sightings = append(later.sightings, s)
		}
	}
	return later
}

// errors returns those that no rule knows, in order.
func (c *court) errors() (all []*scan.Error) {
	for _, log := range c.logs {
		all = append(all, log.Errors...)
	}
	slices.SortStableFunc(all, func(a, b *scan.Error) int { return c.order(a.Line, b.Line) })
	return all
}

func (c *court) lastProgress(progress, failure *scan.Line) Link {
	link := Link{Line: progress, Role: LastProgress, Count: 1}
	if gap, known := c.gap(progress, failure); known && gap > 0 && progress.OwnTime {
		link.Note = duration(gap) + " earlier"
	}
	return link
}
