// Package monotonic turns the readings of a hardware counter into a total that only rises, although the counter
// may wrap, be reset, or be read while it is half written.
package monotonic

import (
	"math"
	"time"
)

const (
	// peakDecaySeconds is the time in which the remembered peak rate falls to 1/e of itself.
	peakDecaySeconds = 10
	// maxRateOverPeak bounds the growth that is believed across a fall, as a multiple of the recent peak rate.
	maxRateOverPeak = 3
	// minIntervalSeconds keeps two readings of the same moment from giving an infinite rate.
	minIntervalSeconds = 1e-3
)

// Total is a sum that never falls or leaps. Its zero value is ready.
type Total struct {
	sum         float64
	lastReading uint64
	lastTime    time.Time
	// peakRate is the highest recent growth in a second.
	peakRate float64
	// beforeFall is the reading before a fall, for as long as the counter has not moved since. Otherwise it is 0.
	beforeFall uint64
	// growthAtFall is what that fall was taken to have added.
	growthAtFall uint64
}

// Add takes a reading, and returns the first reading plus all growth since.
func (t *Total) Add(reading uint64, at time.Time) float64 {
	if t.lastTime.IsZero() {
		*t = Total{sum: float64(reading), lastReading: reading, lastTime: at}
		return t.sum
	}
	seconds := max(at.Sub(t.lastTime).Seconds(), minIntervalSeconds)
	growth := reading - t.lastReading
	beforeFall := t.beforeFall
	t.beforeFall = 0
	switch {
	case reading < t.lastReading:
		growth = t.growthAcrossFall(reading, seconds)
		t.beforeFall = t.lastReading
		t.growthAtFall = growth
	case beforeFall > 0 && growth == 0:
		t.beforeFall = beforeFall
	case beforeFall > 0 && reading >= beforeFall: // The counter never fell: the low readings were wrong.
		trueGrowth := reading - beforeFall
		growth = trueGrowth - min(t.growthAtFall, trueGrowth)
	default:
		t.peakRate = max(t.peakRate*math.Exp(-seconds/peakDecaySeconds), float64(growth)/seconds)
	}
	t.sum += float64(growth)
	t.lastReading = reading
	t.lastTime = at
	return t.sum
}

// growthAcrossFall estimates the growth in an interval in which the reading fell. It tries a wrap at 32 or 64
// bits, and then a reset to 0. If both imply an implausible rate it returns 0, and so loses one interval's count.
func (t *Total) growthAcrossFall(reading uint64, seconds float64) uint64 {
	ifWrapped := reading - t.lastReading
	if t.lastReading <= math.MaxUint32 {
		ifWrapped = uint64(uint32(ifWrapped))
	}
	ifReset := reading
	for _, growth := range []uint64{ifWrapped, ifReset} {
		if float64(growth) <= maxRateOverPeak*t.peakRate*seconds {
			return growth
		}
	}
	return 0
}
