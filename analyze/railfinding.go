package analyze

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/counters"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace/counter"
)

func railFindings(fabrics []*counters.Fabric) (findings []finding.Finding) {
	for _, f := range fabrics {
		findings = slices.Concat(
			findings,
			fabric{f}.skew(),
			fabric{f}.lifetimeSkew(),
			fabric{f}.links(),
			fabric{f}.congestion(),
			fabric{f}.stranded(),
		)
	}
	return gather(findings)
}

// fabric words the findings on one host's rails.
type fabric struct{ *counters.Fabric }

func (f fabric) those(holds func(*Rail) bool) []*Rail {
	return slices.DeleteFunc(slices.Clone(f.Rails), func(r *Rail) bool { return !holds(r) })
}

func (f fabric) finding(id string, severity finding.Severity, summary, advice string, facts ...string) finding.Finding {
	evidence := stats.Map(
		facts,
		func(text string) finding.Evidence { return evidenceAt(f.Rails[0].Holder(), f.Span, text) },
	)
	return finding.Finding{
		ID:       id,
		Severity: severity,
		Summary:  "On " + f.Name + ", " + summary + ".",
		Advice:   advice,
		Evidence: evidence,
	}
}

// railsThat writes the rails' names, and the form of a verb that suits their number.
func railsThat(rails []*Rail, one, many string) string {
	if len(rails) > 1 {
		one = many
	}
	return format.List(stats.Map(rails, func(r *Rail) string { return r.Name })) + " " + one
}

func ratiosOf(rails []*Rail, ratio func(*Rail) float64) string {
	ratios := stats.Map(rails, ratio)
	return strings.Join(
		slices.Compact([]string{fmt.Sprintf("%.2f", slices.Min(ratios)), fmt.Sprintf("%.2f", slices.Max(ratios))}),
		" to ",
	)
}

func perSecond(bytes float64) string { return bigBytes(bytes) + "/s" }
func bigBytes(bytes float64) string {
	return format.Scaled(bytes, "B", "kB", "MB", "GB", "TB", "PB", "EB")
}

func linkRate(bitsPerSecond int64) string { return fmt.Sprintf("%g Gb/s", float64(bitsPerSecond)/1e9) }

const mappingAdvice = "Check which adapter each GPU uses: NCCL_IB_HCA, UCX_NET_DEVICES, or SGLang's --disaggregation-ib-device. " +
	"Give each GPU a rail of its own, on its own NUMA node."

func (f fabric) skew() []finding.Finding {
	hot, starved := f.those(
		func(r *Rail) bool { return r.Skew == counters.Hot },
	), f.those(
		func(r *Rail) bool { return r.Skew == counters.Starved },
	)
	var claims, facts []string
	if len(hot) > 0 {
		busiest := hot[0]
		for _, r := range hot {
			if *r.Ratio > *busiest.Ratio {
				busiest = r
			}
		}
		claims = append(
			claims,
			fmt.Sprintf(
				"%s %s times the median rail's traffic",
				railsThat(hot, "carries", "carry"),
				ratiosOf(hot, func(r *Rail) float64 { return *r.Ratio }),
			),
		)
		facts = append(facts, fmt.Sprintf(
			"%s moves %s against a median of %s, through most of %s.",
			busiest.Name,
			perSecond(*busiest.BytesPerSecond),
			perSecond(*busiest.BytesPerSecond / *busiest.Ratio),
			format.Duration(f.End-f.Start),
		), f.costOfSkew(busiest))
	}
	if len(starved) > 0 {
		claims = append(
			claims,
			railsThat(starved, "carries", "carry")+" next to nothing while the other rails are busy",
		)
		facts = append(
			facts,
			fmt.Sprintf(
				"%s is up, and moves %s through most of %s.",
				starved[0].Name,
				perSecond(*starved[0].BytesPerSecond),
				format.Duration(f.End-f.Start),
			),
		)
	}
	if len(claims) == 0 {
		return nil
	}
	if old := f.those(
		func(r *Rail) bool { return r.Skew == counters.Hot && r.LifetimeSkew == counters.Hot },
	); len(
		old,
	) > 0 {
		facts = append(
			facts,
			fmt.Sprintf(
				"It is not new: the lifetime totals stand at %s times the median.",
				ratiosOf(old, func(r *Rail) float64 { return *r.LifetimeRatio }),
			),
		)
	}
	if len(f.Stranded) > 0 {
		facts = append(facts, "A likely cause: "+f.strandedText()+".")
	}
	advice := mappingAdvice
	if !f.Rails[0].LinkBitsPerSecond.Known() &&
		!f.Rails[0].NUMANode.Known() { // no adapter, but the integrated engine's connection
		advice = "Spread the transfers evenly over the rails. Where layers take the rails in turn, choose a number of rails that divides the layers."
	}
	return []finding.Finding{f.finding("rail-skew", finding.Warning, strings.Join(claims, ", and "), advice, facts...)}
}

// costOfSkew assumes that the busiest rail sets the pace, as it does once it is full.
func (f fabric) costOfSkew(busiest *Rail) string {
	kind := f.those(func(r *Rail) bool { return r.Ratio != nil && r.LinkBitsPerSecond == busiest.LinkBitsPerSecond })
	gain := *busiest.Ratio/stats.Mean(stats.Map(kind, func(r *Rail) float64 { return *r.Ratio })) - 1
	text := fmt.Sprintf("Even rails could carry about %s more before the first is full", format.Percent(gain))
	if link := busiest.LinkBitsPerSecond.Or(0); link > 0 {
		fuller := float64(max(busiest.SentBytes.Or(0), busiest.ReceivedBytes.Or(0))) / (float64(f.End-f.Start) / 1e9)
		text += fmt.Sprintf("; %s uses %s of its link on average", busiest.Name, format.Percent(8*fuller/float64(link)))
	}
	return text + "."
}

func (f fabric) lifetimeSkew() []finding.Finding {
	old := f.those(func(r *Rail) bool { return r.LifetimeSkew == counters.Hot && r.Skew != counters.Hot })
	if len(old) == 0 {
		return nil
	}
	now := "In this window, the traffic shows no lasting skew of that kind."
	if old[0].Skew == counters.Quiet {
		now = "There is too little traffic now to tell whether it goes on."
	}
	total := float64(old[0].LifetimeBytes.Or(0))
	summary := fmt.Sprintf(
		"%s carried %s times the median rail's bytes, in lifetime totals",
		railsThat(old, "has", "have"),
		ratiosOf(old, func(r *Rail) float64 { return *r.LifetimeRatio }),
	)
	return []finding.Finding{
		f.finding(
			"rail-skew",
			finding.Info,
			summary,
			"Counters can be reset, so this is only a hint. Run `kernelight rails` under load to confirm it.",
			fmt.Sprintf(
				"%s has %s against a median of %s. %s",
				old[0].Name,
				bigBytes(total),
				bigBytes(total / *old[0].LifetimeRatio),
				now,
			),
		),
	}
}

func (f fabric) links() (findings []finding.Finding) {
	const advice = "Check the cable, the transceiver and the switch's port (`ibstat`, `mlxlink`)."
	for _, r := range f.Rails {
		switch carried := "It has carried " + bigBytes(float64(r.LifetimeBytes.Or(0))) + "."; {
		case r.Faltered():
			state := map[bool]string{true: "It is still down.", false: "It is up now."}[r.IsDown()]
			findings = append(
				findings,
				f.finding("rail-down", finding.Warning, r.Name+" was down for a part of the window", advice, state),
			)
		case r.IsDown() && f.UsedToWork(r):
			findings = append(
				findings,
				f.finding("rail-down", finding.Warning, r.Name+" is down", advice, carried+" So it was in use before."),
			)
		case r.IsDown():
			findings = append(
				findings,
				f.finding(
					"rail-down",
					finding.Info,
					r.Name+" is down",
					"If it should be a rail: c"+advice[1:],
					"Its counters show no real use, so it may be a spare port.",
				),
			)
		case r.Slowed():
			findings = append(
				findings,
				f.finding(
					"rail-slow",
					finding.Warning,
					r.Name+"'s link fell to "+linkRate(r.LinkBitsPerSecond.Or(0)),
					advice,
					carried,
				),
			)
		case f.IsSlow(r):
			summary := fmt.Sprintf(
				"%s's link runs at %s, and the other rails' at %s",
				r.Name,
				linkRate(r.LinkBitsPerSecond.Or(0)),
				linkRate(f.UsualLink()),
			)
			findings = append(
				findings,
				f.finding(
					"rail-slow",
					finding.Warning,
					summary,
					advice,
					carried+" It is used as a rail, so a transfer over all rails waits for it.",
				),
			)
		}
	}
	return findings
}

func (f fabric) congestion() (findings []finding.Finding) {
	for _, r := range f.Rails {
		signs := r.Signs()
		var seen []string
		if signs.Waits {
			seen = append(seen, format.Count(r.WaitTicks.Or(0))+" ticks of waiting to send")
		}
		if signs.Notices {
			seen = append(seen, format.Count(r.CongestionNotices.Or(0))+" congestion notices")
		}
		if signs.Losses {
			seen = append(seen, format.Count(r.Drops.Or(0)+r.Retries.Or(0))+" drops and retries")
		}
		during := " in " + format.Duration(f.End-f.Start)
		if r.Bytes.Known() {
			during += ", while it carried " + bigBytes(float64(r.Bytes.Or(0)))
		}
		if len(seen) > 0 {
			advice := "Look for many senders aimed at one port, and check PFC and ECN on its switch."
			if r.Skew == counters.Hot {
				advice = "It also carries more than its share, so even out the rails first. " + advice
			}
			findings = append(
				findings,
				f.finding(
					"rail-congested",
					finding.Warning,
					r.Name+" is congested",
					advice,
					"It counted "+format.List(seen)+during+".",
				),
			)
		}
		if signs.Errors {
			findings = append(
				findings,
				f.finding(
					"rail-errors",
					finding.Warning,
					r.Name+"'s link has errors",
					"Reseat or replace its cable or transceiver.",
					"It counted "+format.Count(r.Errors.Or(0))+" symbol and receive errors"+during+".",
				),
			)
		}
	}
	return findings
}

func (f fabric) strandedText() string {
	nodes := stats.GroupBy(f.Stranded, func(p counter.Place) string { return p.NUMANode.String() })
	return format.List(stats.Map(nodes, func(gpus []counter.Place) string {
		addresses := strings.Join(stats.Map(gpus, func(p counter.Place) string { return p.PCI }), ", ")
		return fmt.Sprintf(
			"NUMA node %s has %s (%s) and no rail",
			gpus[0].NUMANode,
			format.CountOf(int64(len(gpus)), "GPU", "GPUs"),
			addresses,
		)
	}))
}

func (f fabric) stranded() []finding.Finding {
	if len(f.Stranded) == 0 {
		return nil
	}
	placed := f.those(func(r *Rail) bool { return !r.IsDown() && r.NUMANode.Known() })
	nodes := stats.Map(
		stats.GroupBy(placed, func(r *Rail) string { return r.NUMANode.String() }),
		func(rails []*Rail) string {
			return railsThat(rails, "is", "are") + " on node " + rails[0].NUMANode.String()
		},
	)
	return []finding.Finding{
		f.finding(
			"gpu-without-rail",
			finding.Info,
			f.strandedText(),
			"Their RDMA traffic crosses to another node, and shares its rails. Spread them over those rails, or move an adapter.",
			strings.Join(nodes, "; ")+".",
		),
	}
}

// tieHandoffToRails points from a slow handoff of KV to the rails that carry it.
func tieHandoffToRails(findings, ofRails []finding.Finding) {
	for i, f := range findings {
		for _, cause := range ofRails {
			if f.ID == "slow-handoff" && cause.Severity == finding.Warning {
				evidence := cause.Evidence[0]
				evidence.Text = "The rails may be a cause. " + cause.Summary
				findings[i].Evidence = append(findings[i].Evidence, evidence)
			}
		}
	}
}
