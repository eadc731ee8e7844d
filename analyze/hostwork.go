package analyze

import (
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// HostWork is one worker's operators, in a trace that has no device work. Their times are self times, and include collectives.
type HostWork struct {
	OperatorCount   int64 `json:"operator_count"`
	OperatorNS      int64 `json:"operator_ns"`
	CollectiveCount int64 `json:"collective_count"`
	CollectiveNS    int64 `json:"collective_ns"`
	SpanNS          int64 `json:"span_ns"`
	// The idle time of Breakdown is that outside any operator: in Python, waiting, or off the CPU.
	Breakdown    Breakdown     `json:"breakdown"`
	TopOperators []KernelTotal `json:"top_operators"`
}

// IsHostOnly reports whether a trace has no device work, so that its host operators are analysed instead.
func IsHostOnly(reader *trace.Reader) bool { return timeline.IsHostOnly(reader) }

// TimeSpent returns the span of a worker's work and how it divides: on its device, or else in its host operators.
func (r Rank) TimeSpent() (spanNS int64, parts Breakdown) {
	if r.HostWork != nil {
		return r.HostWork.SpanNS, r.HostWork.Breakdown
	}
	return r.GPUSpanNS, r.Breakdown
}

// addOperators takes the figures of a host-only timeline.
func (t *tally) addOperators(timeline *timeline.Timeline) {
	if len(timeline.Events) == 0 {
		return
	}
	selfNS := make([]int64, len(timeline.Names))
	for i := range timeline.Events {
		selfNS[timeline.Events[i].Name] += timeline.Events[i].Duration()
	}
	first, last := timeline.Span()
	host := &HostWork{SpanNS: last - first, Breakdown: breakdownOf(timeline)}
	for id, name := range timeline.Names {
		row := t.kernels.row(name.Text)
		row.Count, row.TotalNS, row.Collective = timeline.Invocations[id], selfNS[id], name.Kind == trace.Collective
		host.OperatorCount += row.Count
		host.OperatorNS += row.TotalNS
		if row.Collective {
			host.CollectiveCount += row.Count
			host.CollectiveNS += row.TotalNS
		}
	}
	host.TopOperators = stats.Map(t.kernels.top(topKernelsPerRank), func(k Kernel) KernelTotal { return k.KernelTotal })
	t.HostWork = host
}

// unrecordedDeviceFindings keeps a GPU's launches from being taken for its work.
func (s *study) unrecordedDeviceFindings() []finding.Finding {
	onGPU := slices.IndexFunc(
		s.workers,
		func(w *studied) bool { return w.HostWork != nil && w.worker.DeviceType == "gpu" },
	)
	if onGPU < 0 {
		return nil
	}
	return []finding.Finding{
		{
			ID:       "no-device-work",
			Severity: finding.Warning,
			Summary:  "These ranks use GPUs, but no kernel was recorded. The figures are the host's, which only launches the work.",
			Evidence: []finding.Evidence{
				{
					Text:   s.workers[onGPU].Label + " has operators and no kernels.",
					Worker: new(int64(s.workers[onGPU].Worker)),
				},
			},
			Advice: "Record with the profiler's GPU activity on. If it was on, another tool held CUPTI, and the process must be restarted.",
		},
	}
}

func (r *Report) hostOverview() string {
	var operators, collectives int64
	for _, rank := range r.Ranks {
		if rank.HostWork != nil {
			operators += rank.HostWork.OperatorCount
			collectives += rank.HostWork.CollectiveCount
		}
	}
	return fmt.Sprintf(
		"no device events, %s (%s)",
		format.CountOf(
			operators,
			"host operator",
			"host operators",
		),
		format.CountOf(collectives, "collective", "collectives"),
	)
}
