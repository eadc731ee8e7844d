package tabs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/jobs"
	"github.com/kernelight/kernelight/tui/internal/lanes"
	"github.com/kernelight/kernelight/tui/internal/model"
	"github.com/kernelight/kernelight/tui/internal/ui"
)

const flameJob jobs.Kind = "flame"

const (
	flamePanelLines = 5
	// maxListedCallees is more than the panel has room for.
	maxListedCallees = 20
)

// flameTab draws device time by stack as a flame graph, with callers above what they call.
type flameTab struct {
	host      Host
	navigator Navigator
	scope     model.Scope
	options   flameTreeOptions
	// graph is nil until it has been computed. The nodes are valid only while it is not.
	graph *flame.Graph
	// zoomed is the node that takes the whole width, and cursor is the selected one.
	root, zoomed, cursor *flameNode
	// topLevel is the first level under zoomed that is on the screen.
	topLevel int
	// search is in lower case. matchedNS is the time under zoomed of the frames that contain it.
	search    string
	matchedNS int64
}

// NewFlame returns the tab that shows the flame graph.
func NewFlame(host Host, navigator Navigator) Tab { return &flameTab{host: host, navigator: navigator} }

func (t *flameTab) Title() string { return "Flame" }

// Prepare starts computing the flame graph if the scope has changed. A live view keeps the old graph until then.
func (t *flameTab) Prepare() {
	state := t.host.State()
	scope := state.Scope()
	if scope == t.scope || state.IsFollowing && t.host.Jobs().Has(flameJob) {
		return
	}
	t.scope = scope
	if !state.IsFollowing {
		t.graph = nil
	}
	t.host.Jobs().Start(flameJob, func(ctx context.Context) (func(), error) {
		reader, err := scope.Data.Excerpt(ctx, scope.Period)
		if err != nil {
			return nil, err
		}
		graph, err := flame.Build(ctx, reader, flame.Options{})
		if err != nil {
			return nil, err
		}
		return func() {
			t.graph = graph
			t.rebuildTree()
		}, nil
	})
}

// rebuildTree builds the tree again, and keeps the zoom and the cursor where they were as far as those frames exist.
func (t *flameTab) rebuildTree() {
	t.root = buildFlameTree(t.graph, t.options, t.host.State().Labels)
	t.cursor = t.root.findSamePath(t.cursor)
	t.zoomTo(t.root.findSamePath(t.zoomed))
}

// zoomTo gives a node the whole width.
func (t *flameTab) zoomTo(node *flameNode) {
	t.zoomed = node
	t.setSearch(t.search)
}

// setSearch dims the frames that do not contain the text, and sums the time of those that do.
func (t *flameTab) setSearch(text string) {
	t.search = strings.ToLower(text)
	t.matchedNS = 0
	t.zoomed.walk(func(n *flameNode) bool {
		matches := n.Contains(t.search)
		if matches {
			t.matchedNS += n.totalNS
		}
		return !matches // The time of a match's descendants is counted already.
	})
}

// Draw draws the graph and the panel, or a message that says why there is no graph.
func (t *flameTab) Draw(area canvas.Area) {
	state := t.host.State()
	scope := state.DescribeScope(t.scope.Period)
	switch {
	case !state.Data.HasWork():
		ui.DrawMessage(area, ui.NoDeviceEvents)
		return
	case t.graph == nil:
		ui.DrawMessage(area, "Following each kernel to its launch…")
		return
	case t.graph.Empty():
		ui.DrawMessage(area, "No device did anything in "+cmp.Or(scope, "this trace")+".")
		return
	}
	var zoom, matched string
	if t.zoomed != t.root {
		zoom = "zoomed to " + ui.PercentOf(t.zoomed.totalNS, t.root.totalNS)
	}
	if t.search != "" {
		matched = fmt.Sprintf("%q is %s", t.search, ui.PercentOf(t.matchedNS, t.zoomed.totalNS))
	}
	ui.DrawRule(area.Line(0), ui.JoinWithDots(t.graph.Measure()+" by stack", zoom, matched, scope), ui.Muted)
	if hasMore := t.drawBoxes(area.Rect(0, 1, area.Width, area.Height-1-flamePanelLines)); hasMore {
		area.Line(0).WriteRight(" ↓ deeper ", ui.Accent)
	}
	ui.DrawPanel(area.FromLine(area.Height-flamePanelLines), t.cursor.Short, t.cursorFacts())
}

// drawBoxes scrolls so that the cursor is visible with a level on either side, and draws the frames.
// It reports whether there are more levels below the area.
func (t *flameTab) drawBoxes(area canvas.Area) (hasMore bool) {
	cursorLevel := t.cursor.depth - t.zoomed.depth
	t.topLevel = max(t.topLevel, cursorLevel-area.Height+2)
	t.topLevel = max(min(t.topLevel, cursorLevel-1), 0)
	for _, box := range t.zoomed.layOut(area.Width) {
		style := t.nodeStyle(box.node)
		bar := area.Rect(box.x, box.y-t.topLevel, box.width, 1)
		ui.DrawBar(bar, box.node.Short, 0, style)
		if box.node == t.cursor {
			bar.Put(0, '▶', style)
		}
		hasMore = hasMore || box.y-t.topLevel >= area.Height
	}
	return hasMore
}

// nodeStyle returns the style of a node's bar.
func (t *flameTab) nodeStyle(node *flameNode) canvas.Style {
	switch {
	case node == t.cursor:
		return ui.SelectedBar
	case !node.Contains(t.search):
		return ui.DimmedBar
	case node.Class == lanes.Wait:
		return ui.BarStyle(canvas.Red)
	}
	return ui.BarStyle(ui.StyleOf(node.Class, node.depth).Color)
}

// cursorFacts returns the time, the callers and the callees of the selected frame.
func (t *flameTab) cursorFacts() (facts ui.Facts) {
	node := t.cursor
	facts.Add("time", fmt.Sprintf("%s, %s of %s",
		format.Duration(node.totalNS), ui.PercentOf(node.totalNS, t.root.totalNS), t.root.Short))
	var callers, callees []string
	for caller := node.parent; caller != nil && caller != t.root; caller = caller.parent {
		callers = append(callers, caller.Short)
	}
	for _, child := range node.children[:min(len(node.children), maxListedCallees)] {
		callees = append(callees, child.Short+" "+ui.PercentOf(child.totalNS, node.totalNS))
	}
	facts.Add("callers", strings.Join(callers, " ‹ "))
	facts.Add("callees", strings.Join(callees, ", "))
	if node.Name != node.Short {
		facts.Add("name", node.Name)
	}
	return facts
}

// HandleKey moves the cursor, zooms, changes which frames are shown, or opens the selected frame.
func (t *flameTab) HandleKey(key string) bool {
	if t.graph == nil {
		return false
	}
	switch key {
	case "up", "k":
		t.cursor = cmp.Or(t.cursor.parent, t.cursor)
		if t.cursor.depth < t.zoomed.depth {
			t.zoomTo(t.cursor)
		}
	case "down", "j":
		if len(t.cursor.children) > 0 {
			t.cursor = t.cursor.children[0]
		}
	case "left", "h", "a":
		t.moveSideways(-1)
	case "right", "l", "d":
		t.moveSideways(1)
	case "enter", "w", "+":
		t.zoomTo(t.cursor)
	case "backspace", "s", "-":
		t.zoomOut()
	case "0", "home":
		t.zoomTo(t.root)
	case "esc":
		hadSomethingToUndo := t.search != "" || t.zoomed != t.root
		t.search = ""
		t.zoomTo(t.root)
		return hadSomethingToUndo
	case "r":
		t.options.splitRanks = !t.options.splitRanks
		t.rebuildTree()
	case "y":
		t.options.showPython = !t.options.showPython
		t.rebuildTree()
	case "/":
		t.host.OpenPrompt(&ui.Prompt{Question: "/", Note: "a frame's name", OnChange: t.setSearch})
	case "i":
		t.host.OpenPager(t.cursor.Short, t.cursorFacts())
	case "f":
		t.findOnTimeline()
	default:
		return false
	}
	return true
}

// zoomOut zooms to the caller of the frame that takes the whole width.
func (t *flameTab) zoomOut() { t.zoomTo(cmp.Or(t.zoomed.parent, t.zoomed)) }

// findOnTimeline goes to the first event, within the scope, that has the selected frame's short name.
func (t *flameTab) findOnTimeline() {
	short := t.cursor.Short
	labels := t.host.State().Labels
	t.navigator.FindEvent(short, t.scope.From, func(kind trace.Kind, name string) bool {
		return labels.Label(kind, name).Short == short
	})
}

// moveSideways moves the cursor by so many frames at its depth, even to one that is too narrow to draw.
func (t *flameTab) moveSideways(frames int) {
	var level []*flameNode
	t.zoomed.walk(func(n *flameNode) bool {
		if n.depth == t.cursor.depth {
			level = append(level, n)
		}
		return n.depth < t.cursor.depth
	})
	if next := slices.Index(level, t.cursor) + frames; next >= 0 && next < len(level) {
		t.cursor = level[next]
	}
}

// HandleMouse selects the frame that is clicked, and zooms with the wheel or a click on the selected frame.
func (t *flameTab) HandleMouse(mouse ui.Mouse) {
	if t.graph == nil {
		return
	}
	if mouse.Action == ui.WheelDown {
		t.zoomOut()
	}
	if mouse.Action != ui.Press && mouse.Action != ui.WheelUp {
		return
	}
	for _, box := range t.zoomed.layOut(t.host.State().Width) {
		isUnderMouse := box.y-t.topLevel == mouse.Y-1 && mouse.X >= box.x && mouse.X < box.x+box.width
		if !isUnderMouse {
			continue
		}
		if box.node == t.cursor || mouse.Action == ui.WheelUp {
			t.zoomTo(box.node)
		}
		t.cursor = box.node
	}
}

// Hints names what the r and y keys would do next.
func (t *flameTab) Hints() []ui.Hint {
	ranks := "split ranks"
	if t.options.splitRanks {
		ranks = "merge ranks"
	}
	python := "show Python"
	if t.options.showPython {
		python = "hide Python"
	}
	return ui.Hints("←↑↓→", "move", "enter", "zoom", "s", "out", "y", python, "r", ranks,
		"/", "search", "f", "find", "e", "export")
}
