package analyze

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/collectives"
	"github.com/kernelight/kernelight/analyze/internal/idle"
	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/analyze/internal/parallel"
	"github.com/kernelight/kernelight/analyze/internal/pipeline"
	"github.com/kernelight/kernelight/analyze/internal/requests"
	"github.com/kernelight/kernelight/analyze/internal/stacks"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// study is what the analyzers make of a trace. Each worker is read once, and only
// what must be compared across workers is kept.
type study struct {
	source   *timeline.Source
	workers  []*studied // in the report's order
	byID     map[int32]*studied
	layouts  []layout.Pipeline
	requests requests.Requests
	// totalSpanNS is the sum of all workers' spans.
	totalSpanNS int64
	// lostWorker is set if a file or a worker was left out of the trace.
	lostWorker bool

	groups     []*CollectiveGroup
	lacks      map[*CollectiveGroup]string // what each incomplete group lacks
	pipelines  []Pipeline
	pools      []Pool
	poolGap    pipeline.Gap
	firstToken FirstToken
	failures   requests.Failures
}

type studied struct {
	*tally
	worker     trace.Worker
	inPipeline bool
	passesOn   bool // it sends or receives in most steps
	serving    []idle.Interval

	steps     steps.Digest
	lanes     []*collectives.Lane
	load      *pipeline.Load
	transfers []idle.Interval
	stacks    *stacks.Tally
}

func newSource(reader *trace.Reader, collectives []*regexp.Regexp) *timeline.Source {
	source := &timeline.Source{Reader: reader}
	if len(collectives) > 0 {
		source.Classifier = kernelclass.NewClassifier(collectives...)
	}
	return source
}

// ranksOf leaves out load generators, and what only holds counters.
func ranksOf(reader *trace.Reader) []trace.Worker {
	return slices.DeleteFunc(inReportOrder(layout.PlaceByPaths(reader.Workers())), func(w trace.Worker) bool {
		return w.Role == trace.HostRole || w.Role == trace.ClientRole && w.DeviceType == "" && !w.Device.Known()
	})
}

// maxWorkers bounds a trace that is analysed, since each worker's scan looks through the index of all.
const maxWorkers = 4096

// checkTrace refuses a trace past the limit, and finds its damaged segments.
func checkTrace(ctx context.Context, reader *trace.Reader) error {
	if workers := len(reader.Workers()); workers > maxWorkers {
		return fmt.Errorf(
			"the trace has %d workers, and the limit is %d; give fewer files or hosts at a time",
			workers,
			maxWorkers,
		)
	}
	return reader.Verify(ctx)
}

// examiner takes what it needs from one worker's timeline. Several run at once.
type examiner func(w *studied, t *timeline.Timeline, found steps.Found, pointToPoint []bool) error

func studyTrace(ctx context.Context, reader *trace.Reader, options Options, examine examiner) (*study, error) {
	s, err := matchTrace(ctx, reader, options, roomFor(loadsOf(reader), 1), examine)
	if err == nil {
		s.compare(reader.Workers())
	}
	return s, err
}

// matchTrace finds each worker's steps, and matches the collectives.
func matchTrace(
	ctx context.Context,
	reader *trace.Reader,
	options Options,
	atOnce int,
	examine examiner,
) (*study, error) {
	if err := checkTrace(ctx, reader); err != nil {
		return nil, err
	}
	requests, err := requests.Read(ctx, reader)
	if err != nil {
		return nil, err
	}
	workers := ranksOf(reader)
	s := &study{
		source:    newSource(reader, options.Collectives),
		byID:      map[int32]*studied{},
		groups:    []*CollectiveGroup{},
		pipelines: []Pipeline{},
		requests:  requests,
	}
	labels, engines := workerLabels(workers), layout.Engines(workers)
	s.layouts = layout.Pipelines(workers)
	for _, w := range workers {
		s.byID[w.ID] = &studied{tally: newTally(w), worker: w}
		s.byID[w.ID].Label, s.workers = labels[w.ID], append(s.workers, s.byID[w.ID])
	}
	for _, p := range s.layouts {
		for _, w := range slices.Concat(p.Stages...) {
			s.byID[w.ID].inPipeline = true
		}
	}
	for id, serving := range requests.ServingByWorker(engines, reader.Workers()) {
		s.byID[id].serving = serving
	}
	_, err = parallel.MapAtMost(ctx, atOnce, s.workers, func(ctx context.Context, w *studied) (any, error) {
		return nil, w.read(ctx, s.source, options.Outline, examine)
	})
	if err != nil {
		return nil, err
	}
	return s, s.matchCollectives(ctx, engines)
}

func (w *studied) read(ctx context.Context, source *timeline.Source, whole *Outline, examine examiner) error {
	t, err := source.Load(ctx, w.worker, w.add)
	if err != nil {
		return err
	}
	defer source.Release(t)
	w.finish(t)
	if w.worker.Untimed {
		return examine(w, t, steps.Found{}, nil)
	}
	var found steps.Found
	if whole == nil {
		found = steps.Find(t)
	} else {
		found = whole.indexes[w.worker.ID].Within(t)
	}
	pointToPoint := collectives.PointToPoint(t, found, w.inPipeline)
	w.lanes = collectives.Lanes(t, found, pointToPoint)
	return examine(w, t, found, pointToPoint)
}

func (w *studied) measure(t *timeline.Timeline, found steps.Found, pointToPoint []bool) error {
	if w.worker.Untimed {
		t = &timeline.Timeline{Worker: w.worker}
	}
	w.steps, w.StepCount, w.load = found.Digest(t), len(found.Steps), pipeline.Measure(t, found, pointToPoint)
	w.passesOn = w.StepCount > 1 && w.load.Passes()*4 >= w.StepCount*3
	if len(t.Events) > 0 && !t.HostOnly {
		w.Idle, w.transfers = new(idle.Explain(t, found, w.serving)), requests.Transfers(t)
	}
	return nil
}

func (s *study) compare(withClients []trace.Worker) {
	s.totalSpanNS = stats.Sum(stats.Map(s.workers, (*studied).spanNS))
	for _, p := range s.layouts {
		loadOf := func(w trace.Worker) *pipeline.Load { return s.byID[w.ID].load }
		if compared, ran := pipeline.Compare(p, s.mayLackLastStage(p), loadOf); ran {
			s.pipelines = append(s.pipelines, compared)
		}
	}
	s.pools, s.poolGap = pipeline.Pools(stats.Map(s.workers, func(w *studied) *pipeline.Load { return w.load }))
	transfers := map[int32][]idle.Interval{}
	for id, w := range s.byID {
		transfers[id] = w.transfers
	}
	s.firstToken = s.requests.Divide(withClients, transfers)
	s.failures = s.requests.Failures(withClients)
}

func (s *study) matchCollectives(ctx context.Context, engines [][]trace.Worker) error {
	found, err := parallel.Map(
		ctx,
		engines,
		func(ctx context.Context, engine []trace.Worker) ([]*CollectiveGroup, error) {
			lanes := stats.Map(engine, func(w trace.Worker) []*collectives.Lane { return s.byID[w.ID].lanes })
			return collectives.Find(ctx, slices.Concat(lanes...))
		},
	)
	if err != nil {
		return err
	}
	s.lacks = map[*CollectiveGroup]string{}
	s.lostWorker = mayLackWorkers(s.source.Reader)
	for i, groups := range found {
		s.groups = append(s.groups, groups...)
		maps.Copy(s.lacks, markIncompleteGroups(engines[i], groups, s.lostWorker))
	}
	return nil
}

func (s *study) findings(ctx context.Context, summary Steps) ([]finding.Finding, error) {
	ofIdleness, err := s.idleFindings(ctx)
	findings := slices.Concat(
		s.waitFindings(summary),
		s.stageFindings(),
		s.poolFindings(),
		s.handoffFindings(),
		ofIdleness,
		s.unrecordedDeviceFindings(),
		s.missingRankFindings(),
		s.unknownStageFindings(),
		failureFindings(s.failures),
	)
	slices.SortStableFunc(findings, finding.BySeverity)
	return findings, err
}

// costOf turns a share of some workers' time into one of all workers' time.
func (s *study) costOf(share float64, workers ...int32) float64 {
	theirs := stats.Map(workers, func(id int32) int64 { return s.byID[id].spanNS() })
	return share * stats.Share(stats.Sum(theirs), s.totalSpanNS)
}

func (w *studied) spanNS() int64 {
	span, _ := w.TimeSpent()
	return span
}

// onCPU workers share cores with everything else, so that their timing is rough.
func (s *study) onCPU(worker int32) bool {
	return s.source.HostOnly() || s.byID[worker].worker.DeviceType == "cpu"
}

// fold makes one finding of several of a kind: the costliest in full, and a line for each other.
func fold(findings []finding.Finding) []finding.Finding {
	if len(findings) == 0 {
		return nil
	}
	slices.SortStableFunc(findings, func(a, b finding.Finding) int { return cmp.Compare(*b.CostShare, *a.CostShare) })
	first := findings[0]
	for _, other := range findings[1:] {
		first.Evidence, first.CostShare = append(
			first.Evidence,
			asEvidence(other),
		), new(
			*first.CostShare+*other.CostShare,
		)
	}
	return []finding.Finding{first}
}

func asEvidence(f finding.Finding) finding.Evidence {
	evidence := f.Evidence[0]
	evidence.Text = "Also: " + f.Summary
	return evidence
}
