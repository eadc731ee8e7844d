package analyze

import (
	"cmp"
	"context"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/origin"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/kernelname"
)

// Flame is a trace's device time by stack: worker, step phase, Python frames,
// operators, kernel. Its weights add up to Report.DeviceNS.
type Flame struct {
	stacks []weightedStack // sorted, and each distinct
}

type weightedStack struct {
	frames      []string // outermost first
	nanoseconds int64
}

// FlameOptions adjusts BuildFlame.
type FlameOptions struct {
	// FullNames keeps kernels' template arguments and parameters.
	FullNames bool
}

// BuildFlame attributes all device work in a trace.
func BuildFlame(ctx context.Context, reader *trace.Reader, options FlameOptions) (*Flame, error) {
	if err := reader.Verify(ctx); err != nil {
		return nil, err
	}
	workers := reader.Workers()
	labels := workerLabels(workers)
	perProcess, err := inParallel(ctx, processes(workers), func(ctx context.Context, ids []int32) ([]weightedStack, error) {
		tree := origin.NewTree()
		totals, err := origin.DeviceTime(ctx, reader, ids, tree)
		return spellOut(totals, tree, labels, options), err
	})
	if err != nil {
		return nil, err
	}
	return &Flame{mergeEqual(slices.Concat(perProcess...))}, nil
}

// processes groups the workers that share host events.
func processes(workers []trace.Worker) (groups [][]int32) {
	groupOf := map[int64]int{}
	for _, w := range workers {
		process := w.SharesProcessWith.Or(int64(w.ID))
		if _, seen := groupOf[process]; !seen {
			groupOf[process], groups = len(groups), append(groups, nil)
		}
		groups[groupOf[process]] = append(groups[groupOf[process]], w.ID)
	}
	return groups
}

func spellOut(totals map[origin.Work]int64, tree *origin.Tree, labels map[int32]string, options FlameOptions) (stacks []weightedStack) {
	leaves := map[origin.Name]string{}
	for work, nanoseconds := range totals {
		if nanoseconds == 0 {
			continue
		}
		leaf, ok := leaves[work.Name]
		if !ok {
			if leaf = tree.Text(work.Name); !options.FullNames {
				leaf = kernelname.Short(leaf)
			}
			leaves[work.Name] = leaf
		}
		frames := []string{labels[work.Worker], phaseFrame(work.Origin, tree)}
		frames = tree.AppendFrames(tree.AppendFrames(frames, work.Python), work.Operators)
		stacks = append(stacks, weightedStack{append(frames, leaf), nanoseconds})
	}
	return stacks
}

func phaseFrame(o origin.Origin, tree *origin.Tree) string {
	switch {
	case !o.Known:
		return "(no launch recorded)"
	case !o.InStep:
		return "(no step)"
	}
	return cmp.Or(tree.Text(o.Phase), "step")
}

func mergeEqual(stacks []weightedStack) (merged []weightedStack) {
	slices.SortFunc(stacks, func(a, b weightedStack) int { return slices.Compare(a.frames, b.frames) })
	for _, stack := range stacks {
		if last := len(merged) - 1; last >= 0 && slices.Equal(merged[last].frames, stack.frames) {
			merged[last].nanoseconds += stack.nanoseconds
		} else {
			merged = append(merged, stack)
		}
	}
	return merged
}

// frameText is how every export spells a frame.
func frameText(frame string) string { return cmp.Or(Printable(frame), "(unnamed)") }

// Empty reports whether the trace had no device time.
func (f *Flame) Empty() bool { return len(f.stacks) == 0 }
