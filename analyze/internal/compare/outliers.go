package compare

import (
	"maps"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

// outliers describes the steps, or the gaps before them, that are far longer than the rest.
type outliers struct {
	// These are the shares of all steps that have an outlier, in each trace.
	beforeShare, afterShare float64
	// afterMeanNS is the mean length of the outliers in the second trace.
	afterMeanNS int64
	// grownKernel is the kernel whose time in slow steps grew most. It is idleKey if their idle time grew more.
	grownKernel string
}

// describeOutliers counts and measures outliers. lengthOf returns the length of a step's outlier, or 0 if it has none.
func describeOutliers(before, after weightedSteps, lengthOf func(stepSample) int64) outliers {
	collect := func(side weightedSteps) (lengths []int64, share float64) {
		steps := 0
		for _, class := range side.classes {
			steps += len(class.samples)
			lengths = append(lengths, stats.Map(class.samples, lengthOf)...)
		}
		lengths = slices.DeleteFunc(lengths, func(length int64) bool { return length == 0 })
		return lengths, stats.Share(len(lengths), steps)
	}
	_, beforeShare := collect(before)
	afterLengths, afterShare := collect(after)
	return outliers{beforeShare: beforeShare, afterShare: afterShare, afterMeanNS: int64(stats.Mean(afterLengths))}
}

// describeSlowSteps describes the very slow steps, and names the kernel whose time in them grew most.
func describeSlowSteps(before, after weightedSteps) outliers {
	slow := describeOutliers(before, after, func(sample stepSample) int64 {
		if sample.isSlow {
			return sample.durationNS
		}
		return 0
	})
	growthPerStep := map[string]float64{}
	add := func(class *classSums, weight float64) {
		for name, nanoseconds := range class.timeInSlowSteps {
			growthPerStep[name] += weight * nanoseconds / float64(len(class.samples))
		}
	}
	for i, weight := range before.weights {
		add(after.classes[i], weight)
		add(before.classes[i], -weight)
	}
	for _, name := range slices.Sorted(maps.Keys(growthPerStep)) {
		if growthPerStep[name] > growthPerStep[slow.grownKernel] {
			slow.grownKernel = name
		}
	}
	return slow
}

// describePauses describes the host's pauses between steps. It counts only those of half a step or more,
// because the ordinary gap may be almost nothing, and then twice that gap is no pause.
func describePauses(before, after weightedSteps) outliers {
	return describeOutliers(before, after, func(sample stepSample) int64 {
		if 2*sample.pauseNS >= sample.durationNS {
			return sample.gapNS + sample.pauseNS
		}
		return 0
	})
}
