// Package rpc is the agent, which runs beside the workers and serves their
// events over Arrow Flight, and its client. They speak over the standard input
// and output of whatever command started the agent, so no port is opened.
// docs/agent-protocol.md describes the calls.
package rpc

import (
	"context"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/trace"
)

const (
	actionWorkers    = "workers"
	actionStop       = "stop"
	actionInterrupt  = "interrupt"
	actionDemand     = "demand"
	actionStopEngine = "stop-engine"
	actionClock      = "clock"
	actionExamine    = "examine"
	actionWantsNVML  = "wants-nvml"
	actionTakeNVML   = "take-nvml"

	// The agent sends a batch this often, even an empty one, so silence means trouble.
	sendInterval = 100 * time.Millisecond

	maxMessageSize = 64 << 20 // gRPC's own limit of 4 MB is too small for a batch
	// What may be in flight rides out the client's pauses to write a segment. Its links share it.
	windowSize      = 32 << 20
	leastWindowSize = 1 << 20
)

// clockReply is the result of the clock action.
type clockReply struct {
	NowNS int64 `json:"now_ns"`
}

// examineReply is the result of the examine action, whose body is a collector.Scope.
type examineReply struct {
	Checks []collector.Check `json:"checks"`
}

// workersReply is the result of the workers action, whose body is one too.
type workersReply struct {
	Workers []collector.Process `json:"workers"`
}

// ticket asks DoGet for a capture.
type ticket struct {
	collector.Scope
	DurationNS time.Duration `json:"duration_ns"`
	DeviceOnly bool          `json:"device_only,omitempty"`
	// Engine records through that engine's own profiler, instead of attaching.
	Engine   *collector.Engine  `json:"engine,omitempty"`
	Sampling collector.Sampling `json:"sampling,omitzero"`
	// RailsOnly samples the rails, and leaves all processes alone.
	RailsOnly bool `json:"rails_only,omitempty"`
	// Inject loads the probe into workers that lack it. Probe is a build to try before the agent's own.
	Inject bool   `json:"inject,omitempty"`
	Probe  []byte `json:"probe,omitempty"`
	// Watch, if set, makes a capture that outlives its workers, takes up new ones, and sends their logs.
	Watch *collector.Schedule `json:"watch,omitempty"`
	// ID is the body of the stop action that ends this capture early.
	ID string `json:"id,omitempty"`

	demands     chan chan struct{} // in the agent, for a watch
	interrupted context.Context    // in the agent; it ends with the interrupt action, or with the call
}

// update is the metadata that comes with a batch.
type update struct {
	Workers  []trace.Worker  `json:"workers,omitempty"` // those that are new or have changed
	Warnings []trace.Warning `json:"warnings,omitempty"`
	Status   string          `json:"status,omitempty"` // what the capture is waiting for
	// The rest is for a ticket with Watch.
	Gone []int32           `json:"gone,omitempty"`
	Logs map[string][]byte `json:"logs,omitempty"` // what has been added to each
}
