package compare

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// KernelTotal is the calls and the time of a kernel that both traces have, over all their workers and steps.
type KernelTotal struct {
	Name        string `json:"name"`
	Family      string `json:"family"`
	BeforeCalls int64  `json:"before_calls"`
	AfterCalls  int64  `json:"after_calls"`
	BeforeNS    int64  `json:"before_ns"`
	AfterNS     int64  `json:"after_ns"`
}

// kernelCount is the calls and the time of a kernel in one trace.
type kernelCount struct {
	family             kernelclass.Family
	calls, nanoseconds int64
}

// plus returns the sum of two counts of one kernel. The receiver may be the zero value.
func (c kernelCount) plus(other kernelCount) kernelCount {
	return kernelCount{other.family, c.calls + other.calls, c.nanoseconds + other.nanoseconds}
}

// countKernels returns the calls and the time of each kernel in a timeline, by short name.
func countKernels(t *timeline.Timeline) map[string]kernelCount {
	byIndex := make([]kernelCount, len(t.Names))
	for i := range t.Events {
		event := &t.Events[i]
		byIndex[event.Name].calls++
		byIndex[event.Name].nanoseconds += event.Duration()
	}
	byShortName := map[string]kernelCount{}
	for i, name := range t.Names {
		byIndex[i].family = name.Family
		byShortName[name.Short] = byShortName[name.Short].plus(byIndex[i])
	}
	return byShortName
}

// compareTotals lists the kernels that ran in both traces, the one with the most time in the first trace first.
func compareTotals(before, after *profile) []KernelTotal {
	totals := []KernelTotal{}
	for name, a := range before.totals {
		if b := after.totals[name]; a.calls > 0 && b.calls > 0 {
			totals = append(totals, KernelTotal{
				Name: name, Family: a.family.String(),
				BeforeCalls: a.calls, AfterCalls: b.calls,
				BeforeNS: a.nanoseconds, AfterNS: b.nanoseconds,
			})
		}
	}
	slices.SortFunc(totals, func(a, b KernelTotal) int {
		return cmp.Or(cmp.Compare(b.BeforeNS, a.BeforeNS), cmp.Compare(a.Name, b.Name))
	})
	return totals
}
