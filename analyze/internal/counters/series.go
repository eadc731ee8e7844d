package counters

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

type point struct {
	at    int64
	value float64
}

// series is a counter's samples, in order of time. It is empty if the counter is missing.
type series []point

func (s series) sort() {
	slices.SortStableFunc(s, func(a, b point) int { return cmp.Compare(a.at, b.at) })
}

func (s series) first() point { return s[0] }
func (s series) last() point  { return s[len(s)-1] }

// figure is nil for a missing counter.
func (s series) figure(of func(series) float64) *float64 {
	if len(s) == 0 {
		return nil
	}
	return new(of(s))
}

func (s series) latest() float64 { return s.last().value }

func (s series) peak() float64 {
	return slices.MaxFunc(s, func(a, b point) int { return cmp.Compare(a.value, b.value) }).value
}

func (s series) mean() float64 { return s.meanOf(func(p point) float64 { return p.value }) }

// meanOf weighs each sample by the time until the next, and the last by the mean of those.
func (s series) meanOf(value func(point) float64) float64 {
	span := float64(s.last().at - s.first().at)
	if span == 0 {
		return value(s.last())
	}
	lastWeight := span / float64(len(s)-1)
	sum := value(s.last()) * lastWeight
	for i, p := range s[:len(s)-1] {
		sum += value(p) * float64(s[i+1].at-p.at)
	}
	return sum / (span + lastWeight)
}

// share is the part of the time in which something holds.
func (s series) share(holds func(point) bool) float64 {
	return s.meanOf(func(p point) float64 {
		if holds(p) {
			return 1
		}
		return 0
	})
}

// growth is a total's, through any reset.
func (s series) growth() float64 { return s.growthIn(math.MinInt64, math.MaxInt64) }

// growthIn spreads what was added between two samples evenly over that time.
func (s series) growthIn(from, to int64) (sum float64) {
	for i := max(sort.Search(len(s), func(i int) bool { return s[i].at >= from }), 1); i < len(s) && s[i-1].at < to; i++ {
		added := max(s[i].value-s[i-1].value, 0)
		if length := s[i].at - s[i-1].at; length > 0 {
			added *= float64(min(s[i].at, to)-max(s[i-1].at, from)) / float64(length)
		}
		sum += added
	}
	return sum
}

// when returns the first and last sample for which something holds, or else the whole.
func (s series) when(holds func(point) bool) Span {
	span := Span{s.first().at, s.last().at}
	if i := slices.IndexFunc(s, holds); i >= 0 {
		span.Start = s[i].at
		for _, p := range s[i:] {
			if holds(p) {
				span.End = p.at
			}
		}
	}
	return span
}

// Span is a stretch of the timeline.
type Span struct{ Start, End int64 }

func whole(value float64) int64 { return int64(math.Round(min(value, 9e18))) }
