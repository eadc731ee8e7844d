// Package flamesvg draws a flame graph as one SVG file. The file holds a static picture of the frames that are wide
// enough to see, which needs no script. It also holds the whole tree as data, from which its script zooms and searches.
package flamesvg

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/stacks"
	"github.com/kernelight/kernelight/internal/format"
)

// Tree is a set of stacks, merged where they begin with the same frames. The zero value is an empty tree.
type Tree struct {
	root    frame
	byChild map[childKey]*frame
	// frames has every frame but the root.
	frames []*frame
}

// childKey identifies a frame by its parent and its name.
type childKey struct {
	parent *frame
	name   string
}

// frame is one node of a Tree.
type frame struct {
	name, category string
	// These include the time of the children. baselineNS is 0 unless the graph is differential.
	currentNS, baselineNS int64
	children              []*frame
}

// weight returns how much the frame matters, which is the larger of its two times.
func (f *frame) weight() int64 { return max(f.currentNS, f.baselineNS) }

// addTime adds to both of the frame's times.
func (f *frame) addTime(currentNS, baselineNS int64) {
	f.currentNS += currentNS
	f.baselineNS += baselineNS
}

// Add counts a stack's time in the graph, and its time in the baseline of a differential graph.
func (t *Tree) Add(stack stacks.Stack, currentNS, baselineNS int64) {
	if t.byChild == nil {
		t.byChild = map[childKey]*frame{}
	}
	parent := &t.root
	parent.addTime(currentNS, baselineNS)
	for depth, name := range stack.Frames {
		child := t.byChild[childKey{parent, name}]
		if child == nil {
			child = &frame{name: name, category: categoryAt(stack, depth)}
			t.byChild[childKey{parent, name}] = child
			t.frames = append(t.frames, child)
			parent.children = append(parent.children, child)
		}
		child.addTime(currentNS, baselineNS)
		parent = child
	}
}

// categoryAt returns what the frame at a depth of a stack stands for, which decides its color.
func categoryAt(stack stacks.Stack, depth int) string {
	kernelDepth := len(stack.Frames) - 1
	if stack.Waiting {
		kernelDepth--
	}
	switch {
	case depth > kernelDepth:
		return waitingCategory
	case depth == kernelDepth:
		return stack.Family.String()
	case depth < stacks.ScopeFrames:
		return scopeCategory
	case depth < stacks.ScopeFrames+stack.PythonFrames:
		return pythonCategory
	}
	return operatorCategory
}

// weightThreshold returns a weight that at most maxFrames frames exceed.
func (t *Tree) weightThreshold(maxFrames int) int64 {
	if len(t.frames) <= maxFrames {
		return -1
	}
	slices.SortFunc(t.frames, func(a, b *frame) int { return cmp.Compare(b.weight(), a.weight()) })
	return t.frames[maxFrames].weight()
}

// childrenAbove returns the children whose weight exceeds the threshold, sorted by name.
// If there are others, one more frame stands for them all.
func (f *frame) childrenAbove(threshold int64) (children []*frame) {
	others := &frame{category: otherCategory}
	for _, child := range f.children {
		if child.weight() > threshold {
			children = append(children, child)
		} else {
			others.addTime(child.currentNS, child.baselineNS)
		}
	}
	slices.SortFunc(children, func(a, b *frame) int { return compareWithTrailingNumber(a.name, b.name) })
	if count := len(f.children) - len(children); count > 0 {
		others.name = "(" + format.CountOf(count, "small frame", "small frames") + ")"
		children = append(children, others)
	}
	return children
}

// compareWithTrailingNumber orders names as text, but a number at the end by its value, so "rank 2" precedes "rank 10".
func compareWithTrailingNumber(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(cmp.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)),
		cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}
