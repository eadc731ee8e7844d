package tui

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/kernelight/kernelight/tui/internal/lanes"
)

// Spans take 32 bytes each, so these bound the timeline's memory whatever the trace's size.
const (
	overviewSpans = 3 << 20 // shared by all workers
	detailSpans   = 1 << 15 // for each worker on the screen
)

// window is a period, to be drawn in columns no narrower than width.
type window struct {
	period
	width int64
}

func (w window) serves(axis lanes.Axis, columns int) bool {
	return w.width != 0 && w.width <= axis.Width && w.from <= axis.From && axis.At(columns) <= w.to
}

// around returns a window with room to pan by a screen and to zoom in twice.
func around(axis lanes.Axis, columns int) window {
	return window{period{axis.At(-columns), axis.At(2 * columns)}, max(axis.Width/3, 1)}
}

func (w window) order(worker int32) lanes.Order {
	return lanes.Order{Worker: worker, From: w.from, To: w.to, Budget: detailSpans, Coarsest: w.width}
}

func loadersAtOnce() int { return min(max(runtime.GOMAXPROCS(0), 2), 8) }

// coarse returns as much of the worker's overview as there is, or nil.
func (w *worker) coarse() *lanes.Sheet {
	if w.overview != nil {
		return w.overview
	}
	return w.partial.Load()
}

// sheetFor returns the finest sheet that covers the columns, or else whatever there is.
func (w *worker) sheetFor(axis lanes.Axis, columns int) *lanes.Sheet {
	coarse := w.coarse()
	if w.detail != nil && coarse == nil ||
		w.detail.Covers(axis, columns) && (!coarse.Covers(axis, columns) || w.detail.Grain <= coarse.Grain) {
		return w.detail
	}
	return coarse
}

// planOverviews reads every worker once, those on the screen first.
func (b *browser) planOverviews() {
	if b.live.following {
		return
	}
	free := loadersAtOnce() - b.jobs.count("overview")
	for _, w := range slices.Concat(b.timeline.visibleWorkers(), b.run.workers) {
		if s := (slot{"overview", w.ID}); free > 0 && w.overview == nil && b.jobs.current[s] == nil {
			b.startIn(s, b.loadOverview(w))
			free--
		}
	}
}

func (b *browser) loadOverview(w *worker) work {
	reader, inherited := b.run.reader, w.partial.Load() != nil
	order := lanes.Order{
		Worker: w.ID,
		From:   always.from,
		To:     always.to,
		Budget: min(max(b.spans/len(b.run.workers), 1<<9), 1<<19),
	}
	return func(ctx context.Context) (func(), error) {
		shownAt := time.Now()
		order.Progress = func(events int, soFar func() *lanes.Sheet) {
			b.read.Add(int64(events))
			if !inherited && time.Since(shownAt) > 250*time.Millisecond {
				w.partial.Store(soFar())
				shownAt = time.Now()
			}
		}
		sheet, err := lanes.Load(ctx, reader, &b.namer, order)
		if err != nil { // an empty one, or it would be tried for ever
			sheet = &lanes.Sheet{From: order.From, To: order.To}
		}
		return func() {
			w.partial.Store(nil)
			w.overview, b.timeline.stale = sheet, true
		}, err
	}
}

// plan loads a closer look for the workers on the screen, and forgets the others'.
func (t *timeline) plan() {
	if t.live.following {
		return
	}
	columns, wanted := t.columns(), map[*worker]bool{}
	for _, w := range t.visibleWorkers() {
		axis := t.axisOf(w)
		// A closer look at much of the run would take as long as the overview that is on its way.
		if w.overview == nil && w.detail == nil && axis.Width*int64(columns) > t.run.length()/8 ||
			w.overview.Serves(axis, columns) {
			continue
		}
		wanted[w] = true
		s, ahead := slot{"detail", w.ID}, lanes.Axis{From: axis.At(-columns / 4), Width: axis.Width}
		switch loading := t.jobs.current[s] != nil; {
		case loading && w.ordered.serves(axis, columns):
		case !loading && (w.ordered.serves(ahead, columns*3/2) || w.detail.Serves(ahead, columns*3/2)):
		case loading || t.jobs.count("detail") < loadersAtOnce():
			t.startIn(s, t.loadDetail(w, around(axis, columns)))
		}
	}
	for _, w := range t.run.workers {
		if !wanted[w] && w.ordered.width != 0 {
			t.jobs.cancel(slot{"detail", w.ID})
			w.detail, w.ordered = nil, window{}
		}
	}
}

func (t *timeline) loadDetail(w *worker, wanted window) work {
	reader := t.run.reader
	w.ordered = wanted
	return func(ctx context.Context) (func(), error) {
		sheet, err := lanes.Load(ctx, reader, &t.namer, wanted.order(w.ID))
		if err != nil {
			return nil, err
		}
		return func() { w.detail, t.stale = sheet, true }, nil
	}
}
