package tui

import (
	"context"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/tui/internal/jobs"
	"github.com/kernelight/kernelight/tui/internal/lanes"
	"github.com/kernelight/kernelight/tui/internal/model"
)

// These numbers of spans bound the timeline's memory, whatever the trace's size. A span takes 32 bytes.
const (
	defaultOverviewSpans = 3 << 20 // All workers share these.
	minSpansPerOverview  = 1 << 9
	maxSpansPerOverview  = 1 << 19
)

const (
	// partialOverviewInterval is how often an overview that is being read shows what it has so far.
	partialOverviewInterval = 250 * time.Millisecond
	// liveDiagnosisInterval is how often the logs of a live recording are read again.
	liveDiagnosisInterval = 5 * time.Second
)

// defaultAnalysisLimit keeps the analyzers within a few seconds and a few hundred MB.
var defaultAnalysisLimit = model.EventLimit{Total: 12e6, PerWorker: 2e6}

// startOpening opens the trace in the background, and then shows all of it.
func (b *browser) startOpening() {
	b.jobs.Start(jobs.Open, func(ctx context.Context) (func(), error) {
		reader, err := b.options.Open(ctx, func(done, total int64) {
			b.bytesOpened.Store(done)
			b.bytesToOpen.Store(total)
		})
		if err != nil {
			return func() { b.quitWithError(err) }, err
		}
		data := model.NewDataset(reader)
		return func() {
			b.state.Data = data
			b.state.Origin = data.From
			b.timeline.ShowAll()
		}, nil
	})
}

// ensureOverviews starts reading the overviews that are still missing, a few at a time and the visible workers first.
func (b *browser) ensureOverviews() {
	if b.state.IsFollowing {
		return
	}
	free := model.MaxParallelLoads() - b.jobs.Count(jobs.Overview)
	for _, worker := range slices.Concat(b.timeline.VisibleWorkers(), b.state.Data.Workers) {
		key := jobs.Key{Kind: jobs.Overview, Worker: worker.ID}
		if free > 0 && worker.Overview == nil && !b.jobs.HasKey(key) {
			b.jobs.StartKey(key, b.overviewJob(worker))
			free--
		}
	}
}

// overviewJob returns the job that lays out all of a worker's events. It shows its progress as a partial overview,
// unless a live view has left a rough one of the whole period.
func (b *browser) overviewJob(worker *model.Worker) jobs.Func {
	state := b.state
	showsProgress := worker.PartialOverview.Load() == nil
	options := lanes.LoadOptions{
		Worker:   worker.ID,
		From:     model.AllTime.From,
		To:       model.AllTime.To,
		MaxSpans: min(max(b.overviewSpans/len(state.Data.Workers), minSpansPerOverview), maxSpansPerOverview),
	}
	return func(ctx context.Context) (func(), error) {
		lastShown := time.Now()
		options.Progress = func(events int, soFar func() *lanes.Layout) {
			b.overviewEventsRead.Add(int64(events))
			if showsProgress && time.Since(lastShown) > partialOverviewInterval {
				worker.PartialOverview.Store(soFar())
				lastShown = time.Now()
			}
		}
		overview, err := lanes.Load(ctx, state.Data.Reader, state.Labels, options)
		if err != nil {
			overview = &lanes.Layout{From: options.From, To: options.To} // An empty one keeps it from being retried.
		}
		return func() {
			worker.PartialOverview.Store(nil)
			worker.Overview = overview
			b.timeline.Invalidate()
		}, err
	}
}

// analyse runs the analyzers on a period of a dataset. It may be called from a job.
func (b *browser) analyse(ctx context.Context, data *model.Dataset, p model.Period) (*inspect.Inspection, error) {
	reader, err := data.Excerpt(ctx, p)
	if err != nil {
		return nil, err
	}
	return inspect.Inspect(ctx, reader, inspect.Options{Collectives: b.options.Collectives})
}

// ensureAnalysis starts the analysis once the visible workers have been drawn. On a trace that is too large to analyse
// whole, it starts another when the user moves out of the analysed period.
func (b *browser) ensureAnalysis() {
	data := b.state.Data
	visible := b.timeline.Visible().ClampTo(data.Period)
	analysed := b.state.AnalysisPeriod
	hasMovedOut := !analysed.Contains(visible.Middle()) && visible.Length() < analysed.Length()
	if b.state.IsFollowing || b.analysedData == data && !hasMovedOut {
		return
	}
	isNeededNow := b.afterAnalysis != nil || b.currentTab != b.timeline || b.timeline.HasSelection()
	lacksOverview := func(w *model.Worker) bool { return w.Overview == nil }
	if !isNeededNow && slices.ContainsFunc(b.timeline.VisibleWorkers(), lacksOverview) {
		return
	}
	period := data.ShrinkToLimit(data.Period, visible.Middle(), b.state.AnalysisLimit)
	b.analysedData = data
	b.state.AnalysisPeriod = period
	b.jobs.Start(jobs.Analysis, func(ctx context.Context) (func(), error) {
		analysis, err := b.analyse(ctx, data, period)
		if err != nil {
			return func() { b.afterAnalysis = nil }, err
		}
		return func() { b.setAnalysis(analysis) }, nil
	})
}

// setAnalysis shows a finished analysis, and then does what the user asked for while it was running.
func (b *browser) setAnalysis(analysis *inspect.Inspection) {
	b.state.Analysis = analysis
	for _, worker := range b.state.Data.Workers {
		worker.Steps = model.StepsLayout(analysis.Steps(worker.ID))
	}
	b.timeline.AnalysisChanged()
	if do := b.afterAnalysis; do != nil {
		b.afterAnalysis = nil
		do()
	}
}

// AfterAnalysis pauses a live view, and calls do now or as soon as the current data has been analysed.
// It never calls do if the analysis has failed.
func (b *browser) AfterAnalysis(do func()) {
	b.Pause()
	isStillToCome := b.analysedData != b.state.Data || b.jobs.Has(jobs.Analysis)
	if isStillToCome {
		b.afterAnalysis = do
	} else if b.state.Analysis != nil {
		do()
	}
}

// ensureDiagnosis reads the logs once, or at intervals in a live view. It does so whichever tab is shown, because a
// failure in the logs belongs in the timeline's headline.
func (b *browser) ensureDiagnosis() {
	isDue := b.logsReadAt.IsZero() || b.state.IsFollowing && time.Since(b.logsReadAt) > liveDiagnosisInterval
	if b.options.Diagnose == nil || !isDue || b.jobs.Has(jobs.Logs) {
		return
	}
	reader := b.state.Data.Reader
	b.jobs.Start(jobs.Logs, func(ctx context.Context) (func(), error) {
		diagnosis, err := b.options.Diagnose(ctx, reader)
		return func() {
			b.state.Logs = model.Logs{Exist: true, Diagnosis: diagnosis, Err: err}
			b.logsReadAt = time.Now()
		}, nil
	})
}
