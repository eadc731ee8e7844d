package kernels

import (
	"maps"
	"math"
	"math/bits"
	"slices"
)

const (
	maxExact = 256
	// A bucket spans the durations that share their first bits, so its middle is within 0.8% of them.
	significantBits = 7
)

// durations gives percentiles in bounded memory: exactly for a few values, and from buckets for more.
type durations struct {
	count, total, least, most int64
	exact                     []int64
	buckets                   map[int64]int64 // by their middles
}

func bucketOf(duration int64) int64 {
	dropped := max(bits.Len64(uint64(duration))-significantBits, 0)
	return duration>>dropped<<dropped + 1<<dropped>>1
}

func (d *durations) add(duration int64) {
	d.widen(1, duration, duration, duration)
	d.keep(duration)
}

func (d *durations) widen(count, total, least, most int64) {
	if d.count == 0 {
		d.least = least
	}
	d.count, d.total, d.least, d.most = d.count+count, d.total+total, min(d.least, least), max(d.most, most)
}

func (d *durations) keep(duration int64) {
	if d.count <= maxExact {
		d.exact = append(d.exact, duration)
		return
	}
	d.spill()
	d.buckets[bucketOf(duration)]++
}

func (d *durations) spill() {
	if d.buckets == nil {
		d.buckets = map[int64]int64{}
	}
	for _, duration := range d.exact {
		d.buckets[bucketOf(duration)]++
	}
	d.exact = nil
}

func (d *durations) merge(other *durations) {
	d.widen(other.count, other.total, other.least, other.most)
	for _, duration := range other.exact {
		d.keep(duration)
	}
	for middle, count := range other.buckets {
		d.spill()
		d.buckets[middle] += count
	}
}

// percentile is by nearest rank. There must be at least one value.
func (d *durations) percentile(share float64) int64 {
	rank := max(int64(math.Ceil(share*float64(d.count))), 1)
	if d.buckets == nil {
		slices.Sort(d.exact)
		return d.exact[rank-1]
	}
	for _, middle := range slices.Sorted(maps.Keys(d.buckets)) {
		rank -= d.buckets[middle]
		if rank <= 0 {
			return min(max(middle, d.least), d.most)
		}
	}
	return d.most
}
