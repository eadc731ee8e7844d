package tui

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/tui/internal/canvas"
	"github.com/kernelight/kernelight/tui/internal/jobs"
	"github.com/kernelight/kernelight/tui/internal/lanes"
	"github.com/kernelight/kernelight/tui/internal/model"
	"github.com/kernelight/kernelight/tui/internal/timeline"
	"github.com/kernelight/kernelight/tui/internal/ui"
)

// A live view follows its feed by taking a new snapshot again and again. While it is paused, the last snapshot is
// browsed like any trace.

const (
	// minRefreshInterval is the shortest time from the start of one refresh to the next.
	minRefreshInterval = 400 * time.Millisecond
	// After a refresh, and after reading the rough overviews, the next waits this many times as long as that took.
	// So a busy feed slows the screen, and not the recording.
	refreshBackoff, roughOverviewBackoff = 2, 4
	// roughOverviewSpans is enough for an overview that only the minimap shows.
	roughOverviewSpans = 1 << 12
)

// liveAnalysisLimit is small, because every refresh analyses that many events again.
var liveAnalysisLimit = model.EventLimit{Total: 150_000, PerWorker: 150_000}

// liveState is the browser's state for following a feed.
type liveState struct {
	// endReason is nil until the recording has ended.
	endReason                       error
	nextRefresh, nextRoughOverviews time.Time
}

// refresh is one update of a live view. It holds all that the next frame needs, so that nothing flickers.
type refresh struct {
	// The browser sets these fields before the job starts.
	labels        *lanes.LabelCache
	columns       int
	columnNS      int64
	hiddenWorkers map[int32]bool
	withOverviews bool

	// The job sets these.
	data                            *model.Dataset
	analysis                        *inspect.Inspection
	analysisPeriod                  model.Period
	hasWorkers                      bool
	endReason                       error
	nextRefresh, nextRoughOverviews time.Time
}

// startRefresh takes a new snapshot of the feed in the background, and shows it when it is ready.
func (b *browser) startRefresh() {
	r := &refresh{
		labels:        b.state.Labels,
		columns:       b.timeline.Columns(),
		columnNS:      b.timeline.ColumnNS(),
		hiddenWorkers: map[int32]bool{},
		withOverviews: time.Now().After(b.live.nextRoughOverviews),
	}
	if b.state.Data.EventCount == 0 {
		r.columnNS = timeline.LiveWindowNS / int64(r.columns)
	}
	for id := range b.state.Data.WorkerByID { // A worker that is new in the snapshot does not count as hidden.
		r.hiddenWorkers[id] = true
	}
	for _, worker := range b.timeline.VisibleWorkers() {
		delete(r.hiddenWorkers, worker.ID)
	}
	b.jobs.Start(jobs.Refresh, func(ctx context.Context) (func(), error) {
		if err := b.loadRefresh(ctx, r); err != nil {
			r.data.Release()
			return func() { b.endRecording(err) }, err
		}
		return func() { b.applyRefresh(r) }, nil
	})
}

// loadRefresh takes the snapshot, lays out and analyses its end, and sets the times of the next refresh.
// It runs in a job.
func (b *browser) loadRefresh(ctx context.Context, r *refresh) (err error) {
	began := time.Now()
	feed := b.options.Live
	r.endReason = feed.Err() // Asking first makes sure that the last snapshot holds the last events.
	r.hasWorkers = feed.HasWorkers()
	r.data = model.NewDataset(feed.Snapshot())
	r.data.StartAtDeviceWork()
	if err := r.loadDetails(ctx); err != nil {
		return err
	}
	r.analysisPeriod = r.data.ShrinkToLimit(r.data.Period, r.data.To, liveAnalysisLimit)
	r.analysis, err = b.analyse(ctx, r.data, r.analysisPeriod)
	if err != nil {
		return err
	}
	analysed := time.Now()
	if r.withOverviews {
		if err := r.loadRoughOverviews(ctx); err != nil {
			return err
		}
	}
	now := time.Now()
	r.nextRefresh = now.Add(max(minRefreshInterval-now.Sub(began), refreshBackoff*analysed.Sub(began)))
	r.nextRoughOverviews = now.Add(roughOverviewBackoff * now.Sub(analysed))
	return nil
}

// loadDetails lays out the last screen and a half of each worker that is not hidden.
func (r *refresh) loadDetails(ctx context.Context) error {
	window := model.Window{MinColumnNS: r.columnNS}
	window.From = r.data.To - int64(r.columns+r.columns/2)*r.columnNS
	window.To = r.data.To + r.columnNS
	var group errgroup.Group
	group.SetLimit(model.MaxParallelLoads())
	for _, worker := range r.data.Workers {
		if r.hiddenWorkers[worker.ID] {
			continue
		}
		group.Go(func() (err error) {
			worker.DetailWindow = window
			worker.Detail, err = lanes.Load(ctx, r.data.Reader, r.labels, window.LoadOptions(worker.ID))
			return err
		})
	}
	return group.Wait()
}

// loadRoughOverviews gives each worker a coarse layout of the whole snapshot, which stands in for its overview until
// the view is paused.
func (r *refresh) loadRoughOverviews(ctx context.Context) error {
	for _, worker := range r.data.Workers {
		options := lanes.LoadOptions{
			Worker:   worker.ID,
			From:     model.AllTime.From,
			To:       r.data.To,
			MaxSpans: roughOverviewSpans,
		}
		layout, err := lanes.Load(ctx, r.data.Reader, r.labels, options)
		if err != nil {
			return err
		}
		worker.PartialOverview.Store(layout)
	}
	return nil
}

// applyRefresh replaces the dataset and its analysis with those of a refresh, unless the user has paused meanwhile.
func (b *browser) applyRefresh(r *refresh) {
	if !b.state.IsFollowing {
		r.data.Release()
		return
	}
	b.live.nextRefresh = r.nextRefresh
	if r.withOverviews {
		b.live.nextRoughOverviews = r.nextRoughOverviews
	}
	old := b.state.Data
	for id, oldWorker := range old.WorkerByID {
		if worker := r.data.WorkerByID[id]; worker != nil {
			worker.PartialOverview.CompareAndSwap(nil, oldWorker.OverviewSoFar())
		}
	}
	if b.state.Origin == 0 && r.data.EventCount > 0 {
		b.state.Origin = r.data.From
	}
	columnNS := b.timeline.ColumnNS()
	if old.EventCount == 0 {
		columnNS = r.columnNS
	}
	b.notifyOfNewFailures(old, r.data)
	old.Release()
	b.state.Data = r.data
	b.state.HasLiveWorkers = r.hasWorkers
	b.state.AnalysisPeriod = r.analysisPeriod
	b.analysedData = r.data
	b.timeline.SetColumnNS(columnNS)
	b.setAnalysis(r.analysis)
	if r.endReason != nil {
		b.endRecording(r.endReason)
	}
}

// notifyOfNewFailures says on the status line when a worker cannot be recorded, since it would otherwise look idle.
func (b *browser) notifyOfNewFailures(old, latest *model.Dataset) {
	known := old.RecordingFailures()
	for _, message := range latest.RecordingFailures() {
		if !slices.Contains(known, message) {
			b.Notify("warning: " + message)
		}
	}
}

// endRecording stops following for good, and says why. If nothing was ever shown, the browser quits with the reason.
func (b *browser) endRecording(reason error) {
	b.Pause()
	b.live.endReason = reason
	if !b.isOpen() {
		b.quitWithError(reason)
	}
	b.Notify(fmt.Sprintf("The recording has ended: %v. What it kept is still here.", reason))
}

// Pause stops following a live recording, so that the last snapshot is read and analysed in full.
func (b *browser) Pause() {
	if b.state.IsFollowing {
		b.state.IsFollowing = false
		b.analysedData = nil
		b.overviewEventsRead.Store(0)
	}
}

// togglePause pauses a live view, or follows the recording again. Following drops the selection and the marked range.
func (b *browser) togglePause() {
	switch {
	case b.live.endReason != nil:
		b.Notify(fmt.Sprintf("The recording has ended: %v.", b.live.endReason))
	case b.state.IsFollowing:
		b.Pause()
	default:
		b.jobs.CancelAllExcept(jobs.Export, jobs.Refresh)
		b.timeline.ClearSelectionAndMark()
		b.afterAnalysis = nil
		b.live = liveState{}
		b.state.IsFollowing = true
	}
}

// recordingBadge returns the text and the style of the badge on the status line. It gives the state of a live view,
// and the number of dropped records. It is empty for a stored trace that lost none.
func (b *browser) recordingBadge() (string, canvas.Style) {
	var dropped int64
	for _, worker := range b.state.Data.Workers {
		dropped += worker.Dropped
	}
	var loss string
	if dropped > 0 {
		loss = format.Count(dropped) + " dropped"
	}
	switch {
	case !b.state.IsLive:
		return loss, ui.Alert
	case b.live.endReason != nil:
		return ui.JoinWithDots("ENDED", loss), ui.BarStyle(canvas.Gray)
	case !b.state.IsFollowing:
		return ui.JoinWithDots("PAUSED", loss), ui.BarStyle(canvas.Yellow)
	case !b.state.HasLiveWorkers:
		return ui.JoinWithDots("WAITING FOR WORKERS", loss), ui.BarStyle(canvas.Gray)
	}
	return ui.JoinWithDots("LIVE", loss), ui.BarStyle(canvas.Green)
}

// liveHints returns the keys of a live view for the status line, or none for a stored trace.
func (b *browser) liveHints() []ui.Hint {
	switch {
	case !b.state.IsLive:
		return nil
	case b.live.endReason != nil:
		return ui.Hints("e", "save")
	case b.state.IsFollowing:
		return ui.Hints("space", "pause", "e", "save")
	}
	return ui.Hints("space", "follow", "e", "save")
}
