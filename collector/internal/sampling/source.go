// Package sampling samples counters beside a capture's events. Each sort of counter comes from a Source, which
// is a package below this one. The Sampler runs the sources, and decides which worker in the trace holds
// each sample.
package sampling

import (
	"slices"
	"time"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// Source is a producer of counters, such as a host's RDMA rails or its GPUs. To add one, implement this
// interface in a new package, and list it in collector/sources.go. Nothing that reads a trace needs to change.
type Source interface {
	// Counters declares the name, unit and kind of each counter that the source writes.
	Counters() []counter.Definition
	// Start begins to sample for one capture, and must not block. It does its work in Session.Go, until
	// Session.Wait returns false. It reports what cannot be read with NoteMissing, and never fails the capture.
	Start(Session)
}

// Session is one source's handle on one capture.
type Session struct {
	*Sampler
	definitions []counter.Definition
}

// Start starts the sources.
func (s *Sampler) Start(sources ...Source) {
	for _, source := range sources {
		source.Start(Session{Sampler: s, definitions: source.Counters()})
	}
}

// Writer writes the samples of one rail, GPU, engine or other device. It is not safe for concurrent use.
type Writer struct {
	session Session
	device  counter.Source
	// events holds one event for each measure, so that its name and attributes are built only once.
	events map[counter.Measure]*trace.Event
}

// NewWriter returns a writer for the samples of one device.
func (s Session) NewWriter(device counter.Source) *Writer {
	return &Writer{session: s, device: device, events: map[counter.Measure]*trace.Event{}}
}

// Add writes one sample to a worker, such as Sampler.HostWorker. A measure that the source has not declared is
// stored all the same, with no unit.
func (w *Writer) Add(worker int32, at time.Time, measure counter.Measure, value float64) {
	event := w.events[measure]
	if event == nil {
		event = new(w.device.DefinedEvent(w.session.definitionOf(measure)))
		w.events[measure] = event
	}
	event.Worker = worker
	event.Start = at.UnixNano()
	event.Value = value
	w.session.Add(event)
}

// definitionOf returns what the source has declared for a measure, or only its name if it has declared nothing.
func (s Session) definitionOf(measure counter.Measure) counter.Definition {
	i := slices.IndexFunc(s.definitions, func(d counter.Definition) bool { return d.Measure == measure })
	if i < 0 {
		return counter.Definition{Measure: measure}
	}
	return s.definitions[i]
}
