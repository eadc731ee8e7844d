package analyze

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/compare"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// notableWaitNS is the least wait for requests that the text mentions.
const notableWaitNS = 20_000_000

// WriteText writes the comparison for a person to read.
func (c *Comparison) WriteText(w io.Writer) error {
	s := &screen{detail: c.detail}
	if len(c.settings) == 0 {
		s.WriteString("No version, argument or device that the traces record differs.\n")
	} else {
		s.WriteString("Set up differently\n")
	}
	for _, setting := range fit(s, c.settings, 12) {
		s.paragraph("%s: %s → %s", setting.Name, nameOr(setting.Before, "(none)"), nameOr(setting.After, "(none)"))
	}
	for _, finding := range c.Findings {
		finding.WriteText(s)
	}
	if c.result.Verdict == compare.Same {
		fmt.Fprintf(s, "\nNo kind of step changed by more than both its noise and %.3g%%.\n", 100*c.leastChange)
	}
	featured := slices.IndexFunc(c.result.Steps, func(steps compare.Steps) bool {
		return steps.Verdict == c.result.Verdict
	})
	for i, steps := range c.result.Steps {
		s.writeCompared(steps, i == featured || c.detail, c.leastChange)
	}
	c.writeTotals(s)
	c.writeNotes(s)
	if s.abridged {
		s.WriteString("\n`kernelight diff --detail` lists what is left out here.\n")
	}
	_, err := w.Write(s.Bytes())
	return err
}

// writeTotals keeps a reader from taking a capture with fewer calls for one with quicker kernels.
func (c *Comparison) writeTotals(s *screen) {
	if len(c.result.Totals) == 0 {
		return
	}
	t := c.result.Totals[0]
	before, after := t.BeforeNS/t.BeforeCalls, t.AfterNS/t.AfterCalls
	if stats.Share(stats.Abs(t.AfterCalls-t.BeforeCalls), t.BeforeCalls) < c.leastChange ||
		stats.Share(stats.Abs(after-before), before) >= c.leastChange {
		return
	}
	format.WriteWrapped(
		s,
		"\n",
		"",
		fmt.Sprintf(
			"Over the whole captures, the largest kernel, %s (%s), ran %s times (%s to %s) at the same speed: %s a call before, and %s after.",
			format.Printable(
				format.TruncateMiddle(t.Name, 60),
			),
			t.Family,
			map[bool]string{true: "more", false: "fewer"}[t.AfterCalls > t.BeforeCalls],
			format.Count(t.BeforeCalls),
			format.Count(t.AfterCalls),
			format.Duration(before),
			format.Duration(after),
		),
	)
}

func (c *Comparison) writeNotes(s *screen) {
	var notes bytes.Buffer
	if c.result.Inferred {
		notes.WriteString("Steps were inferred from the kernels. ")
	}
	if c.result.LeftOut > 0 {
		slow := format.CountOf(int64(c.result.LeftOut), "very slow step counts", "very slow steps count")
		fmt.Fprintf(&notes, "%s in the mean and the tail, but not in the typical step. ", slow)
	}
	if before, after := c.result.BeforeWaitedNS, c.result.AfterWaitedNS; max(before, after) >= notableWaitNS {
		fmt.Fprintf(&notes, "Idle time that was taken for a lack of requests is not compared: %s before and %s after. ",
			format.Duration(before), format.Duration(after))
	}
	for i, only := range [][]string{c.result.OnlyBefore, c.result.OnlyAfter} {
		if len(only) > 0 && len(c.result.Steps) > 0 {
			fmt.Fprintf(&notes, "Only the %s trace has %s. ", []string{"first", "second"}[i], format.List(only))
		}
	}
	if notes.Len() > 0 {
		format.WriteWrapped(s, "\n", "", strings.TrimSpace(notes.String()))
	}
}

func signed(nanoseconds int64) string {
	if nanoseconds < 0 {
		return "-" + format.Duration(-nanoseconds)
	}
	return "+" + format.Duration(nanoseconds)
}

// rowVerdict says "unclear" of a change that would matter, but is within its noise.
func rowVerdict(c compare.Change, leastChange float64) string {
	size := stats.Abs(c.ChangeNS)
	switch {
	case c.Changed && c.ChangeNS > 0:
		return compare.Slower
	case c.Changed:
		return compare.Faster
	case size > 0 && float64(size) >= leastChange*float64(c.BeforeNS):
		return "unclear"
	case size > c.NoiseNS:
		return "slight"
	}
	return compare.Same
}

func changeRow(c compare.Change, verdict, what string) string {
	return fmt.Sprintf("%s\t%s\t%s\t±%s\t%s\t  %s", format.Duration(c.BeforeNS), format.Duration(c.AfterNS),
		signed(c.ChangeNS), format.Duration(c.NoiseNS), verdict, format.Printable(what))
}

var figureOrder = []string{compare.ByStep, compare.ByMean, compare.ByTail, compare.ByPeriod, compare.ByPeriodTail}

// figureNames are the figures of a kind of step, as the text calls them.
var figureNames = map[string]string{
	compare.ByStep: "the typical step", compare.ByMean: "the mean step", compare.ByTail: "the tail (p99)",
	compare.ByPeriod: "the step period", compare.ByPeriodTail: "the period's tail (p99)",
}

// basisOf says how the steps were matched, and whether they were enough.
func basisOf(c compare.Steps) string {
	basis := "of unknown sizes"
	if c.Unlike != nil {
		basis = "not comparable"
	} else if c.MatchedBy != nil {
		basis = "matched by " + *c.MatchedBy
	}
	if c.Verdict == compare.NotJudged && c.Unlike == nil {
		basis += "; too few to judge"
	} else if c.NoiseAssumed {
		basis += "; too few to measure noise, which is assumed"
	}
	return basis
}

func (s *screen) writeCompared(c compare.Steps, inFull bool, leastChange float64) {
	format.WriteWrapped(s, "\n", "  ", fmt.Sprintf("The %s: %s before and %s after, %s",
		titleOf(c), format.Count(int64(c.BeforeCount)), format.Count(int64(c.AfterCount)), basisOf(c)))
	row := func(change compare.Change, what string) string {
		if c.Verdict == compare.NotJudged {
			return changeRow(change, "-", what)
		}
		return changeRow(change, rowVerdict(change, leastChange), what)
	}
	var rows []string
	for _, name := range figureOrder {
		change := c.Figure(name)
		switch {
		case slices.Contains(c.Reasons, name):
			rows = append(rows, changeRow(*change, c.Verdict, figureNames[name]))
		case change == nil:
		case name == compare.ByStep, s.detail, inFull && !c.NoiseAssumed && name != compare.ByPeriodTail:
			rows = append(rows, row(*change, figureNames[name]))
		}
	}
	s.abridged = s.abridged || !inFull
	if inFull {
		shows := func(change compare.Change) bool {
			return s.detail || change.Changed && stats.Abs(change.ChangeNS)*500 >= c.Step.BeforeNS
		}
		if c.Between != nil && shows(*c.Between) {
			rows = append(rows, row(*c.Between, "between steps"))
		}
		if shows(c.Idle) {
			rows = append(rows, row(c.Idle, "idle"))
		}
		for _, f := range fit(s, c.Families, 5) {
			rows = append(rows, row(f.Change, "["+f.Family+"]"))
		}
		dull := func(k compare.Kernel) bool {
			return !shows(k.Change) && (slices.Equal(k.BeforeNames, k.AfterNames) || k.AfterNS*100 < c.Step.AfterNS)
		}
		for _, k := range fit(s, slices.DeleteFunc(slices.Clone(c.Kernels), dull), 6) {
			what := kernelNames(k)
			if k.Changed {
				what += ": " + reasonFor(k)
			}
			rows = append(rows, row(k.Change, what))
		}
	}
	s.table("before\tafter\tchange\tnoise\t\t", rows)
}

func kernelNames(k compare.Kernel) string {
	list := func(names []string) string {
		const width = 40
		if len(names) > 1 {
			return fmt.Sprintf("%s and %d more", format.TruncateMiddle(names[0], width), len(names)-1)
		}
		return format.TruncateMiddle(names[0], width)
	}
	switch {
	case len(k.BeforeNames) == 0:
		return list(k.AfterNames)
	case len(k.AfterNames) == 0 || slices.Equal(k.BeforeNames, k.AfterNames):
		return list(k.BeforeNames)
	}
	return list(k.BeforeNames) + " → " + list(k.AfterNames)
}

// reasonFor tells more calls from slower calls.
func reasonFor(k compare.Kernel) string {
	count := func(calls float64) string { return fmt.Sprint(math.Round(calls*100) / 100) }
	switch {
	case k.BeforeCalls == 0:
		return "new, " + count(k.AfterCalls) + " calls"
	case k.AfterCalls == 0:
		return "gone"
	}
	var reasons []string
	larger := max(stats.Abs(k.FromCallsNS), stats.Abs(k.FromSpeedNS))
	if stats.Abs(k.FromCallsNS)*5 > larger {
		reasons = append(
			reasons,
			fmt.Sprintf(
				"%s calls (%s → %s)",
				map[bool]string{true: "more", false: "fewer"}[k.FromCallsNS > 0],
				count(k.BeforeCalls),
				count(k.AfterCalls),
			),
		)
	}
	if stats.Abs(k.FromSpeedNS)*5 > larger {
		reasons = append(
			reasons,
			fmt.Sprintf(
				"%s calls (%s → %s)",
				map[bool]string{true: "slower", false: "quicker"}[k.FromSpeedNS > 0],
				format.Duration(
					int64(float64(k.BeforeNS)/k.BeforeCalls),
				),
				format.Duration(int64(float64(k.AfterNS)/k.AfterCalls)),
			),
		)
	}
	return strings.Join(reasons, ", ")
}
