package collectives

// Ranks leave a collective together, so on two ranks of a group the ends are one
// pattern, shifted by the offset between their clocks. The pattern nearly repeats
// with each layer and step, and other replicas have much the same. So no fixed
// tolerance tells a true fit from a false one. The yardstick is how well a rank's
// ends fit themselves when shifted: a true fit is clearly better than that, or,
// where the ends are so regular that nothing can be, about as good and very close.

import (
	"cmp"
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

const (
	microsecond = 1000
	// Two clocks drift apart by at most one part in this many.
	driftLimit = 10_000
	// A fit is judged on up to this many ends either side of its anchor.
	judgedEnds = 1024
	// A fit this many times better than chance ends the search.
	beyondDoubt = 12
	// A search probes this many parts of a pattern.
	hasty, thorough = 1, 6
)

// fit is one way to lay the ends of a over those of b.
type fit struct {
	anchor int   // an index in a
	offset int64 // there, from a's clock to b's
	spread float64
	// wanders is set if each residual is much like the last. A true fit's are noise; those of a lucky one add up from step to step.
	wanders bool
	judged  int
	overlap int
	prior   bool // it was expected, not searched for
}

func noFit() fit { return fit{spread: math.Inf(1)} }

// slack is the ratio by which two spreads can differ by chance.
func (f fit) slack() float64 { return math.Exp(0.15 + 4/math.Sqrt(float64(max(f.judged, 1)))) }

// follow calls visit with each end of a from the anchor outwards, the nearest of b, and how far that is. It follows drift.
func follow(a, b []int64, f fit, limit int, margin int64, visit func(i, j int, residual int64)) {
	const noise = 20 * microsecond
	for _, direction := range []int{1, -1} {
		offset, corrected := f.offset, a[f.anchor]
		j := nearest(b, a[f.anchor]+offset)
		for i := f.anchor + min(direction, 0); i >= 0 && i < len(a) && stats.Abs(i-f.anchor) <= limit; i += direction {
			target := a[i] + offset
			if target < b[0]-margin || target > b[len(b)-1]+margin {
				if (target > b[0]) == (direction > 0) {
					break
				}
				continue
			}
			for next := j + direction; next >= 0 && next < len(b) && stats.Abs(b[next]-target) <= stats.Abs(b[j]-target); next += direction {
				j = next
			}
			residual, drift := b[j]-target, stats.Abs(a[i]-corrected)/driftLimit
			visit(i, j, residual)
			if stats.Abs(residual) <= drift+noise && drift > 0 {
				offset, corrected = offset+min(max(residual/2, -drift), drift), a[i]
			}
		}
	}
}

func nearest(ends []int64, target int64) int {
	j, _ := slices.BinarySearch(ends, target)
	if j == len(ends) || j > 0 && target-ends[j-1] < ends[j]-target {
		return j - 1
	}
	return j
}

// pattern is a run of ends.
type pattern struct {
	ends    []int64
	spacing int64
}

func newPattern(ends []int64) pattern {
	const samples, alone = 512, 1000 * microsecond
	var gaps []int64
	for i := 1; i < len(ends) && len(gaps) < samples; i++ {
		gaps = append(gaps, ends[i]-ends[i-1])
	}
	slices.Sort(gaps)
	if len(gaps) == 0 {
		return pattern{ends, alone}
	}
	return pattern{ends, max(stats.Percentile(gaps, 0.75), 1)}
}

// judge fills in a fit's spread: the geometric mean of its residuals, which a few outliers hardly move.
func (a pattern) judge(b pattern, f fit) fit {
	const resolution = 250
	var logs, changes float64
	var last int64
	margin := a.spacing / 4
	follow(a.ends, b.ends, f, judgedEnds, margin, func(i, _ int, residual int64) {
		if i != f.anchor || f.prior { // an anchor fits by construction
			logs += roughLog2(float64(min(stats.Abs(residual), a.spacing) + resolution))
			changes += roughLog2(float64(min(stats.Abs(residual-last), a.spacing) + resolution))
			f.judged, last = f.judged+1, residual
		}
	})
	from, _ := slices.BinarySearch(a.ends, b.ends[0]-f.offset-margin)
	to, _ := slices.BinarySearch(a.ends, b.ends[len(b.ends)-1]-f.offset+margin)
	f.overlap, f.spread = to-from, math.Inf(1)
	if f.judged > 0 {
		f.spread = math.Exp2(logs / float64(f.judged))
		f.wanders = f.judged >= 32 && f.spread > 3*microsecond && f.spread > 2*math.Exp2(changes/float64(f.judged))
	}
	return f
}

// roughLog2 is within 0.05, and several times as quick as the real one.
func roughLog2(x float64) float64 { return float64(math.Float64bits(x))/(1<<52) - 1022.957 }

// expected judges an offset that there is reason to expect.
func (a pattern) expected(b pattern, offset int64) fit {
	const around, clockError = 8, 100 * microsecond
	middle := max(a.ends[0], b.ends[0]-offset)/2 + min(a.ends[len(a.ends)-1], b.ends[len(b.ends)-1]-offset)/2
	f := fit{anchor: nearest(a.ends, middle), offset: offset, prior: true}
	var residuals []int64
	follow(
		a.ends,
		b.ends,
		f,
		around,
		a.spacing/4,
		func(_, _ int, residual int64) { residuals = append(residuals, residual) },
	)
	if bias := stats.Median(residuals); len(residuals) >= around && stats.Abs(bias) <= min(clockError, a.spacing/4) {
		f.offset += bias
	}
	return a.judge(b, f)
}

// leastOverlap is what a search must cover, or else some sliver would always fit.
func leastOverlap(ends int) int {
	if ends < 16 {
		return min(ends, max(3, ends/2))
	}
	return max(8, ends/5)
}

var (
	// A dropped record spoils the longer lags, but only they reach into other steps.
	shortLags = []int{1, 2, 3, 4, 5, 6, 7, 8}
	longLags  = []int{610, 377, 233, 144, 89, 55, 34, 21, 13, 8, 3, 1}
)

// search returns the fits worth judging. a must be the shorter. If b is a itself, it leaves out the exact one.
func (a pattern) search(b pattern, self bool, probes int) (fits []fit) {
	try := func(i, j int) {
		f := fit{anchor: i, offset: b.ends[j] - a.ends[i]}
		known := slices.ContainsFunc(
			fits,
			func(other fit) bool { return stats.Abs(other.offset-f.offset) < microsecond },
		)
		if !known && (!self || i != j) {
			f = a.judge(b, f)
			if f.overlap >= leastOverlap(len(a.ends)) && (len(a.ends) > 2 || len(b.ends) == 2) {
				fits = append(fits, f)
			}
		}
	}
	try(0, 0)
	try(len(a.ends)-1, len(b.ends)-1)
	parts := min(thorough, len(a.ends)-1)
	for p := range min(probes, parts) {
		part := (p + parts/2) % parts // the middle is the likeliest to be in both
		from, to := part*(len(a.ends)-1)/parts, (part+1)*(len(a.ends)-1)/parts
		pause := from // is the most telling place
		for i := from; i < to; i++ {
			if a.ends[i+1]-a.ends[i] > a.ends[pause+1]-a.ends[pause] {
				pause = i
			}
		}
		for _, probe := range []struct {
			at   int
			lags []int
		}{{from, shortLags}, {pause, longLags}, {from, longLags[len(longLags)/2:]}} {
			if j := a.locate(b, probe.at, probe.lags, self); j >= 0 {
				try(probe.at, j)
			}
		}
	}
	return fits
}

// locate finds where in b the ends after a's i-th recur. Of equal places it takes the one nearest to i.
func (a pattern) locate(b pattern, i int, allLags []int, self bool) int {
	var lags []int
	var wanted []int64
	for _, lag := range allLags {
		if i+lag < len(a.ends) && lag <= max(len(a.ends)/5, 2) {
			lags, wanted = append(lags, lag), append(wanted, a.ends[i+lag]-a.ends[i])
		}
	}
	if len(lags) == 0 {
		return -1
	}
	best, least, ends := -1, int64(math.MaxInt64), b.ends
	for j := range len(ends) - slices.Max(lags) {
		var cost int64
		for k, lag := range lags {
			cost += min(stats.Abs(ends[j+lag]-ends[j]-wanted[k]), a.spacing)
			if cost > least {
				break
			}
		}
		if (cost < least || cost == least && stats.Abs(j-i) < stats.Abs(best-i)) && (!self || j != i) {
			best, least = j, cost
		}
	}
	return best
}

// chance is the spread of the best false fit.
func (a pattern) chance() float64 {
	spread := float64(a.spacing) / 6 // what ends at random give
	for _, f := range a.search(a, true, thorough) {
		if f.judged >= 3 {
			spread = min(spread, f.spread)
		}
	}
	return spread
}

// align returns the best fit of a to b. expected is the offset to try first.
func (a pattern) align(b pattern, expected int64, chance float64, probes int) fit {
	if len(a.ends) > len(b.ends) {
		f := b.align(a, -expected, chance, probes)
		f.anchor, f.offset = nearest(a.ends, b.ends[f.anchor]+f.offset), -f.offset
		return f
	}
	const enoughIfExpected = 32
	first := a.expected(b, expected)
	if first.overlap < min(leastOverlap(len(a.ends)), enoughIfExpected) {
		first = noFit()
	} else if first.spread <= chance/beyondDoubt {
		return first
	}
	fits := append(a.search(b, false, probes), first)
	best := slices.MinFunc(fits, func(x, y fit) int { return cmp.Compare(x.spread, y.spread) })
	bound := best.spread * best.slack()
	if best.spread <= chance/2 {
		bound = min(bound, chance/2)
	}
	if first.spread <= bound {
		return first
	}
	for _, f := range fits {
		if f.spread <= bound && f.overlap > best.overlap && stats.Abs(f.offset-best.offset) > a.spacing/4 {
			best = f
		}
	}
	return best
}

// Offset returns how far the clock of b's ends is ahead of that of a's, if they clearly are one pattern.
func Offset(a, b []int64) (offset int64, found bool) {
	if min(len(a), len(b)) < leastOverlap(16) {
		return 0, false
	}
	p := newPattern(a)
	chance := p.chance()
	f := p.align(newPattern(b), 0, chance, thorough)
	return f.offset, f.spread <= chance/4
}
