package perfetto

import (
	"container/heap"
	"fmt"

	"github.com/kernelight/kernelight/trace"
)

// class is a sort of track, in the order in which they are shown.
type class int

const (
	stepClass class = iota
	streamClass
	inlineClass // device work that ran on a host thread
	rangeClass  // what spans a stream's work
	threadClass
	requestClass
)

// track is where events belong. It has as many lanes as their overlaps need.
type track struct {
	class  class
	number trace.Optional
}

func trackOf(e *trace.Event) track {
	switch {
	case e.Kind == trace.Request:
		return track{class: requestClass}
	case e.Kind.OnDevice() && e.Thread.Known():
		return track{inlineClass, e.Thread}
	case e.Kind.OnDevice():
		return track{streamClass, e.Stream}
	case e.Kind == trace.Sync || e.Stream.Known() && !e.Thread.Known() && e.Kind != trace.Launch:
		return track{rangeClass, e.Stream}
	}
	return track{threadClass, e.Thread}
}

func (t track) name(lane int) string {
	format := []string{"steps%s, on the device", "stream%s", "thread%s: kernels", "stream%s: ranges", "thread%s", "requests%s"}[t.class]
	name := fmt.Sprintf(format, "")
	if t.number.Known() {
		name = fmt.Sprintf(format, " "+t.number.String())
	}
	if lane > 0 {
		name += fmt.Sprintf(" (overlap %d)", lane)
	}
	return name
}

// nests is false where one event inside another is no part of it.
func (t track) nests() bool { return t.class == threadClass || t.class == rangeClass }

// searchedLanes is how many of a track's lanes are tried in turn. Of the others, only the first to be free is tried.
const searchedLanes = 128

// lanes are those of one track.
type lanes struct {
	first []*lane
	rest  laneHeap
}

// take adds a slice to a lane in which it fits. A lane that is new has no tid yet.
func (all *lanes) take(start, end int64, nests bool) *lane {
	for _, l := range all.first {
		if l.take(start, end, nests) {
			return l
		}
	}
	if len(all.rest) > 0 && all.rest[0].ends[0] <= start {
		free := all.rest[0]
		free.ends[0] = end
		heap.Fix(&all.rest, 0)
		return free
	}
	added := &lane{number: len(all.first) + len(all.rest), ends: []int64{end}}
	if len(all.first) < searchedLanes {
		all.first = append(all.first, added)
	} else {
		heap.Push(&all.rest, added)
	}
	return added
}

// laneHeap has the lane whose one slice ends first at its top.
type laneHeap []*lane

func (h laneHeap) Len() int           { return len(h) }
func (h laneHeap) Less(i, j int) bool { return h[i].ends[0] < h[j].ends[0] }
func (h laneHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *laneHeap) Push(l any)        { *h = append(*h, l.(*lane)) }

func (h *laneHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

type lane struct {
	number int // on its track
	tid    int64
	ends   []int64 // of its open slices, outermost first
}

// take adds a slice if it fits. Slices must come in order of start, and the longer first.
func (l *lane) take(start, end int64, nests bool) bool {
	for len(l.ends) > 0 && l.ends[len(l.ends)-1] <= start {
		l.ends = l.ends[:len(l.ends)-1]
	}
	const deepest = 250 // older releases of Perfetto take no more than 255
	if depth := len(l.ends); depth > 0 && (!nests || end > l.ends[depth-1] || depth == deepest) {
		return false
	}
	l.ends = append(l.ends, end)
	return true
}
