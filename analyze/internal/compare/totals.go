package compare

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// Total is a kernel that both traces have, over all their workers and steps.
type Total struct {
	Name        string `json:"name"`
	Family      string `json:"family"`
	BeforeCalls int64  `json:"before_calls"`
	AfterCalls  int64  `json:"after_calls"`
	BeforeNS    int64  `json:"before_ns"`
	AfterNS     int64  `json:"after_ns"`
}

type total struct {
	family             kernelclass.Family
	calls, nanoseconds int64
}

func (t total) plus(other total) total {
	return total{other.family, t.calls + other.calls, t.nanoseconds + other.nanoseconds}
}

func totalsOf(t *timeline.Timeline) map[string]total {
	byName := make([]total, len(t.Names))
	for i := range t.Events {
		e := &t.Events[i]
		byName[e.Name].calls++
		byName[e.Name].nanoseconds += e.Duration()
	}
	totals := map[string]total{}
	for i, name := range t.Names {
		byName[i].family = name.Family
		totals[name.Short] = totals[name.Short].plus(byName[i])
	}
	return totals
}

func compareTotals(before, after *Profile) []Total {
	totals := []Total{}
	for name, a := range before.totals {
		if b := after.totals[name]; a.calls > 0 && b.calls > 0 {
			totals = append(totals, Total{name, a.family.String(), a.calls, b.calls, a.nanoseconds, b.nanoseconds})
		}
	}
	slices.SortFunc(
		totals,
		func(a, b Total) int { return cmp.Or(cmp.Compare(b.BeforeNS, a.BeforeNS), cmp.Compare(a.Name, b.Name)) },
	)
	return totals
}
