package compare

import (
	"math"
	"slices"
)

// Verdict is the conclusion about one figure, about the steps of one role and phase, or about a whole comparison.
type Verdict string

// These are the verdicts, from the most serious to the least.
const (
	Slower       Verdict = "slower"
	Inconclusive Verdict = "inconclusive"
	Faster       Verdict = "faster"
	Same         Verdict = "same"
	NotJudged    Verdict = "not_judged"
)

// Figure names one of the changes in a StepComparison that a verdict can rest on, as its JSON does.
type Figure string

// These are the figures.
const (
	TypicalFigure    Figure = "step"
	MeanFigure       Figure = "mean"
	TailFigure       Figure = "tail"
	PeriodFigure     Figure = "period"
	PeriodTailFigure Figure = "period_tail"
)

// change returns the change that a figure names, or nil if that was not compared.
func (s *StepComparison) change(figure Figure) *Change {
	switch figure {
	case TypicalFigure:
		return &s.Typical
	case MeanFigure:
		return &s.Mean
	case TailFigure:
		return s.Tail
	case PeriodFigure:
		return s.Period
	default:
		return s.PeriodTail
	}
}

// setVerdicts gives each comparison of steps its verdict, and gives the report the most serious of them.
func (r *Report) setVerdicts() {
	var totalNS int64
	anyNoiseMeasured := false
	for _, s := range r.Steps {
		totalNS += s.afterTimeNS()
		anyNoiseMeasured = anyNoiseMeasured || !s.NoiseAssumed && s.NotComparable == nil
	}
	for i := range r.Steps {
		s := &r.Steps[i]
		s.setOwnVerdict(r.minChange)
		// With only an assumed noise, a few steps prove nothing beside others whose noise was measured.
		areTooFew := s.NoiseAssumed && anyNoiseMeasured
		if areTooFew && s.Verdict == Slower {
			s.Verdict = Inconclusive
		}
		// Doubt about a minor kind of step counts only if it could slow the whole capture by minChange.
		isMainKind := i == 0 && !areTooFew
		doubtMatters := isMainKind || s.maxPossibleGrowthNS() >= r.minChange*float64(totalNS)
		switch {
		case s.NotComparable == nil && s.Verdict == Inconclusive && doubtMatters:
			s.StepsNeeded = new(s.estimateStepsNeeded(r.minChange))
		case s.NotComparable != nil, s.Verdict == Inconclusive, areTooFew:
			s.Verdict = NotJudged
			s.Reasons = []Figure{}
		}
	}
	r.Verdict = r.mostSeriousVerdict()
}

// mostSeriousVerdict returns the most serious of the steps' verdicts. If gaps of unknown cause have grown,
// that is at least Inconclusive.
func (r *Report) mostSeriousVerdict() Verdict {
	for _, verdict := range []Verdict{Slower, Inconclusive, Faster, Same} {
		fromGaps := verdict == Inconclusive && r.ambiguousGapGrowth > 0
		if fromGaps || slices.ContainsFunc(r.Steps, func(s StepComparison) bool { return s.Verdict == verdict }) {
			return verdict
		}
	}
	return NotJudged
}

// maxPossibleGrowthNS returns how much time these steps may have lost in all, going by the figures in Reasons.
func (s *StepComparison) maxPossibleGrowthNS() (growth float64) {
	for _, figure := range s.Reasons {
		change := s.change(figure)
		growth = max(growth, (float64(change.ChangeNS)+change.margin)*float64(s.AfterCount))
	}
	return growth
}

// setOwnVerdict sets Verdict to the most serious verdict on any figure, and Reasons to the figures that have it.
// It does not consider the steps of other roles and phases.
func (s *StepComparison) setOwnVerdict(minChange float64) {
	s.Verdict = Same
	s.Reasons = []Figure{}
	if s.identical {
		return
	}
	byFigure := s.verdictsByFigure(minChange)
	for _, verdict := range []Verdict{Slower, Inconclusive, Faster} {
		for _, figure := range []Figure{TypicalFigure, MeanFigure, PeriodFigure, TailFigure, PeriodTailFigure} {
			if byFigure[figure] == verdict {
				s.Reasons = append(s.Reasons, figure)
			}
		}
		if len(s.Reasons) > 0 {
			s.Verdict = verdict
			return
		}
	}
}

// verdictsByFigure judges each figure on its own.
func (s *StepComparison) verdictsByFigure(minChange float64) map[Figure]Verdict {
	verdicts := map[Figure]Verdict{
		TypicalFigure:    typicalStepVerdict(s.Typical, minChange),
		MeanFigure:       meanVerdict(&s.Mean, minChange),
		TailFigure:       tailVerdict(s.Tail, s.tailSuspected),
		PeriodFigure:     meanVerdict(s.Period, minChange),
		PeriodTailFigure: tailVerdict(s.PeriodTail, s.periodTailSuspected),
	}
	if s.typicalPeriod == nil {
		return verdicts
	}
	// Time that has only moved from between the steps into them is no loss.
	verdicts[MeanFigure] = Same
	verdicts[TailFigure] = Same
	withGap := typicalStepVerdict(*s.typicalPeriod, minChange)
	if verdicts[TypicalFigure] != Faster && (withGap == Same || withGap == Faster) {
		verdicts[TypicalFigure] = Same
	}
	return verdicts
}

// typicalStepVerdict is like meanVerdict. But it also finds a small change inconclusive, if the noise is too large
// to rule out a growth of minChange.
func typicalStepVerdict(change Change, minChange float64) Verdict {
	minChangeNS := minChange * float64(change.BeforeNS)
	couldHideGrowth := change.margin > minChangeNS && float64(change.ChangeNS)+change.margin > minChangeNS
	if !change.Changed && couldHideGrowth {
		return Inconclusive
	}
	return meanVerdict(&change, minChange)
}

// meanVerdict judges the change in a mean, which may be nil. The verdict is Inconclusive only if the mean did grow
// by minChange, because a single stall in either trace makes the noise large.
func meanVerdict(change *Change, minChange float64) Verdict {
	switch {
	case change == nil:
		return Same
	case change.Changed:
		return change.direction()
	case change.ChangeNS > 0 && float64(change.ChangeNS) >= minChange*float64(change.BeforeNS):
		return Inconclusive
	}
	return Same
}

// tailVerdict judges the change in a tail, which may be nil.
func tailVerdict(change *Change, suspected bool) Verdict {
	switch {
	case suspected:
		return Inconclusive
	case change != nil && change.Changed:
		return change.direction()
	}
	return Same
}

// direction returns Slower if the time grew, and otherwise Faster.
func (c Change) direction() Verdict {
	if c.ChangeNS > 0 {
		return Slower
	}
	return Faster
}

const (
	// criticalTWithAllBlocks is about what criticalT999 gives once both runs fill all their blocks.
	criticalTWithAllBlocks = 3.8
	// maxStepsNeeded keeps the estimate finite.
	maxStepsNeeded = 1e9
)

// estimateStepsNeeded returns how many steps on each side would bring the noise down to minChange. The noise falls with
// the square root of their number. The estimate is at least twice the steps that there are, and has two digits.
func (s *StepComparison) estimateStepsNeeded(minChange float64) int {
	harmonicMeanCount := 2 / (1/float64(s.BeforeCount) + 1/float64(s.AfterCount))
	needed := max(2*float64(min(s.BeforeCount, s.AfterCount)), blockCount)
	for _, figure := range s.Reasons {
		change := s.change(figure)
		targetNoise := max(minChange*float64(change.BeforeNS), 1)
		if figure != TypicalFigure {
			// A large change needs only to stand out from the noise, with room to spare.
			targetNoise = max(targetNoise, float64(change.ChangeNS)/2)
		}
		needed = max(needed, harmonicMeanCount*square(criticalTWithAllBlocks*change.standardError/targetNoise))
	}
	return roundUpToTwoDigits(min(needed, maxStepsNeeded))
}

// roundUpToTwoDigits rounds a number of 10 or more up, so that it has two significant digits.
func roundUpToTwoDigits(value float64) int {
	unit := math.Pow(10, math.Floor(math.Log10(value))-1)
	return int(math.Ceil(value/unit) * unit)
}
