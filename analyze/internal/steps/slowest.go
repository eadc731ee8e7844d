package steps

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// SlowestSteps compares one worker's slowest steps of a phase with its usual steps of that phase.
type SlowestSteps struct {
	Worker int32 `json:"worker"`
	Count  int   `json:"count"`
	// StartNS is the start of the very slowest step.
	StartNS int64 `json:"start_ns"`
	MeanNS  int64 `json:"mean_ns"`
	UsualNS int64 `json:"usual_ns"`

	Tokens      trace.Optional `json:"tokens"`
	UsualTokens trace.Optional `json:"usual_tokens"`
	ExtraIdleNS int64          `json:"extra_idle_ns"`
	Kernels     []KernelExcess `json:"kernels"`

	// ownExcessNS is the extra time outside collectives. Extra time in a collective is another rank's fault.
	ownExcessNS int64
}

// KernelExcess is how much longer a slow step spends in one kernel than a usual step does.
type KernelExcess struct {
	Name       string  `json:"name"`
	ExtraNS    int64   `json:"extra_ns"`
	Calls      float64 `json:"calls"`
	UsualCalls float64 `json:"usual_calls"`
}

const (
	// minStepsToCompare leaves a few steps to call usual.
	minStepsToCompare = 5
	// Slow steps are reported only if they take minSlowdownRatio times as long as usual ones.
	minSlowdownRatio = 1.2
	// A kernel is named if it explains a tenth of the extra time, and at most maxKernelsNamed are.
	minExcessDivisor = 10
	maxKernelsNamed  = 3
)

// compareSlowestSteps compares the slowest 1% of some steps with the middle half of them.
// It returns nil if there are too few steps, or if the two groups hardly differ.
func compareSlowestSteps(t *timeline.Timeline, steps []*Step) *SlowestSteps {
	count := len(steps)
	if count < minStepsToCompare || len(t.Events) == 0 {
		return nil
	}
	steps = slices.SortedFunc(slices.Values(steps), func(a, b *Step) int {
		return cmp.Compare(a.Duration(), b.Duration())
	})
	slowCount := max(count/100, 1)
	slow := meanStepOf(t, steps[count-slowCount:])
	usual := meanStepOf(t, steps[count/4:count*3/4])
	if slow.durationNS < minSlowdownRatio*usual.durationNS || slow.durationNS == 0 {
		return nil
	}
	return &SlowestSteps{
		Worker:      t.Worker.ID,
		Count:       slowCount,
		StartNS:     steps[count-1].Start,
		MeanNS:      int64(slow.durationNS),
		UsualNS:     int64(usual.durationNS),
		Tokens:      slow.tokens,
		UsualTokens: usual.tokens,
		ExtraIdleNS: int64(slow.idleNS - usual.idleNS),
		Kernels:     largestKernelExcesses(slow, usual),
		ownExcessNS: int64(slow.durationNS - usual.durationNS - (slow.collectiveNS - usual.collectiveNS)),
	}
}

// largestKernelExcesses returns the kernels that explain the most of a slow step's extra time, the largest first.
func largestKernelExcesses(slow, usual meanStep) []KernelExcess {
	excesses := []KernelExcess{}
	for name, inSlow := range slow.kernels {
		inUsual := usual.kernels[name]
		extraNS := inSlow.nanoseconds - inUsual.nanoseconds
		if extraNS*minExcessDivisor >= slow.durationNS-usual.durationNS {
			excesses = append(excesses, KernelExcess{name, int64(extraNS), inSlow.calls, inUsual.calls})
		}
	}
	slices.SortFunc(excesses, func(a, b KernelExcess) int {
		return cmp.Or(cmp.Compare(b.ExtraNS, a.ExtraNS), cmp.Compare(a.Name, b.Name))
	})
	return excesses[:min(len(excesses), maxKernelsNamed)]
}

// kernelUsage is how often a kernel ran, and for how long in all.
type kernelUsage struct{ calls, nanoseconds float64 }

// meanStep is the mean of several steps.
type meanStep struct {
	durationNS, idleNS, collectiveNS float64
	// tokens is the median. It is unknown unless every step gives its tokens.
	tokens trace.Optional
	// kernels is by short name.
	kernels map[string]kernelUsage
}

// meanStepOf averages the duration, the idle time and the kernels of some steps.
func meanStepOf(t *timeline.Timeline, steps []*Step) meanStep {
	mean := meanStep{kernels: map[string]kernelUsage{}}
	count := float64(len(steps))
	totalByName := make([]kernelUsage, len(t.Names))
	var tokens []int64
	for _, step := range steps {
		mean.durationNS += float64(step.Duration()) / count
		mean.idleNS += float64(IdleTime(t, step)) / count
		if step.Tokens.Known() {
			tokens = append(tokens, step.Tokens.Or(0))
		}
		for _, i := range step.Events {
			event := &t.Events[i]
			totalByName[event.Name].calls++
			totalByName[event.Name].nanoseconds += float64(event.Duration())
		}
	}
	for index, total := range totalByName {
		name := &t.Names[index]
		usage := mean.kernels[name.Short]
		usage.calls += total.calls / count
		usage.nanoseconds += total.nanoseconds / count
		mean.kernels[name.Short] = usage
		if name.Kind == trace.Collective {
			mean.collectiveNS += total.nanoseconds / count
		}
	}
	if len(tokens) == len(steps) {
		mean.tokens = trace.Some(stats.Median(tokens))
	}
	return mean
}
