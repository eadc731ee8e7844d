package steps

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Slowest compares one worker's slowest steps of a phase with its usual ones.
type Slowest struct {
	Worker  int32 `json:"worker"`
	Count   int   `json:"count"`
	StartNS int64 `json:"start_ns"` // of the very slowest
	MeanNS  int64 `json:"mean_ns"`
	UsualNS int64 `json:"usual_ns"`

	Tokens      trace.Optional `json:"tokens"`
	UsualTokens trace.Optional `json:"usual_tokens"`
	ExtraIdleNS int64          `json:"extra_idle_ns"`
	Kernels     []Difference   `json:"kernels"`

	ownExcess int64 // not spent in collectives, where another rank is to blame
}

// Difference is how much more a slow step spends on one kernel.
type Difference struct {
	Name       string  `json:"name"`
	ExtraNS    int64   `json:"extra_ns"`
	Calls      float64 `json:"calls"`
	UsualCalls float64 `json:"usual_calls"`
}

// slowestOf takes the slowest hundredth of steps, and the middle half as usual. It is nil if they hardly differ.
func slowestOf(t *timeline.Timeline, steps []*Step) *Slowest {
	const leastSteps, leastRatio, kernelsNamed = 5, 1.2, 3
	if len(steps) < leastSteps || len(t.Events) == 0 {
		return nil
	}
	steps = slices.SortedFunc(
		slices.Values(steps),
		func(a, b *Step) int { return cmp.Compare(a.Duration(), b.Duration()) },
	)
	slow, usual := meanStep(
		t,
		steps[len(steps)-max(len(steps)/100, 1):],
	), meanStep(
		t,
		steps[len(steps)/4:len(steps)*3/4],
	)
	if slow.duration < leastRatio*usual.duration || slow.duration == 0 {
		return nil
	}
	s := &Slowest{
		Worker:      t.Worker.ID,
		Count:       max(len(steps)/100, 1),
		StartNS:     steps[len(steps)-1].Start,
		Kernels:     []Difference{},
		MeanNS:      int64(slow.duration),
		UsualNS:     int64(usual.duration),
		Tokens:      slow.tokens,
		UsualTokens: usual.tokens,
		ExtraIdleNS: int64(
			slow.idle - usual.idle,
		),
		ownExcess: int64(slow.duration - usual.duration - (slow.collectives - usual.collectives)),
	}
	for name, k := range slow.kernels {
		if extra := k.nanoseconds - usual.kernels[name].nanoseconds; extra*10 >= slow.duration-usual.duration {
			s.Kernels = append(s.Kernels, Difference{name, int64(extra), k.calls, usual.kernels[name].calls})
		}
	}
	slices.SortFunc(s.Kernels, func(a, b Difference) int {
		return cmp.Or(cmp.Compare(b.ExtraNS, a.ExtraNS), cmp.Compare(a.Name, b.Name))
	})
	s.Kernels = s.Kernels[:min(len(s.Kernels), kernelsNamed)]
	return s
}

type use struct{ calls, nanoseconds float64 }

type mean struct {
	duration, idle, collectives float64
	tokens                      trace.Optional
	kernels                     map[string]use // by short name
}

func meanStep(t *timeline.Timeline, steps []*Step) mean {
	m, n := mean{kernels: map[string]use{}}, float64(len(steps))
	byName := make([]use, len(t.Names))
	var tokens []int64
	for _, s := range steps {
		m.duration, m.idle = m.duration+float64(s.Duration())/n, m.idle+float64(Idle(t, s))/n
		if s.Tokens.Known() {
			tokens = append(tokens, s.Tokens.Or(0))
		}
		for _, i := range s.Events {
			byName[t.Events[i].Name].calls++
			byName[t.Events[i].Name].nanoseconds += float64(t.Events[i].Duration())
		}
	}
	for id, u := range byName {
		sum := m.kernels[t.Names[id].Short]
		m.kernels[t.Names[id].Short] = use{sum.calls + u.calls/n, sum.nanoseconds + u.nanoseconds/n}
		if t.Names[id].Kind == trace.Collective {
			m.collectives += u.nanoseconds / n
		}
	}
	if len(tokens) == len(steps) {
		m.tokens = trace.Some(stats.Median(tokens))
	}
	return m
}
