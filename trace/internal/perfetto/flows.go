package perfetto

import "github.com/kernelight/kernelight/trace"

// flowEnd is the start of a slice, at which an arrow begins or ends.
type flowEnd struct {
	pid    int
	tid    trace.Optional
	timeNS int64
}

// launchesPerGeneration is far more launches than a host can be ahead of its device.
const launchesPerGeneration = 1 << 17

// pendingLaunches holds the launches whose device work has not begun, by their correlation id. Many calls start no
// work at all, so it keeps only two generations of them, and forgets the older ones.
type pendingLaunches struct{ recent, older map[trace.Optional]flowEnd }

// add remembers a launch, unless a recent one has the same id.
func (p *pendingLaunches) add(correlation trace.Optional, launch flowEnd) {
	if p.recent == nil || len(p.recent) == launchesPerGeneration {
		p.older = p.recent
		p.recent = map[trace.Optional]flowEnd{}
	}
	if _, isKnown := p.recent[correlation]; !isKnown {
		p.recent[correlation] = launch
	}
}

// take returns a launch and forgets it, so that a CUDA graph gets one arrow and not hundreds.
func (p *pendingLaunches) take(correlation trace.Optional) (launch flowEnd, found bool) {
	for _, generation := range [...]map[trace.Optional]flowEnd{p.recent, p.older} {
		if launch, found := generation[correlation]; found {
			delete(generation, correlation)
			return launch, true
		}
	}
	return flowEnd{}, false
}

// writeFlow writes an arrow from a launch to its work. It must come after both slices, because Perfetto binds each end
// to the slice that is open on its track.
func (w *fileWriter) writeFlow(from, to flowEnd) {
	w.lastFlowID++
	w.beginFlowEvent(phaseFlowStart, from)
	w.endEvent()
	w.beginFlowEvent(phaseFlowEnd, to)
	w.addRaw(`,"bp":"e"`) // This binds the arrow to the enclosing slice, and not to the next one.
	w.endEvent()
}

// beginFlowEvent starts the event for one end of the current arrow.
func (w *fileWriter) beginFlowEvent(phase byte, at flowEnd) {
	w.beginEvent(phase, "flow", "launch", at.pid)
	w.addInteger("tid", at.tid)
	w.addMicroseconds("ts", at.timeNS)
	w.addInteger("id", trace.Some(w.lastFlowID))
}
