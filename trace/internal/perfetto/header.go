// Package perfetto exports a trace as the JSON that Perfetto and chrome://tracing open, and imports such a file back.
//
// Perfetto drops a slice that overlaps another on its track without nesting in it, so such slices go to further
// tracks. It reads times as float64 microseconds, so times count from the trace's first event, to stay exact.
// What the format cannot hold, such as the workers' labels, goes in a header of our own, ahead of the events.
package perfetto

import "github.com/kernelight/kernelight/trace"

const (
	// headerKey is the member of the top-level object that holds our header.
	headerKey     = "kernelight"
	formatVersion = 1

	// derivedCategory marks the events that are only there to be looked at, and that are not imported.
	derivedCategory = "derived"
	// seriesMetadata names the metadata event that says which counter a track shows.
	seriesMetadata = "kernelight_counter"
)

// header holds what an import needs in order to restore the trace.
type header struct {
	Version int `json:"version"`
	// OriginNS is the time that the events' times count from.
	OriginNS int64 `json:"origin_ns"`
	// Workers is in order of process: the worker at index n has pid n+1.
	Workers  []shiftedWorker `json:"workers"`
	Warnings []trace.Warning `json:"warnings,omitempty"`
}

// shiftedWorker is a worker, and how far its events were moved to align its clock with its peers'.
type shiftedWorker struct {
	trace.Worker
	ShiftNS int64 `json:"shift_ns,omitempty"`
}
