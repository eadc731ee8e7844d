package timeorder

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

type item struct {
	start    int64
	priority int
	serial   int
}

func byStartAndPriority(a, b item) int {
	return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.priority, b.priority))
}

func TestQueueVisitsInTheOrderOfAStableSort(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name                string
		batchSize           int
		horizonStep, spread int64
	}{
		{"small batches", 10, 100, 300},
		{"large batches with many ties", 2000, 100, 300},
		{"times that need several radix passes", 2000, 1 << 40, 1 << 41},
		{"a horizon that stalls", 500, 0, 1000},
		{"one item at a time, in order", 1, 10, 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(1, 2))
			var got, want []item
			visit := func(i item) { got = append(got, i) }
			queue := New(func(i item) int64 { return i.start }, byStartAndPriority, visit)
			const batches = 20
			for batch := range int64(batches) {
				horizon := (batch - batches/2) * test.horizonStep
				queue.Advance(horizon)
				for range test.batchSize {
					added := item{horizon + random.Int64N(test.spread), random.IntN(3), len(want)}
					queue.Add(added)
					want = append(want, added)
				}
			}
			if test.horizonStep > 0 && len(got) < len(want)/2 {
				t.Errorf("%d of %d items were visited before Finish, want at least half", len(got), len(want))
			}
			queue.Finish()
			slices.SortStableFunc(want, byStartAndPriority)
			if !slices.Equal(got, want) {
				t.Errorf("visited %d items in another order than a stable sort of the %d added", len(got), len(want))
			}
		})
	}
}
