package pipeline

import (
	"slices"

	"github.com/kernelight/kernelight/internal/stats"
)

// minSplitGain is the gain that a new split must promise, because a layer's cost is only an estimate.
const minSplitGain = 0.02

// stageCost is a stage's compute, as shares of the time.
type stageCost struct {
	layers                  int
	perLayer, outsideLayers float64
}

// total returns the compute of all the stage's layers, plus that outside them.
func (c stageCost) total() float64 { return float64(c.layers)*c.perLayer + c.outsideLayers }

// slowestStage returns the index and the total cost of the stage that costs most.
func slowestStage(costs []stageCost) (index int, total float64) {
	totals := stats.Map(costs, stageCost.total)
	total = slices.Max(totals)
	return slices.Index(totals, total), total
}

// proposeSplit sets Split and, if moving layers would speed up the slowest stage enough, ProposedSplit and
// PredictedGain. It does nothing if the costs are nil.
func (p *Pipeline) proposeSplit(costs []stageCost) {
	if costs == nil {
		return
	}
	layersOf := func(c stageCost) int { return c.layers }
	p.Split = stats.Map(costs, layersOf)
	balanced := balanceLayers(costs)
	_, before := slowestStage(costs)
	_, after := slowestStage(balanced)
	if p.GapPersists && after > 0 && before >= after*(1+minSplitGain) {
		p.ProposedSplit = stats.Map(balanced, layersOf)
		p.PredictedGain = new(before/after - 1)
	}
}

// layerCostsOf returns the cost of each stage, or nil unless the layers of every stage can be counted.
func layerCostsOf(stages [][]*workerLoad, aligned *alignment) []stageCost {
	var costs []stageCost
	var knownLayerCosts []float64
	for _, loads := range stages {
		l := busiestWorker(loads)
		if l.layers == 0 {
			return nil
		}
		share := stats.Mean(aligned.sharesOf(computeTime)(l))
		if l.microBatches > 0 { // In training the stages take turns within a step, so no part of a step is typical.
			share = l.totalWork(computeTime) / float64(aligned.end-aligned.start)
		}
		cost := stageCost{
			layers:        l.layers,
			perLayer:      share * l.layerShare / float64(l.layers),
			outsideLayers: share * (1 - l.layerShare),
		}
		costs = append(costs, cost)
		if l.layerShare > 0 {
			knownLayerCosts = append(knownLayerCosts, cost.perLayer)
		}
	}
	for i := range costs {
		// A stage's only layer cannot be told from the rest, so it is assumed to cost what other stages' layers do.
		cost := &costs[i]
		if cost.perLayer != 0 {
			continue
		}
		cost.perLayer = cost.outsideLayers
		if len(knownLayerCosts) > 0 {
			cost.perLayer = min(stats.Median(knownLayerCosts), cost.outsideLayers)
		}
		cost.outsideLayers -= cost.perLayer
	}
	return costs
}

// balanceLayers moves one layer at a time off the slowest stage, and keeps the moves up to the last one that helped.
func balanceLayers(costs []stageCost) []stageCost {
	best, current := slices.Clone(costs), slices.Clone(costs)
	for {
		from, currentSlowest := slowestStage(current)
		_, bestSlowest := slowestStage(best)
		if currentSlowest*(1+minSplitGain/2) < bestSlowest {
			best = slices.Clone(current)
		}
		withOneMore := stats.Map(current, func(c stageCost) float64 { return c.total() + c.perLayer })
		to := slices.Index(withOneMore, slices.Min(withOneMore))
		if current[from].layers == 1 || withOneMore[to] >= currentSlowest {
			return best
		}
		current[from].layers--
		current[to].layers++
	}
}
