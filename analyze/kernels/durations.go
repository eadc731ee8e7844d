package kernels

import (
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

const (
	// maxExactDurations is how many durations are kept as they are. Beyond that, they go into a histogram.
	maxExactDurations = 256
	// The durations in one bucket share their first bucketBits bits, so the bucket's middle is within 0.8% of each.
	bucketBits = 7
)

// durationStats gives the count, sum, extremes and percentiles of durations, in bounded memory.
// Percentiles are exact for a few durations, and come from a histogram for more.
type durationStats struct {
	count, totalNS, minNS, maxNS int64

	exact []int64
	// histogram counts durations by the middle of their bucket. It is nil while exact holds them all.
	histogram map[int64]int64
}

// bucketMiddle returns the middle of the histogram bucket that holds a duration.
func bucketMiddle(duration int64) int64 {
	droppedBits := max(bits.Len64(uint64(duration))-bucketBits, 0)
	bucketStart := duration >> droppedBits << droppedBits
	bucketWidth := int64(1) << droppedBits
	return bucketStart + bucketWidth/2
}

// add records one duration.
func (d *durationStats) add(duration int64) {
	d.addSummary(1, duration, duration, duration)
	d.store(duration)
}

// merge records all the durations of another durationStats.
func (d *durationStats) merge(other *durationStats) {
	d.addSummary(other.count, other.totalNS, other.minNS, other.maxNS)
	for _, duration := range other.exact {
		d.store(duration)
	}
	for middle, count := range other.histogram {
		d.switchToHistogram()
		d.histogram[middle] += count
	}
}

// addSummary updates the count, the sum and the extremes for some more durations.
func (d *durationStats) addSummary(count, totalNS, minNS, maxNS int64) {
	if d.count == 0 {
		d.minNS = minNS
	}
	d.count += count
	d.totalNS += totalNS
	d.minNS = min(d.minNS, minNS)
	d.maxNS = max(d.maxNS, maxNS)
}

// store keeps a duration for the percentiles. The count must already include it.
func (d *durationStats) store(duration int64) {
	if d.count <= maxExactDurations {
		d.exact = append(d.exact, duration)
		return
	}
	d.switchToHistogram()
	d.histogram[bucketMiddle(duration)]++
}

// switchToHistogram moves any exact durations into the histogram.
func (d *durationStats) switchToHistogram() {
	if d.histogram == nil {
		d.histogram = map[int64]int64{}
	}
	for _, duration := range d.exact {
		d.histogram[bucketMiddle(duration)]++
	}
	d.exact = nil
}

// meanNS returns the mean, rounded down. There must be at least one duration.
func (d *durationStats) meanNS() int64 { return d.totalNS / d.count }

// percentile returns the nearest-rank percentile for a share from 0 to 1. There must be at least one duration.
func (d *durationStats) percentile(share float64) int64 {
	if d.histogram == nil {
		slices.Sort(d.exact)
		return stats.Percentile(d.exact, share)
	}
	remaining := max(int64(math.Ceil(share*float64(d.count))), 1)
	for _, middle := range slices.Sorted(maps.Keys(d.histogram)) {
		remaining -= d.histogram[middle]
		if remaining <= 0 {
			return min(max(middle, d.minNS), d.maxNS)
		}
	}
	return d.maxNS
}
