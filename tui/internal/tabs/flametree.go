package tabs

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// waitingFrame is the frame that the flame graph adds under a collective, for the time in which it waited.
const waitingFrame = "(waiting for other ranks)"

// flameNode is one frame of the flame graph, with the time of all the stacks that pass through it.
type flameNode struct {
	lanes.Label
	totalNS int64
	depth   int
	parent  *flameNode
	// children is sorted by time, with the most first.
	children []*flameNode
}

// flameTreeOptions says which frames a flame tree keeps.
type flameTreeOptions struct {
	// splitRanks keeps each rank's stacks apart, instead of adding them up.
	splitRanks bool
	showPython bool
}

// buildFlameTree merges a flame graph's stacks into a tree, and returns its root.
func buildFlameTree(graph *flame.Graph, options flameTreeOptions, labels *lanes.LabelCache) *flameNode {
	type edge struct {
		parent *flameNode
		frame  string
	}
	root := &flameNode{Label: lanes.Label{Short: "all " + graph.Measure(), Class: lanes.Step}}
	children := map[edge]*flameNode{}
	for frames, nanoseconds := range graph.Stacks() {
		kernelIndex := len(frames) - 1
		if frames[kernelIndex] == waitingFrame {
			kernelIndex--
		}
		root.totalNS += nanoseconds
		node := root
		for i, frame := range frames {
			isHiddenRank := i == 0 && !options.splitRanks
			isHiddenPython := !options.showPython && i < kernelIndex && isPythonFrame(frame)
			if isHiddenRank || isHiddenPython {
				continue
			}
			child := children[edge{node, frame}]
			if child == nil {
				child = &flameNode{
					Label:  frameLabel(frame, i, kernelIndex, labels),
					depth:  node.depth + 1,
					parent: node,
				}
				children[edge{node, frame}] = child
				node.children = append(node.children, child)
			}
			child.totalNS += nanoseconds
			node = child
		}
	}
	root.walk(func(n *flameNode) bool {
		slices.SortStableFunc(n.children, func(a, b *flameNode) int { return cmp.Compare(b.totalNS, a.totalNS) })
		return true
	})
	return root
}

// isPythonFrame reports whether a frame is a Python function or a PyTorch module.
func isPythonFrame(frame string) bool {
	return lanes.ShortenPythonFrame(frame) != frame || strings.HasPrefix(frame, "nn.Module: ")
}

// frameLabel returns the label of the frame at an index of a stack whose kernel is at kernelIndex.
func frameLabel(frame string, index, kernelIndex int, labels *lanes.LabelCache) lanes.Label {
	const rankAndPhaseFrames = 2
	label := lanes.Label{Name: frame, Short: lanes.ShortenPythonFrame(frame), Class: lanes.Operator}
	switch {
	case index > kernelIndex:
		label.Class = lanes.Wait
	case index == kernelIndex:
		label.Class = labels.Label(guessDeviceKind(frame), frame).Class
	case index < rankAndPhaseFrames:
		label.Class = lanes.Step
	case isPythonFrame(frame):
		label.Class = lanes.Python
	}
	return label
}

// guessDeviceKind returns the kind of device work from its name, because a stack does not record the kind.
func guessDeviceKind(name string) trace.Kind {
	lower := strings.ToLower(name)
	switch {
	case strings.HasPrefix(lower, "memcpy") || strings.HasPrefix(lower, "memset"):
		return trace.Memcpy
	case kernelclass.NewClassifier().IsCollective(name):
		return trace.Collective
	}
	return trace.Kernel
}

// walk visits a node, and then its descendants if visit returns true.
func (n *flameNode) walk(visit func(*flameNode) bool) {
	if visit(n) {
		for _, child := range n.children {
			child.walk(visit)
		}
	}
}

// findSamePath returns the node under the root n that has the same path as a node of an older tree, or as much of
// that path as still exists. It returns n for nil.
func (n *flameNode) findSamePath(old *flameNode) *flameNode {
	if old == nil || old.parent == nil {
		return n
	}
	parent := n.findSamePath(old.parent)
	for _, child := range parent.children {
		if child.Name == old.Name {
			return child
		}
	}
	return parent
}

// flameBox is where a node is drawn. y counts levels under the node that is zoomed to.
type flameBox struct {
	node        *flameNode
	x, y, width int
}

// layOut returns the boxes of a node and its descendants, when the node takes the given width.
// Nodes that are narrower than a column get no box.
func (n *flameNode) layOut(width int) (boxes []flameBox) {
	columnsPerNS := float64(width) / float64(max(n.totalNS, 1))
	columnAt := func(nanoseconds int64) int { return int(float64(nanoseconds)*columnsPerNS + 0.5) }
	var place func(node *flameNode, offsetNS int64)
	place = func(node *flameNode, offsetNS int64) {
		left := columnAt(offsetNS)
		right := columnAt(offsetNS + node.totalNS)
		if right == left {
			return
		}
		boxes = append(boxes, flameBox{node: node, x: left, y: node.depth - n.depth, width: right - left})
		for _, child := range node.children {
			place(child, offsetNS)
			offsetNS += child.totalNS
		}
	}
	place(n, 0)
	return boxes
}
