// Package total follows a counter that should only rise, through wraps, resets and torn reads.
package total

import (
	"math"
	"time"
)

// Total turns readings into a sum that never falls or leaps. Its zero value is ready.
type Total struct {
	sum  float64
	last uint64
	at   time.Time
	// peak is the highest recent growth in a second.
	peak float64
	// fallenFrom is the reading before a fall from which it has not yet moved, and credited what the fall added.
	fallenFrom, credited uint64
}

// Add takes a reading, and returns the first one plus all growth since.
func (t *Total) Add(reading uint64, at time.Time) float64 {
	if t.at.IsZero() {
		*t = Total{sum: float64(reading), last: reading, at: at}
		return t.sum
	}
	seconds := max(at.Sub(t.at).Seconds(), 1e-3)
	growth, fallenFrom := reading-t.last, t.fallenFrom
	t.fallenFrom = 0
	switch {
	case reading < t.last:
		growth = t.afterFall(reading, seconds)
		t.fallenFrom, t.credited = t.last, growth
	case fallenFrom > 0 && growth == 0:
		t.fallenFrom = fallenFrom
	case fallenFrom > 0 && reading >= fallenFrom: // it never fell: the low readings were wrong
		growth = reading - fallenFrom - min(t.credited, reading-fallenFrom)
	default:
		const memory = 10 // seconds
		t.peak = max(t.peak*math.Exp(-seconds/memory), float64(growth)/seconds)
	}
	t.sum, t.last, t.at = t.sum+float64(growth), reading, at
	return t.sum
}

// afterFall tries a wrap at 32 and at 64 bits, and then a reset. Growth that is out of
// line with what came before is not believed, so a doubt costs one interval's count.
func (t *Total) afterFall(reading uint64, seconds float64) uint64 {
	wrapped := reading - t.last
	if t.last <= math.MaxUint32 {
		wrapped = uint64(uint32(wrapped))
	}
	for _, growth := range []uint64{wrapped, reading} {
		if float64(growth) <= 3*t.peak*seconds {
			return growth
		}
	}
	return 0
}
