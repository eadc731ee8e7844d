// Package stats holds the small sums that several analyzers share.
package stats

import (
	"cmp"
	"math"
	"slices"
)

// Percentile returns the nearest-rank percentile of sorted values, or zero if there are none.
func Percentile[T any](sorted []T, share float64) (value T) {
	if len(sorted) == 0 {
		return value
	}
	return sorted[min(max(int(math.Ceil(share*float64(len(sorted))))-1, 0), len(sorted)-1)]
}

// Median returns the lower median, and leaves the values in their order.
func Median[T cmp.Ordered](values []T) T {
	return Percentile(slices.Sorted(slices.Values(values)), 0.5)
}

// Mode returns the commonest value, and of several the largest.
func Mode[T cmp.Ordered](values []T) (mode T) {
	counts := map[T]int{}
	for _, value := range values {
		counts[value]++
		if counts[value] > counts[mode] || counts[value] == counts[mode] && value > mode {
			mode = value
		}
	}
	return mode
}

type number interface {
	~int | ~int32 | ~int64 | ~float64
}

// Sum adds values up.
func Sum[T number](values []T) (sum T) {
	for _, value := range values {
		sum += value
	}
	return sum
}

// Mean is 0 for no values.
func Mean[T number](values []T) float64 { return Share(float64(Sum(values)), float64(len(values))) }

// Share is 0 for an empty whole.
func Share[T number](part, whole T) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// KnownShare is nil for an empty whole.
func KnownShare[T number](part, whole T) *float64 {
	if whole == 0 {
		return nil
	}
	return new(Share(part, whole))
}

// Abs returns a value without its sign.
func Abs[T number](value T) T { return max(value, -value) }

// Union measures intervals that come in order of their starts.
type Union struct {
	begun               bool
	First, Last, Length int64
}

// Add returns how much of the interval was new.
func (u *Union) Add(start, end int64) (added int64) {
	if !u.begun {
		*u = Union{begun: true, First: start, Last: start}
	}
	if end > u.Last {
		added = end - max(start, u.Last)
		u.Length, u.Last = u.Length+added, end
	}
	return added
}

// GroupBy parts items by a key, keeping the order of both groups and items.
func GroupBy[T any, K comparable](items []T, key func(T) K) (groups [][]T) {
	indexes := map[K]int{}
	for _, item := range items {
		k := key(item)
		if _, seen := indexes[k]; !seen {
			indexes[k], groups = len(groups), append(groups, nil)
		}
		groups[indexes[k]] = append(groups[indexes[k]], item)
	}
	return groups
}

// Map applies a function to each item.
func Map[In, Out any](items []In, convert func(In) Out) []Out {
	results := make([]Out, len(items))
	for i, item := range items {
		results[i] = convert(item)
	}
	return results
}
