package analyze

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
)

// engineName says as much as it takes to tell an engine from the others.
func (r *Report) engineName(e *Engine) string {
	text := func(known *string) string { return *cmp.Or(known, new("")) }
	name := strings.TrimSpace(text(e.Role) + " engine")
	if namesakes := slices.DeleteFunc(
		slices.Clone(r.Engines),
		func(o *Engine) bool { return text(o.Role) != text(e.Role) },
	); len(
		namesakes,
	) > 1 {
		if slices.ContainsFunc(namesakes, func(o *Engine) bool { return o != e && text(o.Host) == text(e.Host) }) ||
			e.Host == nil {
			name += " " + cmp.Or(text(e.Replica), text(e.Address), fmt.Sprint("of worker ", e.Worker))
		}
		if e.Host != nil && !strings.Contains(name, *e.Host) {
			name += " on " + *e.Host
		}
	}
	return name
}

func (r *Report) kvFindings() (findings []finding.Finding) {
	full := slices.DeleteFunc(slices.Clone(r.Engines), func(e *Engine) bool { return !e.IsSaturated() })
	slices.SortStableFunc(full, func(a, b *Engine) int { return cmp.Compare(*b.KVUsage, *a.KVUsage) })
	for _, e := range full {
		found := finding.Finding{
			ID:       "kv-saturation",
			Severity: finding.Warning,
			Summary: fmt.Sprintf(
				"The KV cache of the %s is %s full on average and %s at its peak: %s of headroom is left, and %s at the peak.",
				r.engineName(e),
				format.Percent(
					*e.KVUsage,
				),
				format.Percent(*e.PeakKVUsage),
				format.Percent(max(1-*e.KVUsage, 0)),
				format.Percent(max(1-*e.PeakKVUsage, 0)),
			),
			Advice: "Memory limits the load, so faster kernels will admit no more requests. Give the cache more memory, store it in FP8, cap the requests that run at once, or add a replica.",
		}
		for _, fact := range r.kvFacts(e) {
			found.Evidence = append(found.Evidence, evidenceAt(e.Worker, e.Fullest(), fact))
		}
		findings = append(findings, found)
	}
	return gather(findings)
}

func (r *Report) kvFacts(e *Engine) (facts []string) {
	if e.Running != nil && *e.Running > 0 {
		each := *e.KVUsage / *e.Running
		facts = append(
			facts,
			fmt.Sprintf(
				"It runs %.1f requests on average, each taking about %s of the cache; at the peak there is room for about %.0f more.",
				*e.Running,
				format.Percent(each),
				math.Floor(max(1-*e.PeakKVUsage, 0)/max(each, 1e-6)),
			),
		)
	}
	var harm []string
	if queued := e.PeakQueued.Or(0); queued > 0 {
		harm = append(harm, "had up to "+format.CountOf(queued, "request", "requests")+" waiting")
	}
	if preempted := e.Preemptions.Or(0); preempted > 0 {
		harm = append(
			harm,
			"preempted "+format.CountOf(preempted, "request", "requests")+", whose KV it must then compute again",
		)
	}
	if len(harm) > 0 {
		facts = append(facts, "It "+format.List(harm)+".")
	} else if e.PeakQueued.Known() {
		facts = append(facts, "No request had to wait yet.")
	}
	if split := r.FirstToken; e.PeakQueued.Or(0) > 0 && 4*split.QueueNS.Or(0) > split.MeanNS.Or(math.MaxInt64) {
		facts = append(
			facts,
			fmt.Sprintf(
				"The queue takes %s of the mean %s to a first token.",
				durationOrDash(split.QueueNS),
				durationOrDash(split.MeanNS),
			),
		)
	}
	if len(facts) == 0 {
		return []string{"The engine does not say how many requests run or wait."}
	}
	return facts
}
