package pipeline

import (
	"cmp"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/collectives"
	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Stage is one stage of a pipeline. Its shares are means over its workers.
type Stage struct {
	Pipeline     string  `json:"pipeline"`
	Stage        int     `json:"stage"`
	Workers      []int32 `json:"workers"`
	BusyShare    float64 `json:"busy_share"`
	ComputeShare float64 `json:"compute_share"`
	// BubbleShare is all the rest, and PassingShare the part of that spent in sends and receives.
	BubbleShare  float64        `json:"bubble_share"`
	PassingShare float64        `json:"passing_share"`
	Layers       trace.Optional `json:"layers"`
	// LayerNS is one layer's compute in a mean step, and OtherNS that outside all layers.
	LayerNS trace.Optional `json:"layer_ns"`
	OtherNS trace.Optional `json:"other_ns"`
}

// Pipeline is the verdict on one pipeline.
type Pipeline struct {
	Name            string  `json:"name"`
	BottleneckStage int     `json:"bottleneck_stage"`
	IdlestStage     int     `json:"idlest_stage"`
	Gap             float64 `json:"gap"`
	GapPersists     bool    `json:"gap_persists"`
	// ClocksShifted is set if the stages' clocks disagreed, and were set by their sends and receives or their spans.
	ClocksShifted bool `json:"clocks_shifted"`
	// Incomplete is set if the pipeline may have stages that the trace lacks.
	Incomplete bool `json:"incomplete"`
	// Split is nil if layers cannot be counted, and ProposedSplit also if no other is better.
	Split         []int    `json:"split"`
	ProposedSplit []int    `json:"proposed_split"`
	PredictedGain *float64 `json:"predicted_gain"` // in throughput, at full load

	Stages []Stage `json:"-"`
	Trains bool    `json:"-"`
}

// Compare measures a pipeline. It returns false if none of its workers did anything.
// mayGoOn says that the pipeline may have stages after the last one in the trace.
func Compare(pipeline layout.Pipeline, mayGoOn bool, loadOf func(trace.Worker) *Load) (Pipeline, bool) {
	var stages [][]*Load
	for _, workers := range pipeline.Stages {
		if loads := slices.DeleteFunc(
			stats.Map(workers, loadOf),
			func(l *Load) bool { return l.last == l.first },
		); len(
			loads,
		) > 0 {
			stages = append(stages, loads)
		}
	}
	if len(stages) == 0 {
		return Pipeline{}, false
	}
	c, countable := setClocks(stages), stepsAgree(stages)
	p := Pipeline{Name: pipeline.Name, ClocksShifted: c.shifted}
	for _, loads := range stages {
		p.Stages = append(p.Stages, c.describe(pipeline.Name, loads))
		if countable {
			p.Stages[len(p.Stages)-1].setLayers(hardestWorking(loads))
		}
	}
	var gap Gap
	for _, of := range []measure{busy, compute} {
		shares := stats.Map(stages, func(loads []*Load) []float64 { return meanShares(loads, c.sharesOf(of)) })
		other := gapOf(shares)
		if even := gapOf(atEvenLoad(shares)); c.batches != nil && even.Persists && even.Idlest == other.Idlest {
			other.Persists = true
		}
		if other.Persists && !gap.Persists || other.Persists == gap.Persists && other.Size() >= gap.Size() {
			gap = other
		}
	}
	p.Trains = ranTheSameMicroBatches(stages)
	if p.Trains && !gap.Persists {
		gap = gapInTraining(p.Stages)
	}
	p.BottleneckStage, p.IdlestStage, p.Gap, p.GapPersists = p.Stages[gap.Busiest].Stage, p.Stages[gap.Idlest].Stage, gap.Size(), gap.Persists
	p.Incomplete = mayGoOn || len(stages) < len(pipeline.Stages) || p.Stages[len(p.Stages)-1].Stage != len(p.Stages)-1
	if countable && !p.Incomplete {
		p.propose(stages, c)
	}
	return p, true
}

// stepsAgree is false if some stage's steps cannot be the pipeline's batches, as when each layer was taken for one.
func stepsAgree(stages [][]*Load) bool {
	alike := func(of func(*Load) float64) bool {
		values := stats.Map(stages, func(loads []*Load) float64 { return of(hardestWorking(loads)) })
		return slices.Max(values) < 1.9*slices.Min(values)
	}
	return alike(func(l *Load) float64 { return float64(l.steps) }) ||
		alike(func(l *Load) float64 { return float64(l.stepNS) })
}

// clocks puts a pipeline's workers on one clock.
type clocks struct {
	ahead   map[*Load]int64
	shifted bool
	// The whole window, and the part in which every worker was at work.
	first, last, from, to int64
	slices                int
	batches               *batches // nil if it is not known which steps are the same
}

func setClocks(stages [][]*Load) *clocks {
	c := &clocks{
		ahead: map[*Load]int64{},
		first: math.MaxInt64,
		last:  math.MinInt64,
		from:  math.MinInt64,
		to:    math.MaxInt64,
	}
	var steps []int
	for s, loads := range stages {
		for i, l := range loads {
			if s > 0 {
				before := stages[s-1][min(i, len(stages[s-1])-1)]
				c.ahead[l] = c.ahead[before] + offsetBetween(before, l, before.sendEnds, l.receiveEnds)
			} else if i > 0 {
				c.ahead[l] = offsetBetween(loads[0], l, loads[0].sendEnds, l.sendEnds)
			}
			c.first, c.last = min(c.first, l.first-c.ahead[l]), max(c.last, l.last-c.ahead[l])
			c.from, c.to = max(c.from, l.began-c.ahead[l]), min(c.to, l.ended-c.ahead[l])
			c.shifted, steps = c.shifted || c.ahead[l] != 0, append(steps, l.steps)
		}
	}
	if (c.to-c.from)*4 < c.last-c.first {
		c.from, c.to = c.first, c.last
	}
	c.slices = slicesFor(stats.Median(steps))
	c.batches = c.commonBatches(slices.Concat(stages...))
	return c
}

// offsetBetween is 0 unless two neighbours' clocks differ by more than a pipeline's own delay can explain.
func offsetBetween(a, b *Load, endsOfA, endsOfB []int64) int64 {
	const delay, leastSteps = 3, 8
	if a.worker.Clock != nil && b.worker.Clock != nil {
		return 0
	}
	if offset, found := collectives.Offset(endsOfA, endsOfB); found {
		if stats.Abs(offset) > delay*max(a.stepNS, b.stepNS) {
			return offset
		}
		return 0
	}
	shared, shorter := min(a.last, b.last)-max(a.first, b.first), min(a.last-a.first, b.last-b.first)
	if shared < -shorter || shared*2 < shorter && min(a.steps, b.steps) >= leastSteps {
		return (b.first-a.first)/2 + (b.last-a.last)/2
	}
	return 0
}

func (c *clocks) sharesOf(of measure) func(*Load) []float64 {
	if c.batches != nil {
		return func(l *Load) []float64 { return c.batches.shares(of, l, c.slices) }
	}
	return func(l *Load) []float64 { return l.shares(of, c.from+c.ahead[l], c.to+c.ahead[l], c.slices) }
}

func (c *clocks) describe(pipeline string, loads []*Load) Stage {
	share := func(nanoseconds func(*Load) float64) float64 {
		return stats.Mean(stats.Map(loads, nanoseconds)) / float64(c.last-c.first)
	}
	s := Stage{
		Pipeline:     pipeline,
		Stage:        layout.Stage(loads[0].worker),
		Workers:      stats.Map(loads, func(l *Load) int32 { return l.worker.ID }),
		BusyShare:    share(func(l *Load) float64 { return l.total(busy) }),
		ComputeShare: share(func(l *Load) float64 { return l.total(compute) }),
		PassingShare: share(func(l *Load) float64 { return float64(l.passingNS) }),
	}
	s.BubbleShare = 1 - s.BusyShare
	return s
}

func (s *Stage) setLayers(l *Load) {
	if l.layers > 0 {
		s.Layers = trace.Some(int64(l.layers))
		if perStep := l.total(compute) / float64(l.steps); l.layerShare > 0 {
			s.LayerNS, s.OtherNS = trace.Some(
				int64(perStep*l.layerShare)/int64(l.layers),
			), trace.Some(
				int64(perStep*(1-l.layerShare)),
			)
		}
	}
}

// hardestWorking returns the worker that sets a stage's pace.
func hardestWorking(loads []*Load) *Load {
	rate := func(l *Load) float64 { return l.total(compute) / float64(l.last-l.first) }
	return slices.MaxFunc(loads, func(a, b *Load) int { return cmp.Compare(rate(a), rate(b)) })
}
