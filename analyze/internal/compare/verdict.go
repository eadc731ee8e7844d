package compare

import (
	"math"
	"slices"
)

// The verdicts on a kind of step, and on a whole comparison.
const (
	Slower       = "slower"
	Inconclusive = "inconclusive"
	Faster       = "faster"
	Same         = "same"
	NotJudged    = "not_judged"
)

// The figures that a verdict can rest on, by their names in the JSON.
const (
	ByStep       = "step"
	ByMean       = "mean"
	ByTail       = "tail"
	ByPeriod     = "period"
	ByPeriodTail = "period_tail"
)

// criticalAtLength is Student's t at 99.9% once both runs fill all their stretches.
const criticalAtLength = 3.8

// Figure returns the change that one of Reasons names.
func (s Steps) Figure(name string) *Change {
	return map[string]*Change{
		ByStep: &s.Step, ByMean: &s.Mean, ByTail: s.Tail, ByPeriod: s.Period, ByPeriodTail: s.PeriodTail,
	}[name]
}

// judge gives each kind of step its verdict, and the whole its gravest.
func (r *Result) judge(leastShare float64) {
	var allNS int64
	for _, s := range r.Steps {
		allNS += s.AfterTimeNS()
	}
	anyMeasured := slices.ContainsFunc(r.Steps, func(s Steps) bool { return !s.NoiseAssumed && s.Unlike == nil })
	for i := range r.Steps {
		s := &r.Steps[i]
		s.judge(leastShare)
		// With only an assumed noise, a few steps prove nothing beside others that were measured.
		stray := s.NoiseAssumed && anyMeasured
		if stray && s.Verdict == Slower {
			s.Verdict = Inconclusive
		}
		// Doubt about a minor kind of step counts only if it could slow the whole capture by the least share.
		mayMatter := i == 0 && !stray || s.mostGrowthNS() >= leastShare*float64(allNS)
		if s.Unlike != nil || s.Verdict == Inconclusive && !mayMatter || stray && s.Verdict != Inconclusive {
			s.Verdict, s.Reasons = NotJudged, []string{}
		}
		if s.Verdict == Inconclusive {
			s.StepsNeeded = new(s.stepsNeeded(leastShare))
		}
	}
	r.Verdict = NotJudged
	for _, verdict := range []string{Same, Faster, Inconclusive, Slower} {
		if slices.ContainsFunc(r.Steps, func(s Steps) bool { return s.Verdict == verdict }) {
			r.Verdict = verdict
		}
	}
	if r.GapGrowth > 0 && r.Verdict != Slower {
		r.Verdict = Inconclusive
	}
}

// mostGrowthNS is how much time the second trace's steps may have lost in all, by the figures in Reasons.
func (s Steps) mostGrowthNS() (most float64) {
	for _, name := range s.Reasons {
		change := s.Figure(name)
		most = max(most, (float64(change.ChangeNS)+change.margin)*float64(s.AfterCount))
	}
	return most
}

func (s *Steps) judge(leastShare float64) {
	s.Verdict, s.Reasons = Same, []string{}
	if s.identical {
		return
	}
	verdicts := map[string]string{
		ByStep: typicalVerdict(s.Step, leastShare), ByMean: meanVerdict(&s.Mean, leastShare),
		ByTail: tailVerdict(s.Tail, s.suspectTail), ByPeriod: meanVerdict(s.Period, leastShare),
		ByPeriodTail: tailVerdict(s.PeriodTail, s.suspectPeriodTail),
	}
	if s.typicalPeriod != nil { // Time that only moved from between the steps into them is no loss.
		verdicts[ByMean], verdicts[ByTail] = Same, Same
		withGap := typicalVerdict(*s.typicalPeriod, leastShare)
		if verdicts[ByStep] != Faster && (withGap == Same || withGap == Faster) {
			verdicts[ByStep] = Same
		}
	}
	for _, verdict := range []string{Slower, Inconclusive, Faster} {
		for _, name := range []string{ByStep, ByMean, ByPeriod, ByTail, ByPeriodTail} {
			if verdicts[name] == verdict {
				s.Verdict, s.Reasons = verdict, append(s.Reasons, name)
			}
		}
		if s.Verdict == verdict {
			return
		}
	}
}

// typicalVerdict also doubts a small change, if the noise is too large to rule out one of the least share.
func typicalVerdict(c Change, leastShare float64) string {
	least := leastShare * float64(c.BeforeNS)
	if !c.Changed && c.margin > least && float64(c.ChangeNS)+c.margin > least {
		return Inconclusive
	}
	return meanVerdict(&c, leastShare)
}

// meanVerdict doubts only a mean that did grow, since one hiccup in either trace makes its noise large.
func meanVerdict(c *Change, leastShare float64) string {
	switch {
	case c == nil:
		return Same
	case c.Changed && c.ChangeNS > 0:
		return Slower
	case c.Changed:
		return Faster
	case c.ChangeNS > 0 && float64(c.ChangeNS) >= leastShare*float64(c.BeforeNS):
		return Inconclusive
	}
	return Same
}

func tailVerdict(c *Change, suspect bool) string {
	switch {
	case suspect:
		return Inconclusive
	case c == nil || !c.Changed:
		return Same
	case c.ChangeNS > 0:
		return Slower
	}
	return Faster
}

// stepsNeeded estimates how many steps bring the noise down to the least share, since it falls with their square
// root. The estimate is at least twice the steps that there are, and is rounded up to two digits.
func (s Steps) stepsNeeded(leastShare float64) int {
	const mostSteps = 1e9
	count := 2 / (1/float64(s.BeforeCount) + 1/float64(s.AfterCount))
	needed := max(2*float64(min(s.BeforeCount, s.AfterCount)), blocks)
	for _, name := range s.Reasons {
		change := s.Figure(name)
		// A large change needs only to stand out from the noise, with room to spare.
		resolution := max(leastShare*float64(change.BeforeNS), float64(change.ChangeNS)/2, 1)
		if name == ByStep {
			resolution = max(leastShare*float64(change.BeforeNS), 1)
		}
		needed = max(needed, count*square(criticalAtLength*change.standardError/resolution))
	}
	needed = min(needed, mostSteps)
	unit := math.Pow(10, math.Floor(math.Log10(needed))-1)
	return int(math.Ceil(needed/unit) * unit)
}
