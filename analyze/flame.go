package analyze

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/pieces"
	"github.com/kernelight/kernelight/analyze/internal/stacks"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// Flame is a trace's device time by stack: worker, step phase, Python frames,
// operators, kernel. Its weights add up to Report.DeviceNS. For a trace with
// no device work, it is the self time of the host operators.
type Flame struct {
	stacks   []weightedStack    // sorted by their frames, and each distinct in those or its labels
	steps    map[string]float64 // of all workers, by phase
	hostOnly bool
}

type weightedStack struct {
	stacks.Stack
	rank trace.Optional
}

// FlameOptions adjusts BuildFlame.
type FlameOptions struct {
	// FullNames keeps kernels' template arguments and parameters.
	FullNames bool
	// Layers parts each graph replay by the model's layers.
	Layers bool
	// Only chooses the work to count. The rest still shows where steps begin, and who waited.
	Only Selection
}

// BuildFlame attributes all device work in a trace.
func BuildFlame(ctx context.Context, reader *trace.Reader, options FlameOptions) (*Flame, error) {
	parts, err := pieces.Map(ctx, reader, options.flameOf)
	if err != nil {
		return nil, err
	}
	f := parts[0]
	f.hostOnly = IsHostOnly(reader)
	for _, part := range parts[1:] {
		f.stacks = append(f.stacks, part.stacks...)
		f.countSteps(part.steps)
	}
	if len(parts) > 1 {
		f.stacks = mergeEqual(f.stacks)
	}
	return f, nil
}

func (f *Flame) countSteps(byPhase map[string]float64) {
	for phase, count := range byPhase {
		f.steps[phase] += count
	}
}

func (options FlameOptions) flameOf(ctx context.Context, p pieces.Piece) (*Flame, error) {
	f, only := &Flame{steps: map[string]float64{}}, options.Only
	var mu sync.Mutex
	tallies := map[int32]*stacks.Tally{}
	workers, groups, err := p.Visit(ctx, func(w *analyzer.Worker, t *timeline.Timeline, found steps.Found) error {
		if !only.hasWorker(w.ID) {
			return nil
		}
		owned := p.Owned(w.ID)
		keep := func(e *timeline.Event) bool { return owned.Has(e.Start) && only.hasEvent(e, found) }
		tally, err := stacks.Of(ctx, p.Reader, t, found, options.Layers, keep)
		counts := found.Count(t, keep)
		mu.Lock()
		defer mu.Unlock()
		tallies[w.ID] = tally
		f.countSteps(counts)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, g := range groups {
		g.EachWait(func(worker, exchange int32, wait int64) {
			if tally := tallies[worker]; tally != nil {
				tally.SetWaiting(exchange, wait)
			}
		})
	}
	for _, w := range workers {
		if tally := tallies[w.ID]; tally != nil {
			tally.Each(w.Label, options.FullNames, func(stack stacks.Stack) {
				f.stacks = append(f.stacks, weightedStack{stack, w.Rank})
			})
		}
	}
	f.stacks = mergeEqual(f.stacks)
	return f, nil
}

func mergeEqual(all []weightedStack) []weightedStack {
	order := func(a, b weightedStack) int {
		if order := slices.Compare(a.Frames, b.Frames); order != 0 {
			return order
		}
		return cmp.Or(
			cmp.Compare(a.Stream.Or(math.MinInt64), b.Stream.Or(math.MinInt64)),
			cmp.Compare(a.Phase, b.Phase),
		)
	}
	slices.SortFunc(all, order)
	merged := all[:0]
	for _, stack := range all {
		if last := len(merged) - 1; last >= 0 && order(merged[last], stack) == 0 {
			merged[last].Nanoseconds += stack.Nanoseconds
		} else {
			merged = append(merged, stack)
		}
	}
	return slices.Clone(merged) // which frees the rest
}

// frameText is how every export spells a frame.
func frameText(frame string) string { return cmp.Or(format.Printable(frame), "(unnamed)") }

// Empty reports whether the trace had no device time.
func (f *Flame) Empty() bool { return len(f.stacks) == 0 }

// Measure names what the weights are.
func (f *Flame) Measure() string {
	if f.hostOnly {
		return "operator time"
	}
	return "device time"
}
