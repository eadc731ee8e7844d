package compare

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
)

// Steps compares the steps of one role and phase.
type Steps struct {
	Role        *string `json:"role"`
	Phase       string  `json:"phase"`
	BeforeCount int     `json:"before_count"` // of those that were compared, on one worker
	AfterCount  int     `json:"after_count"`
	// Unlike says why the loads cannot be compared, or is nil.
	Unlike *string `json:"unlike"`
	// MatchedBy is what steps were matched by, such as tokens. It is nil if the traces give no sizes.
	MatchedBy *string `json:"matched_by"`
	// NoiseAssumed is set if there were too few steps to measure it.
	NoiseAssumed bool `json:"noise_assumed"`

	// Verdict is Slower, Inconclusive, Faster, Same or NotJudged. Reasons names the figures that gave the first three.
	Verdict string   `json:"verdict"`
	Reasons []string `json:"reasons"`
	// StepsNeeded is how many steps on each side would settle an inconclusive comparison.
	StepsNeeded *int `json:"steps_needed"`

	// Step is the typical step: the mean without the few very slow ones, which Idle, Families and Kernels divide.
	Step Change `json:"step"`
	// Mean is of all steps, and Tail their 99th percentile. A tail is nil with too few steps.
	Mean Change  `json:"mean"`
	Tail *Change `json:"tail"`
	Idle Change  `json:"idle"`
	// Between is the host's mean time from one step to the next, and Period that with the step. They
	// are nil where the arrival of requests may set that time, rather than the host.
	Between    *Change  `json:"between"`
	Period     *Change  `json:"period"`
	PeriodTail *Change  `json:"period_tail"`
	Families   []Family `json:"families"`
	Kernels    []Kernel `json:"kernels"`

	// Slow and Pauses describe the steps and the gaps that are far longer than the rest.
	Slow   Outliers `json:"-"`
	Pauses Outliers `json:"-"`

	// typicalPeriod replaces Step in the verdict if time has moved from between the steps into them.
	typicalPeriod                  *Change
	suspectTail, suspectPeriodTail bool
	identical                      bool
}

// Family is one family's change.
type Family struct {
	Family string `json:"family"`
	Change
}

// Kernel is the change of one kernel, or of those that took each other's place.
type Kernel struct {
	BeforeNames []string `json:"before_names"`
	AfterNames  []string `json:"after_names"`
	Change
	BeforeCalls float64 `json:"before_calls"`
	AfterCalls  float64 `json:"after_calls"`
	// These two add up to ChangeNS.
	FromCallsNS int64 `json:"from_calls_ns"`
	FromSpeedNS int64 `json:"from_speed_ns"`
}

// Result is all comparisons, the most time first.
type Result struct {
	// Verdict is the gravest of the steps' verdicts.
	Verdict  string  `json:"verdict"`
	Steps    []Steps `json:"steps"`
	Inferred bool    `json:"inferred"`
	// LeftOut counts the few very slow steps that the typical step leaves out, in both traces.
	LeftOut int `json:"left_out"`
	// These are the time between steps that was taken for a lack of requests, on the worker with the most.
	BeforeWaitedNS int64 `json:"before_waited_ns"`
	AfterWaitedNS  int64 `json:"after_waited_ns"`
	// GapGrowth is by what share the run is slower if the gaps of unknown cause are host pauses.
	// It is 0 if that is under the least change.
	GapGrowth float64 `json:"-"`
	// OnlyAfterNS is the time of the steps that OnlyAfter names.
	OnlyAfterNS int64 `json:"-"`
	// OnlyBefore and OnlyAfter name the phases that the other trace lacks.
	OnlyBefore []string `json:"only_before"`
	OnlyAfter  []string `json:"only_after"`
	// Totals are of the whole captures, the most time first.
	Totals []Total `json:"totals"`
}

func (p *Profile) sorted() []kind {
	return slices.SortedFunc(maps.Keys(p.kinds), func(a, b kind) int {
		return cmp.Or(
			cmp.Compare(a.role, b.role),
			cmp.Compare(a.phase, b.phase),
			cmp.Compare(a.measure, b.measure),
			cmp.Compare(a.size, b.size),
		)
	})
}

func (p *Profile) has(test func(kind) bool) bool { return slices.ContainsFunc(p.sorted(), test) }

func (k kind) unsized() kind { return kind{role: k.role, phase: k.phase} }

// Title names steps for a person.
func Title(role, phase string) string {
	switch {
	case phase == steps.Unknown && role == "":
		return "steps"
	case phase == steps.Unknown:
		return role + " workers' steps"
	case role == "" || role == phase:
		return phase + " steps"
	}
	return role + " workers' " + phase + " steps"
}

// Compare takes a difference of less than leastShare for no change.
func Compare(before, after *Profile, leastShare float64) Result {
	// What only one trace knows cannot be matched by.
	both := func(test func(kind) bool) bool { return before.has(test) && after.has(test) }
	roles, phases := both(
		func(k kind) bool { return k.role != "" },
	), both(
		func(k kind) bool { return k.phase != steps.Unknown },
	)
	forget := func(k kind) kind {
		if !roles {
			k.role = ""
		}
		if !phases {
			k.phase = steps.Unknown
		}
		return k
	}
	result := Result{
		Steps: []Steps{}, Totals: compareTotals(before, after), Inferred: before.inferred || after.inferred,
		LeftOut: before.leftOut + after.leftOut, BeforeWaitedNS: before.waitedNS, AfterWaitedNS: after.waitedNS,
	}
	if growth := after.doubtful.growthSince(before.doubtful); growth >= leastShare {
		result.GapGrowth = growth
	}
	before, after = before.coarsen(forget), after.coarsen(forget)
	result.OnlyBefore, result.OnlyAfter = before.lackedBy(after), after.lackedBy(before)
	phasesAfter := after.coarsen(kind.unsized)
	for _, k := range phasesAfter.sorted() {
		if before.has(func(other kind) bool { return other.unsized() == k }) {
			result.Steps = append(result.Steps, compareSteps(k, before.only(k), after.only(k), leastShare))
		} else {
			only := phasesAfter.kinds[k]
			result.OnlyAfterNS += int64(stats.Mean(stats.Map(only.samples, anyStep.of))) * int64(only.perWorker)
		}
	}
	slices.SortStableFunc(result.Steps, func(a, b Steps) int { return cmp.Compare(b.AfterTimeNS(), a.AfterTimeNS()) })
	result.judge(leastShare)
	return result
}

func (p *Profile) lackedBy(other *Profile) []string {
	titles := []string{}
	for _, k := range p.coarsen(kind.unsized).sorted() {
		if !other.has(func(o kind) bool { return o.unsized() == k }) {
			titles = append(titles, Title(k.role, k.phase))
		}
	}
	return titles
}

func (p *Profile) only(unsized kind) *Profile {
	kept := &Profile{kinds: maps.Clone(p.kinds), hasRequests: p.hasRequests}
	maps.DeleteFunc(kept.kinds, func(k kind, _ *sums) bool { return k.unsized() != unsized })
	return kept
}

func (p *Profile) total(pick func(*sums) *series) (sum float64) {
	for _, k := range p.sorted() {
		sum += stats.Sum(pick(p.kinds[k])[:])
	}
	return sum
}

func stepsOf(s *sums) *series { return &s.steps }

// match weights each size by the share of steps that both traces have of it, and returns those shares' sum.
func match(before, after *Profile) (a, b side, overlap float64) {
	stepsBefore, stepsAfter := before.total(stepsOf), after.total(stepsOf)
	for _, k := range before.sorted() {
		if other := after.kinds[k]; other != nil {
			weight := min(stats.Sum(before.kinds[k].steps[:])/stepsBefore, stats.Sum(other.steps[:])/stepsAfter)
			a.kinds, b.kinds, a.weights = append(
				a.kinds,
				before.kinds[k],
			), append(
				b.kinds,
				other,
			), append(
				a.weights,
				weight,
			)
		}
	}
	overlap = stats.Sum(a.weights)
	a.weights = stats.Map(a.weights, func(weight float64) float64 { return weight / overlap })
	b.weights = a.weights
	return a, b, overlap
}

func compareSteps(k kind, before, after *Profile, leastShare float64) Steps {
	const leastOverlap = 0.2
	s := Steps{Phase: k.phase, Families: []Family{}, Kernels: []Kernel{}}
	if k.role != "" {
		s.Role = &k.role
	}
	a, b, overlap := match(before, after)
	sharesMeasure := func(k kind) bool {
		return k.measure != "" && after.has(func(o kind) bool { return o.measure == k.measure })
	}
	if i := slices.IndexFunc(before.sorted(), sharesMeasure); i >= 0 {
		s.MatchedBy = &before.sorted()[i].measure
	}
	if overlap < leastOverlap {
		meanSize := func(p *Profile) float64 { return p.total(func(s *sums) *series { return &s.size }) / p.total(stepsOf) }
		// Sizes near each other can fall either side of a boundary.
		if x, y := meanSize(before), meanSize(after); s.MatchedBy != nil && max(x, y) > 1.05*min(x, y) {
			s.Unlike = new(
				fmt.Sprintf(
					"a step has %.4g %s before and %.4g after, and hardly any are of a size that both have",
					x,
					*s.MatchedBy,
					y,
				),
			)
		}
		a, b, _ = match(before.coarsen(kind.unsized), after.coarsen(kind.unsized))
	}
	s.BeforeCount, s.AfterCount = a.steps(), b.steps()
	s.NoiseAssumed = min(s.BeforeCount, s.AfterCount) < leastBlocks
	s.identical = identical(a, b)
	idleTime := func(k *sums) series { return k.idle }
	s.Idle = changeOf(a.estimate(idleTime), b.estimate(idleTime), leastShare)
	s.Step = changeOf(a.mean(typicalStep), b.mean(typicalStep), leastShare)
	s.Mean = changeOf(a.mean(anyStep), b.mean(anyStep), leastShare)
	s.Tail, s.suspectTail = compareTails(a, b, anyStep, s.Step, leastShare)
	s.Slow = slowSteps(a, b)
	if !s.NoiseAssumed {
		s.comparePeriods(k, a, b, before.hasRequests && after.hasRequests, leastShare)
	}
	s.compareKernels(a, b, leastShare)
	return s
}

// comparePeriods leaves the period out where most steps may have waited for a request.
func (s *Steps) comparePeriods(k kind, a, b side, hasRequests bool, leastShare float64) {
	both := func(f figure) Change { return changeOf(a.mean(f), b.mean(f), leastShare) }
	usual := both(usualBetween)
	farApart := min(usual.BeforeNS, usual.AfterNS) >= max(longGapNS, s.Step.BeforeNS)
	if k.role == "prefill" || !hasRequests && (k.phase == "prefill" || k.phase == steps.Unknown && farApart) {
		return
	}
	s.Between, s.Period, s.Pauses = new(both(anyBetween)), new(both(anyPeriod)), pauses(a, b)
	s.PeriodTail, s.suspectPeriodTail = compareTails(a, b, anyPeriod, s.Step, leastShare)
	if usual.Changed && stats.Share(-usual.ChangeNS, s.Step.BeforeNS+usual.BeforeNS) >= leastShare/2 {
		s.typicalPeriod = new(both(typicalPeriod))
	}
}

// AfterTimeNS is the time that one worker spent in the second trace's steps.
func (s Steps) AfterTimeNS() int64 { return s.Mean.AfterNS * int64(s.AfterCount) }

func (s side) families() map[string]kernelclass.Family {
	families := map[string]kernelclass.Family{}
	for _, k := range s.kinds {
		for name, use := range k.kernels {
			families[name] = use.family
		}
	}
	return families
}

func (s *Steps) compareKernels(a, b side, leastShare float64) {
	ofA, ofB := a.families(), b.families()
	for f := range kernelclass.Family(kernelclass.FamilyCount) {
		namesIn := func(families map[string]kernelclass.Family) []string {
			return slices.DeleteFunc(
				slices.Sorted(maps.Keys(families)),
				func(name string) bool { return families[name] != f },
			)
		}
		if change := changeOf(
			a.ofKernels(nanoseconds, namesIn(ofA)...),
			b.ofKernels(nanoseconds, namesIn(ofB)...),
			leastShare,
		); change.BeforeNS+change.AfterNS > 0 {
			s.Families = append(s.Families, Family{f.String(), change})
		}
	}
	var pairedNS, allNS int64
	for _, p := range pairKernels(a, b, ofA, ofB) {
		k := Kernel{
			BeforeNames: p.before,
			AfterNames:  p.after,
			BeforeCalls: a.ofKernels(calls, p.before...).mean,
			AfterCalls:  b.ofKernels(calls, p.after...).mean,
			Change: changeOf(
				a.ofKernels(nanoseconds, p.before...),
				b.ofKernels(nanoseconds, p.after...),
				leastShare,
			),
		}
		k.FromCallsNS = k.ChangeNS
		if k.BeforeCalls > 0 {
			k.FromCallsNS = int64(float64(k.BeforeNS) * (k.AfterCalls/k.BeforeCalls - 1))
		}
		k.FromSpeedNS = k.ChangeNS - k.FromCallsNS
		s.Kernels, allNS = append(s.Kernels, k), allNS+k.BeforeNS+k.AfterNS
		if slices.Equal(p.before, p.after) || min(k.BeforeCalls, k.AfterCalls) >= 0.8*max(k.BeforeCalls, k.AfterCalls) {
			pairedNS += k.BeforeNS + k.AfterNS
		}
	}
	if s.Unlike == nil && stats.Share(pairedNS, allNS) < 0.4 && allNS > 0 {
		s.Unlike = new("they have few kernels in common, even by position, so they seem to be of different models")
	}
	largestFirst := func(x, y Change) int { return cmp.Compare(stats.Abs(y.ChangeNS), stats.Abs(x.ChangeNS)) }
	slices.SortStableFunc(s.Families, func(x, y Family) int { return largestFirst(x.Change, y.Change) })
	slices.SortStableFunc(s.Kernels, func(x, y Kernel) int { return largestFirst(x.Change, y.Change) })
}
