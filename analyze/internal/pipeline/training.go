package pipeline

import (
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
)

// costTraining counts and costs the layers of a worker that runs backward passes, and reports whether this is one.
// A step of training holds many passes, so a pass is taken to be a run of attentions that go the same way.
func (l *Load) costTraining(t *timeline.Timeline, pointToPoint []bool) bool {
	if !slices.ContainsFunc(t.Names, func(name timeline.Name) bool { return name.Backward }) {
		return false
	}
	order := t.LaunchOrder()
	opensLayer := make([]bool, len(order))
	t.Layers(order, func(place int) { opensLayer[place] = true })

	// The compute from each attention to the next that goes the same way. A backward one includes any recomputing.
	var forward, backward []int64
	var all, lastForward, lastBackward int64
	var forwardRun, backwardRun, layers, backwards int
	for place, i := range order {
		e := &t.Events[i]
		switch {
		case e.Exchange != timeline.None && pointToPoint[e.Exchange]:
			forwardRun, backwardRun = 0, 0
		case opensLayer[place] && t.NameOf(e).Backward:
			if backwardRun > 0 {
				backward = append(backward, all-lastBackward)
			}
			lastBackward, forwardRun, backwardRun, backwards = all, 0, backwardRun+1, backwards+1
		case opensLayer[place]:
			if forwardRun > 0 {
				forward = append(forward, all-lastForward)
			}
			lastForward, forwardRun, layers = all, forwardRun+1, max(layers, forwardRun+1)
		}
		if e.Exchange == timeline.None {
			all += e.Duration()
		}
	}
	if len(forward) > 0 && len(backward) > 0 && backwards%layers == 0 {
		l.layers, l.microBatches = layers, backwards/layers
		l.layerShare = min(stats.Share((stats.Median(forward)+stats.Median(backward))*int64(backwards), all), 1)
	}
	return true
}

func ranTheSameMicroBatches(stages [][]*Load) bool {
	return !slices.ContainsFunc(
		slices.Concat(stages...),
		func(l *Load) bool { return l.microBatches < 2 || l.microBatches != stages[0][0].microBatches },
	)
}

// gapInTraining needs no test of chance: the stages have done the same work, and every step repeats it.
func gapInTraining(stages []Stage) Gap {
	const leastGap = 0.1
	shares := stats.Map(stages, func(s Stage) float64 { return s.ComputeShare })
	g := Gap{High: slices.Max(shares), Low: slices.Min(shares)}
	g.Busiest, g.Idlest, g.Persists = slices.Index(shares, g.High), slices.Index(shares, g.Low), g.Size() >= leastGap
	return g
}
