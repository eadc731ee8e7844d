package analyze

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"sync"

	"github.com/kernelight/kernelight/analyze/internal/collectives"
	"github.com/kernelight/kernelight/analyze/internal/family"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Inspection is a report, and the single steps and collectives that it sums up.
type Inspection struct {
	report    *Report
	steps     map[int32][]StepTime
	costliest []costly
}

// StepTime is one forward pass on one worker, from its first device work to its last.
type StepTime struct {
	StartNS, EndNS   int64
	Phase            string // "" if nothing shows it
	Requests, Tokens trace.Optional
	Partial          bool // the trace begins or ends within it
	// ComputeNS is the time in which anything but a collective ran.
	ComputeNS int64
	// WaitNS is how long it waited in matched collectives, and LateNS how long the first to come waited for it.
	WaitNS, LateNS int64
}

// Arrival is one worker's kernel in a collective. It waits for WaitNS, and the rest is transfer.
type Arrival = collectives.Arrival

type costly struct {
	late   Arrival
	waitNS int64
}

// Inspect is Summarize for a viewer.
func Inspect(ctx context.Context, reader *trace.Reader, options Options) (*Inspection, error) {
	i := &Inspection{steps: map[int32][]StepTime{}}
	var mu sync.Mutex
	var err error
	i.report, err = summarize(
		ctx,
		reader,
		options,
		func(w *studied, t *timeline.Timeline, found steps.Found, pointToPoint []bool) error {
			if !w.worker.Untimed {
				times := stepTimes(t, found)
				mu.Lock()
				i.steps[w.worker.ID] = times
				mu.Unlock()
			}
			return w.measure(t, found, pointToPoint)
		},
	)
	if err != nil {
		return nil, err
	}
	i.addWaiting()
	return i, nil
}

func stepTimes(t *timeline.Timeline, found steps.Found) []StepTime {
	compute := make([]stats.Union, len(found.Steps))
	for i := range t.Events {
		if e := &t.Events[i]; e.Step != timeline.None && e.Exchange == timeline.None {
			compute[e.Step].Add(e.Start, e.End)
		}
	}
	times := make([]StepTime, len(found.Steps))
	for i, s := range found.Steps {
		times[i] = StepTime{
			StartNS:   s.Start,
			EndNS:     s.End,
			Requests:  s.Requests,
			Tokens:    s.Tokens,
			Partial:   s.Partial,
			ComputeNS: compute[i].Length,
		}
		if s.Uncut != nil {
			times[i].StartNS = s.Uncut.StartNS
			times[i].EndNS = s.Uncut.EndNS
			times[i].Partial = s.Uncut.Partial
		}
		if s.Phase != steps.Unknown {
			times[i].Phase = s.Phase
		}
	}
	slices.SortStableFunc(times, func(a, b StepTime) int { return cmp.Compare(a.StartNS, b.StartNS) })
	return times
}

func (i *Inspection) addWaiting() {
	const kept = 500
	var least int64
	trim := func() {
		slices.SortStableFunc(i.costliest, func(a, b costly) int { return cmp.Compare(b.waitNS, a.waitNS) })
		if len(i.costliest) > kept {
			i.costliest, least = i.costliest[:kept], i.costliest[kept-1].waitNS
		}
	}
	byWait := func(a, b Arrival) int { return cmp.Compare(a.WaitNS, b.WaitNS) }
	for _, g := range i.report.CollectiveGroups {
		for arrivals := range g.Arrivals() {
			longest, total := slices.MaxFunc(arrivals, byWait).WaitNS, int64(0)
			for _, a := range arrivals {
				times := i.steps[a.Worker]
				if n := sort.Search(
					len(times),
					func(n int) bool { return times[n].StartNS > a.StartNS },
				) - 1; n >= 0 &&
					a.EndNS <= times[n].EndNS {
					times[n].WaitNS, times[n].LateNS = times[n].WaitNS+a.WaitNS, times[n].LateNS+longest-a.WaitNS
				}
				total += a.WaitNS
			}
			if total > least {
				i.costliest = append(i.costliest, costly{slices.MinFunc(arrivals, byWait), total})
				if len(i.costliest) == 4*kept {
					trim()
				}
			}
		}
	}
	trim()
}

// Report returns what Summarize would.
func (i *Inspection) Report() *Report { return i.report }

// Steps returns a worker's steps in order of time. The caller must not change them.
func (i *Inspection) Steps(worker int32) []StepTime { return i.steps[worker] }

// Partners returns every worker's part in the collective that the event is a part of, or nil if it was not matched.
func (i *Inspection) Partners(e trace.Event) []Arrival {
	_, arrivals := i.groupOf(e)
	return arrivals
}

// InIncompleteGroup reports whether ranks that the trace lacks may have taken part in the event's collective.
func (i *Inspection) InIncompleteGroup(e trace.Event) bool {
	group, _ := i.groupOf(e)
	return group != nil && group.Incomplete
}

func (i *Inspection) groupOf(e trace.Event) (*CollectiveGroup, []Arrival) {
	for _, g := range i.report.CollectiveGroups {
		if arrivals := g.Partners(e.Worker, e.Start, e.Start+e.Duration); arrivals != nil {
			return g, arrivals
		}
	}
	return nil, nil
}

// LateArrivals returns the last to come to each of the collectives with the most waiting, the costliest first.
func (i *Inspection) LateArrivals() []Arrival {
	return stats.Map(i.costliest, func(c costly) Arrival { return c.late })
}

// FamilyOf returns the family of device work, as docs/kernels.md lists them. It is slow, so cache it by name.
func FamilyOf(kind trace.Kind, name string) string { return family.Of(kind, name).String() }

// WorkerLabels names a trace's workers as reports do, by their IDs.
func WorkerLabels(reader *trace.Reader) map[int32]string { return workerLabels(reader.Workers()) }
