package analyze

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/collectives"
	"github.com/kernelight/kernelight/analyze/internal/family"
	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

func (s *study) waitFindings(summary Steps) (findings []finding.Finding) {
	hasExperts := slices.ContainsFunc(summary.ByPhase, func(p steps.Phase) bool {
		return slices.ContainsFunc(p.Families, func(part steps.Part) bool { return part.Family == family.MoE.String() })
	})
	for _, g := range s.groups {
		// Waiting for another stage is the pipeline's bubble, which has a finding of its own.
		stages := stats.GroupBy(g.Workers, func(id int32) int { return layout.Stage(s.byID[id].worker) })
		if !g.SlowestWorker.Known() || len(stages) > 1 {
			continue
		}
		w := waiting{CollectiveGroup: g, study: s, late: s.byID[int32(g.SlowestWorker.Or(0))], hasExperts: hasExperts}
		w.fixed, w.scaled = g.Removable()
		if w.matters() {
			findings = append(findings, finding.Finding{
				ID:        "collective-wait",
				Severity:  finding.Warning,
				Summary:   w.summary(),
				Evidence:  w.evidence(),
				Advice:    w.advice(),
				CostShare: new(s.costOf(w.lostShare(), g.Workers...)),
			})
		}
	}
	return fold(findings)
}

// waiting words a finding on one group.
type waiting struct {
	*CollectiveGroup
	study      *study
	late       *studied
	hasExperts bool
	fixed      *float64
	scaled     bool
}

func (w waiting) stepNS() float64 {
	return stats.Mean(stats.Map(w.Workers, func(id int32) int64 { return w.study.byID[id].steps.MeanNS }))
}

// lostShare is the share of a rank's time that goes to waiting which compute does not hide.
func (w waiting) lostShare() float64 {
	from, to := w.Window(0)
	share := stats.Share(stats.Mean(w.WaitNS), float64(to-from))
	if w.WaitNSPerStep.Known() {
		share = stats.Share(float64(w.WaitNSPerStep.Or(0)), w.stepNS())
	}
	return min(share, 1) * (1 - *w.HiddenShare)
}

func (w waiting) matters() bool {
	if w.study.source.HostOnly() { // Ranks on shared cores always wait for each other, so only a straggler is a fault.
		return w.SlowestIsSteadilyLate()
	}
	const leastWait, leastWaitIfFixed, leastLoss = 0.35, 0.2, 0.03
	wait := *w.WaitShare
	if w.SteadyWaitShare != nil { // one stall is not an imbalance
		wait = min(wait, 1.5**w.SteadyWaitShare)
	}
	if w.study.onCPU(w.Workers[0]) {
		return wait >= leastWait && w.lostShare() >= 0.15 && *w.SlowestShare >= 0.75 && len(w.Lateness) > 0 &&
			w.Lateness[0].Kernel != nil &&
			w.Lateness[0].NS >= 2*w.Lateness[0].PeerNS
	}
	return w.lostShare() >= leastLoss &&
		(wait >= leastWait || wait >= leastWaitIfFixed && w.fixed != nil && *w.fixed >= 0.5)
}

// oneRankIsLate is false where the ranks take turns.
func (w waiting) oneRankIsLate() bool {
	return w.study.source.HostOnly() || w.fixed == nil || *w.fixed >= 0.15 ||
		*w.SlowestShare >= 0.5+0.5/float64(len(w.Workers))
}

func (w waiting) summary() string {
	if w.study.source.HostOnly() {
		return w.stragglerSummary()
	}
	what := "collective"
	if !slices.ContainsFunc(w.Kernels, func(name string) bool {
		return !strings.Contains(strings.ToLower(name), "reduce") || strings.Contains(strings.ToLower(name), "scatter")
	}) {
		what = "allreduce"
	}
	text := fmt.Sprintf("%s of %s time is waiting", format.Percent(*w.WaitShare), what)
	if w.WaitNSPerStep.Known() {
		text += ": " + w.waitPerStep()
	}
	if w.Incomplete {
		return text + ". " + w.incompleteVerdict()
	}
	if !w.oneRankIsLate() {
		return fmt.Sprintf("%s. No one rank of %s's group is to blame.", text, w.late.Label)
	}
	return fmt.Sprintf("%s. The latest is %s.", text, w.late.Label)
}

// incompleteVerdict says in one sentence both who is late and what the group lacks.
func (w waiting) incompleteVerdict() string {
	lack := w.study.lacks[w.CollectiveGroup]
	if !w.oneRankIsLate() {
		return fmt.Sprintf("No one rank of %s's group stands out, but %s.", w.late.Label, lack)
	}
	return fmt.Sprintf("Of only part of the group, the latest is %s: %s.", w.late.Label, lack)
}

func (w waiting) stragglerSummary() string {
	if w.Incomplete {
		return fmt.Sprintf("%s of collective time is waiting. %s", format.Percent(*w.WaitShare), w.incompleteVerdict())
	}
	text := fmt.Sprintf(
		"The straggler is %s: %s of collective time is waiting",
		w.late.Label,
		format.Percent(*w.WaitShare),
	)
	if w.WaitNSPerStep.Known() {
		text += ", " + w.waitPerStep()
	}
	return text + "."
}

func (w waiting) waitPerStep() string {
	return fmt.Sprintf("%s of each %s step", format.Duration(w.WaitNSPerStep.Or(0)), format.Duration(int64(w.stepNS())))
}

func (w waiting) evidence() []finding.Evidence {
	from, to := w.Window(slices.Index(w.Workers, w.late.Worker))
	first := finding.Evidence{Worker: w.SlowestWorker.Pointer(), StartNS: new(from), EndNS: new(to)}
	if w.fixed == nil {
		first.Text = fmt.Sprintf("It takes %d steps to tell fixed lateness from random.", collectives.LeastSteps)
	} else {
		first.Text = fmt.Sprintf(
			"%s of that is fixed, %s changes from step to step.",
			format.Percent(*w.fixed),
			format.Percent(1-*w.fixed),
		)
	}
	if w.scaled {
		first.Text = "Allowing for the steps' different sizes, " + first.Text
	}
	if !w.oneRankIsLate() {
		return []finding.Evidence{first}
	}
	waitingOf := "the waiting"
	if w.Incomplete {
		waitingOf = fmt.Sprintf("the waiting among the %d ranks in the trace", len(w.Workers))
	}
	first.Text += fmt.Sprintf(" %s of %s is for %s.", format.Percent(*w.SlowestShare), waitingOf, w.late.Label)
	causes := stats.Map(w.Lateness, func(c collectives.Cause) string {
		what := "idle, waiting for its host"
		if w.study.source.HostOnly() {
			what = "outside any operator"
		}
		if c.Kernel != nil {
			what = "in " + format.TruncateMiddle(*c.Kernel, nameWidth)
		}
		return fmt.Sprintf("%s %s (a peer: %s)", format.Duration(c.NS), what, format.Duration(c.PeerNS))
	})
	if len(causes) == 0 {
		return []finding.Evidence{first}
	}
	return []finding.Evidence{
		first,
		{Text: "Over the capture it spends " + format.List(causes) + ".", Worker: w.SlowestWorker.Pointer()},
	}
}

func (w waiting) advice() string {
	var cause collectives.Cause
	if len(w.Lateness) > 0 {
		cause = w.Lateness[0]
	}
	gain := ""
	if w.fixed != nil && w.WaitNSPerStep.Known() {
		gain = fmt.Sprintf(
			" can win about %s a step at most",
			format.Duration(int64(*w.fixed*float64(w.WaitNSPerStep.Or(0)))),
		)
	}
	const shard = "sharding each expert over all ranks (no expert parallelism)"
	switch {
	case w.Incomplete:
		return "Add the missing ranks before you change anything: all of these may be waiting for one of them."
	case w.study.source.HostOnly() && (cause.Family == nil || *cause.Family != family.MoE.String()):
		return "See what else runs on that rank's cores (`top -H`, `taskset -apc PID`), and whether its container's CPU quota throttles it."
	case !w.oneRankIsLate() && w.hasExperts:
		return "Rebalancing experts cannot remove waiting that is random. If ranks hold whole experts, try " + shard + "."
	case !w.oneRankIsLate():
		return "Look for what varies from step to step: uneven batches across ranks, or hosts that launch late."
	case len(w.Lateness) == 0:
		return fmt.Sprintf("Compare %s with a peer in `kernelight view`.", w.late.Label)
	case cause.Kernel == nil:
		return fmt.Sprintf(
			"Its device is not slow; its host launches late. Check that process's CPU use and pinning, and see the idle time of %s with --detail.",
			w.late.Label,
		)
	case *cause.Family == family.MoE.String() && gain != "":
		return "Rebalancing experts" + gain + "; " + shard + " addresses the rest."
	case *cause.Family == family.MoE.String():
		return "Rebalance the experts, or try " + shard + "."
	case gain != "":
		return fmt.Sprintf(
			"Evening out the work%s. If every rank has the same work, check that device's clocks and temperature.",
			gain,
		)
	}
	return "Give that rank less of this work. If every rank has the same work, check that device's clocks and temperature."
}
