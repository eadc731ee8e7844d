// Package sink defines the interface through which the collector's packages hand over what they record.
package sink

import "github.com/kernelight/kernelight/trace"

// Sink receives a capture's workers, events and warnings. It has the methods of collector.Sink, which
// documents them.
type Sink interface {
	NewWorkerID() int32
	SetWorker(trace.Worker)
	Add(*trace.Event)
	Warn(trace.Warning)
	SetStatus(string)
}

// DeviceOnly is a Sink that discards every event that did not run on a device.
type DeviceOnly struct{ Sink }

// Add passes the event on if it ran on a device.
func (s DeviceOnly) Add(event *trace.Event) {
	if event.Kind.OnDevice() {
		s.Sink.Add(event)
	}
}
