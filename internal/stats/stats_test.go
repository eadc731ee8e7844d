package stats

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPercentileUsesTheNearestRank(t *testing.T) {
	sorted := []int{15, 20, 35, 40, 50}
	for share, want := range map[float64]int{0: 15, 0.2: 15, 0.3: 20, 0.4: 20, 0.5: 35, 0.99: 50, 1: 50} {
		if got := Percentile(sorted, share); got != want {
			t.Errorf("Percentile(%v) = %d, want %d", share, got, want)
		}
	}
}

func TestUnionMatchesACountOfCoveredPoints(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		starts := random.Perm(100)[:10]
		slices.Sort(starts)
		var union Union
		covered := map[int]bool{}
		for _, start := range starts {
			end := start + random.IntN(20)
			union.Add(int64(start), int64(end))
			for point := start; point < end; point++ {
				covered[point] = true
			}
		}
		if union.Length != int64(len(covered)) {
			t.Fatalf("seed %d: got the length %d, want %d", seed, union.Length, len(covered))
		}
	}
}
