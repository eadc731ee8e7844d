package importkit

import (
	"time"

	"github.com/kernelight/kernelight/trace"
)

const (
	// minSuspectDuration is the shortest duration that is checked. A false one below it changes a report little.
	minSuspectDuration = int64(time.Second)
	// minOverlapsIfFalse is how many others must start on a stream during an event to prove its duration false.
	// It allows for the few kernels that really start before the one ahead of them has ended.
	minOverlapsIfFalse = 8
	// maxSuspectsPerStream bounds the work for each event.
	maxSuspectsPerStream = 16
)

// streamEvent identifies a piece of device work.
type streamEvent struct {
	worker          int32
	stream          trace.Optional
	start, duration int64
}

// streamKey identifies one kind of work on one stream.
type streamKey struct {
	worker int32
	stream trace.Optional
	kind   trace.Kind
}

// durationChecker finds device work whose duration is false. A stream runs its work in order. So if a kernel really
// is long, as a collective that hangs is, no other kernel starts on its stream meanwhile.
type durationChecker struct {
	streams map[streamKey]*streamState
	proven  map[streamEvent]bool // These events are known to have a false duration.
}

// streamState is what a durationChecker remembers of one stream.
type streamState struct {
	recentStarts [minOverlapsIfFalse]int64 // It is a ring buffer.
	eventCount   int
	suspects     []suspectEvent
}

// suspectEvent is a long event, with the number of others that started on its stream during it.
type suspectEvent struct {
	streamEvent
	overlaps int
}

func (e *suspectEvent) countOverlap(otherStart int64) {
	if otherStart > e.start && otherStart < e.start+e.duration {
		e.overlaps++
	}
}

// add checks the device work in a batch. The origin is the time that stands for 0 in the file.
func (c *durationChecker) add(batch *trace.Batch, origin int64) {
	if c.streams == nil {
		c.streams = map[streamKey]*streamState{}
		c.proven = map[streamEvent]bool{}
	}
	var state *streamState
	var stateKey streamKey
	for row, kind := range batch.Kind {
		// An event that the source itself calls a collective encloses the tasks that carry it out.
		if !kind.OnDevice() || kind == trace.Collective || !batch.Stream[row].Known() {
			continue
		}
		key := streamKey{batch.Worker[row], batch.Stream[row], kind}
		if key != stateKey {
			if c.streams[key] == nil {
				c.streams[key] = &streamState{}
			}
			stateKey, state = key, c.streams[key]
		}
		c.addEvent(state, streamEvent{key.worker, key.stream, batch.Start[row], batch.Duration[row]}, origin)
	}
}

// addEvent compares an event with the stream's suspects, and makes it a suspect if it is long or starts at 0.
// A suspect is compared with the events on both sides of it, because a file may be sorted by start or by end.
func (c *durationChecker) addEvent(stream *streamState, e streamEvent, origin int64) {
	for i := range stream.suspects {
		stream.suspects[i].countOverlap(e.start)
	}
	if e.duration >= minSuspectDuration || startsAtZero(e.start, origin) {
		suspect := suspectEvent{streamEvent: e}
		for _, start := range stream.recentStarts[:min(stream.eventCount, minOverlapsIfFalse)] {
			suspect.countOverlap(start)
		}
		if len(stream.suspects) == maxSuspectsPerStream {
			c.recordIfFalse(stream.suspects[0])
			stream.suspects = stream.suspects[1:]
		}
		stream.suspects = append(stream.suspects, suspect)
	}
	stream.recentStarts[stream.eventCount%minOverlapsIfFalse] = e.start
	stream.eventCount++
}

func (c *durationChecker) recordIfFalse(suspect suspectEvent) {
	if suspect.overlaps >= minOverlapsIfFalse {
		c.proven[suspect.streamEvent] = true
	}
}

// falseDurations returns the set of events whose durations are false. It is called after the last batch.
func (c *durationChecker) falseDurations() map[streamEvent]bool {
	for _, stream := range c.streams {
		for _, suspect := range stream.suspects {
			c.recordIfFalse(suspect)
		}
	}
	return c.proven
}
