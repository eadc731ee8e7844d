package compare

import (
	"math"

	"github.com/kernelight/kernelight/internal/stats"
)

// Change is something's time in a mean step, in each trace.
type Change struct {
	BeforeNS int64 `json:"before_ns"`
	AfterNS  int64 `json:"after_ns"`
	ChangeNS int64 `json:"change_ns"`
	// NoiseNS is how large a change chance gives, but for one time in 1,000.
	NoiseNS int64 `json:"noise_ns"`
	// Changed is set if it is more than that, and more than the least share that matters.
	Changed bool `json:"changed"`

	// standardError is that of ChangeNS, and the true change is below ChangeNS + margin 19 times in 20.
	// A tail has neither.
	standardError, margin float64
}

// estimate is a mean for each step.
type estimate struct {
	mean, variance float64
	// freedom is that of the variance, for Welch's test.
	freedom float64
}

// assumedNoise stands in where too few steps show any: a standard deviation, as a share.
const assumedNoise = 0.02

const leastBlocks = 3

func square(x float64) float64 { return x * x }

func estimateOf(values, steps *series) estimate {
	mean, used, squares := stats.Share(stats.Sum(values[:]), stats.Sum(steps[:])), 0.0, 0.0
	for i, count := range steps {
		if count > 0 {
			used, squares = used+1, squares+square(values[i]/count-mean)
		}
	}
	if used < leastBlocks {
		return estimate{mean, square(assumedNoise * mean), math.Inf(1)}
	}
	return estimate{mean, squares / (used - 1) / used, used - 1}
}

// plus adds a weighted estimate, with the Welch–Satterthwaite degrees of freedom.
func (e estimate) plus(weight float64, other estimate) estimate {
	added := weight * weight * other.variance
	sum := estimate{e.mean + weight*other.mean, e.variance + added, math.Inf(1)}
	if spread := stats.Share(e.variance*e.variance, e.freedom) + stats.Share(added*added, other.freedom); spread > 0 {
		sum.freedom = sum.variance * sum.variance / spread
	}
	return sum
}

func changeOf(before, after estimate, leastShare float64) Change {
	difference := after.plus(-1, before)
	// Student's t at 99.9%, since a gate runs often. It is within 10% from 3 degrees of freedom up.
	critical := 3.291 + 9.7/difference.freedom + 50/square(difference.freedom)
	noise := critical * math.Sqrt(difference.variance)
	c := Change{BeforeNS: int64(math.Round(before.mean)), AfterNS: int64(math.Round(after.mean)), NoiseNS: int64(noise)}
	c.ChangeNS = c.AfterNS - c.BeforeNS
	c.standardError = math.Sqrt(difference.variance)
	// Student's t at 95%, one-sided. It is within 1% from 2 degrees of freedom up.
	c.margin = (1.645 + 1.52/difference.freedom + 2/square(difference.freedom)) * c.standardError
	c.Changed = c.ChangeNS != 0 && math.Abs(difference.mean) > noise &&
		math.Abs(difference.mean) >= leastShare*before.mean
	return c
}

// side is one trace's steps of one phase, weighted so that both traces have the same mix of sizes.
type side struct {
	kinds   []*sums
	weights []float64
}

func (s side) estimate(pick func(*sums) series) (total estimate) {
	for i, k := range s.kinds {
		values := pick(k)
		total = total.plus(s.weights[i], estimateOf(&values, &k.steps))
	}
	return total
}

func (s side) ofKernels(pick func(*kernelUse) *series, names ...string) estimate {
	return s.estimate(func(k *sums) (sum series) {
		for _, name := range names {
			if use := k.kernels[name]; use != nil {
				sum.add(pick(use))
			}
		}
		return sum
	})
}

func calls(k *kernelUse) *series       { return &k.calls }
func nanoseconds(k *kernelUse) *series { return &k.nanoseconds }

func (s side) steps() int {
	return stats.Sum(stats.Map(s.kinds, func(k *sums) int { return k.perWorker }))
}
