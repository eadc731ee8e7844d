package verdict

import (
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
)

// strength is how well a sighting shows its cause.
type strength int

const (
	// hinted is a warning, or a line that other things cause too. It yields to any better account.
	hinted strength = iota
	// inferred comes from timing or figures.
	inferred
	proven
)

// sighting is one sign in one log, or a conclusion from timing.
type sighting struct {
	sign *rules.Sign // nil for timing
	// lines are a sample, from the first on.
	lines []*scan.Line
	last  *scan.Line
	count int64
	note  string
	strength
}

func (s sighting) first() *scan.Line { return s.lines[0] }

// candidate is a rule that was seen. Its strongest sightings come first, and among those the earliest.
type candidate struct {
	*rules.Rule
	sightings []sighting
	facts     []Link
	// excuse says why it cannot be the root, if it cannot.
	excuse string
}

func (k *candidate) first() *scan.Line  { return k.sightings[0].first() }
func (k *candidate) strength() strength { return k.sightings[0].strength }

func (c *court) gather() {
	for _, rule := range c.book.Rules {
		k := &candidate{Rule: rule, sightings: c.sight(rule)}
		for _, name := range rule.Timing {
			timings[name](c, k)
		}
		if len(k.sightings) == 0 {
			continue
		}
		slices.SortStableFunc(k.sightings, func(a, b sighting) int {
			if a.strength != b.strength {
				return int(b.strength - a.strength)
			}
			return c.order(a.first(), b.first())
		})
		if rule.Kind == rules.Cause {
			c.candidates = append(c.candidates, k)
		} else {
			c.symptoms = append(c.symptoms, k)
		}
	}
	c.candidates = slices.DeleteFunc(c.candidates, func(k *candidate) bool {
		if k.Needs == rules.ServerStayedUp && !c.serverStayedUp(k) {
			c.symptoms = append(c.symptoms, asSymptom(k))
			return true
		}
		c.addFacts(k)
		if c.isFromAnotherTime(k) {
			k.excuse = "this was long before or after the other logs"
		}
		return false
	})
	for _, k := range c.candidates {
		if k.Fatal && k.excuse == "" && k.strength() == hinted && c.wasOutlived(k) {
			k.excuse = "nothing failed, and the work went on"
		}
	}
	for _, list := range [][]*candidate{c.candidates, c.symptoms} {
		slices.SortStableFunc(list, func(a, b *candidate) int { return c.order(a.first(), b.first()) })
	}
}

// wasOutlived reports whether another log shows work after a cause's line, and none shows a failure.
func (c *court) wasOutlived(k *candidate) bool {
	failures, _ := c.failures()
	return len(failures) == 0 && slices.ContainsFunc(c.logs, func(log *scan.Digest) bool {
		return log != k.first().Log && log.LastProgress != nil && !c.precedes(log.LastProgress, k.first())
	})
}

// asSymptom is for a cause whose lines are there, but not what it needs besides.
func asSymptom(k *candidate) *candidate {
	return &candidate{sightings: k.sightings, Rule: &rules.Rule{
		ID:      k.ID,
		Kind:    rules.Symptom,
		Summary: k.sightings[0].note,
		Advice: rules.ByProgram[string]{
			"all": "Add the server's log for the same minutes, which shows whether it stayed up.",
		},
	}}
}

func (c *court) sight(rule *rules.Rule) (sightings []sighting) {
	for _, log := range c.logs {
		for _, sign := range rule.Signs {
			for calm, tally := range []*scan.Tally{log.Seen[sign], log.Calm[sign]} {
				if tally == nil || tally.Count < sign.Least {
					continue
				}
				s := sighting{
					sign:     sign,
					lines:    tally.Lines,
					last:     tally.Last(),
					count:    tally.Count,
					note:     sign.Says,
					strength: proven,
				}
				if calm == 1 || sign.Suggests {
					s.strength = hinted
				}
				sightings = append(sightings, s)
			}
		}
	}
	return sightings
}

// isFromAnotherTime is for the kernel's log, which goes back weeks.
func (c *court) isFromAnotherTime(k *candidate) bool {
	isKernels := func(log *scan.Digest) bool {
		return slices.ContainsFunc(
			c.book.Programs,
			func(p *rules.Sign) bool { return p.Name == "kernel" && log.Seen[p] != nil },
		)
	}
	compared := false
	for _, s := range k.sightings {
		if !isKernels(s.first().Log) {
			return false
		}
		for _, log := range c.logs {
			if isKernels(log) || log.Begin == nil {
				continue
			}
			compared = true
			if span := c.spanOf(
				log,
			); slices.ContainsFunc(
				append([]*scan.Line{s.last}, s.lines...),
				func(l *scan.Line) bool { return mayBeDuring(c.timeOf(l), span) },
			) {
				return false
			}
		}
	}
	return compared
}

// mayBeDuring allows for a zone that could not be settled.
func mayBeDuring(at time.Time, span Span) bool {
	const margin = time.Hour
	return at.IsZero() || at.After(span.Start.Add(-margin)) && at.Before(span.End.Add(margin)) ||
		looksLikeAZone(span.End.Sub(at))
}
