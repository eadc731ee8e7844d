package intake

import (
	"time"

	"github.com/kernelight/kernelight/trace"
)

const (
	// minOverlong is the shortest duration that is checked. A false one below it changes little.
	minOverlong = int64(time.Second)
	// maxOverlaps allows for the few kernels that really begin before the one ahead of them has ended.
	maxOverlaps = 8
	// maxWatched bounds the work for each event.
	maxWatched = 16
)

// streamEvent identifies a piece of device work.
type streamEvent struct {
	worker          int32
	stream          trace.Optional
	start, duration int64
}

type streamKey struct {
	worker int32
	stream trace.Optional
	kind   trace.Kind
}

// streamChecker finds false durations. A stream runs its work in order, so a kernel that really is long, such as a
// collective that hangs, has no others begin on its stream meanwhile.
type streamChecker struct {
	streams map[streamKey]*streamState
	found   map[streamEvent]bool
}

type streamState struct {
	recent  [maxOverlaps]int64 // starts, as a ring
	count   int
	watched []longEvent
}

type longEvent struct {
	streamEvent
	overlaps int
}

func (e *longEvent) observe(start int64) {
	if start > e.start && start < e.start+e.duration {
		e.overlaps++
	}
}

func (c *streamChecker) add(b *trace.Batch, origin int64) {
	if c.streams == nil {
		c.streams, c.found = map[streamKey]*streamState{}, map[streamEvent]bool{}
	}
	var state *streamState
	var current streamKey
	for row, kind := range b.Kind {
		// What a source itself calls a collective spans the tasks that carry it out.
		if !kind.OnDevice() || kind == trace.Collective || !b.Stream[row].Known() {
			continue
		}
		key := streamKey{b.Worker[row], b.Stream[row], kind}
		if key != current {
			if c.streams[key] == nil {
				c.streams[key] = &streamState{}
			}
			current, state = key, c.streams[key]
		}
		c.observe(state, streamEvent{key.worker, key.stream, b.Start[row], b.Duration[row]}, origin)
	}
}

// observe compares a long event with those on either side of it in the file, which may be in order of start or of end.
func (c *streamChecker) observe(s *streamState, e streamEvent, origin int64) {
	for i := range s.watched {
		s.watched[i].observe(e.start)
	}
	if e.duration >= minOverlong || isAtZero(e.start, origin) {
		long := longEvent{streamEvent: e}
		for _, start := range s.recent[:min(s.count, maxOverlaps)] {
			long.observe(start)
		}
		if len(s.watched) == maxWatched {
			c.judge(s.watched[0])
			s.watched = s.watched[1:]
		}
		s.watched = append(s.watched, long)
	}
	s.recent[s.count%maxOverlaps] = e.start
	s.count++
}

func (c *streamChecker) judge(e longEvent) {
	if e.overlaps >= maxOverlaps {
		c.found[e.streamEvent] = true
	}
}

// overlong returns the events whose durations are false.
func (c *streamChecker) overlong() map[streamEvent]bool {
	for _, s := range c.streams {
		for _, e := range s.watched {
			c.judge(e)
		}
	}
	return c.found
}
