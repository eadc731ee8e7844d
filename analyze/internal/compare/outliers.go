package compare

import (
	"maps"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

// Outliers describes the steps, or the gaps before them, that are far longer than the rest.
type Outliers struct {
	// The shares are of all steps.
	BeforeShare, AfterShare float64
	// AfterNS is their mean length in the second trace.
	AfterNS int64
	// Kernel is the one whose time in slow steps grew most. It is "" if their idle time grew more.
	Kernel string
}

// outliers takes the length of each step's outlier, which is 0 if it has none.
func outliers(a, b side, length func(sample) int64) Outliers {
	lengthsOf := func(s side) (lengths []int64, share float64) {
		all := 0
		for _, k := range s.kinds {
			all += len(k.samples)
			lengths = append(lengths, stats.Map(k.samples, length)...)
		}
		lengths = slices.DeleteFunc(lengths, func(ns int64) bool { return ns == 0 })
		return lengths, stats.Share(len(lengths), all)
	}
	_, beforeShare := lengthsOf(a)
	lengths, afterShare := lengthsOf(b)
	return Outliers{BeforeShare: beforeShare, AfterShare: afterShare, AfterNS: int64(stats.Mean(lengths))}
}

func slowSteps(a, b side) Outliers {
	found := outliers(a, b, func(s sample) int64 {
		if s.slow {
			return s.duration
		}
		return 0
	})
	growth := map[string]float64{}
	for i, weight := range a.weights {
		for name, nanoseconds := range b.kinds[i].inSlowSteps {
			growth[name] += weight * nanoseconds / float64(len(b.kinds[i].samples))
		}
		for name, nanoseconds := range a.kinds[i].inSlowSteps {
			growth[name] -= weight * nanoseconds / float64(len(a.kinds[i].samples))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(growth)) {
		if growth[name] > growth[found.Kernel] {
			found.Kernel = name
		}
	}
	return found
}

// pauses counts only those of half a step or more, since the usual gap may be next to nothing.
func pauses(a, b side) Outliers {
	return outliers(a, b, func(s sample) int64 {
		if 2*s.pause >= s.duration {
			return s.gap + s.pause
		}
		return 0
	})
}
