package pipeline

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/internal/stats"
)

func TestBalanceLayers(t *testing.T) {
	for name, c := range map[string]struct {
		costs []stageCost
		want  []int
	}{
		"uneven layers":             {[]stageCost{{6, 1, 0}, {2, 1, 0}}, []int{4, 4}},
		"a costly output head":      {[]stageCost{{4, 1, 0}, {4, 1, 2}}, []int{5, 3}},
		"a move that gains nothing": {[]stageCost{{5, 1, 0}, {4, 1, 0}}, []int{5, 4}},
		"a stage keeps one layer":   {[]stageCost{{2, 1, 0}, {2, 1, 50}}, []int{3, 1}},
	} {
		got := stats.Map(balanceLayers(c.costs), func(cost stageCost) int { return cost.layers })
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: the split is %v, want %v", name, got, c.want)
		}
	}
}

func TestAGapMustExceedTheNoise(t *testing.T) {
	for name, c := range map[string]struct {
		idler []float64
		want  bool
	}{
		"steady":        {[]float64{0.70, 0.71, 0.69, 0.70, 0.70, 0.71}, true},
		"noisy":         {[]float64{0.40, 1.00, 0.45, 0.95, 0.50, 0.90}, false},
		"in one slice":  {[]float64{0.80, 0.80, 0.20, 0.80, 0.80, 0.80}, false},
		"no gap at all": {slices.Repeat([]float64{0.8}, 6), false},
	} {
		gap := testGap([][]float64{slices.Repeat([]float64{0.8}, 6), c.idler})
		if gap.persists != c.want {
			t.Errorf("%s: persists = %v, want %v", name, gap.persists, c.want)
		}
	}
}

func TestStepsAreLinedUpByTheirSizes(t *testing.T) {
	const wantShift = 3
	random := rand.New(rand.NewPCG(1, 1))
	sizes := make([]int64, 60)
	for i := range sizes {
		sizes[i] = 1e6 + random.Int64N(8e6)
	}
	loadOf := func(byStep []int64) *workerLoad {
		return &workerLoad{stepCount: len(byStep), compute: workTime{byStep: byStep}}
	}
	if shift, ok := findStepShift(loadOf(sizes[wantShift:]), loadOf(sizes), 0); !ok || shift != wantShift {
		t.Errorf("the shift is %d (found: %v), want %d", shift, ok, wantShift)
	}
	equal := loadOf(slices.Repeat([]int64{1e6}, 60))
	if shift, ok := findStepShift(equal, equal, 0); ok {
		t.Errorf("steps of one size have the shift %d, want none", shift)
	}
}
