package steps

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Summary gives the latency of the steps of all workers. docs/analyze.md defines its fields.
type Summary struct {
	// Count is the median number of steps over the workers that have any.
	Count    int            `json:"count"`
	Inferred bool           `json:"inferred"`
	P50NS    trace.Optional `json:"p50_ns"`
	P90NS    trace.Optional `json:"p90_ns"`
	P99NS    trace.Optional `json:"p99_ns"`
	// ByPhase has the phase with the most time first.
	ByPhase []PhaseSummary `json:"by_phase"`
}

// PhaseSummary gives the latency of the steps of one phase, and where their time goes.
type PhaseSummary struct {
	Phase string `json:"phase"`
	// Count is the median number of steps over the workers that have any of this phase.
	Count  int   `json:"count"`
	P50NS  int64 `json:"p50_ns"`
	P90NS  int64 `json:"p90_ns"`
	P99NS  int64 `json:"p99_ns"`
	MeanNS int64 `json:"mean_ns"`
	// Families divides a mean step by kernel family, the largest first.
	Families []FamilyTime   `json:"families"`
	IdleNS   trace.Optional `json:"idle_ns"`
	Slowest  *SlowestSteps  `json:"slowest"`
}

// FamilyTime is the time of one kernel family in a mean step.
type FamilyTime struct {
	Family string `json:"family"`
	NS     int64  `json:"ns"`
	// Share is of the step's device work and idle time together.
	Share float64 `json:"share"`
}

// WorkerTotals is what Summarize needs of one worker's steps. It does not refer to the worker's timeline.
type WorkerTotals struct {
	Count    int
	Inferred bool
	// MeanNS is the mean duration of the complete steps.
	MeanNS int64

	byPhase map[string]*phaseTotals
}

// phaseTotals sums the steps of one phase.
type phaseTotals struct {
	// count includes the partial steps.
	count int
	// durations are those of the complete steps, and the full durations of the steps that a time range cut.
	durations []int64
	// familyNS and idleNS are sums over the complete steps, of which there are completeCount.
	completeCount int64
	familyNS      [kernelclass.FamilyCount]int64
	idleNS        int64
	slowest       *SlowestSteps
}

// Totals sums up the steps, so that their timeline can be released.
func (l List) Totals(t *timeline.Timeline) WorkerTotals {
	complete := l.CompleteSteps()
	totals := WorkerTotals{
		Count:    len(l.Steps),
		Inferred: l.Inferred,
		MeanNS:   int64(stats.Mean(stats.Map(complete, (*Step).Duration))),
		byPhase:  map[string]*phaseTotals{},
	}
	for _, samePhase := range stats.GroupBy(complete, func(step *Step) string { return step.Phase }) {
		totals.byPhase[samePhase[0].Phase] = sumCompleteSteps(t, samePhase)
	}
	for _, step := range l.Steps {
		if step.FullSpan == nil || step.FullSpan.Partial {
			continue
		}
		phase := cmp.Or(totals.byPhase[step.Phase], &phaseTotals{})
		phase.durations = append(phase.durations, step.FullSpan.DurationNS())
		totals.byPhase[step.Phase] = phase
	}
	for _, step := range l.Steps {
		if phase := totals.byPhase[step.Phase]; phase != nil {
			phase.count++
		}
	}
	return totals
}

// sumCompleteSteps returns the totals of one worker's complete steps of one phase, but for the count.
func sumCompleteSteps(t *timeline.Timeline, steps []*Step) *phaseTotals {
	totals := &phaseTotals{
		durations:     stats.Map(steps, (*Step).Duration),
		completeCount: int64(len(steps)),
		slowest:       compareSlowestSteps(t, steps),
	}
	for _, step := range steps {
		for family, nanoseconds := range TimeByFamily(t, step) {
			totals.familyNS[family] += nanoseconds
		}
		totals.idleNS += IdleTime(t, step)
	}
	return totals
}

// Summarize pools the steps of all workers.
func Summarize(workers []WorkerTotals) Summary {
	summary := Summary{ByPhase: []PhaseSummary{}}
	var counts []int
	var durations []int64
	byPhase := map[string][]*phaseTotals{}
	for _, worker := range workers {
		if worker.Count > 0 {
			counts = append(counts, worker.Count)
			summary.Inferred = summary.Inferred || worker.Inferred
		}
		for phase, totals := range worker.byPhase {
			byPhase[phase] = append(byPhase[phase], totals)
			durations = append(durations, totals.durations...)
		}
	}
	if len(durations) == 0 {
		return summary
	}
	slices.Sort(durations)
	summary.Count = stats.Median(counts)
	summary.P50NS = trace.Some(stats.Percentile(durations, 0.5))
	summary.P90NS = trace.Some(stats.Percentile(durations, 0.9))
	summary.P99NS = trace.Some(stats.Percentile(durations, 0.99))
	for phase, totals := range byPhase {
		summary.ByPhase = append(summary.ByPhase, summarizePhase(phase, totals))
	}
	totalNS := func(phase PhaseSummary) int64 { return phase.MeanNS * int64(phase.Count) }
	slices.SortFunc(summary.ByPhase, func(a, b PhaseSummary) int {
		return cmp.Or(cmp.Compare(totalNS(b), totalNS(a)), cmp.Compare(a.Phase, b.Phase))
	})
	return summary
}

// summarizePhase pools the workers' steps of one phase. Of their slowest steps, it keeps those of the worker
// that lost the most time outside collectives.
func summarizePhase(phase string, workers []*phaseTotals) PhaseSummary {
	var all phaseTotals
	for _, worker := range workers {
		all.durations = append(all.durations, worker.durations...)
		all.completeCount += worker.completeCount
		all.idleNS += worker.idleNS
		for family, nanoseconds := range worker.familyNS {
			all.familyNS[family] += nanoseconds
		}
		if worker.slowest != nil && (all.slowest == nil || worker.slowest.ownExcessNS > all.slowest.ownExcessNS) {
			all.slowest = worker.slowest
		}
	}
	slices.Sort(all.durations)
	summary := PhaseSummary{
		Phase:    phase,
		Count:    stats.Median(stats.Map(workers, func(worker *phaseTotals) int { return worker.count })),
		P50NS:    stats.Percentile(all.durations, 0.5),
		P90NS:    stats.Percentile(all.durations, 0.9),
		P99NS:    stats.Percentile(all.durations, 0.99),
		MeanNS:   int64(stats.Mean(all.durations)),
		Families: all.familiesOfMeanStep(),
		Slowest:  all.slowest,
	}
	if len(summary.Families) > 0 {
		summary.IdleNS = trace.Some(all.idleNS / all.completeCount)
	}
	return summary
}

// familiesOfMeanStep returns the time of each family that has any in a mean step, the largest first.
func (p *phaseTotals) familiesOfMeanStep() []FamilyTime {
	totalNS := stats.Sum(p.familyNS[:]) + p.idleNS
	families := []FamilyTime{}
	for family, nanoseconds := range p.familyNS {
		if nanoseconds > 0 {
			name := kernelclass.Family(family).String()
			meanNS := nanoseconds / p.completeCount
			families = append(families, FamilyTime{name, meanNS, stats.Share(nanoseconds, totalNS)})
		}
	}
	slices.SortStableFunc(families, func(a, b FamilyTime) int { return cmp.Compare(b.Share, a.Share) })
	return families
}
