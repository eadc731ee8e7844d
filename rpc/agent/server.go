package agent

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/testhook"
	"github.com/kernelight/kernelight/rpc/internal/wire"
)

// clockSkew is added to every time that the agent reports. It is 0 except in tests of hosts whose clocks
// disagree, which need it because Linux cannot give a namespace a wall clock of its own.
var clockSkew = testhook.Duration("LAB_CLOCK_SKEW", 0)

// server is the agent's Flight service.
type server struct {
	flight.BaseFlightServer
	// lifetime ends when the agent must exit.
	lifetime context.Context
	// isRemote is set if rpc.Connect copied this agent to its target.
	isRemote bool

	// Each capture holds one of these for reading until it has cleaned up: profiling if it uses
	// an engine's built-in profiler, and otherwise capturing.
	capturing, profiling sync.RWMutex
	// captures maps the id of each running capture to its *captureControl.
	captures sync.Map
	// receivedNVML is the path of the NVML program that the client sent, if it has.
	receivedNVML atomic.Pointer[string]
}

// waitForCaptures waits as long as it takes to stop an engine's profiler. Any other capture gets only a moment,
// since a worker goes dormant by itself when the agent exits.
func (s *server) waitForCaptures() {
	const cleanupTime = time.Second
	ended := make(chan struct{})
	go func() {
		s.capturing.Lock()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(cleanupTime):
	}
	s.profiling.Lock()
}

// ListActions describes the actions that any Flight client may call.
func (s *server) ListActions(_ *flight.Empty, stream flight.FlightService_ListActionsServer) error {
	actions := []*flight.ActionType{
		{Type: wire.ActionWorkers, Description: "List the workers, as JSON"},
		{Type: wire.ActionStop, Description: "End the capture with this id early"},
		{Type: wire.ActionInterrupt, Description: "Like stop, but wait only briefly for silent workers"},
		{Type: wire.ActionDemand, Description: "Make the watch with this id record its CUDA workers for a few seconds"},
		{Type: wire.ActionStopEngine, Description: "Stop an engine's profiler that a lost agent left running"},
		{Type: wire.ActionClock, Description: "Read this host's clock"},
		{Type: wire.ActionExamine, Description: "Check what a capture needs"},
	}
	for _, action := range actions {
		if err := stream.Send(action); err != nil {
			return err
		}
	}
	return nil
}

// DoAction runs one of the actions in docs/agent-protocol.md.
func (s *server) DoAction(action *flight.Action, stream flight.FlightService_DoActionServer) error {
	switch action.Type {
	case wire.ActionStop, wire.ActionInterrupt, wire.ActionDemand:
		s.controlCapture(stream.Context(), action)
		return nil
	case wire.ActionStopEngine:
		var engine collector.Engine
		if err := json.Unmarshal(action.Body, &engine); err != nil {
			return malformedRequest(err)
		}
		return userError(engine.StopProfile(stream.Context()))
	case wire.ActionClock:
		return wire.SendReply(stream, wire.ClockReply{NowNS: time.Now().Add(clockSkew).UnixNano()})
	case wire.ActionWorkers:
		return listWorkers(action.Body, stream)
	case wire.ActionExamine:
		scope, err := parseScope(action.Body)
		if err != nil {
			return err
		}
		return wire.SendReply(stream, wire.ExamineReply{Checks: scope.Examine(stream.Context())})
	case wire.ActionWantsNVML:
		if s.isRemote {
			return wire.SendReply(stream, s.wantedNVML(action.Body))
		}
	case wire.ActionTakeNVML:
		if s.isRemote {
			return userError(s.storeNVML(action.Body))
		}
	}
	return status.Errorf(codes.Unimplemented, "the agent has no action %q", action.Type)
}

// listWorkers replies with the workers in the scope that the request's body gives.
func listWorkers(body []byte, stream flight.FlightService_DoActionServer) error {
	scope, err := parseScope(body)
	if err != nil {
		return err
	}
	workers, err := scope.Discover(stream.Context())
	if err != nil {
		return userError(err)
	}
	if workers == nil {
		workers = []collector.Process{} // The JSON must have an array, and not null.
	}
	return wire.SendReply(stream, wire.WorkersReply{Workers: workers})
}

// parseScope decodes the body of an action. An empty body means every worker.
func parseScope(body []byte) (collector.Scope, error) {
	var scope collector.Scope
	if len(body) == 0 {
		return scope, nil
	}
	if err := json.Unmarshal(body, &scope); err != nil {
		return scope, malformedRequest(err)
	}
	return scope, nil
}

// malformedRequest returns the gRPC error for an action whose body is not the JSON that it takes.
func malformedRequest(err error) error {
	return status.Errorf(codes.InvalidArgument, "malformed request: %v", err)
}

// userError gives an error the gRPC code that tells the client to show its text as it is. It returns nil for nil.
func userError(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codes.FailedPrecondition, err.Error())
}
