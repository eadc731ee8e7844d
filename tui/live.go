package tui

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/lanes"
)

const (
	refreshEvery = 400 * time.Millisecond
	firstShown   = int64(time.Second)
	liveSpans    = 1 << 12 // of an overview that only the strip shows
)

// liveAllowance is small, since each refresh studies that much anew.
var liveAllowance = allowance{total: 150_000, ofOne: 150_000}

// live follows a feed by taking a new run from it again and again. Paused, the last is browsed like any trace.
type live struct {
	following bool
	ended     error
	// Each is put off by a multiple of what it last cost, so that a busy feed slows the screen and not the recording.
	due, overviewsDue time.Time
}

// refresh prepares all that the next frame needs before it replaces the run, so that nothing flickers.
func (b *browser) refresh() {
	t, feed := b.timeline, b.options.Live
	columns, width, withOverviews := t.columns(), t.axis.Width, time.Now().After(b.live.overviewsDue)
	if b.run.events == 0 {
		width = firstShown / int64(columns)
	}
	hidden := map[int32]bool{}
	for id := range b.run.byID {
		hidden[id] = true
	}
	for _, w := range t.visibleWorkers() {
		delete(hidden, w.ID)
	}
	b.start("refresh", func(ctx context.Context) (func(), error) {
		began, ended := time.Now(), feed.Err()
		reader := feed.Snapshot()
		r := newRun(reader)
		r.trimToDeviceWork()
		studied := r.afford(r.period, r.to, liveAllowance)
		found, err := b.prepare(
			ctx,
			r,
			studied,
			window{period{r.to - int64(columns+columns/2)*width, r.to + width}, width},
			hidden,
		)
		prepared := time.Now()
		if err == nil && withOverviews {
			err = b.sketch(ctx, r)
		}
		if err != nil {
			r.release()
			return func() { b.endFeed(err) }, err
		}
		due, overviewsDue := time.Now().Add(
			max(refreshEvery-time.Since(began), 2*prepared.Sub(began)),
		), time.Now().Add(
			4*time.Since(prepared),
		)
		return func() {
			if !b.live.following {
				r.release()
				return
			}
			b.live.due = due
			if withOverviews {
				b.live.overviewsDue = overviewsDue
			}
			b.replace(r, width)
			b.study.of, b.study.period = r, studied
			b.adopt(found)
			if ended != nil {
				b.endFeed(ended)
			}
		}, nil
	})
}

// trimToDeviceWork drops the time in which only long requests are still known.
func (r *run) trimToDeviceWork() {
	first := r.to - 1
	for _, w := range r.workers {
		for _, x := range w.extents {
			if x.OnDevice {
				first = min(first, x.Start)
			}
		}
	}
	if r.hasDevice {
		r.from = first
	}
}

func (b *browser) prepare(
	ctx context.Context,
	r *run,
	studied period,
	shown window,
	hidden map[int32]bool,
) (*inspect.Inspection, error) {
	var group errgroup.Group
	group.SetLimit(loadersAtOnce())
	for _, w := range r.workers {
		if !hidden[w.ID] {
			group.Go(func() (err error) {
				w.ordered = shown
				w.detail, err = lanes.Load(ctx, r.reader, &b.namer, shown.order(w.ID))
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return b.inspect(ctx, r, studied)
}

// sketch stands in for the overviews until a pause.
func (b *browser) sketch(ctx context.Context, r *run) error {
	for _, w := range r.workers {
		sheet, err := lanes.Load(
			ctx,
			r.reader,
			&b.namer,
			lanes.Order{Worker: w.ID, From: always.from, To: r.to, Budget: liveSpans},
		)
		if err != nil {
			return err
		}
		w.partial.Store(sheet)
	}
	return nil
}

func (b *browser) replace(r *run, width int64) {
	for id, old := range b.run.byID {
		if w := r.byID[id]; w != nil {
			w.partial.CompareAndSwap(nil, old.coarse())
		}
	}
	if b.run.events == 0 {
		b.timeline.axis.Width = width
	}
	if b.origin == 0 && r.events > 0 {
		b.origin = r.from
	}
	b.run.release()
	b.run = r
	b.timeline.keepInRun()
}

func (b *browser) endFeed(why error) {
	b.pause()
	b.live.ended = why
	if b.run.reader == nil {
		b.fail(why)
	}
	b.say("The recording has ended: %v. What it kept is still here.", why)
}

func (b *browser) pause() {
	if b.live.following {
		b.live.following, b.study.of = false, nil
		b.read.Store(0)
	}
}

func (b *browser) togglePause() {
	switch {
	case b.live.ended != nil:
		b.say("The recording has ended: %v.", b.live.ended)
	case b.live.following:
		b.pause()
	default:
		for s := range b.jobs.current {
			if s.task != "export" && s.task != "refresh" {
				b.jobs.cancel(s)
			}
		}
		b.timeline.deselect()
		b.timeline.marked, b.timeline.pinned, b.study.then = period{}, nil, nil
		b.live = live{following: true}
	}
}

func (b *browser) liveState() (string, canvas.Style) {
	var dropped int64
	for _, w := range b.run.workers {
		dropped += w.Dropped
	}
	lost := ""
	if dropped > 0 {
		lost = fmt.Sprintf("%s dropped", count(dropped))
	}
	switch {
	case b.options.Live == nil:
		return lost, alarm
	case b.live.ended != nil:
		return joined("ENDED", lost), barStyle(canvas.Gray)
	case b.live.following:
		return joined("LIVE", lost), barStyle(canvas.Green)
	}
	return joined("PAUSED", lost), barStyle(canvas.Yellow)
}

func (b *browser) liveHints() []hint {
	switch {
	case b.options.Live == nil:
		return nil
	case b.live.ended != nil:
		return []hint{{"e", "save"}}
	case b.live.following:
		return []hint{{"space", "pause"}, {"e", "save"}}
	}
	return []hint{{"space", "follow"}, {"e", "save"}}
}
