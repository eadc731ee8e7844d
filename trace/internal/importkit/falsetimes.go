package importkit

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/kernelight/kernelight/trace"
)

// Profilers write false times for records that they could not complete. CUPTI gives 0 for the start, the end or both,
// and some of its releases count from the host's boot while the host's events count from the epoch. So an input's
// times are summarized in a histogram while it is read. The histogram then shows which range of time is the real
// capture, and which events cannot belong to it.

const (
	// bucketWidth is the resolution of the histogram, and so the shortest gap that can set events apart.
	bucketWidth = int64(time.Minute)
	// maxBuckets bounds the histogram's memory. It covers 45 days.
	maxBuckets = 1 << 16

	// farGapFactor is how many times the capture's own length a gap must be to count as far.
	farGapFactor = 10
	// maxIdleGap is longer than any profiler runs. Events beyond such a gap are on another clock.
	maxIdleGap = int64(7 * 24 * time.Hour)
	// A real burst of work after a pause of minOutlierGap has more events than maxOutlierEvents, or has both
	// launches and kernels.
	maxOutlierEvents = 8
	minOutlierGap    = int64(10 * time.Minute)
	// negligibleFactor is how many times fewer one count of events must be than another to be negligible beside it.
	negligibleFactor = 10

	// maxKernelDuration is the time within which a timeout ends a collective that hangs.
	maxKernelDuration = int64(time.Hour)
	// maxHostCallDuration allows for a host call that waits through a day of idling.
	maxHostCallDuration = int64(24 * time.Hour)

	// zeroTolerance makes a time of -1 µs count as 0, since both mean that the time was not set.
	zeroTolerance = int64(time.Microsecond)
	// minGapAfterZero is how long after 0 the other events must start to show that the clock did not start at 0.
	minGapAfterZero = int64(time.Hour)
	// minGapAfterUnlaunched takes its place for device work at 0 that no host event could have launched.
	minGapAfterUnlaunched = int64(time.Second)
)

// eventGroup summarizes events that are close together in time.
type eventGroup struct {
	firstStart, lastStart    int64
	end                      int64
	deviceEvents, hostEvents int64
}

func (g *eventGroup) events() int64 { return g.deviceEvents + g.hostEvents }

// length returns the time from the group's first start to its last end.
func (g *eventGroup) length() int64 { return g.end - g.firstStart }

// recordsHost reports whether the group has enough host events to show that the profiler recorded launches.
func (g *eventGroup) recordsHost() bool { return g.hostEvents > g.deviceEvents/negligibleFactor }

// merge adds the events of another group to this one.
func (g *eventGroup) merge(other eventGroup) {
	if g.events() == 0 {
		*g = other
		return
	}
	g.firstStart = min(g.firstStart, other.firstStart)
	g.lastStart = max(g.lastStart, other.lastStart)
	g.end = max(g.end, other.end)
	g.deviceEvents += other.deviceEvents
	g.hostEvents += other.hostEvents
}

// timeSummary is the histogram of one input's start times.
type timeSummary struct {
	buckets    map[int64]*eventGroup
	overflowed bool
	// atZero holds the events that start at the clock's origin, which are in no bucket.
	atZero eventGroup
	// hasUntimedDeviceWork is set if some device work has 0 for both its start and its duration.
	hasUntimedDeviceWork bool

	lastDeviceEnd, lastHostEnd int64
	durations                  durationChecker
}

// startsAtZero reports whether an event's time in the file was 0, given the time that stands for 0.
func startsAtZero(start, origin int64) bool { return start <= origin && start >= origin-zeroTolerance }

// add counts a batch's events in the histogram. The origin is the time that stands for 0 in the file.
func (s *timeSummary) add(batch *trace.Batch, origin int64) {
	if s.buckets == nil {
		s.buckets = map[int64]*eventGroup{}
		s.lastDeviceEnd, s.lastHostEnd = math.MinInt64, math.MinInt64
	}
	var bucket *eventGroup
	var bucketKey int64
	for row, start := range batch.Start {
		duration := batch.Duration[row]
		event := eventGroup{firstStart: start, lastStart: start, end: start}
		if duration <= maxKernelDuration { // A longer duration may be false, and must not hide a gap.
			event.end += duration
		}
		if batch.Kind[row].OnDevice() {
			event.deviceEvents = 1
			s.lastDeviceEnd = max(s.lastDeviceEnd, start+duration)
		} else {
			event.hostEvents = 1
			s.lastHostEnd = max(s.lastHostEnd, start+duration)
		}
		if startsAtZero(start, origin) {
			s.atZero.merge(event)
			if event.deviceEvents > 0 && duration == 0 {
				s.hasUntimedDeviceWork = true
			}
			continue
		}
		if bucket == nil || start/bucketWidth != bucketKey {
			bucketKey = start / bucketWidth
			bucket = s.bucket(bucketKey)
		}
		bucket.merge(event)
	}
}

// bucket returns the bucket with a key, and makes it if necessary. Past maxBuckets, a new bucket is not stored.
func (s *timeSummary) bucket(key int64) *eventGroup {
	bucket := s.buckets[key]
	if bucket != nil {
		return bucket
	}
	bucket = &eventGroup{}
	s.overflowed = len(s.buckets) == maxBuckets
	if !s.overflowed {
		s.buckets[key] = bucket
	}
	return bucket
}

// bursts merges the buckets that no gap separates, and returns the results in time order.
func (s *timeSummary) bursts() []eventGroup {
	var bursts []eventGroup
	for _, key := range slices.Sorted(maps.Keys(s.buckets)) {
		bucket := *s.buckets[key]
		last := len(bursts) - 1
		if last >= 0 && bucket.firstStart-bursts[last].end < bucketWidth {
			bursts[last].merge(bucket)
		} else {
			bursts = append(bursts, bucket)
		}
	}
	return bursts
}

// findCapture returns the events of the real capture: the burst with the most device work, merged with every other
// burst that is not an outlier.
func findCapture(bursts []eventGroup) eventGroup {
	capture := slices.MaxFunc(bursts, func(a, b eventGroup) int {
		return cmp.Or(cmp.Compare(a.deviceEvents, b.deviceEvents), cmp.Compare(a.hostEvents, b.hostEvents))
	})
	busiest := slices.Index(bursts, capture)
	for _, burst := range bursts[busiest+1:] {
		if !isOutlier(burst, capture, burst.firstStart-capture.end) {
			capture.merge(burst)
		}
	}
	for _, burst := range slices.Backward(bursts[:busiest]) {
		if !isOutlier(burst, capture, capture.firstStart-burst.end) {
			capture.merge(burst)
		}
	}
	return capture
}

// isOutlier reports whether a burst that lies a gap away from the capture has false times.
func isOutlier(burst, capture eventGroup, gap int64) bool {
	isNear := gap/farGapFactor < capture.length()
	isLarge := burst.events()*negligibleFactor > capture.events()
	switch {
	case gap > maxIdleGap:
		return true
	case isNear, isLarge:
		return false
	case burst.hostEvents == 0 && capture.recordsHost(): // Nothing launched this work.
		return true
	}
	isOneSided := burst.hostEvents == 0 || burst.deviceEvents == 0
	return gap > minOutlierGap && burst.events() <= maxOutlierEvents && isOneSided
}

// TimeFilter tells an input's real events from those whose times are false.
type TimeFilter struct {
	shift, origin            int64
	minStart, maxStart       int64
	maxDeviceEnd, maxHostEnd int64
	zeroIsRealTime           bool
	falseDurations           map[streamEvent]bool
}

// newFilter returns the filter for the summarized events, or nil if all of their times are plausible. The shift is
// what has been added to their times since they were summarized.
func (s *timeSummary) newFilter(origin, shift int64) *TimeFilter {
	bursts := s.bursts()
	if len(bursts) == 0 || s.overflowed {
		return nil
	}
	capture := findCapture(bursts)
	filter := &TimeFilter{
		shift:          shift,
		origin:         origin,
		minStart:       capture.firstStart,
		maxStart:       capture.lastStart,
		maxDeviceEnd:   capture.lastStart + max(maxKernelDuration, capture.length()),
		maxHostEnd:     capture.lastStart + max(maxHostCallDuration, capture.length()),
		zeroIsRealTime: s.isZeroARealTime(capture, origin),
		falseDurations: s.durations.falseDurations(),
	}
	hasOutliers := capture.firstStart != bursts[0].firstStart || capture.lastStart != bursts[len(bursts)-1].lastStart
	hasLateEnds := s.lastDeviceEnd > filter.maxDeviceEnd || s.lastHostEnd > filter.maxHostEnd
	hasFalseZeros := s.hasUntimedDeviceWork || !filter.zeroIsRealTime && s.atZero.events() > 0
	if hasOutliers || hasLateEnds || hasFalseZeros || len(filter.falseDurations) > 0 {
		return filter
	}
	return nil
}

// isZeroARealTime reports whether the events that start at 0 really did, because the profiler's clock starts there.
func (s *timeSummary) isZeroARealTime(capture eventGroup, origin int64) bool {
	if s.atZero.end >= capture.firstStart {
		return true
	}
	gap := capture.firstStart - origin
	captureIsNearZero := gap <= minGapAfterZero || gap/farGapFactor <= capture.length()
	nothingLaunchedThem := s.atZero.hostEvents == 0 && capture.recordsHost() &&
		gap > max(capture.length(), minGapAfterUnlaunched)
	return captureIsNearZero && !nothingLaunchedThem
}

// Keeps reports whether an event, as it is read back from the trace, has plausible times.
func (f *TimeFilter) Keeps(e *trace.Event) bool {
	start := e.Start - f.shift
	onDevice := e.Kind.OnDevice()
	maxEnd := f.maxHostEnd
	if onDevice {
		maxEnd = f.maxDeviceEnd
	}
	switch {
	case start+e.Duration > maxEnd:
		return false
	case onDevice && f.falseDurations[streamEvent{e.Worker, e.Stream, start, e.Duration}]:
		return false
	case startsAtZero(start, f.origin):
		return f.zeroIsRealTime && (e.Duration > 0 || !onDevice)
	}
	return start >= f.minStart && start <= f.maxStart
}
