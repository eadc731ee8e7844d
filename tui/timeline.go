package tui

import (
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// headLines are the overview strip, its bracket and the ruler.
const headLines = 3

type timeline struct {
	*browser
	axis lanes.Axis

	lines  []line
	stale  bool // they must be arranged again
	opened map[lineID]bool
	cursor cursor
	strip  []lanes.Column // the whole run

	selected *selection
	marked   period
	anchor   int64             // the end of marked that stays
	pinned   *finding.Evidence // of one moment, which is no range
	measures *lanes.Measures
	search   search
	// The places in the lists that c and } go through, from 1.
	lateAt, slowAt int
	drag           *drag
}

func newTimeline(b *browser) *timeline {
	return &timeline{browser: b, axis: lanes.Axis{Width: 1}, opened: map[lineID]bool{}, stale: true}
}

func (t *timeline) name() string { return "Timeline" }

// gutter is the width of the lanes' names.
func (t *timeline) gutter() int { return min(max(t.width/5+4, 20), 34) }

func (t *timeline) columns() int { return max(t.width-t.gutter(), 1) }

func (t *timeline) visible() period { return period{t.axis.From, t.axis.At(t.columns())} }

func (t *timeline) widthFor(p period) int64 { return (max(p.length(), 1)-1)/int64(t.columns()) + 1 }

func (t *timeline) showsAll() bool { return t.axis.Width >= t.widthFor(t.run.period) }

func (t *timeline) showAll() {
	t.stale = true
	t.show(t.run.period)
}

func (t *timeline) show(p period) {
	t.axis.Width = t.widthFor(p)
	t.center(p.middle())
}

// focus shows a period with some of its surroundings.
func (t *timeline) focus(p period) {
	t.pause()
	margin := p.length()/8 + 1
	t.show(period{p.from - margin, p.to + margin})
}

func (t *timeline) center(moment int64) {
	t.axis.Width = min(t.axis.Width, t.widest())
	t.axis.From = moment - t.axis.Width*int64(t.columns())/2
	t.keepInRun()
}

func (t *timeline) widest() int64 {
	if t.options.Live != nil {
		return max(t.widthFor(t.run.period), firstShown/int64(t.columns()))
	}
	return t.widthFor(t.run.period)
}

func (t *timeline) keepInRun() {
	last := t.run.to - t.axis.Width*int64(t.columns())
	t.axis.From = max(min(t.axis.From, last), t.run.from)
	if t.live.following {
		t.axis.From = last
	}
}

// zoom keeps what is in a column in its place.
func (t *timeline) zoom(in bool, column int) {
	moment, width := t.axis.At(column), t.axis.Width
	if in {
		width = max(width*2/3, 1)
	} else {
		width = min(width+max(width/2, 1), t.widest())
	}
	t.axis = lanes.Axis{From: moment - int64(column)*width, Width: width}
	t.keepInRun()
}

// pivot is the column to zoom around: the selection's, if it is on the screen.
func (t *timeline) pivot() int {
	if t.selected != nil {
		if column := t.axis.Column(t.selected.middle()); column >= 0 && column < t.columns() {
			return column
		}
	}
	return t.columns() / 2
}

func (t *timeline) pan(columns int) {
	if columns < 0 {
		t.pause()
	}
	t.axis.From = t.axis.At(columns)
	t.keepInRun()
}

func (t *timeline) press(key string) bool {
	if by, moves := movement(key, t.laneLines()); moves && key != "home" {
		t.cursor.at += by
		t.arrange()
		return true
	}
	stride := max(t.columns()/8, 1)
	if by, pans := map[string]int{"a": -stride, "left": -stride, "h": -stride, "d": stride, "right": stride, "l": stride, "A": -t.columns(), "D": t.columns()}[key]; pans {
		t.pan(by)
		return true
	}
	switch key {
	case "w", "+", "=":
		t.zoom(true, t.pivot())
	case "s", "-", "_":
		t.zoom(false, t.pivot())
	case "0", "home":
		t.showAll()
	case "f":
		t.fit()
	case "enter", "space":
		t.toggle(t.cursor.at)
	case "z":
		t.toggleAll()
	case ".", ",":
		t.selectNext(key == ",")
	case "]", "[":
		t.onceStudied(func() { t.nextStep(key == "[") })
	case "}", "{":
		t.onceStudied(func() { t.slowStep(key == "{") })
	case "c", "C":
		t.onceStudied(func() { t.nextLate(key == "C") })
	case "/":
		t.askForSearch()
	case "n", "N":
		t.nextMatch(key == "N")
	case "o":
		t.selectCounterpart()
	case "i":
		t.pageDetails()
	case "m":
		t.markShown()
	case "H", "shift+left":
		t.stretchMark(-max(stride/2, 1))
	case "L", "shift+right":
		t.stretchMark(max(stride/2, 1))
	case "esc":
		t.dropOne()
	default:
		return false
	}
	return true
}

func (t *timeline) fit() {
	switch {
	case t.selected != nil:
		t.focus(t.selected.extent())
	case t.marked.length() > 0:
		t.focus(t.marked)
	default:
		t.say("Select something first: . takes the next event in the lane.")
	}
}

func (t *timeline) dropOne() {
	switch {
	case t.awaitsAnswer():
		t.jobs.cancel(slot{task: "seek"})
		t.study.then, t.typedAhead = nil, nil
	case t.selected != nil:
		t.deselect()
	case t.marked.length() > 0 || t.pinned != nil:
		t.mark(0, 0)
	default:
		t.search = search{}
	}
}

func (t *timeline) hints() []hint {
	moving := []hint{{"ws", "zoom"}, {"ad", "pan"}}
	switch s := t.selected; {
	case s != nil && s.partners != nil:
		return append([]hint{{"c", "next wait"}, {"i", "details"}, {"esc", "drop"}, {"o", "launch"}}, moving...)
	case s != nil && s.event != nil && t.search.text != "":
		return append(
			[]hint{{"nN", "match"}, {"f", "fit"}, {"i", "details"}, {"o", "launch"}, {"esc", "drop"}},
			moving...)
	case s != nil && s.event != nil:
		return append(
			[]hint{{",.", "event"}, {"f", "fit"}, {"i", "details"}, {"o", "launch"}, {"esc", "drop"}, {"m", "mark"}},
			moving...)
	case s != nil:
		return append([]hint{{"[]", "step"}, {"{}", "slowest"}, {"m", "mark"}, {"esc", "drop"}}, moving...)
	case t.marked.length() > 0:
		return append(
			[]hint{
				{"e", "export"},
				{"3", "its kernels"},
				{"4", "its flame"},
				{"esc", "drop"},
				{"HL", "stretch"},
				{"f", "fit"},
			},
			moving...)
	}
	if t.study.Inspection != nil && len(t.study.LateArrivals()) > 0 {
		moving = append([]hint{{"c", "who is late"}}, moving...)
	}
	return append(
		moving,
		hint{"↑↓", "lane"},
		hint{"enter", "fold"},
		hint{",.", "event"},
		hint{"[]", "step"},
		hint{"/", "search"},
		hint{"m", "mark"},
		hint{"0", "all"},
	)
}
