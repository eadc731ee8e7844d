package pipeline

import (
	"math"
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

// Gap is the difference between the busiest and the idlest of several parts.
type Gap struct {
	Busiest, Idlest int // indexes
	High, Low       float64
	// Persists is set if the gap holds through most of the capture, and is more than chance gives.
	Persists bool
}

// Size is a share of the time.
func (g Gap) Size() float64 { return g.High - g.Low }

// slicesFor keeps a few steps in each slice.
func slicesFor(steps int) int { return min(max(steps/4, 3), 10) }

// gapOf takes each part's share in each slice of time.
func gapOf(shares [][]float64) Gap {
	means := stats.Map(shares, stats.Mean)
	g := Gap{High: slices.Max(means), Low: slices.Min(means)}
	g.Busiest, g.Idlest = slices.Index(means, g.High), slices.Index(means, g.Low)
	parts, count := len(shares), len(shares[0])
	if parts < 2 {
		return g
	}
	var squares float64
	holds := 0
	for slice := range count {
		common := stats.Mean(stats.Map(shares, func(part []float64) float64 { return part[slice] })) - stats.Mean(means)
		for i, part := range shares {
			residual := part[slice] - means[i] - common
			squares += residual * residual
		}
		if shares[g.Busiest][slice]-shares[g.Idlest][slice] >= g.Size()/3 {
			holds++
		}
	}
	// Tukey's test of the widest of several gaps, at about 1%.
	freedom := float64((parts - 1) * (count - 1))
	needed := (3.4 + 0.8*math.Log(float64(parts)) + 8/freedom) * math.Sqrt(squares/freedom/float64(count))
	g.Persists = g.Size() > needed && holds*10 >= count*7
	return g
}

// meanShares averages, slice by slice, over some workers.
func meanShares(loads []*Load, sharesOf func(*Load) []float64) []float64 {
	all := stats.Map(loads, sharesOf)
	means := make([]float64, len(all[0]))
	for _, shares := range all {
		for i, share := range shares {
			means[i] += share / float64(len(all))
		}
	}
	return means
}
