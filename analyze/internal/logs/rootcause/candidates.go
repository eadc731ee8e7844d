package rootcause

import (
	"cmp"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
)

// strength is how firmly a match shows its rule.
type strength int

const (
	// weak is a warning, or a line that has other causes too. Any better explanation is preferred.
	weak strength = iota
	// inferred comes from times or statistics.
	inferred
	// proven is a line that states the cause.
	proven
)

// match is the lines of one sign in one log, or the lines from which a timing detector drew its conclusion.
type match struct {
	// sign is nil if a timing detector made the match.
	sign *rules.Sign
	// lines is a sample, which begins with the first line.
	lines    []*scan.Line
	last     *scan.Line
	count    int64
	note     string
	strength strength
}

// newMatch returns the match for a sign's occurrences in one log.
func newMatch(sign *rules.Sign, o *scan.Occurrences, strength strength) match {
	return match{sign: sign, lines: o.Lines, last: o.Last(), count: o.Count, note: sign.Note, strength: strength}
}

func (m match) first() *scan.Line { return m.lines[0] }

// candidate is a rule for which the logs have evidence.
type candidate struct {
	*rules.Rule
	// matches has the strongest first, and among those the earliest.
	matches []match
	facts   []citation
	// ruledOut says why the candidate cannot be the root cause. It is empty if it can be.
	ruledOut string
}

// first returns the first line of the candidate's strongest evidence.
func (c *candidate) first() *scan.Line { return c.matches[0].first() }

// strength returns that of the candidate's strongest evidence.
func (c *candidate) strength() strength { return c.matches[0].strength }

// addFact attaches a supporting line to the candidate, unless the line is nil.
func (c *candidate) addFact(line *scan.Line, note string) {
	if line != nil {
		c.facts = append(c.facts, citation{line: line, role: RoleFact, note: note, count: 1})
	}
}

// collectCandidates fills d.causes and d.symptoms, and rules out the causes that cannot be the root cause.
func (d *diagnoser) collectCandidates() {
	var causes []*candidate
	for _, rule := range d.rules.Rules {
		switch c := d.newCandidate(rule); {
		case c == nil:
		case rule.Kind == rules.Cause:
			causes = append(causes, c)
		default:
			d.symptoms = append(d.symptoms, c)
		}
	}
	for _, c := range causes {
		if c.Needs == rules.ServerStayedUp && !d.checkServerStayedUp(c) {
			d.symptoms = append(d.symptoms, demoteToSymptom(c))
			continue
		}
		d.addFacts(c)
		if d.isStaleKernelMessage(c) {
			c.ruledOut = "this was long before or after the other logs"
		}
		d.causes = append(d.causes, c)
	}
	for _, c := range d.causes {
		if c.Fatal && c.ruledOut == "" && c.strength() == weak && d.workContinuedAfter(c) {
			c.ruledOut = "nothing failed, and the work went on"
		}
	}
	byTime := func(a, b *candidate) int { return d.compareLines(a.first(), b.first()) }
	slices.SortStableFunc(d.causes, byTime)
	slices.SortStableFunc(d.symptoms, byTime)
}

// newCandidate gathers a rule's evidence from all logs, and from its timing detectors. It returns nil if there is none.
func (d *diagnoser) newCandidate(rule *rules.Rule) *candidate {
	c := &candidate{Rule: rule}
	for _, log := range d.logs {
		for _, sign := range rule.Signs {
			if o := log.Matches[sign]; o != nil && o.Count >= sign.MinLines {
				strength := proven
				if sign.OnlySuggests {
					strength = weak
				}
				c.matches = append(c.matches, newMatch(sign, o, strength))
			}
			if o := log.Warnings[sign]; o != nil && o.Count >= sign.MinLines {
				c.matches = append(c.matches, newMatch(sign, o, weak))
			}
		}
	}
	for _, name := range rule.Timing {
		timingDetectors[name](d, c)
	}
	if len(c.matches) == 0 {
		return nil
	}
	slices.SortStableFunc(c.matches, func(a, b match) int {
		return cmp.Or(cmp.Compare(b.strength, a.strength), d.compareLines(a.first(), b.first()))
	})
	return c
}

// workContinuedAfter reports whether no log shows a failure, and another log shows progress after a cause's line.
func (d *diagnoser) workContinuedAfter(c *candidate) bool {
	failures, _ := d.failureLines()
	return len(failures) == 0 && slices.ContainsFunc(d.logs, func(log *scan.Summary) bool {
		return log != c.first().Log && log.LastProgress != nil && !d.precedes(log.LastProgress, c.first())
	})
}

// demoteToSymptom returns a symptom in place of a cause whose lines were found, but whose Needs is not met.
func demoteToSymptom(c *candidate) *candidate {
	const advice = "Add the server's log for the same minutes, which shows whether it stayed up."
	return &candidate{matches: c.matches, Rule: &rules.Rule{
		ID:      c.ID,
		Kind:    rules.Symptom,
		Summary: c.matches[0].note,
		Advice:  rules.ByProgram[string]{rules.AnyProgram: advice},
	}}
}

// isKernelLog reports whether the Linux kernel wrote a log.
func (d *diagnoser) isKernelLog(log *scan.Summary) bool {
	return slices.ContainsFunc(d.rules.Programs, func(program *rules.Sign) bool {
		return program.Name == "kernel" && log.Matches[program] != nil
	})
}

// isStaleKernelMessage reports whether all of a candidate's evidence is in kernel logs, which go back weeks,
// and is from another time than all the other logs.
func (d *diagnoser) isStaleKernelMessage(c *candidate) bool {
	hasOtherLog := false
	for _, m := range c.matches {
		if !d.isKernelLog(m.first().Log) {
			return false
		}
		for _, log := range d.logs {
			if d.isKernelLog(log) || log.FirstTimed == nil {
				continue
			}
			hasOtherLog = true
			logRange := d.timeRangeOf(log)
			isDuringLog := func(line *scan.Line) bool { return mayBeDuring(d.timeOf(line), logRange) }
			if isDuringLog(m.last) || slices.ContainsFunc(m.lines, isDuringLog) {
				return false
			}
		}
	}
	return hasOtherLog
}

// mayBeDuring reports whether a time is unknown, within an hour of a range, or apart from it only by a time zone.
func mayBeDuring(at time.Time, r TimeRange) bool {
	const margin = time.Hour
	isNear := at.After(r.Start.Add(-margin)) && at.Before(r.End.Add(margin))
	return at.IsZero() || isNear || looksLikeZoneOffset(r.End.Sub(at))
}
