package compare

import (
	"maps"
	"slices"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
)

// kernelPair is the kernels that do the same work in each trace. Either list may be empty.
type kernelPair struct{ before, after []string }

// pairKernels pairs the kernels of two traces. It pairs them by name. It pairs the rest by their position among the
// kernels of their family, and then by their position alone.
func pairKernels(before, after weightedSteps) (pairs []kernelPair) {
	p := kernelPairer{
		before: before, after: after,
		kernelsBefore: before.kernels(), kernelsAfter: after.kernels(),
		joinedTo: map[string]string{}, isPaired: map[string]bool{},
	}
	p.pairByPosition(true)
	// Without any kernel in common, a position alone means nothing.
	if slices.ContainsFunc(slices.Collect(maps.Keys(p.kernelsBefore)), p.kernelsAfter.has) {
		p.pairByPosition(false)
	}
	all := maps.Clone(p.kernelsBefore)
	maps.Copy(all, p.kernelsAfter)
	for _, names := range stats.GroupBy(slices.Sorted(maps.Keys(all)), p.representative) {
		pairs = append(pairs, kernelPair{p.kernelsBefore.keepMembers(names), p.kernelsAfter.keepMembers(names)})
	}
	return pairs
}

// kernelPairer finds the kernels that replaced each other from one trace to the next.
type kernelPairer struct {
	before, after               weightedSteps
	kernelsBefore, kernelsAfter kernelSet
	// joinedTo is a union-find forest, in which each tree is the kernels that do the same work.
	joinedTo map[string]string
	isPaired map[string]bool
}

// representative returns the name that stands for all the kernels that have been joined with the given one.
func (p *kernelPairer) representative(name string) string {
	if parent, joined := p.joinedTo[name]; joined {
		return p.representative(parent)
	}
	return name
}

// pairByPosition joins each unpaired kernel that only one trace has with the kernel that most often has the same
// position in the other trace. With withinFamily, positions are counted among the kernels of one family.
func (p *kernelPairer) pairByPosition(withinFamily bool) {
	counterparts := map[string][]string{}
	for i := range p.before.classes {
		oldOrder, newOrder := p.before.classes[i].kernelOrder, p.after.classes[i].kernelOrder
		oldKernels := p.unpairedByPosition(oldOrder, p.kernelsBefore, p.kernelsAfter, withinFamily)
		newKernels := p.unpairedByPosition(newOrder, p.kernelsAfter, p.kernelsBefore, withinFamily)
		for position, oldNames := range oldKernels {
			newNames := newKernels[position]
			for n := range min(len(oldNames), len(newNames)) {
				counterparts[oldNames[n]] = append(counterparts[oldNames[n]], newNames[n])
				counterparts[newNames[n]] = append(counterparts[newNames[n]], oldNames[n])
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counterparts)) {
		own := p.representative(name)
		other := p.representative(stats.Mode(counterparts[name]))
		if own != other {
			p.joinedTo[own] = other
		}
		p.isPaired[name] = true
	}
}

// kernelPosition is a position in a step that means the same in both traces: the n-th kernel, perhaps of one family,
// between two kernels that both traces have. An empty name stands for the beginning or the end of the step.
type kernelPosition struct {
	previous, next string
	family         kernelclass.Family
	n              int
}

// unpairedByPosition lists, for each position in a step, the unpaired kernels there that the other trace lacks.
// A position recurs in each layer, so it can have several.
func (p *kernelPairer) unpairedByPosition(
	order []string, own, other kernelSet, withinFamily bool,
) map[kernelPosition][]string {
	byPosition := map[kernelPosition][]string{}
	addRun := func(previous string, run []string, next string) {
		var countByFamily [kernelclass.FamilyCount]int
		for _, name := range run {
			if p.isPaired[name] {
				continue
			}
			position := kernelPosition{previous: previous, next: next}
			if withinFamily {
				position.family = own[name]
			}
			position.n = countByFamily[position.family]
			countByFamily[position.family]++
			byPosition[position] = append(byPosition[position], name)
		}
	}
	previous := ""
	runStart := 0
	for i, name := range order {
		if other.has(name) {
			addRun(previous, order[runStart:i], name)
			previous = name
			runStart = i + 1
		}
	}
	addRun(previous, order[runStart:], "")
	return byPosition
}
