package idle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/collectives"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

var (
	launchBound = finding.Register("launch-bound", "analyze",
		"The device is host-bound: it is often idle because the host launches work too slowly.")
	hostSync = finding.Register("host-sync", "analyze",
		"The device is host-bound: it is often idle after the host has synchronized with it.")
	copyWait = finding.Register("copy-wait", "analyze",
		"The device is host-bound: it is often idle while the host is in a memory copy.")
	longStall = finding.Register("long-stall", "analyze",
		"One to three long gaps in a device's work take a tenth of the capture or more.")
	noRequests = finding.Register("no-requests", "analyze",
		"The device was idle for much of the capture because there were no requests.")
	idleBetweenSteps = finding.Register("idle-between-steps", "analyze",
		"The device paused between steps for much of the capture, and the trace has no requests to say why.")
	idleUnexplained = finding.Register("idle-unexplained", "analyze",
		"The device was idle for much of the capture, and the trace lacks the launches that would say why.")
)

// These are the smallest shares of a device's time that get a finding.
const (
	minHostBoundShare     = 0.2
	minStallShare         = 0.1
	minInformationalShare = 0.25
)

// A worker with less work than this says nothing about a steady state.
const (
	minSpanNS = int64(time.Millisecond)
	minEvents = 20
)

// majority is the share of the samples above which one activity of the host explains the idle time.
const majority = 0.5

const (
	stackTracingNote = "The profiler traced every Python call, which slows the host and may itself be the cause. " +
		"Record again without stacks (with_stack=False) to be sure."
	probablyNoRequestsAdvice = "Most likely there were no requests. " +
		"To be sure, record with `bench --attach`, which puts requests in the trace."
	recordUnderLoadAdvice = "Record under the load that you care about."
)

// causeWording is how a finding speaks of one cause of idle time.
type causeWording struct {
	cause Cause
	id    string
	// phrase completes the finding's summary.
	phrase string
	advice string
}

// hostBoundCauses are the ways in which a host keeps its device waiting.
var hostBoundCauses = []causeWording{
	{
		causeLaunch, launchBound, "for its host to launch work",
		"Use CUDA graphs at these batch sizes, batch more, or take that code off the launching thread.",
	},
	{
		causeSync, hostSync, "after its host synchronized with it",
		"Avoid reading results back mid-step, or overlap scheduling with the step.",
	},
	{
		causeCopy, copyWait, "while its host was in a copy",
		"Copy from pinned memory, without blocking, and ahead of need.",
	},
}

// informationalCauses are those that are no fault, or that the trace cannot explain.
var informationalCauses = []causeWording{
	{causeNoRequests, noRequests, "because there were no requests", recordUnderLoadAdvice},
	{causePause, idleBetweenSteps, "in long pauses between steps", probablyNoRequestsAdvice},
	{
		causeUnknown, idleUnexplained, "for no reason that the trace shows",
		"It lacks the host's launches. Record with --level full, or with the profiler's CPU activity on.",
	},
}

// idleWorker is a worker with its idle time.
type idleWorker struct {
	*analyzer.Worker
	idle *Time
}

// steadyHostBoundShare returns the host-bound idle time as a share of the time in which the worker had something
// to do and did not stall.
func (w idleWorker) steadyHostBoundShare() float64 {
	return stats.Share(w.idle.hostBoundNS(), w.SpanNS-w.idle.StallNS-w.idle.NoRequestsNS-w.idle.PauseNS)
}

// workersLosing returns the workers whose lostShare is at least minShare, the worst first.
// It leaves out those with too little work to judge.
func (a *Analyzer) workersLosing(minShare float64, lostShare func(idleWorker) float64) (affected []idleWorker) {
	for _, worker := range a.run.Workers {
		w := idleWorker{worker, a.idleTimes[worker.Index]}
		totals := a.ranks.Totals(worker)
		hasEnoughWork := w.idle != nil && w.SpanNS >= minSpanNS && totals.KernelCount+totals.MemcpyCount >= minEvents
		if hasEnoughWork && lostShare(w) >= minShare {
			affected = append(affected, w)
		}
	}
	slices.SortStableFunc(affected, func(x, y idleWorker) int { return cmp.Compare(lostShare(y), lostShare(x)) })
	return affected
}

// costShare returns the time that the workers lose, as a share of all workers' time.
func (a *Analyzer) costShare(workers []idleWorker, lostShare func(idleWorker) float64) *float64 {
	return new(stats.Sum(stats.Map(workers, func(w idleWorker) float64 { return a.run.CostShare(lostShare(w), w.ID) })))
}

// subject returns the start of a summary, which names the device of the first affected worker.
func (a *Analyzer) subject(affected []idleWorker) string {
	switch {
	case len(a.run.Workers) == 1:
		return "The device"
	case len(affected) == 1:
		return "The device of " + affected[0].Label
	}
	return fmt.Sprintf("The device of %s, the worst of %d,", affected[0].Label, len(affected))
}

// hostBoundFindings returns a finding on the worst host-bound worker, or nil if there is none.
func (a *Analyzer) hostBoundFindings(ctx context.Context) ([]finding.Finding, error) {
	affected := slices.DeleteFunc(a.workersLosing(minHostBoundShare, idleWorker.steadyHostBoundShare),
		func(w idleWorker) bool { return a.run.OnCPU(w.ID) || a.pipeline.WaitsForOtherStages(w.Worker) })
	if len(affected) == 0 {
		return nil, nil
	}
	worst := affected[0]
	mainCause := slices.MaxFunc(hostBoundCauses, func(x, y causeWording) int {
		return cmp.Compare(*worst.idle.field(x.cause), *worst.idle.field(y.cause))
	})
	host, err := profileHost(ctx, a.run.Reader, worst.Worker.Worker, worst.idle.samples[mainCause.cause])
	if err != nil {
		return nil, err
	}
	idleClause := fmt.Sprintf("is idle %s of the time, mostly waiting %s.",
		format.Percent(worst.steadyHostBoundShare()), mainCause.phrase)
	times := fmt.Sprintf("%s on launches, %s after syncs, %s on copies. ",
		format.Duration(worst.idle.LaunchNS), format.Duration(worst.idle.SyncNS), format.Duration(worst.idle.CopyNS))
	result := finding.Finding{
		ID:       mainCause.id,
		Severity: finding.Warning,
		Summary:  a.subject(affected) + " is host-bound: it " + idleClause,
		Evidence: []finding.Evidence{analyzer.WorkerEvidence(worst.ID, times+host.describe())},
		Advice:   mainCause.advice,
		CostShare: a.costShare(affected, func(w idleWorker) float64 {
			return stats.Share(w.idle.hostBoundNS(), w.SpanNS)
		}),
	}
	if host.awaitingWorkShare > majority {
		result.ID = noRequests
		result.Severity = finding.Info
		result.Summary = a.subject(affected) + " " + idleClause
		result.Advice = "The host was waiting for work. " + recordUnderLoadAdvice
	} else if host.tracedStacks && worst.Format != "" {
		result.Evidence = append(result.Evidence, finding.Evidence{Text: stackTracingNote})
	}
	return []finding.Finding{result}, nil
}

// stallFindings returns a finding on the longest stall of the worker that stalled most, or nil if there is none.
func (a *Analyzer) stallFindings(ctx context.Context) ([]finding.Finding, error) {
	stalledShare := func(w idleWorker) float64 { return stats.Share(w.idle.StallNS, w.SpanNS) }
	affected := a.workersLosing(minStallShare, stalledShare)
	if len(affected) == 0 {
		return nil, nil
	}
	worst := affected[0]
	stall := slices.MaxFunc(worst.idle.Stalls, func(x, y Stall) int { return cmp.Compare(x.DurationNS, y.DurationNS) })
	host, err := profileHost(ctx, a.run.Reader, worst.Worker.Worker, stall.samples)
	if err != nil {
		return nil, err
	}
	where := "within a step"
	if stall.BetweenSteps {
		where = "between steps"
	}
	interval := analyzer.Interval{Start: stall.StartNS, End: stall.StartNS + stall.DurationNS}
	result := finding.Finding{
		ID:       longStall,
		Severity: finding.Warning,
		Summary: fmt.Sprintf("%s stalled for %s %s, %s of the capture. The other idle figures leave that out.",
			a.subject(affected), format.Duration(stall.DurationNS), where,
			format.Percent(stats.Share(stall.DurationNS, worst.SpanNS))),
		Evidence: []finding.Evidence{analyzer.IntervalEvidence(worst.ID, interval, host.describe())},
		Advice: "Record for longer, to see whether it recurs. " +
			"Compilation, loading a kernel and garbage collection each stall like this.",
		CostShare: a.costShare(affected, stalledShare),
	}
	if reason := a.harmlessStallReason(worst.ID, stall, host); reason != "" {
		result.Severity = finding.Info
		result.Advice = reason
	} else if host.tracedStacks && worst.Format != "" {
		result.Evidence = append(result.Evidence, finding.Evidence{Text: stackTracingNote})
	}
	if worst.Dropped > 0 {
		note := finding.Evidence{Text: "Some of its records were dropped, which can look the same."}
		result.Evidence = append(result.Evidence, note)
	}
	return []finding.Finding{result}, nil
}

// harmlessStallReason says why a stall is probably no fault of the server, or returns "" if it may be one.
func (a *Analyzer) harmlessStallReason(worker int32, stall Stall, host hostProfile) string {
	peersWentOn := slices.ContainsFunc(a.collectives.Groups(), func(g *collectives.Group) bool {
		return g.PeersContinuedWithout(worker, stall.StartNS)
	})
	switch {
	case peersWentOn:
		return "Its peers went on finishing collectives, which they cannot do without it. " +
			"So it did run, and its records of that time were lost."
	case host.awaitingWorkShare > majority:
		return "The host was waiting for work, so there were no requests."
	case host.overheadShare > majority:
		return "The profiler marks most of that time as its own work."
	case stall.Cause == causePause && len(host.functions) == 0:
		return probablyNoRequestsAdvice
	case a.run.OnCPU(worker):
		return "On a CPU, other processes can do this."
	}
	return ""
}

// informationalFindings reports each of the informationalCauses that takes much of some worker's time.
func (a *Analyzer) informationalFindings() (findings []finding.Finding) {
	for _, wording := range informationalCauses {
		idleShare := func(w idleWorker) float64 {
			if w.InPipeline && wording.cause != causeNoRequests { // The time is probably a pipeline bubble.
				return 0
			}
			return stats.Share(*w.idle.field(wording.cause), w.SpanNS)
		}
		affected := a.workersLosing(minInformationalShare, idleShare)
		if len(affected) == 0 {
			continue
		}
		worst := affected[0]
		times := format.Duration(*worst.idle.field(wording.cause)) + " of " + format.Duration(worst.SpanNS) + "."
		findings = append(findings, finding.Finding{
			ID:       wording.id,
			Severity: finding.Info,
			Summary: fmt.Sprintf("%s is idle %s of the time %s.",
				a.subject(affected), format.Percent(idleShare(worst)), wording.phrase),
			Evidence:  []finding.Evidence{analyzer.WorkerEvidence(worst.ID, times)},
			Advice:    wording.advice,
			CostShare: a.costShare(affected, idleShare),
		})
	}
	return findings
}
