package steps

// Without annotations, steps are told from layers, which repeat too, in three ways:
//
//  1. A forward pass of an LLM lies between kernels that only open or close one:
//     embedding, sampling, a pipeline's send and receive.
//  2. Failing that, something recurs once a step: a kernel, a graph, a pause.
//     The finest such rhythm whose beats hold many layers is the step.
//  3. If layers cannot be seen, it is the coarsest rhythm that is strictly regular.
//
// With no rhythm at all, the capture is one step.

import (
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// sequence is a worker's events as they were launched. A place is an index into it,
// and a cut is the place at which a step begins.
type sequence struct {
	*timeline.Timeline
	order []int32
	// Running totals, with one more entry than there are places.
	weights, layers []int32
}

func (s *sequence) event(place int) *timeline.Event { return &s.Events[s.order[place]] }
func (s *sequence) name(place int) *timeline.Name   { return s.NameOf(s.event(place)) }
func (s *sequence) weight(from, to int) int         { return int(s.weights[to] - s.weights[from]) }
func (s *sequence) layersIn(from, to int) int       { return int(s.layers[to] - s.layers[from]) }
func (s *sequence) hasLayers() bool                 { return s.layers[len(s.order)] > 0 }

// isInEveryPass is true of kernels that a pass has as many of, eager or as a graph, to prefill or to decode.
func isInEveryPass(n *timeline.Name) bool {
	switch n.Family {
	case kernelclass.GEMM, kernelclass.MoE, kernelclass.Norm, kernelclass.Collective:
		return n.Role == kernelclass.RoleNone
	default:
		return false
	}
}

func newSequence(t *timeline.Timeline) *sequence {
	s := &sequence{Timeline: t, order: t.LaunchOrder()}
	s.weights, s.layers = make([]int32, len(s.order)+1), make([]int32, len(s.order)+1)
	for _, counts := range []func(*timeline.Name) bool{isInEveryPass, func(n *timeline.Name) bool { return n.Kind == trace.Kernel && !isBoundary(n) }} {
		for place := range s.order {
			s.weights[place+1] = s.weights[place]
			if counts(s.name(place)) {
				s.weights[place+1]++
			}
		}
		if s.weight(0, len(s.order)) > len(s.order)/20 {
			break
		}
	}
	t.Layers(s.order, func(place int) { s.layers[place+1] = 1 })
	for place := range s.order {
		s.layers[place+1] += s.layers[place]
	}
	return s
}

// inferred also reports whether the steps were found the first way.
func inferred(t *timeline.Timeline) (steps []Step, byBoundaries bool) {
	if !slices.ContainsFunc(
		t.Names,
		func(n timeline.Name) bool { return n.Kind == trace.Kernel || n.Kind == trace.Collective },
	) {
		return nil, false
	}
	s := newSequence(t)
	if cuts := s.cutsAtBoundaries(); cuts != nil {
		return s.steps(cuts), true
	}
	return s.steps(s.cutsByRhythm()), false
}

func isBoundary(n *timeline.Name) bool {
	return n.Role == kernelclass.RoleEmbedding || n.Role == kernelclass.RoleSampling || n.Role == kernelclass.RoleSend ||
		n.Role == kernelclass.RoleReceive
}

// cutsAtBoundaries is nil if there are none to go by.
func (s *sequence) cutsAtBoundaries() (cuts []int) {
	var boundaries []int
	for place := range s.order {
		if isBoundary(s.name(place)) {
			boundaries = append(boundaries, place)
		}
	}
	if len(boundaries) == 0 {
		return nil
	}
	if s.hasLayers() { // a stretch with no layer is an output head
		boundaries = s.collapse(boundaries, func(from, to int) bool { return s.layersIn(from, to) == 0 })
	} else if boundaries = s.collapseBursts(boundaries); !s.covers(boundaries) {
		return nil
	}
	const mostLayers = 200
	pieces := s.withEnds(boundaries)
	if slices.Max(between(pieces, s.weight))*4 > s.weight(0, len(s.order))*3 ||
		s.typical(pieces, s.layersIn) > mostLayers {
		return nil // they are too rare to be in every step
	}
	cuts = append([]int{}, s.foldDrafts(boundaries)...)
	for i, place := range cuts {
		cuts[i] = s.startOfPass(place)
	}
	slices.Sort(cuts)
	return cuts
}

// startOfPass returns the cut that belongs to a boundary kernel: after what closes
// the last pass, at the longest pause before the next one's layers.
func (s *sequence) startOfPass(boundary int) int {
	first := boundary
	for first > 0 && s.weight(first-1, first) == 0 && s.name(first-1).Role != kernelclass.RoleAttention {
		first--
	}
	opening := timeline.None
	for place := first; place < len(s.order) && (place <= boundary || s.isBetweenPasses(boundary, place)); place++ {
		switch s.name(place).Role {
		case kernelclass.RoleSampling, kernelclass.RoleSend:
			first, opening = place+1, timeline.None
		case kernelclass.RoleEmbedding, kernelclass.RoleReceive:
			if opening == timeline.None {
				opening = place
			}
		}
	}
	last := opening
	if opening == timeline.None {
		for last = first; last < len(s.order)-1 && s.weight(last, last+1) == 0 && s.name(last).Role != kernelclass.RoleAttention; {
			last++
		}
	}
	cut := min(first, last)
	for place := cut + 1; cut > 0 && place <= last && place < len(s.order); place++ {
		if s.pause(place) > s.pause(cut) {
			cut = place
		}
	}
	return cut
}

// isBetweenPasses allows for an output head between two boundary kernels, but for no layer.
func (s *sequence) isBetweenPasses(boundary, place int) bool {
	const headWeight = 4
	return s.layersIn(boundary, place+1) == 0 && s.weight(boundary, place+1) <= headWeight &&
		(s.hasLayers() || s.weight(boundary, place+1) == 0)
}

// pause rates the time before an event. That on the host counts too, since a device with a queue shows none.
func (s *sequence) pause(place int) int64 {
	if place == 0 || place >= len(s.order) {
		return 0
	}
	e, before := s.event(place), s.event(place-1)
	if e.InGraph && before.InGraph && e.Correlation == before.Correlation && e.Correlation.Known() {
		return -1 // a step does not begin within a graph
	}
	const deviceWeight = 8
	onDevice := deviceWeight * gap(before.End, e.Start)
	if e.Launch == timeline.None || before.Launch == timeline.None {
		return onDevice
	}
	return onDevice + gap(s.Calls[before.Launch].End, s.Calls[e.Launch].Start)
}

// gap is capped, since a record with a time of 0 lies decades before the rest.
func gap(from, to int64) int64 { return min(max(to-from, 0), 1<<48) }

// collapse keeps the first of each run of places that are close.
func (s *sequence) collapse(places []int, near func(from, to int) bool) (kept []int) {
	for i, place := range places {
		if i == 0 || !near(places[i-1], place) {
			kept = append(kept, place)
		}
	}
	return kept
}

// collapseBursts treats as one the places with next to no work between them.
func (s *sequence) collapseBursts(places []int) []int {
	typical := s.typical(places, s.weight)
	return s.collapse(places, func(from, to int) bool { return s.weight(from, to)*20 <= typical })
}

// between measures each stretch from one place to the next.
func between(places []int, measure func(from, to int) int) []int {
	sizes := make([]int, max(len(places)-1, 0))
	for i := range sizes {
		sizes[i] = measure(places[i], places[i+1])
	}
	return sizes
}

// typical is the size of stretch in which much of the work lies, however many small ones there are.
func (s *sequence) typical(places []int, measure func(from, to int) int) int {
	sizes := between(places, measure)
	slices.Sort(sizes)
	rest := stats.Sum(sizes) * 3 / 4
	for _, size := range sizes {
		rest -= size
		if rest < 0 {
			return size
		}
	}
	return 0
}

func (s *sequence) withEnds(places []int) []int {
	return slices.Compact(slices.Concat([]int{0}, places, []int{len(s.order)}))
}

// foldDrafts drops the cuts before speculative drafts: passes with far fewer
// layers than the model's own, of which the same few come with most of those.
func (s *sequence) foldDrafts(cuts []int) []int {
	const mostDrafts = 16
	measure := s.weight
	if s.hasLayers() {
		measure = s.layersIn
	}
	bounds := s.withEnds(cuts)
	sizes := between(bounds, measure)
	full := stats.Percentile(slices.Sorted(slices.Values(sizes)), 1-1.0/(mostDrafts+2))
	var kept, runs []int
	drafts, largestDraft, anyFull := 0, 0, false
	for i, size := range sizes {
		cutShort := i == len(sizes)-1 &&
			(size == 0 || size > largestDraft || len(runs) > 0 && drafts >= stats.Mode(runs))
		if size*10 < full*6 && !cutShort {
			drafts++
			if i > 0 {
				largestDraft = max(largestDraft, size)
			}
			continue
		}
		if anyFull && !cutShort {
			runs = append(runs, drafts)
		}
		drafts, anyFull = 0, true
		if _, isCut := slices.BinarySearch(cuts, bounds[i]); isCut {
			kept = append(kept, bounds[i])
		}
	}
	usual := stats.Mode(runs)
	regular := len(slices.DeleteFunc(slices.Clone(runs), func(run int) bool { return run != usual }))
	if len(runs) > 0 && (usual == 0 || regular*2 < len(runs)) {
		return cuts
	}
	return kept
}

// steps cuts the sequence. A piece at either end counts if it is half a step or more.
func (s *sequence) steps(cuts []int) (steps []Step) {
	cuts = s.withEnds(cuts)
	sizes := between(cuts, s.weight)
	usual := slices.Max(sizes)
	if len(sizes) > 2 {
		usual = stats.Median(sizes[1 : len(sizes)-1])
	}
	for i, size := range sizes {
		atEnd := i == 0 || i == len(sizes)-1
		if !atEnd || size*2 > usual || size*2 == usual && i == 0 {
			steps = append(steps, Step{Events: s.order[cuts[i]:cuts[i+1]], Partial: atEnd && size < usual})
		}
	}
	return steps
}
