// Package analyze turns traces into figures, findings and flame graphs.
package analyze

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/collectives"
	"github.com/kernelight/kernelight/analyze/internal/counters"
	"github.com/kernelight/kernelight/analyze/internal/idle"
	"github.com/kernelight/kernelight/analyze/internal/pipeline"
	"github.com/kernelight/kernelight/analyze/internal/requests"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Report is what `kernelight analyze` prints. docs/analyze.md defines its fields.
type Report struct {
	Ranks []Rank `json:"ranks"`
	// DeviceNS is the summed duration of all device work: a flame graph's total.
	DeviceNS   int64             `json:"device_ns"`
	TopKernels []Kernel          `json:"top_kernels"`
	Dropped    int64             `json:"dropped"`
	Findings   []finding.Finding `json:"findings"`

	// HostOnly is set for a trace with no device work. Its steps, collectives and stages are then
	// those of its host operators, and TopOperators takes the place of TopKernels.
	HostOnly     bool     `json:"host_only"`
	TopOperators []Kernel `json:"top_operators"`

	Steps            Steps              `json:"steps"`
	CollectiveGroups []*CollectiveGroup `json:"collective_groups"`
	Stages           []Stage            `json:"stages"`
	Pipelines        []Pipeline         `json:"pipelines"`
	Pools            []Pool             `json:"pools"`
	FirstToken       FirstToken         `json:"first_token"`

	Rails           []*Rail   `json:"rails"`
	GPUs            []*GPU    `json:"gpus"`
	Engines         []*Engine `json:"engines"`
	MissingCounters []string  `json:"missing_counters"`

	fabrics []*counters.Fabric
	labels  map[int32]string // of the workers
	detail  bool
	// besideFailure is set if the report is printed with a failure that is not among its findings.
	besideFailure bool
}

// BesideFailure returns the report for printing with a failure that its logs show.
// Its text then never says that there is no fault.
func (r Report) BesideFailure() *Report {
	r.besideFailure = true
	return &r
}

// The parts of a Report.
type (
	// Steps describes the forward passes of all workers.
	Steps = steps.Summary
	// CollectiveGroup is workers that run collectives together.
	CollectiveGroup = collectives.Group
	// Stage is one stage of a pipeline.
	Stage = pipeline.Stage
	// Pipeline is the verdict on a pipeline's stages.
	Pipeline = pipeline.Pipeline
	// Pool is the workers of one role.
	Pool = pipeline.Pool
	// FirstToken is where the time to requests' first tokens went.
	FirstToken = requests.Split
	// IdleTime is why a worker's device had nothing to run.
	IdleTime = idle.Time
)

// Kernel is one kernel's figures over all workers.
type Kernel struct {
	KernelTotal
	ShortName  string  `json:"short_name"`
	Collective bool    `json:"collective"`
	Share      float64 `json:"share"` // of all kernel time
}

// Options adjusts Summarize.
type Options struct {
	// TopKernels is how many kernels the report lists; 0 means 10.
	TopKernels int
	// Collectives marks more kernels as collectives than the trace does.
	Collectives []*regexp.Regexp
	// Detail makes the report's text list everything, instead of what fits a screen.
	Detail bool
	// Outline, if set, is that of the trace of which the reader is an Excerpt. It gives the steps.
	Outline *Outline
}

// Summarize reports on a whole trace.
func Summarize(ctx context.Context, reader *trace.Reader, options Options) (*Report, error) {
	return summarize(ctx, reader, options, (*studied).measure)
}

func summarize(ctx context.Context, reader *trace.Reader, options Options, examine examiner) (*Report, error) {
	s, err := studyTrace(ctx, reader, options, examine)
	if err != nil {
		return nil, err
	}
	if err := collectives.Explain(ctx, s.groups, s.source); err != nil {
		return nil, err
	}
	tallies := stats.Map(s.workers, func(w *studied) *tally { return w.tally })
	report := &Report{
		Ranks: []Rank{}, TopKernels: topKernels(tallies, cmp.Or(options.TopKernels, 10)), detail: options.Detail,
		Steps:            steps.Summarize(stats.Map(s.workers, func(w *studied) steps.Digest { return w.steps })),
		CollectiveGroups: s.groups, Stages: []Stage{}, Pipelines: s.pipelines, Pools: s.pools, FirstToken: s.firstToken,
	}
	report.HostOnly, report.TopOperators = s.source.HostOnly(), []Kernel{}
	if report.HostOnly {
		report.TopOperators, report.TopKernels = report.TopKernels, []Kernel{}
	}
	report.labels = map[int32]string{}
	for _, t := range tallies {
		report.labels[t.Worker] = t.Label
		report.Ranks = append(report.Ranks, t.Rank)
		report.DeviceNS += t.KernelNS + t.MemcpyNS + t.MemsetNS
		report.Dropped += t.Dropped
	}
	for _, p := range s.pipelines {
		report.Stages = append(report.Stages, p.Stages...)
	}
	culprits, err := s.findings(ctx, report.Steps)
	if err == nil {
		culprits, err = report.addCounters(ctx, reader, s, culprits)
	}
	if err != nil {
		return nil, err
	}
	marked, err := markedFindings(ctx, reader)
	report.Findings = append(append([]finding.Finding{}, marked...), append(Losses(reader), culprits...)...)
	return report, err
}

func inReportOrder(workers []trace.Worker) []trace.Worker {
	slices.SortStableFunc(workers, func(a, b trace.Worker) int {
		return cmp.Or(
			cmp.Compare(a.Role, b.Role),
			cmp.Compare(a.Replica, b.Replica),
			cmp.Compare(a.Rank.Or(-1), b.Rank.Or(-1)),
		)
	})
	return workers
}

func topKernels(tallies []*tally, limit int) []Kernel {
	all := kernelTable{}
	var totalNS int64
	for _, t := range tallies {
		for name, k := range t.kernels {
			totalNS += k.TotalNS
			sum := all.row(timeline.Unnumbered(name))
			sum.Count += k.Count
			sum.TotalNS += k.TotalNS
			sum.Collective = sum.Collective || k.Collective
		}
	}
	top := all.top(limit)
	for i := range top {
		top[i].ShortName, top[i].Share = kernelclass.Short(top[i].Name), stats.Share(top[i].TotalNS, totalNS)
	}
	return top
}
