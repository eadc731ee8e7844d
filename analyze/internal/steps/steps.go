// Package steps divides a worker's device work into forward passes.
package steps

import (
	"cmp"
	"math"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Unknown is the phase of a step that shows none.
const Unknown = "unknown"

// Step is one forward pass, with the drafting that belongs to it.
type Step struct {
	// Start and End bound its device work.
	Start, End       int64
	Phase            string
	Requests, Tokens trace.Optional
	// Events are its events in the timeline, as they were launched.
	Events []int32
	// MarkStart and MarkEnd bound the range that the program named, unless the step is inferred.
	MarkStart, MarkEnd int64
	// Partial is set if the capture, or a range of it, began or ended within it.
	Partial bool
	// Uncut is set if a range cut it. It is the step as the whole trace has it.
	Uncut *trace.StepSpan
}

// Duration is in nanoseconds.
func (s *Step) Duration() int64 { return s.End - s.Start }

// Found is a worker's steps, in order.
type Found struct {
	Steps    []Step
	Inferred bool
}

// Find returns a timeline's steps, and sets each event's Step.
func Find(t *timeline.Timeline) Found {
	found := Found{Steps: marked(t)}
	// One ProfilerStep is often put around a whole capture of a server.
	if len(found.Steps) == 0 || len(found.Steps) == 1 && found.Steps[0].Phase == "" && len(t.Marks) == 1 {
		const leastToOverrule = 3
		if guess, sampled := inferred(t); len(found.Steps) == 0 || sampled && len(guess) >= leastToOverrule {
			found = Found{guess, len(guess) > 0}
		}
	}
	found.claimEvents(t)
	guessPhases(t, found.Steps)
	if !found.Inferred {
		markPartialEnds(t, found.Steps)
	}
	for _, cut := range t.Worker.CutSteps {
		found.markCut(t, cut)
	}
	return found
}

// claimEvents bounds each step by its events, and sets their Step.
func (f Found) claimEvents(t *timeline.Timeline) {
	for i := range f.Steps {
		s := &f.Steps[i]
		if len(s.Events) > 0 {
			s.Start, s.End = math.MaxInt64, math.MinInt64
		}
		for _, index := range s.Events {
			e := &t.Events[index]
			e.Step, s.Start, s.End = int32(i), min(s.Start, e.Start), max(s.End, e.End)
		}
	}
}

// Whole returns the steps that lack nothing. If there is none such, it returns those that the capture may have cut.
func (f Found) Whole() []*Step {
	var whole, partial []*Step
	for i := range f.Steps {
		s := &f.Steps[i]
		if !s.Partial {
			whole = append(whole, s)
		} else if s.Uncut == nil {
			partial = append(partial, s)
		}
	}
	if len(whole) == 0 {
		return partial
	}
	return whole
}

// Count returns how many steps of each phase some events amount to. A step counts only in part if
// it is smaller than most, as when the capture cut it, or began after some of its launches.
func (f Found) Count(t *timeline.Timeline, keep func(*timeline.Event) bool) map[string]float64 {
	linked := slices.ContainsFunc(t.Events, func(e timeline.Event) bool { return e.Launch != timeline.None })
	counts := map[string]float64{}
	for _, alike := range stats.GroupBy(f.Steps, func(s Step) string { return s.Phase }) {
		usual := stats.Median(stats.Map(alike, func(s Step) int { return len(s.Events) }))
		for _, s := range alike {
			var kept, all int64
			for _, i := range s.Events {
				e := &t.Events[i]
				all += e.Duration()
				if (!linked || e.Launch != timeline.None || e.OnThread) && keep(e) {
					kept += e.Duration()
				}
			}
			counts[s.Phase] += stats.Share(kept, all) * min(stats.Share(len(s.Events), usual), 1)
		}
	}
	return counts
}

// MakeUp returns the time that a step spent in each family. Kernels that overlap each count in full.
func MakeUp(t *timeline.Timeline, s *Step) (nanoseconds [kernelclass.FamilyCount]int64) {
	for _, i := range s.Events {
		nanoseconds[t.NameOf(&t.Events[i]).Family] += t.Events[i].Duration()
	}
	return nanoseconds
}

// Idle returns the time within a step in which none of its work ran.
func Idle(t *timeline.Timeline, s *Step) int64 {
	inTime := s.Events
	if !slices.IsSorted(inTime) {
		inTime = slices.Sorted(slices.Values(inTime))
	}
	var busy stats.Union
	for _, i := range inTime {
		busy.Add(t.Events[i].Start, t.Events[i].End)
	}
	return busy.Last - busy.First - busy.Length
}

// signs is what a step's attention kernels say of its phase.
type signs struct {
	prefill, decode           bool
	inGraph, eager, hasGraphs bool
}

func signsOf(t *timeline.Timeline, s *Step) (found signs) {
	for _, i := range s.Events {
		e := &t.Events[i]
		found.hasGraphs = found.hasGraphs || e.InGraph
		if name := t.NameOf(e); name.Role == kernelclass.RoleAttention {
			found.prefill, found.decode = found.prefill ||
				name.Phase == "prefill", found.decode ||
				name.Phase == "decode"
			found.inGraph, found.eager = found.inGraph || e.InGraph, found.eager || !e.InGraph
		}
	}
	return found
}

// guessPhases rests on the engines putting attention in a graph only for batches that do nothing but decode.
func guessPhases(t *timeline.Timeline, steps []Step) {
	all, decodesInGraphs := make([]signs, len(steps)), false
	for i := range steps {
		if steps[i].Phase == "" {
			all[i] = signsOf(t, &steps[i])
			decodesInGraphs = decodesInGraphs || all[i].inGraph && !all[i].eager
		}
	}
	for i, s := range all {
		guess := Unknown
		switch {
		case s.inGraph && !s.eager:
			guess = "decode"
		case s.prefill && s.decode:
			guess = "mixed"
		case s.decode:
			guess = "decode"
		case s.prefill:
			guess = "prefill"
		case t.Worker.Role == "prefill", t.Worker.Role == "decode":
			guess = t.Worker.Role
		case decodesInGraphs && s.inGraph: // drafts ran outside the graph
			guess = "decode"
		case decodesInGraphs && s.eager && s.hasGraphs: // piecewise graphs
			guess = "mixed"
		case decodesInGraphs && s.eager:
			guess = "prefill"
		}
		steps[i].Phase = cmp.Or(steps[i].Phase, guess)
	}
}

// Span returns one of the steps in the form that other packages share. If a time range cut the step,
// the span has the bounds that the step has in the whole trace.
func (f Found) Span(s *Step) trace.StepSpan {
	span := f.spanAsCaptured(s)
	if s.Uncut != nil {
		span.StartNS = s.Uncut.StartNS
		span.EndNS = s.Uncut.EndNS
		span.Partial = s.Uncut.Partial
	}
	return span
}

// spanAsCaptured is like Span, but its bounds are always those of the events that the timeline holds.
func (f Found) spanAsCaptured(s *Step) trace.StepSpan {
	span := trace.StepSpan{StartNS: s.Start, EndNS: s.End, Requests: s.Requests, Tokens: s.Tokens, Partial: s.Partial}
	if s.Phase != Unknown {
		span.Phase = s.Phase
	}
	if !f.Inferred {
		span.MarkNS = trace.Some(s.MarkStart)
	}
	return span
}
