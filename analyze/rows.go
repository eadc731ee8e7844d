package analyze

import (
	"iter"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/kernels"
	"github.com/kernelight/kernelight/trace"
)

// KernelRow is the calls of one kernel with one shape. docs/kernels.md defines its figures.
type KernelRow struct {
	Name, ShortName, Family string
	Count, TotalNS          int64
	P50NS, P99NS            trace.Optional
	Bound                   string // "" if unknown
	PeakShare               *float64

	row *kernels.Row
}

// Rows returns the report's rows, most time first.
func (r *KernelReport) Rows() (rows []KernelRow) {
	for _, k := range r.report.Kernels {
		row := KernelRow{
			Name:      k.Name,
			ShortName: k.ShortName,
			Family:    k.Family,
			Count:     k.Count,
			TotalNS:   k.TotalNS,
			row:       k,
		}
		if k.P50NS != nil {
			row.P50NS, row.P99NS = trace.Some(*k.P50NS), trace.Some(*k.P99NS)
		}
		if k.Bound != nil {
			row.Bound = *k.Bound
		}
		if k.Estimate != nil {
			row.PeakShare = k.Estimate.PeakShare
		}
		rows = append(rows, row)
	}
	return rows
}

// Facts describes in full a row that came from Rows.
func (r KernelRow) Facts() (facts []Fact) {
	add := func(label, text string) { facts = append(facts, Fact{label, text}) }
	r.row.DescribeTimes(add)
	r.row.DescribeWork(add)
	return facts
}

// Stacks yields each stack, outermost frame first, with its nanoseconds. The caller must not change the frames.
func (f *Flame) Stacks() iter.Seq2[[]string, int64] {
	return func(yield func([]string, int64) bool) {
		var sum int64
		for i, stack := range f.stacks {
			sum += stack.Nanoseconds
			if i+1 < len(f.stacks) && slices.Equal(stack.Frames, f.stacks[i+1].Frames) {
				continue
			}
			if !yield(stack.Frames, sum) {
				return
			}
			sum = 0
		}
	}
}
