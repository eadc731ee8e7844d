package pipeline

import (
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

// leastGain is what a new split must promise, since a layer's cost is only an estimate.
const leastGain = 0.02

// cost is a stage's compute, as shares of the time.
type cost struct {
	layers       int
	layer, other float64
}

func (c cost) total() float64 { return float64(c.layers)*c.layer + c.other }

func slowest(costs []cost) (stage int, total float64) {
	totals := stats.Map(costs, cost.total)
	return slices.Index(totals, slices.Max(totals)), slices.Max(totals)
}

// propose sets the split of layers that makes the slowest stage quickest.
func (p *Pipeline) propose(stages [][]*Load, c *clocks) {
	costs := costsOf(stages, c)
	if costs == nil {
		return
	}
	layersOf := func(c cost) int { return c.layers }
	p.Split = stats.Map(costs, layersOf)
	_, before := slowest(costs)
	balanced := balance(costs)
	if _, after := slowest(balanced); p.GapPersists && before >= after*(1+leastGain) && after > 0 {
		p.ProposedSplit, p.PredictedGain = stats.Map(balanced, layersOf), new(before/after-1)
	}
}

// costsOf is nil unless each stage's layers can be counted.
func costsOf(stages [][]*Load, c *clocks) []cost {
	var costs []cost
	var layerCosts []float64
	for _, loads := range stages {
		l := hardestWorking(loads)
		if l.layers == 0 {
			return nil
		}
		share := stats.Mean(c.sharesOf(compute)(l))
		if l.microBatches > 0 { // stages take turns within a step, so no part of one is typical
			share = l.total(compute) / float64(c.last-c.first)
		}
		costs = append(costs, cost{l.layers, share * l.layerShare / float64(l.layers), share * (1 - l.layerShare)})
		if l.layerShare > 0 {
			layerCosts = append(layerCosts, costs[len(costs)-1].layer)
		}
	}
	for i, stage := range costs {
		if stage.layer == 0 { // a lone layer is taken to cost what those of other stages do
			layer := min(stats.Median(layerCosts), stage.other)
			if len(layerCosts) == 0 {
				layer = stage.other
			}
			costs[i].layer, costs[i].other = layer, stage.other-layer
		}
	}
	return costs
}

// balance moves one layer at a time off the slowest stage, and keeps the moves up to the last that helped.
func balance(costs []cost) []cost {
	best, now := slices.Clone(costs), slices.Clone(costs)
	for {
		from, worst := slowest(now)
		if _, least := slowest(best); worst*(1+leastGain/2) < least {
			best = slices.Clone(now)
		}
		withOneMore := stats.Map(now, func(c cost) float64 { return c.total() + c.layer })
		to := slices.Index(withOneMore, slices.Min(withOneMore))
		if now[from].layers == 1 || withOneMore[to] >= worst {
			return best
		}
		now[from].layers--
		now[to].layers++
	}
}
