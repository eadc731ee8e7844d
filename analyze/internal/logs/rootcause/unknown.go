package rootcause

import (
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
	"github.com/kernelight/kernelight/internal/finding"
)

// UnknownCause is the id of the finding for a failure that no rule explains.
var UnknownCause = finding.Register("unknown-cause", "diagnose",
	"The logs show a failure that no rule explains. The finding shows the first error and the last progress before it.")

// unknownCauseFinding shows where to look when no rule fits: the first error, the last progress before it, the rare
// lines between them, and a few later errors. It returns nil if nothing failed.
func (d *diagnoser) unknownCauseFinding() *finding.Finding {
	failures, advice := d.failureLines()
	if len(failures) == 0 {
		return nil
	}
	first := failures[0]
	first.role = RoleFirstError
	list := citations{first}
	if progress := d.lastProgressBefore(first.line); progress != nil {
		list.add(d.citeLastProgress(progress, first.line))
	}
	for _, line := range first.line.RareBefore {
		list.add(citation{line: line, role: RoleRare, count: 1})
	}
	laterErrors := 0
	for _, c := range d.promoteCrashes(failures[1:]) {
		c.role = RoleLaterError
		if laterErrors <= maxErrorLines && list.add(c) {
			laterErrors++
		}
	}
	const nextStep = "Read on from the first error. Once you know the cause, add a rule for it with --rules."
	return &finding.Finding{
		ID:       UnknownCause,
		Severity: finding.Error,
		Summary:  "something failed, and the cause is unknown: no rule fits",
		Evidence: d.toEvidence(list),
		Advice:   strings.TrimSpace(advice + " " + nextStep),
	}
}

// lastProgressBefore returns the last progress before a failure, or nil. A client's log has no progress of its own,
// so it then looks in the other logs.
func (d *diagnoser) lastProgressBefore(failure *scan.Line) *scan.Line {
	if failure.LastProgress != nil {
		return failure.LastProgress
	}
	for _, log := range d.logs {
		if log != failure.Log && log.LastProgress != nil && !d.precedes(failure, log.LastProgress) {
			return log.LastProgress
		}
	}
	return nil
}

// promoteCrashes inserts each log's first crash among the first errors of a list, so that the exception that ended
// a process is shown however many errors came before it.
func (d *diagnoser) promoteCrashes(list citations) citations {
	for _, log := range d.logs {
		if len(log.Crashes) == 0 {
			continue
		}
		crash := log.Crashes[0]
		index := slices.IndexFunc(list, func(c citation) bool { return c.line == crash })
		if index < 0 || index >= maxErrorLines {
			list = slices.Insert(list, min(len(list), maxErrorLines-1), citation{line: crash, count: 1})
		}
	}
	return list
}

// failureLines returns, in order of time, the lines that show a failure but not its cause. It also returns the advice
// of the first symptom that has some and does not follow a crash.
func (d *diagnoser) failureLines() (list citations, advice string) {
	for _, e := range d.unknownErrors() {
		list = append(list, citation{line: e.Line, count: e.Count})
	}
	for _, c := range slices.Concat(d.symptoms, d.causes) {
		if c.Kind == rules.RedHerring || c.strength() == weak || c.Kind == rules.Cause && !d.isRedundant(c, nil) {
			continue
		}
		list = append(list, citation{line: c.first(), note: c.shortSummary(), count: c.matches[0].count})
		if advice == "" && c.Kind == rules.Symptom && !d.mayFollowCrash(c.first()) {
			advice, _ = d.adviceFor(c.Rule)
		}
	}
	for _, log := range d.logs {
		switch {
		case len(list) > 0:
		case len(log.Crashes) > 0:
			list = citations{{line: log.Crashes[0], count: 1}}
		case log.UnfinishedTraceback != nil:
			list = citations{{line: log.UnfinishedTraceback, count: 1}}
		case log.Successful == 0:
			list = citations{{line: log.SuccessfulLine, note: "no request succeeded", count: 1}}
		}
	}
	d.sortByTime(list)
	return list, advice
}

// mayFollowCrash reports whether another log has a crash, or the line's own log has one before it.
func (d *diagnoser) mayFollowCrash(line *scan.Line) bool {
	return slices.ContainsFunc(d.logs, func(log *scan.Summary) bool {
		return len(log.Crashes) > 0 && (log != line.Log || log.Crashes[0].Number < line.Number)
	})
}

// survivedLines returns the first few errors and warnings after which the programs went on working.
func (d *diagnoser) survivedLines() (list citations) {
	for _, log := range d.logs {
		for _, e := range log.StartupErrors {
			const note = "the server started all the same"
			list = append(list, citation{line: e.Line, role: RoleFact, note: note, count: e.Count})
		}
		for _, sign := range d.rules.Signs {
			if o := log.Survived[sign]; o != nil {
				const note = "progress followed"
				list = append(list, citation{line: o.Lines[0], role: RoleFact, note: note, count: o.Count})
			}
		}
	}
	d.sortByTime(list)
	return list[:min(len(list), maxErrorLines)]
}
