package steps

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

const (
	// Steps of one phase differ by a few copies and sampling kernels.
	minShareOfSamePhase = 0.95
	// Steps of different phases run the same layers, but only some have speculative drafts.
	minShareOfOtherPhase = 0.75
)

// markPartialEnds finds whether a capture began within its first marked step, or ended within its last.
// Such a step has fewer events than any step between them.
func markPartialEnds(t *timeline.Timeline, steps []Step) {
	last := len(steps) - 1
	if last < 1 {
		return
	}
	for _, end := range []int{0, last} {
		others := steps[1:last]
		if len(others) == 0 {
			others = steps[last-end:][:1]
		}
		steps[end].Partial = isSmallerThanAll(t, steps[end], others)
	}
}

func isSmallerThanAll(t *timeline.Timeline, step Step, others []Step) bool {
	size := func(s Step) int { return len(s.Events) }
	minShare := minShareOfSamePhase
	peers := slices.DeleteFunc(slices.Clone(others), func(s Step) bool { return s.Phase != step.Phase })
	if len(peers) == 0 {
		size = func(s Step) int { return countInEveryPass(t, s) }
		minShare = minShareOfOtherPhase
		peers = others
	}
	return float64(size(step)) < minShare*float64(slices.Min(stats.Map(peers, size)))
}

func countInEveryPass(t *timeline.Timeline, s Step) (count int) {
	for _, i := range s.Events {
		if isInEveryPass(t.NameOf(&t.Events[i])) {
			count++
		}
	}
	return count
}

// markCut makes one partial step of all that were found within a step that the trace says it has cut.
func (f *Found) markCut(t *timeline.Timeline, cut trace.CutStep) {
	isPiece := func(s Step) bool { return s.Start >= cut.StartNS && s.Start < cut.EndNS }
	first := slices.IndexFunc(f.Steps, isPiece)
	if first < 0 {
		return
	}
	joined := f.Steps[first]
	joined.Events = nil
	for _, s := range f.Steps {
		if isPiece(s) {
			joined.Events = append(joined.Events, s.Events...)
		}
	}
	joined.Partial = true
	joined.Phase = cmp.Or(cut.Phase, joined.Phase)
	joined.Uncut = &trace.StepSpan{StartNS: cut.StartNS, EndNS: cut.EndNS}
	f.Steps = slices.Insert(slices.DeleteFunc(f.Steps, isPiece), first, joined)
	f.claimEvents(t)
}

// Within is Find for a timeline that holds only a range of what the index was made from.
// A range is often too short to infer steps from, and it cuts those at its ends.
func (x *Index) Within(t *timeline.Timeline) Found {
	eventsOf := make([][]int32, len(x.Places))
	for _, i := range t.LaunchOrder() {
		e := &t.Events[i]
		step := x.ofDeviceWork(e.Start, e.End, e.Correlation.Or(0))
		if step != timeline.None {
			eventsOf[step] = append(eventsOf[step], i)
		}
	}
	var found Found
	var places []*trace.StepSpan
	for i, events := range eventsOf {
		if len(events) == 0 {
			continue
		}
		place := &x.Places[i]
		places = append(places, place)
		found.Inferred = !place.MarkNS.Known()
		found.Steps = append(found.Steps, Step{
			Events:   events,
			Phase:    cmp.Or(place.Phase, Unknown),
			Requests: place.Requests,
			Tokens:   place.Tokens,
			Partial:  place.Partial,
		})
	}
	found.claimEvents(t)
	for i, place := range places {
		s := &found.Steps[i]
		if s.Start > place.StartNS || s.End < place.EndNS {
			s.Partial = true
			s.Uncut = place
		}
	}
	return found
}
