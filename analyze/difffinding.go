package analyze

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/compare"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// notablePart is the least share of a change that the evidence names a cause for.
const notablePart = 0.1

func titleOf(s compare.Steps) string { return compare.Title(nameOr(s.Role, ""), s.Phase) }

func (c *Comparison) verdicts() (findings []finding.Finding) {
	for _, s := range c.result.Steps {
		switch s.Verdict {
		case compare.Slower, compare.Faster:
			findings = append(findings, c.stepVerdict(s))
		case compare.Inconclusive:
			findings = append(findings, c.inconclusiveVerdict(s))
			findings = append(findings, c.kernelVerdict(s)...)
		case compare.Same:
			findings = append(findings, c.kernelVerdict(s)...)
		}
	}
	findings = slices.Concat(findings, c.gapVerdict(), c.loadVerdict())
	slices.SortStableFunc(findings, finding.BySeverity)
	return findings
}

// gapVerdict tells of long gaps that have grown, and that may be either host pauses or a lack of requests.
func (c *Comparison) gapVerdict() []finding.Finding {
	if c.result.GapGrowth == 0 || c.result.Verdict == compare.Slower {
		return nil
	}
	f := finding.Finding{
		ID: "inconclusive", Severity: finding.Warning,
		Summary: fmt.Sprintf("Long gaps between steps make the second trace %s slower, "+
			"and nothing in it tells whether the host paused or the server had no request.", format.Percent(c.result.GapGrowth)),
		Advice: "Record both with `kernelight bench --attach`, whose requests tell the two apart.",
	}
	addDiffEvidence(&f, "The device is idle between steps for %s before and %s after.",
		format.Duration(c.result.BeforeWaitedNS), format.Duration(c.result.AfterWaitedNS))
	return []finding.Finding{f}
}

// missingRankVerdict warns if the two traces lack different ranks, since their steps are then of different workers.
func missingRankVerdict(before, after *trace.Reader) []finding.Finding {
	lacksBefore, lacksAfter := missingRanksOf(before), missingRanksOf(after)
	if lacksBefore == lacksAfter {
		return nil
	}
	return []finding.Finding{{
		ID: "missing-ranks", Severity: finding.Warning, Evidence: []finding.Evidence{},
		Summary: fmt.Sprintf("The traces are not of the same ranks: the first lacks %s, and the second %s.",
			cmp.Or(lacksBefore, "none"), cmp.Or(lacksAfter, "none")),
		Advice: "Give the same ranks' files for both. What differs below may be a difference between ranks.",
	}}
}

// loadVerdict tells of steps that could not be compared. It warns if they took most of the second trace's time.
func (c *Comparison) loadVerdict() []finding.Finding {
	f := finding.Finding{
		ID: "loads-differ", Severity: finding.Warning,
		Advice: "Record both under the same load, as `kernelight bench --attach` does with the same flags.",
	}
	if len(c.result.Steps) == 0 {
		list := func(titles []string) string { return cmp.Or(format.List(titles), "no steps with device work") }
		f.Summary = "The loads are not comparable: the traces have no kind of step in common."
		addDiffEvidence(&f, "The first has %s, and the second %s.", list(c.result.OnlyBefore), list(c.result.OnlyAfter))
		return []finding.Finding{f}
	}
	comparedNS, otherNS := int64(0), c.result.OnlyAfterNS
	for _, s := range c.result.Steps {
		if s.Unlike == nil {
			comparedNS += s.AfterTimeNS()
			continue
		}
		otherNS += s.AfterTimeNS()
		addDiffEvidence(&f, "Of the %s, %s.", titleOf(s), *s.Unlike)
	}
	switch {
	case comparedNS < otherNS:
		f.Summary = "The loads are not comparable, so what differs below need be no change in speed."
		if len(c.result.OnlyAfter) > 0 {
			addDiffEvidence(&f, "Only the second trace has %s.", format.List(c.result.OnlyAfter))
		}
	case len(f.Evidence) > 0:
		f.Severity, f.Summary = finding.Info, "Some steps are not comparable, and were not judged."
	default:
		return nil
	}
	return []finding.Finding{f}
}

// addDiffEvidence adds a sentence of evidence.
func addDiffEvidence(f *finding.Finding, message string, values ...any) {
	f.Evidence = append(f.Evidence, finding.Evidence{Text: fmt.Sprintf(message, values...)})
}

// kernelVerdict tells of a kernel that slowed by a good part of a step whose own time hides that.
func (c *Comparison) kernelVerdict(s compare.Steps) []finding.Finding {
	matters := func(nanoseconds int64) bool { return stats.Share(nanoseconds, s.Step.BeforeNS) >= c.leastChange }
	i := slices.IndexFunc(s.Kernels, func(k compare.Kernel) bool { return k.Changed && matters(k.ChangeNS) })
	if i < 0 {
		return nil
	}
	k := s.Kernels[i]
	f := finding.Finding{
		ID: "kernel-regression", Severity: finding.Info,
		Advice: "Something else got quicker, or the device had the time to spare.",
		Summary: fmt.Sprintf("%s takes %s more in the %s: %s.",
			kernelNames(k), format.Duration(k.ChangeNS), titleOf(s), reasonFor(k)),
	}
	addDiffEvidence(&f, "The typical step changes by %s, with a noise of ±%s.",
		signed(s.Step.ChangeNS), format.Duration(s.Step.NoiseNS))
	if s.Verdict == compare.Inconclusive && matters(s.Step.ChangeNS) {
		f.Severity, f.Advice = finding.Warning, "Record more steps, to see whether they are slower too."
	}
	return []finding.Finding{f}
}

func (c *Comparison) inconclusiveVerdict(s compare.Steps) finding.Finding {
	f := finding.Finding{
		ID: "inconclusive", Severity: finding.Warning,
		Summary: fmt.Sprintf("The %s are too few or too noisy to tell whether they are %.3g%% slower: "+
			"about %s steps on each side would do.", titleOf(s), 100*c.leastChange, format.Count(int64(*s.StepsNeeded))),
		Advice: "Record for longer or on a quieter machine, or raise --min-change.",
	}
	addDiffEvidence(&f, "The traces have %s and %s such steps.",
		format.Count(int64(s.BeforeCount)), format.Count(int64(s.AfterCount)))
	for _, name := range withoutRepeats(s) {
		change := s.Figure(name)
		addDiffEvidence(&f, "For %s, the change is %+.0f%% (%s to %s), with a noise of ±%s.", figureNames[name],
			100*stats.Share(change.ChangeNS, change.BeforeNS),
			format.Duration(change.BeforeNS), format.Duration(change.AfterNS),
			format.Percent(stats.Share(change.NoiseNS, change.BeforeNS)))
	}
	addOutliers(&f, s)
	return f
}

// withoutRepeats returns the reasons for a verdict, less those whose change an earlier one mostly accounts for.
func withoutRepeats(s compare.Steps) (reasons []string) {
	var largest int64
	for _, name := range s.Reasons {
		size := stats.Abs(s.Figure(name).ChangeNS)
		if len(reasons) == 0 || stats.Share(size-largest, size) >= notablePart {
			reasons = append(reasons, name)
		}
		largest = max(largest, size)
	}
	return reasons
}

// headline returns the figure that a verdict is stated by: the most inclusive mean that adds to it, or else a tail.
func headline(s compare.Steps) string {
	reasons := withoutRepeats(s)
	for _, name := range []string{compare.ByPeriod, compare.ByMean} {
		if slices.Contains(reasons, name) {
			return name
		}
	}
	return reasons[0]
}

// addOutliers tells of very slow steps and of host pauses, where they add to the second trace's time.
// It reports whether they do.
func addOutliers(f *finding.Finding, s compare.Steps) (slowSteps, pauses bool) {
	whole := max(s.Mean.ChangeNS, cmp.Or(s.Period, &s.Mean).ChangeNS, s.Step.NoiseNS, 1)
	adds := func(nanoseconds int64) bool { return stats.Share(nanoseconds, whole) >= notablePart }
	slowSteps = s.Slow.AfterShare > 0 && adds(s.Mean.ChangeNS-s.Step.ChangeNS)
	if slowSteps {
		addDiffEvidence(
			f,
			"%s of the steps are very slow (%s before), and take %s each. %s grew most in them.",
			format.PrecisePercent(
				s.Slow.AfterShare,
			),
			format.PrecisePercent(s.Slow.BeforeShare),
			format.Duration(s.Slow.AfterNS),
			cmp.Or(format.TruncateMiddle(s.Slow.Kernel, 60), "Idle time"),
		)
	}
	pauses = s.Pauses.AfterShare > 0 && adds(s.Between.ChangeNS)
	if pauses {
		addDiffEvidence(
			f,
			"The host pauses before %s of the steps (%s before), for %s each.",
			format.PrecisePercent(
				s.Pauses.AfterShare,
			),
			format.PrecisePercent(s.Pauses.BeforeShare),
			format.Duration(s.Pauses.AfterNS),
		)
	}
	return slowSteps, pauses
}

func (c *Comparison) stepVerdict(s compare.Steps) finding.Finding {
	f, way := finding.Finding{ID: "step-improvement", Severity: finding.Info}, "less time"
	if s.Verdict == compare.Slower {
		f.ID, f.Severity, way = "step-regression", finding.Error, "more time"
	}
	name := headline(s)
	whole := s.Figure(name)
	way += map[string]string{
		compare.ByMean: " on average", compare.ByTail: " in the tail (p99)", compare.ByPeriod: ", from one to the next",
		compare.ByPeriodTail: " in the tail (p99), from one to the next",
	}[name]
	f.Summary = fmt.Sprintf("The %s take %s %s: %s instead of %s.", titleOf(s),
		format.Percent(stats.Share(stats.Abs(whole.ChangeNS), whole.BeforeNS)), way,
		format.Duration(whole.AfterNS), format.Duration(whole.BeforeNS))
	onHost, fromCalls := addCauses(&f, s, whole.ChangeNS, name == compare.ByPeriod)
	if s.Verdict == compare.Faster {
		return orNoCause(f)
	}
	for _, other := range withoutRepeats(s) {
		if other != name && (other == compare.ByTail || other == compare.ByPeriodTail) {
			change := s.Figure(other)
			addDiffEvidence(&f, "For %s, %s becomes %s.",
				figureNames[other], format.Duration(change.BeforeNS), format.Duration(change.AfterNS))
		}
	}
	slowSteps, pauses := addOutliers(&f, s)
	if len(f.Evidence) == 0 && name == compare.ByTail { // Kernels are compared only in the typical step.
		addDiffEvidence(&f, "The typical step does not show why.")
		slowSteps = true
	}
	const sameSetUp = "Nothing that the traces record of their set-up differs. "
	switch {
	case len(c.settings) > 0:
		f.Advice = "Undo the differences in set-up one at a time. `kernelight kernels --name` shows a kernel in full."
	case onHost*2 > whole.ChangeNS, pauses && name == compare.ByPeriodTail:
		f.Advice = sameSetUp + "The time is lost on the host; `kernelight analyze` says why the device is idle."
	case slowSteps:
		f.Advice = sameSetUp + "`kernelight analyze` explains the slowest steps."
	case fromCalls*2 > whole.ChangeNS:
		f.Advice = sameSetUp + "More kernels run, so look for a change in the code or the model."
	default:
		f.Advice = sameSetUp + "Check the devices' clocks, and what else ran on the hosts."
	}
	return orNoCause(f)
}

func orNoCause(f finding.Finding) finding.Finding {
	if len(f.Evidence) == 0 {
		addDiffEvidence(&f, "No one kernel accounts for a tenth of that.")
	}
	return f
}

// addCauses tells what accounts for a change in a step, and returns the parts of it that are the host's and that
// come from the number of calls.
func addCauses(f *finding.Finding, s compare.Steps, changeNS int64, withBetween bool) (onHost, fromCalls int64) {
	const mostCauses = 3
	explains := func(c compare.Change) bool { return c.Changed && stats.Share(c.ChangeNS, changeNS) >= notablePart }
	if withBetween {
		onHost = s.Between.ChangeNS
		addDiffEvidence(f, "%s a step is between steps, when the device waits for its host.", signed(onHost))
	}
	if explains(s.Idle) {
		onHost += s.Idle.ChangeNS
		addDiffEvidence(f, "%s a step is idle time.", signed(s.Idle.ChangeNS))
	}
	for _, k := range s.Kernels {
		fromCalls += k.FromCallsNS
		if explains(k.Change) && len(f.Evidence) < mostCauses {
			addDiffEvidence(f, "%s a step is %s: %s.", signed(k.ChangeNS), kernelNames(k), reasonFor(k))
		}
	}
	inCollectives := func(f compare.Family) bool { return f.Family == kernelclass.Collective.String() && explains(f.Change) }
	if slices.ContainsFunc(s.Families, inCollectives) {
		addDiffEvidence(f, "A collective's time includes its waiting for other ranks; "+
			"`kernelight analyze` parts the two.")
	}
	return onHost, fromCalls
}
