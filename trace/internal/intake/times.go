package intake

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/kernelight/kernelight/trace"
)

// Profilers write false times for records that they could not complete. CUPTI gives 0 for the start, the end or both,
// and some of its releases count from the host's boot while the host's events count from the epoch. An input's times
// are summarised as it is read, and the summary then shows which events cannot belong to the capture.

const (
	// cellWidth is the resolution of the summary, and so the shortest gap that can set events apart.
	cellWidth = int64(time.Minute)
	// maxCells bounds the summary's memory. It covers 45 days.
	maxCells = 1 << 16
	// spanFactor is how many times the capture's own length a gap must be to count as far.
	spanFactor = 10
	// longestIdle is more than a profiler runs for. Events beyond such a gap are on another clock.
	longestIdle = int64(7 * 24 * time.Hour)
	// A real burst of work after a pause has more events than maxLoneEvents, or has both launches and kernels.
	maxLoneEvents = 8
	minLoneGap    = int64(10 * time.Minute)
	// minorityFactor says how much smaller than the capture a group of stray events is.
	minorityFactor = 10
	// A hung collective is ended by its timeout within an hour. A host call can wait through a day of idling.
	longestKernel   = int64(time.Hour)
	longestHostCall = int64(24 * time.Hour)
	// unsetWithin takes in a time of -1 µs as well as 0.
	unsetWithin = int64(time.Microsecond)
	// minUnsetGap is how much later than 0 the rest must begin for the clock not to have started at 0.
	minUnsetGap = int64(time.Hour)
	// minUnlaunchedGap takes its place for device work at 0 in a capture that records its host, which had launched none.
	minUnlaunchedGap = int64(time.Second)
)

// stretch summarises events that are close in time.
type stretch struct {
	first, last  int64 // starts
	end          int64
	device, host int64 // counts of events
}

func (s *stretch) events() int64 { return s.device + s.host }

func (s *stretch) join(other stretch) {
	if s.events() == 0 {
		*s = other
		return
	}
	s.first, s.last, s.end = min(s.first, other.first), max(s.last, other.last), max(s.end, other.end)
	s.device += other.device
	s.host += other.host
}

// timeSummary is what has been seen of one input's times.
type timeSummary struct {
	cells   map[int64]*stretch
	full    bool
	atZero  stretch // the events that start at the clock's origin
	untimed bool    // some device work has 0 for both its start and its duration

	deviceEnd, hostEnd int64
	streams            streamChecker
}

func isAtZero(start, origin int64) bool { return start <= origin && start >= origin-unsetWithin }

func (s *timeSummary) add(b *trace.Batch, origin int64) {
	if s.cells == nil {
		s.cells, s.deviceEnd, s.hostEnd = map[int64]*stretch{}, math.MinInt64, math.MinInt64
	}
	var cell *stretch
	var cellKey int64
	for row, start := range b.Start {
		duration := b.Duration[row]
		event := stretch{first: start, last: start, end: start}
		if duration <= longestKernel {
			event.end += duration
		}
		if b.Kind[row].OnDevice() {
			event.device, s.deviceEnd = 1, max(s.deviceEnd, start+duration)
		} else {
			event.host, s.hostEnd = 1, max(s.hostEnd, start+duration)
		}
		if isAtZero(start, origin) {
			s.atZero.join(event)
			s.untimed = s.untimed || event.device > 0 && duration == 0
			continue
		}
		if cell == nil || start/cellWidth != cellKey {
			cellKey = start / cellWidth
			cell = s.cell(cellKey)
		}
		cell.join(event)
	}
}

func (s *timeSummary) cell(key int64) *stretch {
	cell := s.cells[key]
	if cell != nil {
		return cell
	}
	cell = &stretch{}
	s.full = len(s.cells) == maxCells
	if !s.full {
		s.cells[key] = cell
	}
	return cell
}

// bursts joins the cells that no gap separates, in order of time.
func (s *timeSummary) bursts() (bursts []stretch) {
	for _, key := range slices.Sorted(maps.Keys(s.cells)) {
		cell, last := *s.cells[key], len(bursts)-1
		if last >= 0 && cell.first-bursts[last].end < cellWidth {
			bursts[last].join(cell)
		} else {
			bursts = append(bursts, cell)
		}
	}
	return bursts
}

// capture returns the burst with the most device work, widened by every other burst that is not stray.
func capture(bursts []stretch) stretch {
	whole := slices.MaxFunc(bursts, func(a, b stretch) int {
		return cmp.Or(cmp.Compare(a.device, b.device), cmp.Compare(a.host, b.host))
	})
	main := slices.Index(bursts, whole)
	for _, burst := range bursts[main+1:] {
		if !isStray(burst, whole, burst.first-whole.end) {
			whole.join(burst)
		}
	}
	for _, burst := range slices.Backward(bursts[:main]) {
		if !isStray(burst, whole, whole.first-burst.end) {
			whole.join(burst)
		}
	}
	return whole
}

func isStray(burst, capture stretch, gap int64) bool {
	switch {
	case gap > longestIdle:
		return true
	case gap/spanFactor < capture.end-capture.first, burst.events()*minorityFactor > capture.events():
		return false
	case burst.host == 0 && capture.host > capture.device/minorityFactor: // Nothing launched this work.
		return true
	}
	return gap > minLoneGap && burst.events() <= maxLoneEvents && (burst.host == 0 || burst.device == 0)
}

// TimeFilter tells an input's events from those whose times are false.
type TimeFilter struct {
	shift, origin      int64
	first, last        int64 // starts
	deviceEnd, hostEnd int64
	keepsZero          bool
	overlong           map[streamEvent]bool
}

// filter returns nil if every time is plausible.
func (s *timeSummary) filter(origin, shift int64) *TimeFilter {
	bursts := s.bursts()
	if len(bursts) == 0 || s.full {
		return nil
	}
	whole := capture(bursts)
	span := whole.end - whole.first
	f := &TimeFilter{
		shift: shift, origin: origin, first: whole.first, last: whole.last, overlong: s.streams.overlong(),
		deviceEnd: whole.last + max(longestKernel, span), hostEnd: whole.last + max(longestHostCall, span),
	}
	gap := whole.first - origin
	clockStartsAtZero := gap <= minUnsetGap || gap/spanFactor <= span
	unlaunched := s.atZero.host == 0 && whole.host > whole.device/minorityFactor && gap > max(span, minUnlaunchedGap)
	f.keepsZero = clockStartsAtZero && !unlaunched || s.atZero.end >= whole.first
	sound := whole.first == bursts[0].first && whole.last == bursts[len(bursts)-1].last &&
		s.deviceEnd <= f.deviceEnd && s.hostEnd <= f.hostEnd &&
		(f.keepsZero || s.atZero.events() == 0) && !s.untimed && len(f.overlong) == 0
	if sound {
		return nil
	}
	return f
}

// Keeps reports whether an event, as it is read back from the trace, has plausible times.
func (f *TimeFilter) Keeps(e *trace.Event) bool {
	start, end := e.Start-f.shift, f.hostEnd
	if e.Kind.OnDevice() {
		end = f.deviceEnd
	}
	switch {
	case start+e.Duration > end, e.Kind.OnDevice() && f.overlong[streamEvent{e.Worker, e.Stream, start, e.Duration}]:
		return false
	case isAtZero(start, f.origin):
		return f.keepsZero && (e.Duration > 0 || !e.Kind.OnDevice())
	}
	return start >= f.first && start <= f.last
}
