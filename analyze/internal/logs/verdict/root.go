package verdict

import (
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/logs/record"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
)

const (
	// lateReport is how long after its results a cause may be logged, or seem to be on another host's clock.
	lateReport = 30 * time.Second
	// longestChain is how long after a cause that was survived its results may come.
	longestChain = 35 * time.Minute
)

// chooseRoot returns the gravest and then earliest cause that nothing else accounts for, or nil.
func (c *court) chooseRoot() (root *candidate) {
	eligible := slices.DeleteFunc(
		slices.Clone(c.candidates),
		func(k *candidate) bool { return k.excuse != "" || c.yieldsToUnknown(k) },
	)
	unexplained := slices.DeleteFunc(slices.Clone(eligible), func(k *candidate) bool {
		return slices.ContainsFunc(eligible, func(other *candidate) bool {
			return other != k && c.explains(other, k) && (!c.explains(k, other) || c.winsATie(other, k))
		})
	})
	if len(unexplained) == 0 { // they explain each other in a ring
		unexplained = eligible
	}
	for _, k := range unexplained {
		if root == nil || c.gravity(k, eligible) > c.gravity(root, eligible) {
			root = k
		}
	}
	return root
}

// winsATie is for two causes that can each bring on the other. Without times, one that points at a culprit is the better lead.
func (c *court) winsATie(a, b *candidate) bool {
	if c.precedes(a.first(), b.first()) || c.precedes(b.first(), a.first()) || a.Ranked == b.Ranked {
		return c.order(a.first(), b.first()) < 0
	}
	return a.Ranked
}

// gravity counts what a cause explains as its own, so a warning can outrank an error.
func (c *court) gravity(k *candidate, among []*candidate) (gravity int) {
	for _, other := range among {
		if other != k && !c.explains(k, other) {
			continue
		}
		switch {
		case other.strength() == hinted:
		case other.Fatal:
			gravity = max(gravity, 3)
		case other.Severity == "error":
			gravity = max(gravity, 2)
		default:
			gravity = max(gravity, 1)
		}
	}
	return gravity
}

// explains reports whether all of a result can be put down to a cause.
func (c *court) explains(cause, result *candidate) bool {
	for _, s := range result.sightings {
		isWeaker := s.strength == hinted && cause.strength() > hinted && cause.Fatal
		if !isWeaker && !cause.ExplainsAway(result.Rule, s.sign) {
			return false
		}
	}
	from, to := cause.first(), result.first()
	gap, known := c.gap(from, to)
	if cause.strength() == hinted && result.strength() > hinted {
		return result.Secondary && (c.precedes(from, to) || from.Log != to.Log && (!known || gap > -jitter))
	}
	if known && gap < -lateReport && (from.Log != to.Log || from.Number > to.Number) &&
		(from.Log == to.Log || !looksLikeAZone(gap)) {
		return false
	}
	return cause.Fatal || slices.ContainsFunc(cause.sightings, func(s sighting) bool {
		since, known := c.gap(s.last, to)
		return !known || since < longestChain
	})
}

// follows reports whether a result is to be shown as part of its cause. One that came first, in the same log, stands alone.
func (c *court) follows(result, cause *candidate) bool {
	from, to := cause.first(), result.first()
	cameFirst := from.Log == to.Log && to.Number < from.Number && (!from.OwnTime || !to.OwnTime)
	return c.explains(cause, result) && (!cameFirst || result.strength() == hinted)
}

// isMereResult keeps a cause out of the findings if it only hints, beside a better account, or follows from another that is listed.
func (c *court) isMereResult(k, root *candidate) bool {
	if root == nil {
		return k.Secondary && c.yieldsToUnknown(k)
	}
	return k.strength() == hinted || slices.ContainsFunc(c.candidates, func(other *candidate) bool {
		return other != k && other != root && other.excuse == "" && c.follows(other, root) && c.follows(k, other)
	})
}

// yieldsToUnknown reports whether an exception that no rule knows is the better account of the failure.
func (c *court) yieldsToUnknown(k *candidate) bool {
	for _, log := range c.logs {
		for _, crash := range log.Crashes {
			if k.Secondary && c.mayHaveCaused(crash, k) ||
				k.strength() == hinted && (!k.sightings[0].sign.Suggests || c.precedes(crash, k.first())) {
				return true
			}
			if !k.Fatal && c.endedAProcess(crash) && c.cameApartFrom(crash, k) {
				return true
			}
		}
	}
	if slices.ContainsFunc(c.symptoms, func(s *candidate) bool {
		return s.strength() == proven && slices.Contains(s.Explains, k.ID) && c.mayHaveCaused(s.first(), k)
	}) {
		return true
	}
	if k.strength() == hinted && k.sightings[0].sign.Suggests { // a death brings kills of its own
		return slices.ContainsFunc(c.symptoms, func(s *candidate) bool {
			gap, known := c.gap(s.first(), k.first())
			return s.ID == "process-crashed" && s.first().Number != k.first().Number &&
				c.precedes(s.first(), k.first()) ||
				s.Fatal && s.strength() == proven && known && gap > jitter
		})
	}
	return false
}

func (c *court) mayHaveCaused(crash *scan.Line, k *candidate) bool {
	if crash.Log == k.first().Log {
		return c.precedes(crash, k.first())
	}
	if slices.ContainsFunc(
		k.sightings,
		func(s sighting) bool { return s.first().Log == crash.Log && c.precedes(s.first(), crash) },
	) {
		return false
	}
	gap, known := c.gap(crash, k.first())
	if k.Fatal && (!crash.Log.IsClients() || crash.Rank().Known()) {
		return known && gap > 0 || !known && !c.hasCauseBefore(crash)
	}
	return (!known || gap > -jitter) && c.endedAProcess(crash)
}

func (c *court) hasCauseBefore(crash *scan.Line) bool {
	return slices.ContainsFunc(
		c.candidates,
		func(k *candidate) bool { return k.first().Log == crash.Log && c.precedes(k.first(), crash) },
	)
}

// endedAProcess reports whether a death follows an exception in its log.
func (c *court) endedAProcess(crash *scan.Line) bool {
	return slices.ContainsFunc(c.symptoms, func(k *candidate) bool {
		return k.Fatal &&
			slices.ContainsFunc(
				k.sightings,
				func(s sighting) bool { return s.last.Log == crash.Log && s.last.Number >= crash.Number },
			)
	})
}

// cameApartFrom reports whether a crash is not simply the next thing after a cause's line.
func (c *court) cameApartFrom(crash *scan.Line, k *candidate) bool {
	return !slices.ContainsFunc(k.sightings, func(s sighting) bool {
		isSlowdown := k.Severity == "warning" && !record.IsException([]byte(s.last.Statement))
		return !isSlowdown && s.last.Log == crash.Log && s.first().Number < crash.Number &&
			(crash.LastProgress == nil || crash.LastProgress.Number < s.last.Number)
	})
}
