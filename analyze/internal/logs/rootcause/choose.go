package rootcause

import (
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
	"github.com/kernelight/kernelight/internal/finding"
)

const (
	// maxReportDelay is how long after its results a cause may be logged, or may seem to be by another host's clock.
	maxReportDelay = 30 * time.Second
	// maxResultDelay is how long after a cause that ended no process its results may come.
	// PyTorch's longest default timeout for a collective is 30 minutes.
	maxResultDelay = 35 * time.Minute
)

// chooseRoot returns the cause that no other explains and has the highest impact, and of several the earliest.
// It returns nil if no cause can be the root.
func (d *diagnoser) chooseRoot() (root *candidate) {
	eligible := slices.DeleteFunc(slices.Clone(d.causes), func(c *candidate) bool {
		return c.ruledOut != "" || d.hasUnknownDeeperCause(c)
	})
	unexplained := slices.DeleteFunc(slices.Clone(eligible), func(c *candidate) bool {
		return slices.ContainsFunc(eligible, func(other *candidate) bool {
			return other != c && d.explains(other, c) && (!d.explains(c, other) || d.isLikelierCause(other, c))
		})
	})
	if len(unexplained) == 0 { // They explain each other in a cycle.
		unexplained = eligible
	}
	for _, c := range unexplained {
		if root == nil || d.impactOf(c, eligible) > d.impactOf(root, eligible) {
			root = c
		}
	}
	return root
}

// isLikelierCause decides between two causes that can each bring on the other: it reports whether a came first.
// If the order is unknown, a cause that names the faulty rank is preferred, since it is the better lead.
func (d *diagnoser) isLikelierCause(a, b *candidate) bool {
	isOrderKnown := d.precedes(a.first(), b.first()) || d.precedes(b.first(), a.first())
	if isOrderKnown || a.Ranked == b.Ranked {
		return d.compareLines(a.first(), b.first()) < 0
	}
	return a.Ranked
}

// impact ranks causes by the harm that they do.
type impact int

const (
	impactNone impact = iota
	impactWarning
	impactError
	impactFatal
)

// impactOf returns the highest impact of a cause and of the candidates that it explains.
// So a warning that explains a crash outranks an error that explains nothing.
func (d *diagnoser) impactOf(cause *candidate, candidates []*candidate) impact {
	highest := impactNone
	for _, c := range candidates {
		if c != cause && !d.explains(cause, c) {
			continue
		}
		switch {
		case c.strength() == weak:
		case c.Fatal:
			highest = max(highest, impactFatal)
		case c.Severity == finding.Error:
			highest = max(highest, impactError)
		default:
			highest = max(highest, impactWarning)
		}
	}
	return highest
}

// explains reports whether a cause can account for all the evidence of a result, by the rules and by their times.
func (d *diagnoser) explains(cause, result *candidate) bool {
	for _, m := range result.matches {
		isOutweighed := m.strength == weak && cause.strength() > weak && cause.Fatal
		if !isOutweighed && !cause.CanCause(result.Rule, m.sign) {
			return false
		}
	}
	from, to := cause.first(), result.first()
	isSameLog := from.Log == to.Log
	delay, isTimed := d.timeBetween(from, to)
	if cause.strength() == weak && result.strength() > weak {
		mayPrecede := d.precedes(from, to) || !isSameLog && (!isTimed || delay > -clockJitter)
		return result.Secondary && mayPrecede
	}
	if isTimed && delay < -maxReportDelay { // The result seems to have come well before the cause.
		if isSameLog && from.Number > to.Number || !isSameLog && !looksLikeZoneOffset(delay) {
			return false
		}
	}
	return cause.Fatal || slices.ContainsFunc(cause.matches, func(m match) bool {
		delay, isTimed := d.timeBetween(m.last, to)
		return !isTimed || delay < maxResultDelay
	})
}

// isShownAsResult reports whether a candidate is to be listed under a cause, and not as a finding of its own.
// One that came earlier in the same log stands alone, unless its evidence is weak.
func (d *diagnoser) isShownAsResult(result, cause *candidate) bool {
	from, to := cause.first(), result.first()
	areBothTimed := from.HasOwnTimestamp && to.HasOwnTimestamp
	resultCameFirst := from.Log == to.Log && to.Number < from.Number && !areBothTimed
	return d.explains(cause, result) && (!resultCameFirst || result.strength() == weak)
}

// isRedundant reports whether a cause is to be left out of the findings, because a better explanation is there:
// the root cause, one of its results, or an unknown exception if root is nil.
func (d *diagnoser) isRedundant(c, root *candidate) bool {
	if root == nil {
		return c.Secondary && d.hasUnknownDeeperCause(c)
	}
	return c.strength() == weak || slices.ContainsFunc(d.causes, func(between *candidate) bool {
		if between == c || between == root || between.ruledOut != "" {
			return false
		}
		return d.isShownAsResult(between, root) && d.isShownAsResult(c, between)
	})
}

// hasUnknownDeeperCause reports whether an exception that no rule knows, or a symptom, explains the failure better
// than a cause does.
func (d *diagnoser) hasUnknownDeeperCause(c *candidate) bool {
	for _, log := range d.logs {
		if slices.ContainsFunc(log.Crashes, func(crash *scan.Line) bool { return d.crashOutranks(crash, c) }) {
			return true
		}
	}
	return slices.ContainsFunc(d.symptoms, func(symptom *candidate) bool { return d.symptomOutranks(symptom, c) })
}

// crashOutranks reports whether an unknown exception explains the failure better than a cause does.
func (d *diagnoser) crashOutranks(crash *scan.Line, c *candidate) bool {
	if c.Secondary && d.mayHaveCaused(crash, c) {
		return true
	}
	if c.strength() == weak && (!c.matches[0].sign.OnlySuggests || d.precedes(crash, c.first())) {
		return true
	}
	return !c.Fatal && d.endedAProcess(crash) && !directlyFollows(crash, c)
}

// symptomOutranks reports whether a symptom shows that a cause is only the result of something unknown.
func (d *diagnoser) symptomOutranks(symptom, c *candidate) bool {
	isProven := symptom.strength() == proven
	if isProven && slices.Contains(symptom.Explains, c.ID) && d.mayHaveCaused(symptom.first(), c) {
		return true
	}
	if c.strength() != weak || !c.matches[0].sign.OnlySuggests {
		return false
	}
	// After one process dies, its parent kills the others. Those kills only look like a lack of memory.
	isOtherLine := symptom.first().Number != c.first().Number
	if symptom.ID == "process-crashed" && isOtherLine && d.precedes(symptom.first(), c.first()) {
		return true
	}
	delay, isTimed := d.timeBetween(symptom.first(), c.first())
	return symptom.Fatal && isProven && isTimed && delay > clockJitter
}

// mayHaveCaused reports whether a crash came early enough, and was serious enough, to have brought on a candidate.
func (d *diagnoser) mayHaveCaused(crash *scan.Line, c *candidate) bool {
	if crash.Log == c.first().Log {
		return d.precedes(crash, c.first())
	}
	precedesCrashInItsLog := func(m match) bool { return m.first().Log == crash.Log && d.precedes(m.first(), crash) }
	if slices.ContainsFunc(c.matches, precedesCrashInItsLog) {
		return false
	}
	delay, isTimed := d.timeBetween(crash, c.first())
	isOnServer := !crash.Log.IsClientLog() || crash.Rank().Known()
	if c.Fatal && isOnServer {
		if isTimed {
			return delay > 0
		}
		return !d.hasCauseBefore(crash)
	}
	return (!isTimed || delay > -clockJitter) && d.endedAProcess(crash)
}

// hasCauseBefore reports whether a known cause comes before a line in the same log.
func (d *diagnoser) hasCauseBefore(line *scan.Line) bool {
	return slices.ContainsFunc(d.causes, func(c *candidate) bool {
		return c.first().Log == line.Log && d.precedes(c.first(), line)
	})
}

// endedAProcess reports whether the log of an exception goes on to say that a process died.
func (d *diagnoser) endedAProcess(crash *scan.Line) bool {
	isAfterCrash := func(m match) bool { return m.last.Log == crash.Log && m.last.Number >= crash.Number }
	return slices.ContainsFunc(d.symptoms, func(symptom *candidate) bool {
		return symptom.Fatal && slices.ContainsFunc(symptom.matches, isAfterCrash)
	})
}

// directlyFollows reports whether a crash comes after a cause's line in the same log, with no progress between them.
// A cause that is only a slowdown, and not an exception, does not lead to a crash.
func directlyFollows(crash *scan.Line, c *candidate) bool {
	return slices.ContainsFunc(c.matches, func(m match) bool {
		isSlowdown := c.Severity == finding.Warning && !logline.IsException([]byte(m.last.Text))
		isBeforeCrash := m.last.Log == crash.Log && m.first().Number < crash.Number
		hasProgressBetween := crash.LastProgress != nil && crash.LastProgress.Number >= m.last.Number
		return !isSlowdown && isBeforeCrash && !hasProgressBetween
	})
}
