package kernels

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/fixtures/analyzertest"
	"github.com/kernelight/kernelight/internal/stats"
)

func TestPercentilesSurviveTheHistogramAndMerging(t *testing.T) {
	t.Parallel()
	analyzertest.EachSeed(t, 40, func(t *testing.T, _ uint64, random *rand.Rand) {
		var merged durationStats
		var all []int64
		for range 1 + random.IntN(4) {
			var part durationStats
			for range 1 + random.IntN(analyzertest.OneOf(random, 50, 2000)) {
				duration := int64(math.Exp(25 * random.Float64()))
				all = append(all, duration)
				part.add(duration)
			}
			merged.merge(&part)
		}
		slices.Sort(all)
		tolerance := 0.008
		if len(all) <= maxExactDurations {
			tolerance = 0
		}
		for _, share := range []float64{0.01, 0.5, 0.99, 1} {
			want := float64(stats.Percentile(all, share))
			analyzertest.Near(t, "a percentile", new(float64(merged.percentile(share))), want, tolerance*want)
		}
		analyzertest.Equal(t, "the minimum", merged.minNS, all[0])
		analyzertest.Equal(t, "the maximum", merged.maxNS, all[len(all)-1])
		if len(merged.exact) > maxExactDurations {
			t.Errorf("%d durations are kept, want at most %d", len(merged.exact), maxExactDurations)
		}
	})
}
