package counters

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/trace"
)

// sample is one reading of a counter.
type sample struct {
	atNS  int64
	value float64
}

// series is a counter's samples, in order of time. It is empty if the counter is missing.
// Most of its methods need at least one sample.
type series []sample

func (s series) sortByTime() {
	slices.SortStableFunc(s, func(a, b sample) int { return cmp.Compare(a.atNS, b.atNS) })
}

// span returns the times of the first sample and the last.
func (s series) span() analyzer.Interval {
	return analyzer.Interval{Start: s[0].atNS, End: s[len(s)-1].atNS}
}

// orNil returns a statistic of the series, such as series.mean, or nil if the counter is missing.
func (s series) orNil(statistic func(series) float64) *float64 {
	if len(s) == 0 {
		return nil
	}
	return new(statistic(s))
}

// latest returns the value of the last sample.
func (s series) latest() float64 { return s[len(s)-1].value }

// peak returns the highest value.
func (s series) peak() float64 {
	return slices.MaxFunc(s, func(a, b sample) int { return cmp.Compare(a.value, b.value) }).value
}

// mean returns the mean value over time.
func (s series) mean() float64 { return s.meanOf(func(value float64) float64 { return value }) }

// meanOf returns the mean over time of a function of the values.
// Each sample is weighted by the time until the next, and the last by the mean of those times.
func (s series) meanOf(convert func(value float64) float64) float64 {
	duration := float64(s.span().End - s.span().Start)
	if duration == 0 {
		return convert(s.latest())
	}
	lastWeight := duration / float64(len(s)-1)
	sum := convert(s.latest()) * lastWeight
	for i, p := range s[:len(s)-1] {
		sum += convert(p.value) * float64(s[i+1].atNS-p.atNS)
	}
	return sum / (duration + lastWeight)
}

// shareOfTime returns the share of the time in which the value meets a condition.
func (s series) shareOfTime(condition func(value float64) bool) float64 {
	return s.meanOf(func(value float64) float64 {
		if condition(value) {
			return 1
		}
		return 0
	})
}

// growth returns how much a running total grew. A reset of the counter counts as no growth.
func (s series) growth() float64 { return s.growthBetween(math.MinInt64, math.MaxInt64) }

// growthOrUnknown returns the growth as an integer. It is unknown with fewer than two samples.
func (s series) growthOrUnknown() trace.Optional {
	if len(s) < 2 {
		return trace.Optional{}
	}
	return trace.Some(roundToInt(s.growth()))
}

// growthBetween returns the growth in a range of time. What was added between two samples is spread evenly over them.
func (s series) growthBetween(from, to int64) (sum float64) {
	first := sort.Search(len(s), func(i int) bool { return s[i].atNS >= from })
	for i := max(first, 1); i < len(s) && s[i-1].atNS < to; i++ {
		before, after := s[i-1], s[i]
		added := max(after.value-before.value, 0)
		if length := after.atNS - before.atNS; length > 0 {
			added *= float64(min(after.atNS, to)-max(before.atNS, from)) / float64(length)
		}
		sum += added
	}
	return sum
}

// spanWhere returns the times of the first and last samples that meet a condition, or the whole span if none does.
func (s series) spanWhere(condition func(value float64) bool) analyzer.Interval {
	matching := slices.DeleteFunc(slices.Clone(s), func(p sample) bool { return !condition(p.value) })
	if len(matching) == 0 {
		return s.span()
	}
	return matching.span()
}

// roundToInt rounds a value that is not negative, and caps it so that it fits an int64.
func roundToInt(value float64) int64 {
	const nearMaxInt64 = 9e18
	return int64(math.Round(min(value, nearMaxInt64)))
}

// roundOrUnknown rounds a value, which is nil if it is unknown.
func roundOrUnknown(value *float64) trace.Optional {
	if value == nil {
		return trace.Optional{}
	}
	return trace.Some(roundToInt(*value))
}
