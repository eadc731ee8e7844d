// Package stacks sums a worker's device time by the stack that a flame graph shows.
package stacks

import (
	"context"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/origin"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

var inferredPhases = []string{steps.Unknown, "prefill", "decode", "mixed"}

// stack has no padding, which makes it quick to hash.
type stack struct {
	origin, name, layer int32
	stream, phase       uint16 // in the Tally's
	inferred, inGraph   int16
}

type total struct {
	stack
	nanoseconds, waiting int64
}

// Tally is one worker's stacks.
type Tally struct {
	tree       *origin.Tree
	origins    []origin.Origin
	names      []timeline.Name
	streams    []trace.Optional
	phases     []string
	totals     []total
	ofExchange []int32 // in totals, or timeline.None
	hostOnly   bool
}

// Stack is the time under one sequence of frames, on one stream and in one phase.
type Stack struct {
	Frames []string // outermost first: the worker, the phase, and then Python's
	Python int      // how many are Python's
	Family kernelclass.Family
	// Waiting is set if the last frame follows a collective's.
	Waiting     bool
	Stream      trace.Optional
	Phase       string // of its step, or steps.Unknown
	Nanoseconds int64
}

// Of sums the events of a timeline that keep chooses, or all if it is nil.
func Of(
	ctx context.Context,
	reader *trace.Reader,
	t *timeline.Timeline,
	found steps.Found,
	withLayers bool,
	keep func(*timeline.Event) bool,
) (*Tally, error) {
	tree := origin.NewTree()
	origins, err := origin.Of(ctx, reader, t, tree)
	if err != nil {
		return nil, err
	}
	tally := &Tally{
		tree:       tree,
		origins:    origins.Distinct,
		names:      t.Names,
		streams:    t.Streams,
		phases:     []string{steps.Unknown},
		ofExchange: make([]int32, len(t.Exchanges)),
	}
	tally.hostOnly = t.HostOnly
	var layers []int32
	if withLayers {
		layers = layersOf(t, found)
	}
	ofStep := make([]stack, len(found.Steps))
	for i, step := range found.Steps {
		ofStep[i].phase = tally.phase(step.Phase)
		if found.Inferred {
			ofStep[i].inferred = int16(max(slices.Index(inferredPhases, step.Phase), 0))
		}
	}
	indexes := map[stack]int32{}
	for i := range t.Events {
		e := &t.Events[i]
		if keep != nil && !keep(e) {
			if e.Exchange != timeline.None {
				tally.ofExchange[e.Exchange] = timeline.None
			}
			continue
		}
		s := stack{origin: origins.OfEvent[i], name: e.Name, stream: e.Stream}
		if e.Step != timeline.None {
			s.phase, s.inferred = ofStep[e.Step].phase, ofStep[e.Step].inferred
		}
		if e.InGraph {
			s.inGraph = 1
			if withLayers {
				s.layer = layers[i]
			}
		}
		index, seen := indexes[s]
		if !seen {
			index, tally.totals = int32(len(tally.totals)), append(tally.totals, total{stack: s})
			indexes[s] = index
		}
		tally.totals[index].nanoseconds += e.Duration()
		if e.Exchange != timeline.None {
			tally.ofExchange[e.Exchange] = index
		}
	}
	return tally, nil
}

func (t *Tally) phase(name string) uint16 {
	const most = 1000
	at := slices.Index(t.phases, name)
	if at < 0 && len(t.phases) < most {
		at, t.phases = len(t.phases), append(t.phases, name)
	}
	return uint16(max(at, 0))
}

// SetWaiting says how much of a collective was waiting.
func (t *Tally) SetWaiting(exchange int32, nanoseconds int64) {
	if at := t.ofExchange[exchange]; at != timeline.None {
		t.totals[at].waiting += nanoseconds
	}
}

// Each calls visit with each stack that has any time. Some may be equal.
func (t *Tally) Each(worker string, fullNames bool, visit func(Stack)) {
	for _, sum := range t.totals {
		from, name := t.origins[sum.origin], &t.names[sum.name]
		frames := t.tree.AppendFrames([]string{worker, t.phaseFrame(from, sum.inferred)}, from.Python)
		s := Stack{
			Python: len(frames) - 2,
			Family: name.Family,
			Stream: t.streams[sum.stream],
			Phase:  t.phases[sum.phase],
		}
		frames = t.tree.AppendFrames(frames, from.Operators)
		if t.hostOnly && len(frames) > 2+s.Python &&
			frames[len(frames)-1] == name.Text { // An operator's self time needs no frame of its own.
			frames = frames[:len(frames)-1]
		}
		if sum.inGraph != 0 {
			frames = append(frames, "(graph replay)")
			if sum.layer != 0 {
				frames = append(frames, layerFrame(sum.layer))
			}
			frames = append(frames, "["+name.Family.String()+"]")
		}
		frames = slices.Clip(append(frames, name.Short))
		if fullNames {
			frames[len(frames)-1] = name.Text
		}
		if sum.nanoseconds > sum.waiting {
			s.Frames, s.Nanoseconds = frames, sum.nanoseconds-sum.waiting
			visit(s)
		}
		if sum.waiting > 0 {
			s.Frames, s.Nanoseconds, s.Waiting = slices.Concat(
				frames,
				[]string{"(waiting for other ranks)"},
			), sum.waiting, true
			visit(s)
		}
	}
}

func (t *Tally) phaseFrame(from origin.Origin, inferred int16) string {
	switch {
	case from.InStep && from.Phase != 0:
		return t.tree.Text(from.Phase)
	case inferred != 0:
		return inferredPhases[inferred] + " (inferred)"
	case from.InStep:
		return "step"
	case !from.Known:
		return "(no launch recorded)"
	}
	return "(no step)"
}
