package tui

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// flameTab draws device time by stack, callers above what they call.
type flameTab struct {
	*browser
	of         subject
	apart      bool // ranks are not added up
	withPython bool
	flame      *analyze.Flame
	zoomed, at *flameNode
	top        int // the first depth on the screen
	filter     string
	matchedNS  int64
}

type flameNode struct {
	lanes.Label
	ns       int64
	depth    int
	parent   *flameNode
	children []*flameNode // most time first
}

type flameBox struct {
	node        *flameNode
	x, y, width int
}

const waitingFrame = "(waiting for other ranks)"

func (f *flameTab) name() string { return "Flame" }

func (f *flameTab) plan() {
	of := f.subject()
	if of == f.of || f.live.following && f.jobs.has("flame") {
		return
	}
	f.of = of
	if !f.live.following {
		f.flame = nil
	}
	f.start("flame", func(ctx context.Context) (func(), error) {
		part, err := of.of.excerpt(ctx, of.period)
		if err != nil {
			return nil, err
		}
		flame, err := analyze.BuildFlame(ctx, part, analyze.FlameOptions{})
		if err != nil {
			return nil, err
		}
		return func() { f.flame = flame; f.grow() }, nil
	})
}

func isPython(frame string) bool {
	return lanes.FunctionFirst(frame) != frame || strings.HasPrefix(frame, "nn.Module: ")
}

// grow builds the tree anew, and keeps the user's place in it as far as that still exists.
func (f *flameTab) grow() {
	type edge struct {
		parent *flameNode
		name   string
	}
	root, nodes := &flameNode{
		Label: lanes.Label{Short: "all " + f.flame.Measure(), Class: lanes.Step},
	}, map[edge]*flameNode{}
	for frames, nanoseconds := range f.flame.Stacks() {
		node, kernel := root, len(frames)-1
		root.ns += nanoseconds
		if frames[kernel] == waitingFrame {
			kernel--
		}
		for i, frame := range frames {
			if i == 0 && !f.apart || !f.withPython && i < kernel && isPython(frame) {
				continue
			}
			child := nodes[edge{node, frame}]
			if child == nil {
				child = &flameNode{Label: f.labelOf(frame, i, kernel), depth: node.depth + 1, parent: node}
				nodes[edge{node, frame}], node.children = child, append(node.children, child)
			}
			node, child.ns = child, child.ns+nanoseconds
		}
	}
	root.walk(func(n *flameNode) bool {
		slices.SortStableFunc(n.children, func(a, b *flameNode) int { return cmp.Compare(b.ns, a.ns) })
		return true
	})
	var same func(old *flameNode) *flameNode
	same = func(old *flameNode) *flameNode {
		if old == nil || old.parent == nil {
			return root
		}
		parent := same(old.parent)
		return cmp.Or(nodes[edge{parent, old.Name}], parent)
	}
	f.zoomed, f.at = same(f.zoomed), same(f.at)
	f.setFilter(f.filter)
}

func (f *flameTab) labelOf(frame string, depth, kernel int) lanes.Label {
	label := lanes.Label{Name: frame, Short: lanes.FunctionFirst(frame), Class: lanes.Operator}
	switch {
	case depth > kernel:
		label.Class = lanes.Wait
	case depth == kernel:
		kind := trace.Kernel
		if lower := strings.ToLower(frame); strings.HasPrefix(lower, "memcpy") || strings.HasPrefix(lower, "memset") {
			kind = trace.Memcpy
		} else if kernelclass.NewClassifier().IsCollective(frame) {
			kind = trace.Collective
		}
		label.Class = f.namer.Label(kind, frame).Class
	case depth < 2:
		label.Class = lanes.Step
	case isPython(frame):
		label.Class = lanes.Python
	}
	return label
}

// walk visits a node, and its children if visit says so.
func (n *flameNode) walk(visit func(*flameNode) bool) {
	if visit(n) {
		for _, child := range n.children {
			child.walk(visit)
		}
	}
}

func (n *flameNode) root() *flameNode {
	for n.parent != nil {
		n = n.parent
	}
	return n
}

func (f *flameTab) setFilter(text string) {
	f.filter, f.matchedNS = strings.ToLower(text), 0
	f.zoomed.walk(func(n *flameNode) bool {
		matches := mentions(n.Label, f.filter)
		if matches {
			f.matchedNS += n.ns
		}
		return !matches
	})
}

// layOut places the frames under the zoomed one. Those narrower than a column get no place.
func (f *flameTab) layOut() (boxes []flameBox) {
	scale := float64(f.width) / float64(max(f.zoomed.ns, 1))
	var place func(n *flameNode, before int64)
	place = func(n *flameNode, before int64) {
		first, end := int(float64(before)*scale+0.5), int(float64(before+n.ns)*scale+0.5)
		if end == first {
			return
		}
		boxes = append(boxes, flameBox{n, first, n.depth - f.zoomed.depth, end - first})
		for _, child := range n.children {
			place(child, before)
			before += child.ns
		}
	}
	place(f.zoomed, 0)
	return boxes
}

const flamePanel = 5

func (f *flameTab) draw(area canvas.Area) {
	switch {
	case !f.run.hasWork():
		drawMessage(area, noDevice)
		return
	case f.flame == nil:
		drawMessage(area, "Following each kernel to its launch…")
		return
	case f.flame.Empty():
		drawMessage(area, "No device did anything in "+cmp.Or(f.scopeNote(f.of.period), "this trace")+".")
		return
	}
	var zoom, matched string
	if f.zoomed.parent != nil {
		zoom = "zoomed to " + percent(share(f.zoomed.ns, f.zoomed.root().ns))
	}
	if f.filter != "" {
		matched = fmt.Sprintf("%q is %s", f.filter, percent(share(f.matchedNS, f.zoomed.ns)))
	}
	drawRule(area.Line(0), joined(f.flame.Measure()+" by stack", zoom, matched, f.scopeNote(f.of.period)), muted)
	graph, depth := area.Part(0, 1, area.Width, area.Height-1-flamePanel), f.at.depth-f.zoomed.depth
	f.top = max(min(max(f.top, depth-graph.Height+2), depth-1), 0)
	for _, box := range f.layOut() {
		n, style := box.node, barStyle(lookAt(box.node.Class, box.node.depth).color)
		switch {
		case n == f.at:
			style = canvas.Style{Bold: true, Reverse: true}
		case !mentions(n.Label, f.filter):
			style = canvas.Style{Ink: canvas.Muted, Paper: canvas.Faint}
		case n.Class == lanes.Wait:
			style = barStyle(canvas.Red)
		}
		bar := graph.Part(box.x, box.y-f.top, box.width, 1)
		drawBar(bar, n.Short, 0, style)
		if n == f.at {
			bar.Put(0, '▶', style)
		}
		if box.y-f.top >= graph.Height {
			area.Line(0).WriteRight(" ↓ deeper ", accent)
		}
	}
	panel := area.Below(area.Height - flamePanel)
	drawRule(panel.Line(0), f.at.Short, bold)
	drawFacts(panel.Below(1), fitFacts(f.facts(), panel.Width, panel.Height-1))
}

func (f *flameTab) facts() (facts factList) {
	n := f.at
	facts.add("time", fmt.Sprintf("%s, %s of %s", duration(n.ns), percent(share(n.ns, n.root().ns)), n.root().Short))
	var callers, callees []string
	for p := n.parent; p != nil && p.parent != nil; p = p.parent {
		callers = append(callers, p.Short)
	}
	for _, child := range n.children[:min(len(n.children), 20)] {
		callees = append(callees, child.Short+" "+percent(share(child.ns, n.ns)))
	}
	facts.add("under", strings.Join(callers, " ‹ "))
	facts.add("holds", strings.Join(callees, ", "))
	if n.Name != n.Short {
		facts.add("name", n.Name)
	}
	return facts
}

func (f *flameTab) press(key string) bool {
	if f.flame == nil {
		return false
	}
	switch key {
	case "up", "k":
		f.moveTo(cmp.Or(f.at.parent, f.at))
	case "down", "j":
		if len(f.at.children) > 0 {
			f.at = f.at.children[0]
		}
	case "left", "h", "a":
		f.sidestep(-1)
	case "right", "l", "d":
		f.sidestep(1)
	case "enter", "w", "+":
		f.zoomTo(f.at)
	case "backspace", "s", "-":
		f.zoomTo(cmp.Or(f.zoomed.parent, f.zoomed))
	case "0", "home":
		f.zoomTo(f.zoomed.root())
	case "esc":
		undone := f.filter != "" || f.zoomed.parent != nil
		f.filter = ""
		f.zoomTo(f.zoomed.root())
		return undone
	case "r":
		f.apart = !f.apart
		f.grow()
	case "y":
		f.withPython = !f.withPython
		f.grow()
	case "/":
		f.prompt = &prompt{question: "/", note: "a frame's name", change: f.setFilter}
	case "i":
		f.pager = &pager{title: f.at.Short, facts: f.facts()}
	case "f":
		short := f.at.Short
		f.timeline.find(
			short,
			f.of.period,
			func(kind trace.Kind, name string) bool { return f.namer.Label(kind, name).Short == short },
		)
	default:
		return false
	}
	return true
}

func (f *flameTab) zoomTo(n *flameNode) {
	f.zoomed = n
	f.setFilter(f.filter)
}

func (f *flameTab) moveTo(n *flameNode) {
	f.at = n
	if n.depth < f.zoomed.depth {
		f.zoomTo(n)
	}
}

// sidestep goes to the neighbour at the same depth, even one too narrow to draw.
func (f *flameTab) sidestep(by int) {
	var level []*flameNode
	f.zoomed.walk(func(n *flameNode) bool {
		if n.depth == f.at.depth {
			level = append(level, n)
		}
		return n.depth < f.at.depth
	})
	if at := slices.Index(level, f.at) + by; at >= 0 && at < len(level) {
		f.at = level[at]
	}
}

func (f *flameTab) point(p pointer) {
	if f.flame == nil {
		return
	}
	if p.gesture == wheelDown {
		f.press("backspace")
	}
	for _, box := range f.layOut() {
		if box.y-f.top == p.y-1 && p.x >= box.x && p.x < box.x+box.width &&
			(p.gesture == pressed || p.gesture == wheelUp) {
			if box.node == f.at || p.gesture == wheelUp {
				f.zoomTo(box.node)
			}
			f.at = box.node
		}
	}
}

func (f *flameTab) hints() []hint {
	ranks, python := "ranks apart", "show Python"
	if f.apart {
		ranks = "ranks together"
	}
	if f.withPython {
		python = "hide Python"
	}
	return []hint{
		{"←↑↓→", "move"},
		{"enter", "zoom"},
		{"s", "out"},
		{"y", python},
		{"r", ranks},
		{"/", "search"},
		{"f", "find"},
		{"e", "export"},
	}
}
