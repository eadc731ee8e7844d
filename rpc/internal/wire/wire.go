// Package wire defines the Arrow Flight messages that the client and the agent exchange, and the limits that both
// must agree on. docs/agent-protocol.md describes them for other clients.
package wire

import (
	"encoding/json"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/testhook"
	"github.com/kernelight/kernelight/trace"
)

// These are the types of the Flight actions that the agent serves.
const (
	ActionWorkers    = "workers"
	ActionStop       = "stop"
	ActionInterrupt  = "interrupt"
	ActionDemand     = "demand"
	ActionStopEngine = "stop-engine"
	ActionClock      = "clock"
	ActionExamine    = "examine"
	ActionWantsNVML  = "wants-nvml"
	ActionTakeNVML   = "take-nvml"
)

// MaxMessageSize replaces gRPC's own limit of 4 MB, which is too small for a batch.
const MaxMessageSize = 64 << 20

// SilenceLimit is how long either side waits for a sign of life before it gives the other up.
var SilenceLimit = testhook.Duration("LAB_SILENCE_LIMIT", 15*time.Second)

// ClockReply is the result of ActionClock.
type ClockReply struct {
	NowNS int64 `json:"now_ns"`
}

// ExamineReply is the result of ActionExamine, whose body is a collector.Scope.
type ExamineReply struct {
	Checks []collector.Check `json:"checks"`
}

// WorkersReply is the result of ActionWorkers, whose body is a collector.Scope.
type WorkersReply struct {
	Workers []collector.Process `json:"workers"`
}

// NVMLReply is the result of ActionWantsNVML, whose body is a collector.Sampling.
type NVMLReply struct {
	// Architecture is the GOARCH of the NVML program that the agent wants, or "" if it wants none.
	Architecture string `json:"architecture,omitempty"`
}

// Ticket is the request for a capture, which the client sends with DoGet.
type Ticket struct {
	collector.Scope
	DurationNS time.Duration `json:"duration_ns"`
	DeviceOnly bool          `json:"device_only,omitempty"`
	// Engine, if set, records through that engine's built-in profiler, instead of attaching to its workers.
	Engine   *collector.Engine  `json:"engine,omitempty"`
	Sampling collector.Sampling `json:"sampling,omitzero"`
	// RailsOnly samples the RDMA rails, and attaches to no process.
	RailsOnly bool `json:"rails_only,omitempty"`
	// Inject loads the probe into workers that lack it. Probe is a build to try before the agent's own.
	Inject bool   `json:"inject,omitempty"`
	Probe  []byte `json:"probe,omitempty"`
	// Watch, if set, makes a capture that outlives its workers, attaches to new ones, and sends their logs.
	Watch *collector.Schedule `json:"watch,omitempty"`
	// ID names the capture. It is the body of ActionStop, ActionInterrupt and ActionDemand.
	ID string `json:"id,omitempty"`
}

// Metadata is the JSON that comes with each batch of events.
type Metadata struct {
	// Workers holds the workers that are new or have changed since the last batch.
	Workers  []trace.Worker  `json:"workers,omitempty"`
	Warnings []trace.Warning `json:"warnings,omitempty"`
	// Status says what the capture is waiting for, if anything.
	Status string `json:"status,omitempty"`

	// The remaining fields are set only for a ticket with Watch.

	// Gone holds the ids of the workers that have exited.
	Gone []int32 `json:"gone,omitempty"`
	// Logs holds the new text of each log, by its name.
	Logs map[string][]byte `json:"logs,omitempty"`
}

// SendReply sends the result of an action, as JSON.
func SendReply(stream flight.FlightService_DoActionServer, result any) error {
	body, err := json.Marshal(result)
	if err != nil {
		return err
	}
	return stream.Send(&flight.Result{Body: body})
}

// SendBatch sends a batch of events and its metadata as one Flight message.
func SendBatch(writer *flight.Writer, batch *trace.Batch, metadata Metadata) error {
	encoded, err := json.Marshal(metadata)
	if err != nil {
		return err
	}
	record := batch.Record()
	defer record.Release()
	return writer.WriteWithAppMetadata(record, encoded)
}
