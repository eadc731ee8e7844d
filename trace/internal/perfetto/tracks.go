package perfetto

import (
	"container/heap"
	"fmt"

	"github.com/kernelight/kernelight/trace"
)

// trackKind says what a track shows. The kinds are in the order in which the viewer shows them.
type trackKind int

const (
	stepTrack trackKind = iota
	streamTrack
	// hostKernelTrack holds device work that ran on a host thread, as on a CPU back end.
	hostKernelTrack
	// streamRangeTrack holds the annotations and waits that span a stream's work.
	streamRangeTrack
	threadTrack
	requestTrack
)

// trackNameFormats has a %s where the number of the stream or thread goes.
var trackNameFormats = [...]string{
	stepTrack:        "steps%s, on the device",
	streamTrack:      "stream%s",
	hostKernelTrack:  "thread%s: kernels",
	streamRangeTrack: "stream%s: ranges",
	threadTrack:      "thread%s",
	requestTrack:     "requests%s",
}

// track is one stream, thread or other row of a worker. It has as many lanes as its overlapping events need,
// and each lane is a thread in the file.
type track struct {
	kind trackKind
	// number is the id of the stream or thread.
	number trace.Optional
}

// trackOf returns the track on which an event is shown.
func trackOf(e *trace.Event) track {
	isOnlyOnStream := e.Stream.Known() && !e.Thread.Known() && e.Kind != trace.Launch
	switch {
	case e.Kind == trace.Request:
		return track{kind: requestTrack}
	case e.Kind.OnDevice() && e.Thread.Known():
		return track{hostKernelTrack, e.Thread}
	case e.Kind.OnDevice():
		return track{streamTrack, e.Stream}
	case e.Kind == trace.Sync || isOnlyOnStream:
		return track{streamRangeTrack, e.Stream}
	}
	return track{threadTrack, e.Thread}
}

// laneName returns a name such as "stream 7" for lane 0, and "stream 7 (overlap 1)" for lane 1.
func (t track) laneName(lane int) string {
	number := ""
	if t.number.Known() {
		number = " " + t.number.String()
	}
	name := fmt.Sprintf(trackNameFormats[t.kind], number)
	if lane > 0 {
		name += fmt.Sprintf(" (overlap %d)", lane)
	}
	return name
}

// laneSortIndex returns a number that orders lanes by the track's kind, then by its number, and then by lane.
// It fits in the 32 bits that the viewer keeps.
func (t track) laneSortIndex(lane int) int64 {
	const maxNumbers, maxLanes = 1_000_000, 100
	number := max(t.number.Or(0), 0) % maxNumbers
	return (int64(t.kind)*maxNumbers+number)*maxLanes + int64(min(lane, maxLanes-1))
}

// allowsNesting reports whether an event inside another is a part of it, as an operator is of its caller.
// A kernel or a request that lies inside another only runs at the same time.
func (t track) allowsNesting() bool { return t.kind == threadTrack || t.kind == streamRangeTrack }

const (
	// maxSearchedLanes is how many of a track's lanes are tried in turn. It bounds the work for each slice.
	maxSearchedLanes = 128
	// maxDepth is within the 255 levels that older releases of Perfetto accept.
	maxDepth = 250
)

// laneSet holds the lanes of one track.
type laneSet struct {
	searched []*lane
	// overflow holds the lanes past maxSearchedLanes. Slices do not nest in them,
	// and only the first to be free is tried.
	overflow laneHeap
}

// add puts a slice in a lane in which it fits, and returns that lane. A new lane has no tid yet.
func (s *laneSet) add(start, end int64, allowsNesting bool) *lane {
	for _, l := range s.searched {
		if l.tryAdd(start, end, allowsNesting) {
			return l
		}
	}
	if len(s.overflow) > 0 && s.overflow[0].openEnds[0] <= start {
		free := s.overflow[0]
		free.openEnds[0] = end
		heap.Fix(&s.overflow, 0)
		return free
	}
	added := &lane{number: len(s.searched) + len(s.overflow), openEnds: []int64{end}}
	if len(s.searched) < maxSearchedLanes {
		s.searched = append(s.searched, added)
	} else {
		heap.Push(&s.overflow, added)
	}
	return added
}

// laneHeap implements heap.Interface. At its top is the lane whose one slice ends first.
type laneHeap []*lane

func (h laneHeap) Len() int           { return len(h) }
func (h laneHeap) Less(i, j int) bool { return h[i].openEnds[0] < h[j].openEnds[0] }
func (h laneHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *laneHeap) Push(l any)        { *h = append(*h, l.(*lane)) }

func (h *laneHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// lane is one row of a track, in which slices never overlap without nesting.
type lane struct {
	// number counts from 0 on each track.
	number int
	tid    int64
	// openEnds holds the ends of the slices that are open, the outermost first.
	openEnds []int64
}

// tryAdd adds a slice if it fits in the lane, and reports whether it did.
// Slices must come in order of start, and the longer first.
func (l *lane) tryAdd(start, end int64, allowsNesting bool) bool {
	for len(l.openEnds) > 0 && l.openEnds[len(l.openEnds)-1] <= start {
		l.openEnds = l.openEnds[:len(l.openEnds)-1]
	}
	if depth := len(l.openEnds); depth > 0 && (!allowsNesting || end > l.openEnds[depth-1] || depth == maxDepth) {
		return false
	}
	l.openEnds = append(l.openEnds, end)
	return true
}
