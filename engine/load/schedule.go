package load

import (
	"iter"
	"math"
	"math/rand/v2"
	"time"
)

// schedule is the arrivals of an open loop: a Poisson process with a fixed number of arrivals in its window.
// If that number were random too, a short level could get far more or less than its rate.
type schedule struct {
	count  int
	window time.Duration
}

// newSchedule returns the arrivals at a rate per second, for the duration or until the limit, whichever comes first.
// A duration of 0 means that only the limit counts.
func newSchedule(rate float64, duration time.Duration, limit int) schedule {
	count := max(1, math.Round(rate*duration.Seconds()))
	if duration > 0 && count <= float64(limit) {
		return schedule{int(count), duration}
	}
	return schedule{limit, time.Duration(float64(limit) / rate * float64(time.Second))}
}

// offsets yields the arrivals' times from the level's start, in order. They are the same in every run.
// The first is 0, and the others are spread uniformly at random over the window.
func (s schedule) offsets() iter.Seq[time.Duration] {
	return func(yield func(time.Duration) bool) {
		random := rand.New(rand.NewPCG(2, 0))
		shareAhead := 1.0 // This much of the window lies after the present arrival.
		for remaining := s.count - 1; ; remaining-- {
			if !yield(time.Duration((1-shareAhead)*float64(s.window))) || remaining <= 0 {
				return
			}
			// This draws the earliest of the remaining uniform arrivals, without drawing the others.
			shareAhead *= math.Pow(random.Float64(), 1/float64(remaining))
		}
	}
}
