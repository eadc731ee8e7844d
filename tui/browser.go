package tui

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// tab is one of the browser's screens.
type tab interface {
	name() string
	// plan starts the jobs that the tab needs, while it is shown.
	plan()
	draw(canvas.Area)
	// press reports whether the key meant anything.
	press(key string) bool
	point(pointer)
	hints() []hint
}

type gesture int

const (
	pressed gesture = iota + 1
	dragged
	released
	wheelUp
	wheelDown
	wheelLeft
	wheelRight
)

type pointer struct {
	x, y    int
	gesture gesture
	other   bool // the right button, or a modifier key
}

// mostTypedAhead keeps a key that is held down from running on.
const mostTypedAhead = 64

type notice struct {
	text    string
	isError bool
}

type browser struct {
	options       Options
	jobs          jobs
	run           *run
	logs          logs
	namer         lanes.Namer
	width, height int
	palette       canvas.Palette
	// letters names dense regions' families, for when colours cannot.
	letters bool
	// origin is the moment that is shown as 0.
	origin int64
	spans  int // for all overviews

	timeline *timeline
	tabs     []tab
	shown    tab
	study    study
	live     live
	prompt   *prompt
	pager    *pager
	notice   notice

	typedAhead []string

	opened, toOpen atomic.Int64 // bytes
	read           atomic.Int64 // events, for the overviews
	ticks          int
	leaving        bool
	fatal          error
}

func newBrowser(ctx context.Context, options Options) *browser {
	b := &browser{
		options: options,
		run:     &run{period: period{0, 1}, users: 1},
		width:   80,
		height:  24,
		spans:   overviewSpans,
	}
	b.jobs.ctx, b.jobs.stop = context.WithCancel(ctx)
	b.jobs.current, b.jobs.ready = map[slot]*job{}, make(chan struct{}, 1)
	b.study.limit = usualAllowance
	b.timeline = newTimeline(b)
	b.tabs = []tab{
		b.timeline,
		&findingsTab{browser: b},
		&kernelsTab{browser: b},
		&flameTab{browser: b},
		&heatTab{browser: b},
		&findingsTab{browser: b, ofLogs: true},
	}
	b.shown = b.timeline
	if options.Live != nil {
		b.live.following = true
		b.refresh()
		return b
	}
	b.start("open", func(ctx context.Context) (func(), error) {
		reader, err := options.Open(ctx, func(done, total int64) { b.opened.Store(done); b.toOpen.Store(total) })
		if err != nil {
			return func() { b.fail(err) }, err
		}
		r := newRun(reader)
		return func() {
			b.run, b.origin = r, r.from
			b.timeline.showAll()
		}, nil
	})
	return b
}

// fail ends the browser. What fails because the user has left is no error.
func (b *browser) fail(err error) {
	if !b.leaving {
		b.fatal, b.leaving = err, true
	}
}

func (b *browser) say(format string, args ...any) {
	b.notice = notice{text: fmt.Sprintf(format, args...)}
}

func (b *browser) complain(format string, args ...any) {
	b.notice = notice{fmt.Sprintf(format, args...), true}
}

func (b *browser) setDepth(depth canvas.Depth) {
	b.palette, b.letters = canvas.Palette{Depth: depth, Light: b.palette.Light}, depth == canvas.None
}

func (b *browser) resize(width, height int) {
	t := b.timeline
	shown, whole := t.visible(), t.showsAll()
	b.width, b.height, t.stale = width, height, true
	t.show(shown)
	if whole && b.options.Live == nil {
		t.showAll()
	}
}

func (b *browser) tick(now time.Time) {
	b.ticks++
	if b.live.following && !b.jobs.has("refresh") && now.After(b.live.due) {
		b.refresh()
	}
	if b.jobs.has("overview") {
		b.timeline.stale = true
	}
}

// plan starts whatever the screen still lacks. It follows every change.
func (b *browser) plan() {
	if b.run.reader == nil {
		return
	}
	b.timeline.arrange()
	b.replay()
	b.planOverviews()
	b.planStudy()
	b.planDiagnosis()
	b.shown.plan()
}

func (b *browser) press(key string) {
	b.notice = notice{}
	switch {
	case key == "ctrl+c":
		b.leave()
	case b.awaitsAnswer() && key != "esc" && (key != "q" || slices.Contains(b.typedAhead, "/") || slices.Contains(b.typedAhead, "e")):
		b.typedAhead = append(b.typedAhead, key)[:min(len(b.typedAhead)+1, mostTypedAhead)]
	case b.prompt != nil:
		b.pressInPrompt(key)
	case b.pager != nil:
		b.pressInPager(key)
	case key == "q" || key == "esc" && b.run.reader == nil:
		b.leave()
	case key == "?":
		b.pager = &pager{title: "Keys", facts: helpFacts()}
	case b.run.reader == nil:
	case b.options.Live != nil && (key == "space" || key == "p"):
		b.togglePause()
	case !b.shown.press(key):
		b.pressAnywhere(key)
	}
}

// awaitsAnswer reports whether a key's effect is still to come. Keys typed meanwhile wait their turn.
func (b *browser) awaitsAnswer() bool { return b.jobs.has("seek") || b.study.then != nil }

func (b *browser) replay() {
	for len(b.typedAhead) > 0 && !b.awaitsAnswer() {
		key := b.typedAhead[0]
		b.typedAhead = b.typedAhead[1:]
		b.press(key)
	}
}

// leave asks twice if that would cut an export short.
func (b *browser) leave() {
	if b.jobs.has("export") && b.prompt == nil {
		b.prompt = &prompt{
			question: "An export is under way. Leave anyway? (y/n)",
			single:   true,
			accept:   func(key string) { b.leaving = key == "y" || key == "q" },
		}
		return
	}
	b.leaving = true
}

func (b *browser) pressAnywhere(key string) {
	at := 0
	for i, t := range b.tabs {
		if t == b.shown {
			at = i
		}
	}
	switch {
	case len(key) == 1 && key[0] >= '1' && int(key[0]-'1') < len(b.tabs):
		b.shown = b.tabs[key[0]-'1']
	case key == "tab":
		b.shown = b.tabs[(at+1)%len(b.tabs)]
	case key == "shift+tab":
		b.shown = b.tabs[(at+len(b.tabs)-1)%len(b.tabs)]
	case key == "esc":
		b.shown = b.timeline
	case key == "e" || key == "ctrl+s":
		b.askToExport()
	case key == "t":
		b.letters = !b.letters
	}
}

func (b *browser) point(p pointer) {
	switch {
	case b.run.reader == nil || b.prompt != nil:
	case b.pager != nil:
		b.pager.top += p.scrolls()
	case p.y == 0 && p.gesture == pressed:
		for i, edge := range b.tabEdges() {
			if p.x < edge {
				b.shown = b.tabs[i]
				break
			}
		}
	default:
		p.y--
		if p.gesture == pressed {
			b.notice = notice{}
		}
		b.shown.point(p)
	}
}

// scrolls returns by how many lines a wheel moves a list.
func (p pointer) scrolls() int { return map[gesture]int{wheelUp: -3, wheelDown: 3}[p.gesture] }
