package analyze

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/layout"
	"github.com/kernelight/kernelight/analyze/internal/pipeline"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

func stageNumbered(p Pipeline, number int) Stage {
	return p.Stages[slices.IndexFunc(p.Stages, func(s Stage) bool { return s.Stage == number })]
}

func splitText(layers []int) string { return strings.Join(stats.Map(layers, strconv.Itoa), ",") }

func (s *study) stageFindings() (findings []finding.Finding) {
	for _, p := range s.pipelines {
		busiest, idlest := stageNumbered(p, p.BottleneckStage), stageNumbered(p, p.IdlestStage)
		leastGap := 0.035
		if s.onCPU(busiest.Workers[0]) {
			leastGap = 0.25
		}
		if !p.GapPersists || p.Gap < leastGap {
			continue
		}
		var cost float64
		for _, other := range p.Stages {
			cost += s.costOf(
				max(busiest.BusyShare-other.BusyShare, busiest.ComputeShare-other.ComputeShare, 0),
				other.Workers...)
		}
		bottleneck := "the bottleneck"
		if p.Incomplete {
			bottleneck = fmt.Sprintf("the busiest of only the %d stages in the trace", len(p.Stages))
		}
		findings = append(findings, finding.Finding{
			ID:        "stage-imbalance",
			Severity:  finding.Warning,
			CostShare: &cost,
			Evidence:  stageEvidence(p, busiest, idlest),
			Advice:    s.splitAdvice(p, busiest),
			Summary: fmt.Sprintf("Stage %d of %s is %s, %s busy; stage %d is %.0f points idler.",
				busiest.Stage, pipelineName(p), bottleneck, format.Percent(busiest.BusyShare), idlest.Stage, 100*p.Gap),
		})
	}
	return fold(findings)
}

func pipelineName(p Pipeline) string {
	if p.Name == "pipeline" {
		return "the pipeline"
	}
	return p.Name
}

func stageEvidence(p Pipeline, busiest, idlest Stage) []finding.Evidence {
	evidence := stats.Map([]Stage{busiest, idlest}, func(s Stage) finding.Evidence {
		text := fmt.Sprintf("Stage %d computes %s of the time", s.Stage, format.Percent(s.ComputeShare))
		if s.LayerNS.Known() {
			text += fmt.Sprintf(
				": in a step, %s layers of %s and %s outside them",
				s.Layers,
				format.Duration(s.LayerNS.Or(0)),
				format.Duration(s.OtherNS.Or(0)),
			)
		}
		return finding.Evidence{Text: text + ".", Worker: new(int64(s.Workers[0]))}
	})
	if last := p.Stages[len(p.Stages)-1]; busiest.Stage == last.Stage && idlest.LayerNS.Known() &&
		busiest.OtherNS.Or(0) > idlest.OtherNS.Or(0)+busiest.LayerNS.Or(0) {
		evidence = append(
			evidence,
			finding.Evidence{Text: "Outside its layers, a last stage also runs the output head."},
		)
	}
	shows := func(gap float64) bool { return stats.Abs(gap-p.Gap) <= 0.01 }
	if !shows(busiest.BusyShare-idlest.BusyShare) && !shows(busiest.ComputeShare-idlest.ComputeShare) {
		evidence = append(
			evidence,
			finding.Evidence{
				Text: "The gap is measured on the part that all stages recorded; the shares are of the whole capture.",
			},
		)
	}
	if p.ClocksShifted {
		evidence = append(evidence, finding.Evidence{Text: "The stages' clocks disagreed, and were aligned first."})
	}
	return evidence
}

func (s *study) splitAdvice(p Pipeline, busiest Stage) string {
	switch {
	case p.Incomplete:
		return "Add the missing stages before you move any layers: the bottleneck may be one of them."
	case p.Split == nil:
		return fmt.Sprintf(
			"Move work off stage %d. To propose a split, the trace needs its steps, and attention kernels by which to count layers.",
			busiest.Stage,
		)
	case p.ProposedSplit == nil:
		return fmt.Sprintf(
			"No split of the layers is better than %s: whichever stage took another would be the new bottleneck.",
			splitText(p.Split),
		)
	}
	split := splitText(p.ProposedSplit)
	setting := cmp.Or(map[string]string{
		"vllm": "VLLM_PP_LAYER_PARTITION=" + split, "sglang": "SGLANG_PP_LAYER_PARTITION=" + split, "kernelight": "--layer-split " + split,
	}[s.byID[busiest.Workers[0]].worker.Engine], "VLLM_PP_LAYER_PARTITION or SGLANG_PP_LAYER_PARTITION")
	if p.Trains {
		setting = "if memory allows"
	}
	return fmt.Sprintf("Split the layers %s instead of %s (%s), for an estimated %s more throughput at full load.",
		split, splitText(p.Split), setting, format.Percent(*p.PredictedGain))
}

func nameOr(name *string, fallback string) string { return *cmp.Or(name, &fallback) }

func (s *study) workersWhere(has func(*studied) bool) (ids []int32) {
	for _, w := range s.workers {
		if has(w) {
			ids = append(ids, w.Worker)
		}
	}
	return ids
}

// isOneReplica takes workers that give no rank for a replica each.
func (s *study) isOneReplica(ids []int32) bool {
	workers := stats.Map(ids, func(id int32) trace.Worker { return s.byID[id].worker })
	return len(workers) == 1 ||
		len(layout.Engines(workers)) == 1 && !layout.HasTwins(workers) && layout.Seat(workers[0]) != ""
}

func (s *study) poolFindings() []finding.Finding {
	var ofHosts, ofPools []finding.Finding
	for _, pool := range s.pools {
		if imbalance, found := s.hostFinding(pool); found {
			ofHosts = append(ofHosts, imbalance)
		}
	}
	const saturated, leastGap = 0.85, 0.3
	if gap := s.poolGap; gap.Persists && gap.High >= saturated && gap.Size() >= leastGap &&
		s.pools[gap.Busiest].Role != nil &&
		s.pools[gap.Idlest].Role != nil {
		busiest, idlest := *s.pools[gap.Busiest].Role, *s.pools[gap.Idlest].Role
		spare := s.workersWhere(func(w *studied) bool { return w.worker.Role == idlest })
		remedy := fmt.Sprintf("move a replica from %s to %s", idlest, busiest)
		if s.isOneReplica(spare) {
			remedy = fmt.Sprintf(
				"add a %s replica; the trace shows only one for %s, which cannot be spared",
				busiest,
				idlest,
			)
		}
		found := finding.Finding{
			ID:        "pool-imbalance",
			Severity:  finding.Warning,
			CostShare: new(s.costOf(gap.Size(), spare...)),
			Summary: fmt.Sprintf(
				"The %s pool is %s busy, and the %s pool %s.",
				busiest,
				format.Percent(gap.High),
				idlest,
				format.Percent(gap.Low),
			),
			Evidence: []finding.Evidence{
				{
					Text: fmt.Sprintf(
						"The first has %s, and the second %d.",
						format.CountOf(int64(s.pools[gap.Busiest].Workers), "worker", "workers"),
						len(spare),
					),
					Worker: new(int64(spare[0])),
				},
			},
			Advice: "If this load is typical, " + remedy + ".",
		}
		if busiest == "decode" {
			found.Severity, found.Advice = finding.Info, "A decode worker is busy with any request at all, so this alone shows no shortage. "+
				"If its KV cache is nearly full or tokens come too slowly, "+remedy+"."
		}
		ofPools = append(ofPools, found)
	}
	return append(fold(ofHosts), ofPools...)
}

func (s *study) hostFinding(pool Pool) (finding.Finding, bool) {
	gap := pool.HostGap
	if !gap.Persists || pool.Role == nil || pool.Hosts[gap.Idlest].Host == nil || pool.Hosts[gap.Busiest].Host == nil {
		return finding.Finding{}, false
	}
	busiest, idlest := *pool.Hosts[gap.Busiest].Host, *pool.Hosts[gap.Idlest].Host
	spare := s.workersWhere(func(w *studied) bool { return w.worker.Role == *pool.Role && w.worker.Host == idlest })
	usual := stats.Median(stats.Map(pool.Hosts, func(h pipeline.Host) float64 { return h.ComputeShare }))
	return finding.Finding{
		ID:        "host-imbalance",
		Severity:  finding.Warning,
		CostShare: new(s.costOf(gap.Size(), spare...)),
		Summary: fmt.Sprintf("Among the %s hosts, %s computes %s of the time and %s only %s.",
			*pool.Role, busiest, format.Percent(gap.High), idlest, format.Percent(gap.Low)),
		Evidence: []finding.Evidence{
			{
				Text:   fmt.Sprintf("The median of the %d hosts is %s.", len(pool.Hosts), format.Percent(usual)),
				Worker: new(int64(spare[0])),
			},
		},
		Advice: "Check how the router spreads requests over them, and that each host has the role that you meant it to have.",
	}, gap.Size() >= 0.15 && !s.onCPU(spare[0]) || gap.Size() >= 0.3
}

func (s *study) handoffFindings() []finding.Finding {
	const leastShare, leastNS = 0.25, 50_000_000
	split := s.firstToken
	handoff, transfer := split.HandoffNS.Or(0), split.KVTransferNS.Or(0)
	if handoff+transfer < leastNS || stats.Share(handoff+transfer, split.MeanNS.Or(0)) < leastShare {
		return nil
	}
	advice := "A prefilled request waits for the decode engine to take it up. Check that engine's queue and free KV cache, and what prefill waits for before it lets go."
	if transfer > handoff {
		advice = "Moving the KV takes most of it. Check that every rail is up and in use."
	}
	return []finding.Finding{
		{
			ID:       "slow-handoff",
			Severity: finding.Warning,
			Advice:   advice,
			Evidence: []finding.Evidence{{Text: "On average: " + firstTokenParts(split) + "."}},
			Summary: fmt.Sprintf(
				"The handoff from prefill to decode delays the first token by %s, of %s.",
				format.Duration(handoff+transfer),
				format.Duration(split.MeanNS.Or(0)),
			),
		},
	}
}
