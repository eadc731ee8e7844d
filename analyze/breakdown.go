package analyze

import (
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Breakdown divides the time from a device's first event to its last. Each
// moment counts once, for the first of these that was running: so CollectiveNS
// is what compute did not hide.
type Breakdown struct {
	ComputeNS    int64 `json:"compute_ns"`
	CollectiveNS int64 `json:"collective_ns"`
	CopyNS       int64 `json:"copy_ns"` // copies and fills
	IdleNS       int64 `json:"idle_ns"`
}

// breakdownOf measures three unions, each containing the one before.
func breakdownOf(t *timeline.Timeline) Breakdown {
	var compute, kernels, all stats.Union
	for i := range t.Events {
		e := &t.Events[i]
		switch t.NameOf(e).Kind {
		case trace.Kernel:
			compute.Add(e.Start, e.End)
			kernels.Add(e.Start, e.End)
		case trace.Collective:
			kernels.Add(e.Start, e.End)
		}
		all.Add(e.Start, e.End)
	}
	return Breakdown{
		ComputeNS:    compute.Length,
		CollectiveNS: kernels.Length - compute.Length,
		CopyNS:       all.Length - kernels.Length,
		IdleNS:       all.Last - all.First - all.Length,
	}
}
