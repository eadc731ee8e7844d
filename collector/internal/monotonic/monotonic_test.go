package monotonic

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// growthOver returns what a Total adds in each interval, given readings 100 ms apart.
func growthOver(readings ...uint64) (growth []float64) {
	var t Total
	var last float64
	for i, reading := range readings {
		sum := t.Add(reading, time.Unix(1, int64(i)*1e8))
		growth = append(growth, sum-last)
		last = sum
	}
	return growth[1:]
}

func TestNoFallMakesASpike(t *testing.T) {
	for name, c := range map[string]struct {
		readings []uint64
		want     []float64
	}{
		"a wrap at 32 bits":            {[]uint64{1<<32 - 150, 1<<32 - 50, 50, 150}, []float64{100, 100, 100}},
		"a reset":                      {[]uint64{5e12, 5e12 + 100, 40, 140}, []float64{100, 40, 100}},
		"a reset just short of 2^32":   {[]uint64{4e9, 4e9 + 100, 40, 140}, []float64{100, 40, 100}},
		"a reset before any growth":    {[]uint64{4e9, 40, 140}, []float64{0, 100}},
		"one reading of zero":          {[]uint64{5e12, 5e12 + 100, 0, 5e12 + 300}, []float64{100, 0, 200}},
		"one reading that was cut":     {[]uint64{5e12, 5e12 + 100, 50, 5e12 + 300}, []float64{100, 50, 150}},
		"several readings of zero":     {[]uint64{5e12, 5e12 + 100, 0, 0, 0, 5e12 + 500}, []float64{100, 0, 0, 0, 400}},
		"another adapter in its place": {[]uint64{5e12, 5e12 + 100, 3e12, 3e12 + 100}, []float64{100, 0, 100}},
	} {
		for i, got := range growthOver(c.readings...) {
			if got != c.want[i] {
				t.Errorf("%s: interval %d grew by %v, want %v", name, i, got, c.want[i])
			}
		}
	}
}

func TestWrapsLoseNothing(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 9))
		mask := uint64(math.MaxUint32)
		if seed%2 == 1 {
			mask = math.MaxUint64
		}
		step := 1e7 + random.Uint64N(1e9)
		start := mask - 3*step
		var added uint64
		readings := []uint64{start}
		for range 40 {
			added += step/2 + random.Uint64N(step/2)
			readings = append(readings, (start+added)&mask)
		}
		var sum float64
		for _, growth := range growthOver(readings...) {
			sum += growth
		}
		if math.Abs(sum-float64(added)) > 1e-3*float64(added) {
			t.Errorf("seed %d: got a growth of %v, want %d", seed, sum, added)
		}
	}
}
