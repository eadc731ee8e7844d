package verdict

import (
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
)

// describeUnknown shows where to look when no rule fits. It returns nil if nothing failed.
func (c *court) describeUnknown() *Finding {
	failures, advice := c.failures()
	if len(failures) == 0 {
		return nil
	}
	f := &Finding{
		ID:       "unknown-cause",
		Severity: "error",
		Summary:  "something failed, and the cause is unknown: no rule fits",
	}
	f.Advice = strings.Join(
		append(advice, "Read on from the first error. Once you know the cause, --rules can teach it to diagnose."),
		" ",
	)
	first := failures[0]
	first.Role = FirstError
	f.add(first)
	progress := first.LastProgress
	for _, log := range c.logs {
		// A client's log has no progress of its own.
		if progress == nil && log != first.Log && log.LastProgress != nil && !c.precedes(first.Line, log.LastProgress) {
			progress = log.LastProgress
		}
	}
	if progress != nil {
		f.add(c.lastProgress(progress, first.Line))
	}
	for _, l := range first.Rare {
		f.add(Link{Line: l, Role: Rare, Count: 1})
	}
	later := failures[1:]
	for _, log := range c.logs { // the exception that ended a process is shown, however many errors came first
		for _, crash := range log.Crashes[:min(len(log.Crashes), 1)] {
			if i := slices.IndexFunc(
				later,
				func(link Link) bool { return link.Line == crash },
			); i >= shownOfErrors ||
				i < 0 {
				later = slices.Insert(later, min(len(later), shownOfErrors-1), Link{Line: crash, Count: 1})
			}
		}
	}
	shown := 0
	for _, link := range later {
		link.Role = LaterError
		if shown < shownOfErrors+1 && f.add(link) {
			shown++
		}
	}
	return f
}

// failures returns every line that shows one, in order, and what their rules advise.
func (c *court) failures() (links []Link, advice []string) {
	for _, e := range c.errors() {
		links = append(links, Link{Line: e.Line, Count: e.Count})
	}
	for _, k := range slices.Concat(c.symptoms, c.candidates) {
		if k.Kind == rules.RedHerring || k.strength() == hinted || k.Kind == rules.Cause && !c.isMereResult(k, nil) {
			continue
		}
		summary, _, _ := strings.Cut(k.Summary, ", and the logs show")
		links = append(links, Link{Line: k.first(), Note: summary, Count: k.sightings[0].count})
		if text, _ := c.advise(
			k.Rule,
		); text != "" && k.Kind == rules.Symptom && len(advice) == 0 &&
			!c.hasCrashBefore(k.first()) {
			advice = append(advice, text)
		}
	}
	for _, log := range c.logs {
		if len(links) == 0 && len(log.Crashes) > 0 {
			links = append(links, Link{Line: log.Crashes[0], Count: 1})
		}
		if len(links) == 0 && log.Traceback != nil {
			links = append(links, Link{Line: log.Traceback, Count: 1})
		}
		if len(links) == 0 && log.Successful == 0 {
			links = append(links, Link{Line: log.Totals, Note: "no request succeeded", Count: 1})
		}
	}
	slices.SortStableFunc(links, func(a, b Link) int { return c.order(a.Line, b.Line) })
	return links, advice
}

func (c *court) hasCrashBefore(l *scan.Line) bool {
	return slices.ContainsFunc(c.logs, func(log *scan.Digest) bool {
		return len(log.Crashes) > 0 && (log != l.Log || log.Crashes[0].Number < l.Number)
	})
}

func (c *court) survived() (links []Link) {
	for _, log := range c.logs {
		for _, e := range log.EarlyErrors {
			links = append(
				links,
				Link{Line: e.Line, Role: Fact, Note: "the server started all the same", Count: e.Count},
			)
		}
		for _, sign := range c.book.Signs {
			if tally := log.Survived[sign]; tally != nil {
				links = append(
					links,
					Link{Line: tally.Lines[0], Role: Fact, Note: "progress followed", Count: tally.Count},
				)
			}
		}
	}
	slices.SortStableFunc(links, func(a, b Link) int { return c.order(a.Line, b.Line) })
	return links[:min(len(links), shownOfErrors)]
}
