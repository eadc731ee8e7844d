package analyze

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/counters"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

func gpuName(g *GPU) string {
	if g.Host == nil {
		return "GPU " + g.Index.String()
	}
	return fmt.Sprintf("GPU %s of %s", g.Index, *g.Host)
}

func megahertz(hertz float64) string { return format.Count(int64(hertz/1e6+0.5)) + " MHz" }

func (s *study) gpuOf(worker int32, gpus []*GPU) *GPU {
	if i := slices.IndexFunc(gpus, func(g *GPU) bool { return g.UUID == s.byID[worker].worker.DeviceUUID }); i >= 0 {
		return gpus[i]
	}
	return nil
}

// throttling words a finding on one GPU.
type throttling struct {
	*GPU
	peerClock float64
	ranks     []*studied
}

// lag is how far its clock is behind its peers', or 0.
func (t throttling) lag() float64 {
	if t.SMClockHertz == nil || t.peerClock == 0 {
		return 0
	}
	return max(1-*t.SMClockHertz/t.peerClock, 0)
}

const notableLag = 0.08

// severity is "" for no finding. A busy GPU at its power cap is healthy, as long as it keeps up with its peers.
func (t throttling) severity() finding.Severity {
	const leastShare, deepCut = 0.1, 0.6
	if t.ThrottledShare == nil || *t.ThrottledShare < leastShare || len(t.ThrottleReasons) == 0 ||
		!t.IsBusy() && t.ranks == nil {
		return ""
	}
	switch reason := t.ThrottleReasons[0]; {
	case reason != counters.PowerCap && reason != counters.SetClock:
		return finding.Warning
	case !t.IsBusy():
		return ""
	case t.lag() >= notableLag,
		t.SMClockHertz != nil && t.MaxSMClockHertz != nil && *t.SMClockHertz < deepCut**t.MaxSMClockHertz:
		return finding.Warning
	case reason == counters.PowerCap && *t.ThrottledShare >= 0.5:
		return finding.Info
	}
	return ""
}

func (t throttling) clocks() string {
	if t.SMClockHertz == nil {
		return "Its clock is unknown."
	}
	text := "Its SM clock averages " + megahertz(*t.SMClockHertz)
	if t.MaxSMClockHertz != nil {
		text += " of " + megahertz(*t.MaxSMClockHertz)
	}
	if t.lag() >= 0.01 {
		text += fmt.Sprintf(", %s under its peers' %s", format.Percent(t.lag()), megahertz(t.peerClock))
	}
	if t.PowerWatts != nil && t.PowerLimitWatts != nil {
		text += fmt.Sprintf("; it draws %.0f W of %.0f W", *t.PowerWatts, *t.PowerLimitWatts)
	}
	if t.PeakCelsius != nil {
		text += fmt.Sprintf("; it reached %.0f °C", *t.PeakCelsius)
	}
	return text + "."
}

func (t throttling) advice() string {
	switch t.ThrottleReasons[0] {
	case counters.Heat:
		return "Check its cooling: fans, airflow and the inlet's temperature."
	case counters.PowerCap:
		return "Compare its power limit with the default in `nvidia-smi -q -d POWER`."
	case counters.SetClock:
		return "Its clocks were set by hand; `nvidia-smi -rgc` and `nvidia-smi -rac` undo that."
	}
	return "Check the host's power supplies, that GPU's power cables, and its cooling."
}

// throttleFindings also rewrites those findings whose culprit is a GPU that lags.
func (s *study) throttleFindings(gpus []*GPU, others []finding.Finding) (findings []finding.Finding) {
	for _, g := range gpus {
		t := throttling{GPU: g, peerClock: g.PeerClock(gpus)}
		for _, w := range s.workers {
			if w.worker.DeviceUUID == g.UUID {
				t.ranks = append(t.ranks, w)
			}
		}
		if t.severity() == "" {
			continue
		}
		name, holder := gpuName(g), g.Holder()
		if len(t.ranks) > 0 {
			name, holder = name+" ("+t.ranks[0].Label+")", t.ranks[0].Worker
		}
		found := finding.Finding{
			ID:       "gpu-throttled",
			Severity: t.severity(),
			Advice:   t.advice(),
			Evidence: []finding.Evidence{evidenceAt(holder, g.Throttled(), t.clocks())},
			Summary: fmt.Sprintf(
				"%s is throttled by %s for %s of the time.",
				name,
				format.List(g.ThrottleReasons),
				format.Percent(*g.ThrottledShare),
			),
		}
		if found.Severity == finding.Warning && (t.peerClock == 0 || t.lag() >= notableLag/2) {
			s.tieToThrottling(t, &found, others)
		}
		findings = append(findings, found)
	}
	slices.SortStableFunc(findings, finding.BySeverity)
	return gather(findings)
}

func (s *study) tieToThrottling(t throttling, own *finding.Finding, others []finding.Finding) {
	for _, rank := range t.ranks {
		id := trace.Some(int64(rank.Worker))
		isLate := slices.ContainsFunc(s.groups, func(g *CollectiveGroup) bool {
			w := waiting{CollectiveGroup: g, study: s}
			if g.SlowestWorker != id || g.Incomplete {
				return false
			}
			w.fixed, _ = g.Removable()
			return w.matters() && w.oneRankIsLate()
		})
		isBottleneck := slices.ContainsFunc(s.pipelines, func(p Pipeline) bool {
			return slices.Contains(stageNumbered(p, p.BottleneckStage).Workers, rank.Worker)
		})
		for i := range others {
			f, what := &others[i], "The late rank is the throttled one"
			if f.ID == "stage-imbalance" && isBottleneck {
				what = "The bottleneck stage has a throttled GPU"
			} else if f.ID != "collective-wait" || !isLate {
				continue
			}
			cause := evidenceAt(rank.Worker, t.Throttled(), what+": "+own.Summary)
			f.Evidence = slices.Insert(f.Evidence, 1, cause)
			if trace.OptionalFrom(f.Evidence[0].Worker) == id {
				f.Advice = "Mend the throttling before you move any work. " + t.advice()
			}
			own.Evidence = append(
				own.Evidence,
				evidenceAt(rank.Worker, t.Throttled(), what+", so the others wait for it: see "+f.ID+"."),
			)
			own.CostShare = f.CostShare
		}
	}
}

// socketFindings names the groups whose GPUs, with no NVLink between them, hang on different sockets of a host.
func (s *study) socketFindings(gpus []*GPU) (findings []finding.Finding) {
	const costlyShare = 0.15
	for _, group := range s.groups {
		members := slices.DeleteFunc(
			stats.Map(group.Workers, func(id int32) *GPU { return s.gpuOf(id, gpus) }),
			func(g *GPU) bool { return g == nil },
		)
		for _, onHost := range stats.GroupBy(members, func(g *GPU) string { return *cmp.Or(g.Host, new("")) }) {
			sockets := stats.GroupBy(onHost, func(g *GPU) trace.Optional { return g.Socket })
			if group.Matched == 0 || len(sockets) < 2 ||
				slices.ContainsFunc(onHost, func(g *GPU) bool { return !g.Socket.Known() }) ||
				!slices.ContainsFunc(onHost, func(g *GPU) bool { return !g.TalksOverNVLink() }) {
				continue
			}
			sides := stats.Map(sockets, func(side []*GPU) string {
				return fmt.Sprintf(
					"socket %s has GPU %s",
					side[0].Socket,
					strings.Join(stats.Map(side, func(g *GPU) string { return g.Index.String() }), ", "),
				)
			})
			first := s.byID[group.Workers[0]]
			found := finding.Finding{
				ID:       "cross-socket-collectives",
				Severity: finding.Info,
				Summary: fmt.Sprintf(
					"The collectives of %s's group of %d cross CPU sockets, over PCIe",
					first.Label,
					len(group.Workers),
				),
				Evidence: []finding.Evidence{
					{
						Text: fmt.Sprintf(
							"On %s, %s.",
							*cmp.Or(onHost[0].Host, new("their host")),
							strings.Join(sides, "; "),
						),
						Worker: new(int64(first.Worker)),
					},
				},
				Advice: "If the model fits, keep each tensor-parallel group on one socket. If not, try an allreduce in two levels, which crosses once.",
			}
			if group.StepShare != nil && group.WaitShare != nil {
				transfer := *group.StepShare * (1 - *group.WaitShare)
				found.Summary += fmt.Sprintf(", and their transfers take %s of a step", format.Percent(transfer))
				if transfer >= costlyShare {
					found.Severity = finding.Warning
				}
			}
			found.Summary += "."
			findings = append(findings, found)
			break
		}
	}
	return gather(findings)
}
