package analyze

import (
	"cmp"

	"github.com/kernelight/kernelight/analyze/internal/timeorder"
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

type interval struct {
	start, end int64
	kind       trace.Kind
}

// union measures intervals that come in order of their starts.
type union struct {
	begun               bool
	first, last, length int64
}

func (u *union) add(i interval) {
	if !u.begun {
		*u = union{begun: true, first: i.start, last: i.start}
	}
	if i.end > u.last {
		u.length += i.end - max(i.start, u.last)
		u.last = i.end
	}
}

// timeline measures three unions, each containing the one before.
type timeline struct {
	queue                 *timeorder.Queue[interval]
	compute, kernels, all union
}

func newTimeline() *timeline {
	t := &timeline{}
	t.queue = timeorder.New(
		func(i interval) int64 { return i.start },
		func(a, b interval) int { return cmp.Compare(a.start, b.start) },
		func(i interval) {
			if i.kind == trace.Kernel {
				t.compute.add(i)
			}
			if i.kind == trace.Kernel || i.kind == trace.Collective {
				t.kernels.add(i)
			}
			t.all.add(i)
		})
	return t
}

func (t *timeline) add(batch *trace.Batch) {
	t.queue.Advance(batch.Horizon)
	for row, start := range batch.Start {
		t.queue.Add(interval{start, start + batch.Duration[row], batch.Kind[row]})
	}
}

func (t *timeline) breakdown() Breakdown {
	t.queue.Finish()
	return Breakdown{
		ComputeNS:    t.compute.length,
		CollectiveNS: t.kernels.length - t.compute.length,
		CopyNS:       t.all.length - t.kernels.length,
		IdleNS:       t.all.last - t.all.first - t.all.length,
	}
}
