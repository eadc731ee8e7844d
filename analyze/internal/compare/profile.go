// Package compare tells what changed, step for step, between two traces.
package compare

import (
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/idle"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// blocks is how many stretches a run is cut into. Neighbouring steps are alike, and so
// are the ranks of one step; only whole stretches vary independently enough to show noise.
const blocks = 12

// series sums something over each stretch.
type series [blocks]float64

func (s *series) add(other *series) {
	for i, value := range other {
		s[i] += value
	}
}

// used counts the stretches that hold anything.
func (s *series) used() (count float64) {
	for _, value := range s {
		if value > 0 {
			count++
		}
	}
	return count
}

// kind is steps that can be compared with each other.
type kind struct {
	role, phase string
	measure     string // what size counts; "" if nothing does
	size        int    // in quarters of a doubling
}

type kernelUse struct {
	family             kernelclass.Family
	calls, nanoseconds series
}

// sums is of all steps of one kind. The series and the kernels leave out the slow ones.
type sums struct {
	steps, idle, size series
	perWorker         int // the most steps of one worker
	kernels           map[string]*kernelUse
	sequence          []string // one step's kernels
	samples           []sample
	// inSlowSteps is the time of each kernel in the slow steps, and under "" their idle time.
	inSlowSteps map[string]float64
}

func (s *sums) add(other *sums) {
	s.steps.add(&other.steps)
	s.idle.add(&other.idle)
	s.size.add(&other.size)
	s.samples = append(s.samples, other.samples...)
	for name, nanoseconds := range other.inSlowSteps {
		s.inSlowSteps[name] += nanoseconds
	}
	for name, k := range other.kernels {
		if s.kernels[name] == nil {
			s.kernels[name] = &kernelUse{family: k.family}
		}
		s.kernels[name].calls.add(&k.calls)
		s.kernels[name].nanoseconds.add(&k.nanoseconds)
	}
	if s.sequence == nil {
		s.sequence = other.sequence
	}
}

// Profile is a trace's steps, or one worker's.
type Profile struct {
	kinds    map[kind]*sums
	inferred bool
	leftOut  int
	totals   map[string]total // by short name
	// hasRequests is set if the trace says when the server had requests.
	hasRequests bool
	// waitedNS is the longest that a worker was idle between steps for lack of requests.
	waitedNS int64
	// doubtful is the gaps of the worker with the most that may as well be host pauses.
	doubtful   doubtfulGaps
	hasKernels bool
}

// HasKernels reports whether a kernel or collective ran, or in a host-only trace an operator.
func (p *Profile) HasKernels() bool { return p.hasKernels }

func (p *Profile) of(k kind) *sums {
	if p.kinds == nil {
		p.kinds = map[kind]*sums{}
	}
	if p.kinds[k] == nil {
		p.kinds[k] = &sums{kernels: map[string]*kernelUse{}, inSlowSteps: map[string]float64{}}
	}
	return p.kinds[k]
}

// Pool joins workers' profiles.
func Pool(workers []*Profile) *Profile {
	all := &Profile{totals: map[string]total{}}
	for _, p := range workers {
		for name, t := range p.totals {
			all.totals[name] = all.totals[name].plus(t)
		}
		all.inferred, all.leftOut = all.inferred || p.inferred, max(all.leftOut, p.leftOut)
		all.hasRequests, all.hasKernels = all.hasRequests || p.hasRequests, all.hasKernels || p.hasKernels
		all.waitedNS = max(all.waitedNS, p.waitedNS)
		if p.doubtful.gapsNS >= all.doubtful.gapsNS && p.doubtful.stepsNS > 0 {
			all.doubtful = p.doubtful
		}
		for k, s := range p.kinds {
			all.of(k).add(s)
			all.of(k).perWorker = max(all.of(k).perWorker, s.perWorker)
		}
	}
	return all
}

// coarsen joins the kinds that are the same once a change is made to each.
func (p *Profile) coarsen(change func(kind) kind) *Profile {
	coarse := &Profile{inferred: p.inferred, leftOut: p.leftOut, hasRequests: p.hasRequests}
	for _, k := range p.sorted() {
		coarse.of(change(k)).add(p.kinds[k])
		coarse.of(change(k)).perWorker += p.kinds[k].perWorker
	}
	return coarse
}

type sized struct {
	*steps.Step
	kind kind
	size int64
	// gap is the time since the step before, or -1.
	gap   int64
	cause gapCause
	// place is as in a sample.
	place float64
}

// Of profiles one worker. serving is when its engine had requests, disjoint and in order, or nil if that is unknown.
func Of(t *timeline.Timeline, found steps.Found, serving []idle.Interval) *Profile {
	isKernel := func(e timeline.Event) bool {
		return t.HostOnly || t.NameOf(&e).Kind == trace.Kernel || t.NameOf(&e).Kind == trace.Collective
	}
	p := &Profile{inferred: found.Inferred, totals: totalsOf(t), hasRequests: serving != nil}
	p.hasKernels = slices.ContainsFunc(t.Events, isKernel)
	if len(t.Events) == 0 || len(found.Steps) == 0 {
		return p
	}
	all := sizedSteps(t, found)
	explainGaps(all, serving)
	for _, step := range all {
		p.doubtful.stepsNS += step.Duration()
		if step.mayHaveWaited() {
			p.waitedNS += step.gap
		}
		if step.cause == perhapsNoRequests {
			p.doubtful.gapsNS += step.gap
		}
	}
	for _, alike := range stats.GroupBy(all, func(s sized) kind { return s.kind }) {
		p.leftOut += p.of(alike[0].kind).sum(t, alike)
	}
	return p
}

// sizedSteps returns a worker's whole steps, in order.
func sizedSteps(t *timeline.Timeline, found steps.Found) []sized {
	gaps := map[*steps.Step]int64{&found.Steps[0]: -1}
	for i := 1; i < len(found.Steps); i++ {
		gaps[&found.Steps[i]] = max(found.Steps[i].Start-found.Steps[i-1].End, 0)
	}
	inPhase := map[string]float64{}
	all := stats.Map(found.Whole(), func(s *steps.Step) sized {
		measure, size := sizeOf(t, s)
		quarters := int(math.Round(4 * math.Log2(float64(max(size, 1)))))
		step := sized{Step: s, kind: kind{t.Worker.Role, s.Phase, measure, quarters}, size: size, gap: gaps[s]}
		step.place = inPhase[s.Phase]
		inPhase[s.Phase]++
		return step
	})
	for i := range all {
		all[i].place /= inPhase[all[i].Phase]
	}
	return all
}

// sizeOf falls back on the first norm's grid, which has a block for each token or few.
func sizeOf(t *timeline.Timeline, s *steps.Step) (measure string, size int64) {
	switch {
	case s.Tokens.Known():
		return "tokens", s.Tokens.Or(0)
	case s.Requests.Known():
		return "requests", s.Requests.Or(0)
	}
	for _, i := range s.Events {
		if e := &t.Events[i]; t.NameOf(e).Family == kernelclass.Norm && e.Blocks > 0 {
			return "blocks of " + t.NameOf(e).Short, int64(e.Blocks)
		}
	}
	return "", 0
}

// slowLimit is the duration past which the few slowest steps would hide a change in all the others.
func slowLimit(alike []sized) int64 {
	durations := stats.Map(alike, func(s sized) int64 { return s.Duration() })
	slices.Sort(durations)
	return max(2*stats.Percentile(durations, 0.75), stats.Percentile(durations, 0.95))
}

// sum takes in one worker's steps of a kind, and returns how many are slow.
func (s *sums) sum(t *timeline.Timeline, alike []sized) (slow int) {
	usual, gapLimit := usualGap(alike)
	limit := slowLimit(alike)
	var typical []sized
	for n, step := range alike {
		one := sample{place: step.place, duration: step.Duration(), gap: usual, block: int8(n * blocks / len(alike))}
		switch {
		case !step.hasHostGap():
		case step.gap > gapLimit:
			one.pause = step.gap - usual
		default:
			one.gap = step.gap
		}
		one.slow = one.duration > limit
		s.samples = append(s.samples, one)
		if one.slow {
			s.sumSlow(t, step)
		} else {
			typical = append(typical, step)
		}
	}
	s.perWorker = len(alike)
	s.sumTypical(t, typical)
	return len(alike) - len(typical)
}

func (s *sums) sumSlow(t *timeline.Timeline, step sized) {
	s.inSlowSteps[""] += float64(steps.Idle(t, step.Step))
	for _, i := range step.Events {
		s.inSlowSteps[t.NameOf(&t.Events[i]).Short] += float64(t.Events[i].Duration())
	}
}

func (s *sums) sumTypical(t *timeline.Timeline, alike []sized) {
	byName := make([]*kernelUse, len(t.Names))
	for n, step := range alike {
		block := n * blocks / len(alike)
		s.steps[block]++
		s.size[block] += float64(step.size)
		s.idle[block] += float64(steps.Idle(t, step.Step))
		for _, i := range step.Events {
			e := &t.Events[i]
			if name := t.NameOf(e); byName[e.Name] == nil {
				if s.kernels[name.Short] == nil {
					s.kernels[name.Short] = &kernelUse{family: name.Family}
				}
				byName[e.Name] = s.kernels[name.Short]
			}
			byName[e.Name].calls[block]++
			byName[e.Name].nanoseconds[block] += float64(e.Duration())
		}
	}
	s.sequence = stats.Map(alike[len(alike)/2].Events, func(i int32) string { return t.NameOf(&t.Events[i]).Short })
}
