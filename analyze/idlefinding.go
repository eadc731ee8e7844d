package analyze

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/idle"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// hostCause is one way in which a host keeps its device waiting.
type hostCause struct {
	cause            idle.Cause
	id, wait, advice string
}

var hostCauses = []hostCause{
	{
		idle.Launch,
		"launch-bound",
		"for its host to launch work",
		"Use CUDA graphs at these batch sizes, batch more, or take that code off the launching thread.",
	},
	{
		idle.Sync,
		"host-sync",
		"after its host synchronised with it",
		"Avoid reading results back mid-step, or overlap scheduling with the step.",
	},
	{
		idle.Copy,
		"copy-wait",
		"while its host was in a copy",
		"Copy from pinned memory, without blocking, and ahead of need.",
	},
}

const stackTracingNote = "The profiler traced every Python call, which slows the host and may itself be the cause. Record again without stacks (with_stack=False) to be sure."

func (s *study) idleFindings(ctx context.Context) ([]finding.Finding, error) {
	timed := slices.DeleteFunc(slices.Clone(s.workers), func(w *studied) bool { return w.Idle == nil })
	steady, err := s.hostBoundFinding(ctx, timed)
	if err != nil {
		return nil, err
	}
	stall, err := s.stallFinding(ctx, timed)
	return slices.Concat(steady, stall, s.otherIdleFindings(timed)), err
}

// steadyShare is a share of the time in which a worker had something to do, and did not stall.
func (w *studied) steadyShare(nanoseconds int64) float64 {
	return stats.Share(nanoseconds, w.GPUSpanNS-w.Idle.StallNS-w.Idle.NoRequestsNS-w.Idle.PauseNS)
}

func (w *studied) hostNS() int64 { return w.Idle.LaunchNS + w.Idle.SyncNS + w.Idle.CopyNS }

// setsItsOwnPace is false for a stage that is not the bottleneck: its host waits for another stage.
func (s *study) setsItsOwnPace(w *studied) bool {
	return !w.inPipeline || slices.ContainsFunc(s.pipelines, func(p Pipeline) bool {
		fed := stats.Sum(
			stats.Map(p.Stages, func(s Stage) float64 { return s.BusyShare }),
		) < 0.8 // or else one batch at a time explains it
		return fed && slices.Contains(stageNumbered(p, p.BottleneckStage).Workers, w.Worker)
	})
}

// affected returns the workers that lose at least a share of their time to something, the worst first, and what that costs.
func (s *study) affected(
	workers []*studied,
	least float64,
	share func(*studied) float64,
) (hit []*studied, cost float64) {
	const leastSpan, leastEvents = 1_000_000, 20 // less says nothing of a steady state
	for _, w := range workers {
		if share(w) >= least && w.GPUSpanNS >= leastSpan && w.KernelCount+w.MemcpyCount >= leastEvents {
			hit, cost = append(hit, w), cost+s.costOf(share(w), w.Worker)
		}
	}
	slices.SortStableFunc(hit, func(a, b *studied) int { return cmp.Compare(share(b), share(a)) })
	return hit, cost
}

func (s *study) who(hit []*studied) string {
	switch {
	case len(s.workers) == 1:
		return "The device"
	case len(hit) == 1:
		return "The device of " + hit[0].Label
	}
	return fmt.Sprintf("The device of %s, the worst of %d,", hit[0].Label, len(hit))
}

func (s *study) hostBoundFinding(ctx context.Context, workers []*studied) ([]finding.Finding, error) {
	const leastShare = 0.2
	workers = slices.DeleteFunc(
		slices.Clone(workers),
		func(w *studied) bool { return s.onCPU(w.Worker) || !s.setsItsOwnPace(w) },
	)
	hit, _ := s.affected(workers, leastShare, func(w *studied) float64 { return w.steadyShare(w.hostNS()) })
	if len(hit) == 0 {
		return nil, nil
	}
	_, cost := s.affected(hit, 0, func(w *studied) float64 { return stats.Share(w.hostNS(), w.GPUSpanNS) })
	w := hit[0]
	main := slices.MaxFunc(
		hostCauses,
		func(a, b hostCause) int { return cmp.Compare(*w.Idle.Of(a.cause), *w.Idle.Of(b.cause)) },
	)
	moments := w.Idle.Moments[main.cause]
	blame, err := idle.Accuse(ctx, s.source.Reader, w.worker, moments)
	found := finding.Finding{
		ID:        main.id,
		Severity:  finding.Warning,
		CostShare: &cost,
		Advice:    main.advice,
		Summary: fmt.Sprintf(
			"%s is idle %s of the time, mostly waiting %s.",
			s.who(hit),
			format.Percent(w.steadyShare(w.hostNS())),
			main.wait,
		),
		Evidence: []finding.Evidence{
			{
				Text: fmt.Sprintf(
					"%s on launches, %s after syncs, %s on copies. %s",
					format.Duration(w.Idle.LaunchNS),
					format.Duration(w.Idle.SyncNS),
					format.Duration(w.Idle.CopyNS),
					hostCode(blame),
				),
				Worker: new(int64(w.Worker)),
			},
		},
	}
	if blame.AwaitShare > 0.5 {
		found.ID, found.Severity, found.Advice = "no-requests", finding.Info, "The host was waiting for work. Record under the load that you care about."
	} else if blame.TracedStacks && w.worker.Format != "" {
		found.Evidence = append(found.Evidence, finding.Evidence{Text: stackTracingNote})
	}
	return []finding.Finding{found}, err
}

var installedUnder = regexp.MustCompile(`^.*/(site|dist)-packages/`)

func hostCode(blame idle.Blame) string {
	const mostNamed, codeWidth = 3, 80
	var codes []string
	for i, c := range blame.Culprits {
		if i < mostNamed && (i == 0 || c.Share >= 0.05) {
			codes = append(
				codes,
				fmt.Sprintf(
					"%s (%s)",
					format.TruncateStart(installedUnder.ReplaceAllString(c.Code, ""), codeWidth),
					format.Percent(c.Share),
				),
			)
		}
	}
	if len(codes) == 0 {
		return "The trace has no stacks or operators to name the host code."
	}
	return "The host was in " + format.List(codes) + "."
}

func (s *study) stallFinding(ctx context.Context, workers []*studied) ([]finding.Finding, error) {
	hit, cost := s.affected(workers, 0.1, func(w *studied) float64 { return stats.Share(w.Idle.StallNS, w.GPUSpanNS) })
	if len(hit) == 0 {
		return nil, nil
	}
	w := hit[0]
	stall := slices.MaxFunc(w.Idle.Stalls, func(a, b idle.Stall) int { return cmp.Compare(a.DurationNS, b.DurationNS) })
	blame, err := idle.Accuse(ctx, s.source.Reader, w.worker, stall.Moments)
	where := "within a step"
	if stall.BetweenSteps {
		where = "between steps"
	}
	found := finding.Finding{
		ID:        "long-stall",
		Severity:  finding.Warning,
		CostShare: &cost,
		Summary: fmt.Sprintf(
			"%s stood still for %s %s, %s of the capture. The other idle figures leave that out.",
			s.who(
				hit,
			),
			format.Duration(stall.DurationNS),
			where,
			format.Percent(stats.Share(stall.DurationNS, w.GPUSpanNS)),
		),
		Evidence: []finding.Evidence{
			{
				Text:    hostCode(blame),
				Worker:  new(int64(w.Worker)),
				StartNS: new(stall.StartNS),
				EndNS:   new(stall.StartNS + stall.DurationNS),
			},
		},
		Advice: "Record for longer, to see whether it recurs. Compilation, loading a kernel and garbage collection each stall like this.",
	}
	switch {
	case slices.ContainsFunc(s.groups, func(g *CollectiveGroup) bool { return g.RanOnWithout(w.Worker, stall.StartNS) }):
		found.Severity, found.Advice = finding.Info, "Its peers went on finishing collectives, which they cannot do without it. So it did run, and its records of that time were lost."
	case blame.AwaitShare > 0.5:
		found.Severity, found.Advice = finding.Info, "The host was waiting for work, so there were no requests."
	case blame.OverheadShare > 0.5:
		found.Severity, found.Advice = finding.Info, "The profiler marks most of that time as its own work."
	case stall.Cause == idle.Pause && len(blame.Culprits) == 0:
		found.Severity, found.Advice = finding.Info, "Most likely there were no requests. To be sure, record with `bench --attach`, which puts requests in the trace."
	case s.onCPU(w.Worker):
		found.Severity, found.Advice = finding.Info, "On a CPU, other processes can do this."
	case blame.TracedStacks && w.worker.Format != "":
		found.Evidence = append(found.Evidence, finding.Evidence{Text: stackTracingNote})
	}
	if w.Dropped > 0 {
		found.Evidence = append(
			found.Evidence,
			finding.Evidence{Text: "Some of its records were dropped, which can look the same."},
		)
	}
	return []finding.Finding{found}, err
}

// otherIdleFindings tells of idleness that is no fault, or that the trace cannot explain.
func (s *study) otherIdleFindings(workers []*studied) (findings []finding.Finding) {
	const leastShare = 0.25
	for _, kind := range []struct {
		cause           idle.Cause
		id, why, advice string
	}{
		{idle.NoRequests, "no-requests", "for want of requests", "Record under the load that you care about."},
		{idle.Pause, "idle-between-steps", "in long pauses between steps", "Most likely there were no requests. To be sure, record with `bench --attach`, which puts requests in the trace."},
		{idle.Unknown, "idle-unexplained", "for no reason that the trace shows", "It lacks the host's launches. Record with --level full, or with the profiler's CPU activity on."},
	} {
		share := func(w *studied) float64 {
			if kind.cause != idle.NoRequests && w.inPipeline {
				return 0
			}
			return stats.Share(*w.Idle.Of(kind.cause), w.GPUSpanNS)
		}
		if hit, cost := s.affected(workers, leastShare, share); len(hit) > 0 {
			findings = append(findings, finding.Finding{
				ID:        kind.id,
				Severity:  finding.Info,
				CostShare: &cost,
				Advice:    kind.advice,
				Summary: fmt.Sprintf(
					"%s is idle %s of the time %s.",
					s.who(hit),
					format.Percent(share(hit[0])),
					kind.why,
				),
				Evidence: []finding.Evidence{
					{
						Text: format.Duration(
							*hit[0].Idle.Of(kind.cause),
						) + " of " + format.Duration(
							hit[0].GPUSpanNS,
						) + ".",
						Worker: new(int64(hit[0].Worker)),
					},
				},
			})
		}
	}
	return findings
}
