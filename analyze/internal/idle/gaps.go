package idle

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/steps"
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Cause is why a device was idle.
type Cause string

// These are the causes. Their values appear in the JSON.
const (
	causeLaunch     Cause = "launch"      // The host had not yet launched the next work.
	causeSync       Cause = "sync"        // The host had been waiting for the device to finish.
	causeCopy       Cause = "copy"        // The host was in a copy.
	causeNoRequests Cause = "no_requests" // There was nothing to serve.
	causeQueued     Cause = "queued"      // The next work had been launched, but had not begun.
	causePause      Cause = "pause"       // A long pause between steps, in a trace that has no requests.
	causeUnknown    Cause = "unknown"     // The trace lacks the launch of the next work.
)

// The host's code is looked up at this many moments of the steady idle time, and of each stall.
const (
	steadySamples = 500
	stallSamples  = 20
)

// Time is one worker's idle time by cause. Its fields add up to all of it.
type Time struct {
	LaunchNS     int64 `json:"launch_ns"`
	SyncNS       int64 `json:"sync_ns"`
	CopyNS       int64 `json:"copy_ns"`
	NoRequestsNS int64 `json:"no_requests_ns"`
	QueuedNS     int64 `json:"queued_ns"`
	PauseNS      int64 `json:"pause_ns"`
	UnknownNS    int64 `json:"unknown_ns"`
	// StallNS is the time in Stalls. It is kept apart, because it would swamp the steady state.
	StallNS int64   `json:"stall_ns"`
	Stalls  []Stall `json:"stalls"`

	// samples are spread evenly over the steady idle time of each cause.
	samples map[Cause][]hostSample
}

// Stall is one gap that is far longer than the others.
type Stall struct {
	StartNS      int64 `json:"start_ns"`
	DurationNS   int64 `json:"duration_ns"`
	Cause        Cause `json:"cause"`
	BetweenSteps bool  `json:"between_steps"`

	samples []hostSample
}

// hostSample is a moment at which the device was idle, and the host thread that launched its next work.
type hostSample struct {
	atNS   int64
	thread trace.Optional
}

// field returns the field that holds the steady idle time of one cause.
func (t *Time) field(cause Cause) *int64 {
	switch cause {
	case causeLaunch:
		return &t.LaunchNS
	case causeSync:
		return &t.SyncNS
	case causeCopy:
		return &t.CopyNS
	case causeNoRequests:
		return &t.NoRequestsNS
	case causeQueued:
		return &t.QueuedNS
	case causePause:
		return &t.PauseNS
	}
	return &t.UnknownNS
}

// hostBoundNS returns the steady idle time for which the host is responsible.
func (t *Time) hostBoundNS() int64 { return t.LaunchNS + t.SyncNS + t.CopyNS }

// gap is an interval in which nothing ran on the device, with the events on either side of it.
type gap struct {
	analyzer.Interval
	previous, next *timeline.Event
}

func (g gap) duration() int64 { return g.End - g.Start }

// isBetweenSteps reports whether the gap lies outside every step.
func (g gap) isBetweenSteps() bool {
	return g.previous.Step != g.next.Step || g.next.Step == timeline.None
}

// eachGap calls visit for each gap in a timeline, in order.
func eachGap(t *timeline.Timeline, visit func(gap)) {
	endsLast := 0 // This is the index of the event that ends last among those seen so far.
	for i := 1; i < len(t.Events); i++ {
		previous, next := &t.Events[endsLast], &t.Events[i]
		if next.Start > previous.End {
			visit(gap{analyzer.Interval{Start: previous.End, End: next.Start}, previous, next})
		}
		if next.End >= previous.End {
			endsLast = i
		}
	}
}

// measureIdleTime gives each gap in a worker's timeline a cause, and adds them up. The serving intervals say when
// the worker's engine had requests. They are sorted and disjoint, or nil if that is unknown.
func measureIdleTime(t *timeline.Timeline, workerSteps steps.List, serving []analyzer.Interval) *Time {
	result := &Time{Stalls: []Stall{}, samples: map[Cause][]hostSample{}}
	classifier := newGapClassifier(t, workerSteps, serving)
	minStallNS, steadyNS := stallThreshold(t, len(workerSteps.Steps))
	sampleInterval := max(steadyNS/steadySamples, 1)
	untilNextSample := map[Cause]int64{}
	eachGap(t, func(g gap) {
		withoutRequests := classifier.timeWithoutRequests(g)
		result.NoRequestsNS += withoutRequests
		length := g.duration() - withoutRequests
		if length == 0 {
			return
		}
		cause := classifier.cause(g)
		if length >= minStallNS {
			result.Stalls = append(result.Stalls, newStall(g, length, cause, classifier.launchingThread(g)))
			result.StallNS += length
			return
		}
		*result.field(cause) += length
		if cause == causeQueued || cause == causeUnknown { // No host code is to blame for these.
			return
		}
		offset := untilNextSample[cause]
		for ; offset < length; offset += sampleInterval {
			sample := hostSample{atNS: g.End - length + offset, thread: classifier.launchingThread(g)}
			result.samples[cause] = append(result.samples[cause], sample)
		}
		untilNextSample[cause] = offset - length
	})
	return result
}

// newStall describes the last length nanoseconds of a gap as a stall, with samples spread evenly over them.
func newStall(g gap, length int64, cause Cause, thread trace.Optional) Stall {
	stall := Stall{StartNS: g.Start, DurationNS: length, Cause: cause, BetweenSteps: g.isBetweenSteps()}
	interval := length / stallSamples
	for i := range int64(stallSamples) {
		stall.samples = append(stall.samples,
			hostSample{atNS: g.End - length + interval*i + interval/2, thread: thread})
	}
	return stall
}

// stallThreshold returns the length from which a gap is a stall, and the total time of all shorter gaps.
// Stalls are few, and each is a good part of the capture. A pause in every step is the steady state.
func stallThreshold(t *timeline.Timeline, stepCount int) (minStallNS, steadyNS int64) {
	const (
		maxStalls        = 3
		minStepsPerStall = 3
		// A stall lasts at least 5 ms and a twentieth of the capture, and is 8 times as long as any other gap.
		minLengthNS       = int64(5 * time.Millisecond)
		minCaptureDivisor = 20
		minRatioToOthers  = 8
	)
	longest := make([]int64, maxStalls+1) // in descending order
	eachGap(t, func(g gap) {
		steadyNS += g.duration()
		if g.duration() > longest[maxStalls] {
			longest[maxStalls] = g.duration()
			slices.SortFunc(longest, func(a, b int64) int { return cmp.Compare(b, a) })
		}
	})
	first, last := t.Span()
	for count := min(maxStalls, max((stepCount-1)/minStepsPerStall, 1)); count > 0; count-- {
		shortestStall := longest[count-1]
		isLong := shortestStall >= max(minLengthNS, (last-first)/minCaptureDivisor)
		if isLong && shortestStall/minRatioToOthers >= longest[count] {
			return shortestStall / 2, steadyNS - stats.Sum(longest[:count])
		}
	}
	return last - first + 1, steadyNS
}

// gapClassifier finds the cause of each gap in one worker's timeline.
type gapClassifier struct {
	calls   []timeline.RuntimeCall
	serving []analyzer.Interval
	// blockingCalls are the host's synchronizations and copies, in order of their ends.
	blockingCalls []timeline.RuntimeCall
	// minPauseNS is the length from which a gap between steps is a pause.
	minPauseNS int64
}

// newGapClassifier prepares to classify a timeline's gaps. Only an LLM's trace with no requests can have pauses.
func newGapClassifier(t *timeline.Timeline, workerSteps steps.List, serving []analyzer.Interval) *gapClassifier {
	const maxSchedulingNS = int64(20 * time.Millisecond) // No scheduler should take longer between two steps.
	c := &gapClassifier{calls: t.Calls, serving: serving, minPauseNS: math.MaxInt64}
	runsAttention := slices.ContainsFunc(t.Names, func(n timeline.Name) bool {
		return n.Role == kernelclass.RoleAttention
	})
	if serving == nil && runsAttention {
		medianStepNS := stats.Median(stats.Map(workerSteps.CompleteSteps(), (*steps.Step).Duration))
		c.minPauseNS = max(maxSchedulingNS, medianStepNS)
	}
	for _, call := range t.Calls {
		if call.Kind == timeline.SyncCall || call.Kind == timeline.CopyCall {
			c.blockingCalls = append(c.blockingCalls, call)
		}
	}
	slices.SortFunc(c.blockingCalls, func(a, b timeline.RuntimeCall) int { return cmp.Compare(a.End, b.End) })
	return c
}

// timeWithoutRequests returns how much of a gap between steps passed with no request in progress.
func (c *gapClassifier) timeWithoutRequests(g gap) int64 {
	if c.serving == nil || !g.isBetweenSteps() {
		return 0
	}
	// A request is recorded only when it ends, so nothing is known of the time after the last one.
	if g.Start >= c.serving[len(c.serving)-1].End {
		return 0
	}
	return g.duration() - analyzer.Overlap(c.serving, g.Start, g.End)
}

// launchingThread returns the host thread that launched the work after a gap, if that is known.
func (c *gapClassifier) launchingThread(g gap) trace.Optional {
	if g.next.Launch == timeline.None {
		return trace.Optional{}
	}
	return c.calls[g.next.Launch].Thread
}

// cause returns why the device was idle in a gap.
func (c *gapClassifier) cause(g gap) Cause {
	switch {
	case g.duration() >= c.minPauseNS && g.isBetweenSteps():
		return causePause
	case g.next.OnThread:
		return causeLaunch
	case g.next.Launch == timeline.None:
		return causeUnknown
	}
	launch := c.calls[g.next.Launch]
	withinOneLaunch := g.next.Launch == g.previous.Launch && launch.End < g.End
	if launch.End <= g.Start || withinOneLaunch {
		return causeQueued
	}
	launchInGapNS := min(launch.End, g.End) - max(launch.Start, g.Start)
	if launch.Kind == timeline.CopyCall && launchInGapNS > g.duration()/2 {
		return causeCopy
	}
	return c.causeOfLateLaunch(g, launch)
}

// causeOfLateLaunch looks at the blocking calls that the launching thread returned from in the gap. A call that was
// already waiting when the device ran out of work counts as a synchronization, even if it is a copy.
func (c *gapClassifier) causeOfLateLaunch(g gap, launch timeline.RuntimeCall) Cause {
	const wakeUpNS = int64(20 * time.Microsecond) // A thread takes about this long to notice that the device is done.
	cause := causeLaunch
	var copyingNS int64
	first := sort.Search(len(c.blockingCalls), func(i int) bool { return c.blockingCalls[i].End >= g.Start })
	for _, call := range c.blockingCalls[first:] {
		if call.End > launch.Start {
			break
		}
		if call.Thread != launch.Thread {
			continue
		}
		wasWaiting := call.Start <= g.Start+wakeUpNS
		if call.Kind == timeline.CopyCall {
			copyingNS += call.End - max(call.Start, g.Start)
			wasWaiting = call.Start < g.Start-wakeUpNS
		}
		if wasWaiting {
			cause = causeSync
		}
	}
	if copyingNS > g.duration()/2 {
		return causeCopy
	}
	return cause
}
