package rootcause

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
	"github.com/kernelight/kernelight/internal/finding"
)

// citation is a line that has been chosen as evidence. It keeps the scan.Line, so that it can still be compared
// with other lines. The last step turns it into a finding.Evidence.
type citation struct {
	line       *scan.Line
	role, note string
	// count is how many similar lines it stands for.
	count int64
}

// citations is the evidence of one finding, in the order in which it is shown.
type citations []citation

// indexOf returns the position of the citation of a line, or -1.
func (list citations) indexOf(line *scan.Line) int {
	isSameLine := func(c citation) bool { return c.line.Log == line.Log && c.line.Number == line.Number }
	return slices.IndexFunc(list, isSameLine)
}

// add appends a citation unless its line is already cited, and reports whether it did.
func (list *citations) add(c citation) (added bool) {
	if list.indexOf(c.line) >= 0 {
		return false
	}
	*list = append(*list, c)
	return true
}

// addMatches cites the first line of up to limit matches. Each further match only adds to the count of a citation
// of the same sign. If note is empty, each citation has the note of its match.
func (list *citations) addMatches(matches []match, role, note string, limit int) {
	indexBySign := map[*rules.Sign]int{}
	for _, m := range matches {
		if limit == 0 {
			if i, isCited := indexBySign[m.sign]; isCited && m.sign != nil {
				(*list)[i].count += m.count
			}
			continue
		}
		if list.add(citation{line: m.first(), role: role, note: cmp.Or(note, m.note), count: m.count}) {
			indexBySign[m.sign] = len(*list) - 1
			limit--
		}
	}
}

// sortByTime puts citations in the order in which their lines were written.
func (d *diagnoser) sortByTime(list citations) {
	slices.SortStableFunc(list, func(a, b citation) int { return d.compareLines(a.line, b.line) })
}

// toEvidence turns citations into evidence that is safe to show.
func (d *diagnoser) toEvidence(list citations) []finding.Evidence {
	evidence := make([]finding.Evidence, len(list))
	for i, c := range list {
		evidence[i] = finding.Evidence{
			File:  c.line.Log.Name,
			Line:  c.line.Number,
			Text:  c.line.Excerpt(),
			Role:  c.role,
			Note:  c.note,
			Count: c.count,
			Rank:  c.line.Rank().Pointer(),
		}
		if at := d.timeOf(c.line); !at.IsZero() {
			evidence[i].StartNS = new(at.UnixNano())
		}
	}
	return evidence
}

// citeLastProgress returns the citation of the last progress before a failure, with how long before it that was.
func (d *diagnoser) citeLastProgress(progress, failure *scan.Line) citation {
	c := citation{line: progress, role: RoleLastProgress, count: 1}
	if delay, isTimed := d.timeBetween(progress, failure); isTimed && delay > 0 && progress.HasOwnTimestamp {
		c.note = formatSeconds(delay) + " earlier"
	}
	return c
}
