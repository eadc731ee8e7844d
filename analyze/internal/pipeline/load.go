// Package pipeline compares how busy the parts of a deployment are: a pipeline's
// stages, the prefill and decode pools, and the hosts of each.
package pipeline

import (
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Load is how busy one worker was, and when.
type Load struct {
	worker        trace.Worker
	first, last   int64
	began, ended  int64 // its compute; before that it may spin in a receive while the pipeline fills
	moments       []int64
	busy, compute use
	passingNS     int64 // in sends and receives, and nothing else

	steps      int
	stepNS     int64
	stepStarts []int64
	layers     int     // 0 if they cannot be counted
	layerShare float64 // of compute; 0 if one layer cannot be told from the rest

	// microBatches counts the backward passes of training; it is 0 for serving.
	microBatches int

	sendEnds, receiveEnds []int64
}

// use is time in which a device worked.
type use struct {
	upTo   []int64 // each moment
	byStep []int64
}

// Measure takes a worker's load from its timeline.
func Measure(t *timeline.Timeline, found steps.Found, pointToPoint []bool) *Load {
	l := &Load{worker: t.Worker, steps: len(found.Steps)}
	if len(t.Events) == 0 {
		return l
	}
	l.first, l.last = t.Span()
	l.moments = l.chooseMoments(found)
	l.stepNS = (l.last - l.first) / int64(max(l.steps, 1))
	busy, compute := newCurve(l.moments, l.steps), newCurve(l.moments, l.steps)
	l.stepStarts = stats.Map(found.Steps, func(s steps.Step) int64 { return s.Start })
	var all stats.Union
	for i := range t.Events {
		e := &t.Events[i]
		all.Add(e.Start, e.End)
		switch {
		case e.Exchange == timeline.None:
			busy.add(e)
			compute.add(e)
		case !pointToPoint[e.Exchange]:
			busy.add(e)
		default:
			l.notePassing(t, i)
		}
	}
	l.busy, l.compute, l.passingNS = busy.totals(), compute.totals(), all.Length-busy.Length
	l.began, l.ended = l.first, l.last
	if compute.Length > 0 {
		l.began, l.ended = compute.First, compute.Last
	}
	slices.Sort(l.sendEnds)
	slices.Sort(l.receiveEnds)
	if !l.costTraining(t, pointToPoint) {
		l.costLayers(t, found.Whole())
	}
	return l
}

// Passes counts its sends and receives.
func (l *Load) Passes() int { return len(l.sendEnds) + len(l.receiveEnds) }

func (l *Load) notePassing(t *timeline.Timeline, i int) {
	e := &t.Events[i]
	role := t.NameOf(e).Role
	if operation := t.Labels[t.Exchanges[e.Exchange].Label].Operation; operation != "" {
		role = timeline.Direction(operation)
	}
	// Where one kernel does both, the receive is the one that a pass follows.
	leadsToPass := layout.Stage(l.worker) > 0 && i+1 < len(t.Events) && t.Events[i+1].Name != e.Name
	if role == timeline.Receives || role != timeline.Sends && leadsToPass {
		l.receiveEnds = append(l.receiveEnds, e.End)
	} else {
		l.sendEnds = append(l.sendEnds, e.End)
	}
}

// chooseMoments prefers the starts of steps, so that a share does not depend on where in a step its window begins.
func (l *Load) chooseMoments(found steps.Found) []int64 {
	const most, leastSteps = 512, 4
	moments := []int64{l.first, l.last}
	if len(found.Steps) >= leastSteps {
		for i := 0; i < len(found.Steps); i += len(found.Steps)/most + 1 {
			moments = append(moments, found.Steps[i].Start)
		}
	} else {
		for i := range int64(most) {
			moments = append(moments, l.first+(l.last-l.first)/most*i)
		}
	}
	slices.Sort(moments)
	return slices.Compact(moments)
}

// curve parts a union at given moments.
type curve struct {
	stats.Union
	moments, before []int64 // before[i] is the time between moments i-1 and i
	byStep          []int64
	next            int
}

func newCurve(moments []int64, steps int) *curve {
	return &curve{moments: moments, before: make([]int64, len(moments)), byStep: make([]int64, steps)}
}

func (c *curve) add(e *timeline.Event) {
	added := c.Add(e.Start, e.End)
	if e.Step != timeline.None {
		c.byStep[e.Step] += added
	}
	for from := e.End - added; from < e.End; {
		for c.moments[c.next] <= from {
			c.next++
		}
		to := min(e.End, c.moments[c.next])
		c.before[c.next] += to - from
		from = to
	}
}

func (c *curve) totals() use {
	for i := 1; i < len(c.before); i++ {
		c.before[i] += c.before[i-1]
	}
	return use{c.before, c.byStep}
}

func (l *Load) until(totals []int64, moment int64) float64 {
	next, _ := slices.BinarySearch(l.moments, moment)
	switch next {
	case 0:
		return 0
	case len(l.moments):
		return float64(totals[next-1])
	}
	part := stats.Share(moment-l.moments[next-1], l.moments[next]-l.moments[next-1])
	return float64(totals[next-1]) + part*float64(totals[next]-totals[next-1])
}

// measure picks one of a load's curves.
type measure func(*Load) use

func busy(l *Load) use    { return l.busy }
func compute(l *Load) use { return l.compute }

// shares cuts a window into equal slices, and gives the share of each that was in use.
func (l *Load) shares(of measure, from, to int64, count int) []float64 {
	shares, length := make([]float64, count), (to-from)/int64(count)
	for i := range shares {
		start := from + int64(i)*length
		shares[i] = stats.Share(l.until(of(l).upTo, start+length)-l.until(of(l).upTo, start), float64(length))
	}
	return shares
}

func (l *Load) total(of measure) float64 { return l.until(of(l).upTo, math.MaxInt64) }

// costLayers takes a layer to be from one attention to the next, so that embedding and output head are the rest.
func (l *Load) costLayers(t *timeline.Timeline, whole []*steps.Step) {
	type cost struct {
		layers       int
		between, all int64
	}
	var places []int
	costs := stats.Map(whole, func(s *steps.Step) (c cost) {
		places = places[:0]
		t.Layers(s.Events, func(place int) { places = append(places, place) })
		for place, i := range s.Events {
			if e := &t.Events[i]; e.Exchange == timeline.None {
				c.all += e.Duration()
				if len(places) > 0 && place >= places[0] && place < places[len(places)-1] {
					c.between += e.Duration()
				}
			}
		}
		c.layers = len(places)
		return c
	})
	layers := stats.Mode(stats.Map(costs, func(c cost) int { return c.layers }))
	usual := slices.DeleteFunc(costs, func(c cost) bool { return c.layers != layers })
	const leastSteps = 3
	if len(usual) < leastSteps || len(usual)*2 < len(whole) {
		return
	}
	var between, all int64
	for _, c := range usual {
		between, all = between+c.between, all+c.all
	}
	l.layers = layers
	if layers > 1 {
		l.layerShare = min(stats.Share(between, all)*float64(layers)/float64(layers-1), 1)
	}
}
