// Package idle says why a device had nothing to run.
package idle

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Cause is why a device was idle.
type Cause string

// The causes.
const (
	Launch     Cause = "launch"      // the host had yet to launch the next work
	Sync       Cause = "sync"        // the host had waited for the device to drain
	Copy       Cause = "copy"        // the host was in a copy
	NoRequests Cause = "no_requests" // there was nothing to serve
	Queued     Cause = "queued"      // the work had been launched, but had not begun
	Pause      Cause = "pause"       // between a server's steps, in a trace that does not say whether it had requests
	Unknown    Cause = "unknown"     // the trace lacks the launch
)

// Time parts one worker's idle time. Its fields add up to all of it.
type Time struct {
	LaunchNS     int64 `json:"launch_ns"`
	SyncNS       int64 `json:"sync_ns"`
	CopyNS       int64 `json:"copy_ns"`
	NoRequestsNS int64 `json:"no_requests_ns"`
	QueuedNS     int64 `json:"queued_ns"`
	PauseNS      int64 `json:"pause_ns"`
	UnknownNS    int64 `json:"unknown_ns"`
	// StallNS is the time of Stalls, which would otherwise swamp the steady state.
	StallNS int64   `json:"stall_ns"`
	Stalls  []Stall `json:"stalls"`

	// Moments lie evenly through the steady idle time of each cause.
	Moments map[Cause][]Moment `json:"-"`
}

// Stall is one gap that is far longer than the rest.
type Stall struct {
	StartNS      int64 `json:"start_ns"`
	DurationNS   int64 `json:"duration_ns"`
	Cause        Cause `json:"cause"`
	BetweenSteps bool  `json:"between_steps"`

	Moments []Moment `json:"-"`
}

// Moment is when a host thread kept the device waiting.
type Moment struct {
	At     int64
	Thread trace.Optional
}

// Of returns the steady idle time of one cause.
func (t *Time) Of(cause Cause) *int64 {
	switch cause {
	case Launch:
		return &t.LaunchNS
	case Sync:
		return &t.SyncNS
	case Copy:
		return &t.CopyNS
	case NoRequests:
		return &t.NoRequestsNS
	case Queued:
		return &t.QueuedNS
	case Pause:
		return &t.PauseNS
	}
	return &t.UnknownNS
}

// Interval is a stretch of time.
type Interval struct{ Start, End int64 }

// gap is the time before an event in which nothing ran.
type gap struct {
	Interval
	before, next *timeline.Event
}

func eachGap(t *timeline.Timeline, visit func(gap)) {
	for i, last := 1, 0; i < len(t.Events); i++ {
		before, next := &t.Events[last], &t.Events[i]
		if next.Start > before.End {
			visit(gap{Interval{before.End, next.Start}, before, next})
		}
		if next.End >= before.End {
			last = i
		}
	}
}

// Explain parts a worker's idle time. serving is when its engine had requests, disjoint and in order, or nil if that is unknown.
func Explain(t *timeline.Timeline, found steps.Found, serving []Interval) Time {
	result := Time{Stalls: []Stall{}, Moments: map[Cause][]Moment{}}
	j := judge{Timeline: t, serving: serving, pausesFrom: math.MaxInt64}
	if serving == nil &&
		slices.ContainsFunc(t.Names, func(n timeline.Name) bool { return n.Role == timeline.Attends }) {
		const longerThanScheduling = 20_000_000
		j.pausesFrom = max(longerThanScheduling, stats.Median(stats.Map(found.Whole(), (*steps.Step).Duration)))
	}
	for _, call := range t.Calls {
		if call.Kind == timeline.SyncCall || call.Kind == timeline.CopyCall {
			j.blocking = append(j.blocking, call)
		}
	}
	slices.SortFunc(j.blocking, func(a, b timeline.Call) int { return cmp.Compare(a.End, b.End) })
	stallsFrom, steady := stallLength(t, len(found.Steps))
	const moments = 500
	interval, untilNext := max(steady/moments, 1), map[Cause]int64{}
	eachGap(t, func(g gap) {
		unasked := j.unasked(g)
		result.NoRequestsNS += unasked
		length, cause := g.End-g.Start-unasked, j.cause(g)
		switch {
		case length == 0:
		case length >= stallsFrom:
			const stallMoments = 20
			stall := Stall{StartNS: g.Start, DurationNS: length, Cause: cause, BetweenSteps: g.isBetweenSteps()}
			for i := range int64(stallMoments) {
				stall.Moments = append(
					stall.Moments,
					Moment{g.End - length + length/stallMoments*i + length/stallMoments/2, j.thread(g)},
				)
			}
			result.Stalls, result.StallNS = append(result.Stalls, stall), result.StallNS+length
		default:
			*result.Of(cause) += length
			if cause == Queued || cause == Unknown {
				break
			}
			at := untilNext[cause]
			for ; at < length; at += interval {
				result.Moments[cause] = append(result.Moments[cause], Moment{g.End - length + at, j.thread(g)})
			}
			untilNext[cause] = at - length
		}
	})
	return result
}

// stallLength returns the length from which a gap is a stall, and the time of all shorter gaps.
// Stalls are few, and each is a good part of the capture: a pause in every step is the steady state.
func stallLength(t *timeline.Timeline, steps int) (from, steady int64) {
	const mostStalls, leastNS, timesTheRest = 3, 5_000_000, 8
	longest := make([]int64, mostStalls+1)
	eachGap(t, func(g gap) {
		steady += g.End - g.Start
		if g.End-g.Start > longest[mostStalls] {
			longest[mostStalls] = g.End - g.Start
			slices.SortFunc(longest, func(a, b int64) int { return cmp.Compare(b, a) })
		}
	})
	first, last := t.Span()
	for count := min(mostStalls, max((steps-1)/3, 1)); count > 0; count-- {
		if length := longest[count-1]; length >= max(leastNS, (last-first)/20) &&
			length/timesTheRest >= longest[count] {
			return length / 2, steady - stats.Sum(longest[:count])
		}
	}
	return last - first + 1, steady
}

func (g gap) isBetweenSteps() bool {
	return g.before.Step != g.next.Step || g.next.Step == timeline.None
}

type judge struct {
	*timeline.Timeline
	serving    []Interval
	blocking   []timeline.Call // by their ends
	pausesFrom int64
}

// unasked is the part of a gap between steps in which no request was under way.
func (j judge) unasked(g gap) int64 {
	if j.serving == nil || !g.isBetweenSteps() ||
		g.Start >= j.serving[len(j.serving)-1].End { // a request is recorded only as it ends
		return 0
	}
	length := g.End - g.Start
	for i := sort.Search(len(j.serving), func(i int) bool { return j.serving[i].End > g.Start }); i < len(j.serving) && j.serving[i].Start < g.End; i++ {
		length -= min(j.serving[i].End, g.End) - max(j.serving[i].Start, g.Start)
	}
	return length
}

func (j judge) thread(g gap) trace.Optional {
	if g.next.Launch == timeline.None {
		return trace.Optional{}
	}
	return j.Calls[g.next.Launch].Thread
}

func (j judge) cause(g gap) Cause {
	switch {
	case g.End-g.Start >= j.pausesFrom && g.isBetweenSteps():
		return Pause
	case g.next.OnThread:
		return Launch
	case g.next.Launch == timeline.None:
		return Unknown
	}
	launch, half := j.Calls[g.next.Launch], (g.End-g.Start)/2
	sameLaunch := g.next.Launch == g.before.Launch
	if launch.End <= g.Start || sameLaunch && launch.End < g.End {
		return Queued
	}
	if launch.Kind == timeline.CopyCall && min(launch.End, g.End)-max(launch.Start, g.Start) > half {
		return Copy
	}
	// Of the calls that returned in the gap, one that was already waiting when the device ran dry is a sync, even if it is a copy.
	const wakeUp = 20_000
	cause, copying := Launch, int64(0)
	for i := sort.Search(len(j.blocking), func(i int) bool { return j.blocking[i].End >= g.Start }); i < len(j.blocking) && j.blocking[i].End <= launch.Start; i++ {
		call := j.blocking[i]
		if call.Thread != launch.Thread {
			continue
		}
		if call.Kind == timeline.CopyCall {
			copying += call.End - max(call.Start, g.Start)
		}
		if call.Kind == timeline.SyncCall && call.Start <= g.Start+wakeUp ||
			call.Kind == timeline.CopyCall && call.Start < g.Start-wakeUp {
			cause = Sync
		}
	}
	if copying > half {
		return Copy
	}
	return cause
}
