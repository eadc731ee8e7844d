package steps

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Summary describes the steps of all workers.
type Summary struct {
	Count    int            `json:"count"` // the median over workers
	Inferred bool           `json:"inferred"`
	P50NS    trace.Optional `json:"p50_ns"`
	P90NS    trace.Optional `json:"p90_ns"`
	P99NS    trace.Optional `json:"p99_ns"`
	ByPhase  []Phase        `json:"by_phase"`
}

// Phase describes the steps of one phase.
type Phase struct {
	Phase  string `json:"phase"`
	Count  int    `json:"count"` // the median over the workers that have any
	P50NS  int64  `json:"p50_ns"`
	P90NS  int64  `json:"p90_ns"`
	P99NS  int64  `json:"p99_ns"`
	MeanNS int64  `json:"mean_ns"`
	// Families is the make-up of a mean step, largest first.
	Families []Part         `json:"families"`
	IdleNS   trace.Optional `json:"idle_ns"`
	Slowest  *Slowest       `json:"slowest"`
}

// Part is one family's time in a mean step.
type Part struct {
	Family string  `json:"family"`
	NS     int64   `json:"ns"`
	Share  float64 `json:"share"` // of the step's device work and idle time
}

// Digest is what a report needs of one worker's steps.
type Digest struct {
	Count    int
	Inferred bool
	MeanNS   int64
	phases   map[string]*phaseDigest
}

type phaseDigest struct {
	count     int
	durations []int64 // of whole steps, and in full of those that a range cut
	summed    int64   // how many steps the sums are of
	families  [kernelclass.FamilyCount]int64
	idle      int64
	slowest   *Slowest
}

// Digest lets go of the timeline.
func (f Found) Digest(t *timeline.Timeline) Digest {
	d := Digest{Count: len(f.Steps), Inferred: f.Inferred, phases: map[string]*phaseDigest{}}
	whole := f.Whole()
	d.MeanNS = int64(stats.Mean(stats.Map(whole, (*Step).Duration)))
	for _, steps := range stats.GroupBy(whole, func(s *Step) string { return s.Phase }) {
		p := &phaseDigest{
			durations: stats.Map(steps, (*Step).Duration),
			summed:    int64(len(steps)),
			slowest:   slowestOf(t, steps),
		}
		for _, s := range steps {
			for f, nanoseconds := range MakeUp(t, s) {
				p.families[f] += nanoseconds
			}
			p.idle += Idle(t, s)
		}
		d.phases[steps[0].Phase] = p
	}
	for _, s := range f.Steps {
		if s.Uncut == nil || s.Uncut.Partial {
			continue
		}
		p := cmp.Or(d.phases[s.Phase], &phaseDigest{})
		p.durations = append(p.durations, s.Uncut.EndNS-s.Uncut.StartNS)
		d.phases[s.Phase] = p
	}
	for _, s := range f.Steps {
		if p := d.phases[s.Phase]; p != nil {
			p.count++
		}
	}
	return d
}

// Summarize pools workers' steps.
func Summarize(digests []Digest) Summary {
	summary := Summary{ByPhase: []Phase{}}
	var counts []int
	var durations []int64
	byPhase := map[string][]*phaseDigest{}
	for _, d := range digests {
		if d.Count > 0 {
			counts, summary.Inferred = append(counts, d.Count), summary.Inferred || d.Inferred
		}
		for name, p := range d.phases {
			byPhase[name], durations = append(byPhase[name], p), append(durations, p.durations...)
		}
	}
	if len(durations) == 0 {
		return summary
	}
	slices.Sort(durations)
	at := func(share float64) trace.Optional { return trace.Some(stats.Percentile(durations, share)) }
	summary.Count, summary.P50NS, summary.P90NS, summary.P99NS = stats.Median(counts), at(0.5), at(0.9), at(0.99)
	for name, workers := range byPhase {
		summary.ByPhase = append(summary.ByPhase, poolPhase(name, workers))
	}
	slices.SortFunc(summary.ByPhase, func(a, b Phase) int {
		return cmp.Or(cmp.Compare(b.MeanNS*int64(b.Count), a.MeanNS*int64(a.Count)), cmp.Compare(a.Phase, b.Phase))
	})
	return summary
}

func poolPhase(name string, workers []*phaseDigest) Phase {
	var all phaseDigest
	for _, p := range workers {
		all.durations, all.idle = append(all.durations, p.durations...), all.idle+p.idle
		all.summed += p.summed
		for f, nanoseconds := range p.families {
			all.families[f] += nanoseconds
		}
		if p.slowest != nil && (all.slowest == nil || p.slowest.ownExcess > all.slowest.ownExcess) {
			all.slowest = p.slowest
		}
	}
	slices.Sort(all.durations)
	steps, onDevice := all.summed, stats.Sum(all.families[:])
	phase := Phase{
		Phase: name,
		Count: stats.Median(stats.Map(workers, func(p *phaseDigest) int { return p.count })),
		P50NS: stats.Percentile(
			all.durations,
			0.5,
		),
		P90NS:    stats.Percentile(all.durations, 0.9),
		P99NS:    stats.Percentile(all.durations, 0.99),
		MeanNS:   int64(stats.Mean(all.durations)),
		Families: []Part{},
		Slowest:  all.slowest,
	}
	for f, nanoseconds := range all.families {
		if nanoseconds > 0 {
			phase.Families = append(
				phase.Families,
				Part{kernelclass.Family(f).String(), nanoseconds / steps, stats.Share(nanoseconds, onDevice+all.idle)},
			)
			phase.IdleNS = trace.Some(all.idle / steps)
		}
	}
	slices.SortStableFunc(phase.Families, func(a, b Part) int { return cmp.Compare(b.Share, a.Share) })
	return phase
}
