package perfetto

import (
	"cmp"
	"fmt"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// seriesKey identifies one counter of a worker.
type seriesKey struct {
	name, attributes string
	device           trace.Optional
}

// series is the track of one counter, and its latest sample.
type series struct {
	track string
	// hasRateTrack is set for a rail's bytes. They are a running total, which shows little, so their rate is drawn too.
	hasRateTrack bool
	lastTime     trace.Optional
	lastValue    float64
}

// writeSample writes one sample of a counter, and for a rail's bytes also the rate since the previous sample.
func (w *workerWriter) writeSample(e *trace.Event) {
	key := seriesKey{e.Name, e.Attributes, e.Device}
	s := w.series[key]
	if s == nil {
		s = w.beginSeries(e)
		w.series[key] = s
	}
	w.writeCounterValue("counter", s.track, e.Start, e.Value)
	if previous := s.lastTime.Or(e.Start); s.hasRateTrack && previous < e.Start {
		perSecond := 1e9 * (e.Value - s.lastValue) / float64(e.Start-previous)
		w.writeCounterValue(derivedCategory, s.track+"_per_second", previous, perSecond)
	}
	s.lastTime = trace.Some(e.Start)
	s.lastValue = e.Value
}

// beginSeries gives a counter a track with a unique name, and writes the metadata from which an import restores it.
func (w *workerWriter) beginSeries(e *trace.Event) *series {
	source, measure := counter.Parse(e.Name, e.Attributes)
	s := &series{
		track:        cmp.Or(e.Name, "counter"),
		hasRateTrack: source.Rail != "" && (measure == counter.Sent || measure == counter.Received),
	}
	if w.counterTracks[s.track] {
		s.track = fmt.Sprintf("%s #%d", s.track, len(w.series))
	}
	w.counterTracks[s.track] = true
	w.beginEvent(phaseMetadata, "", seriesMetadata, w.pid)
	w.beginArgs()
	w.addText("track", s.track)
	w.addText("counter", e.Name)
	w.addInteger("device", e.Device)
	w.addAttributes(e.Attributes)
	w.endEvent()
	return s
}

// writeCounterValue writes one point of a counter's track, at a time of the trace.
func (w *workerWriter) writeCounterValue(category, track string, timeNS int64, value float64) {
	w.beginEvent(phaseCounter, category, track, w.pid)
	w.addMicroseconds("ts", timeNS+w.shiftNS)
	w.beginArgs()
	w.addFloat("value", value)
	w.endEvent()
}
