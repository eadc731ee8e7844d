package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/pipe"
)

// Serve is the agent. It serves one client, until that hangs up or ctx ends.
// It then ends its captures, and returns.
func Serve(ctx context.Context, in io.ReadCloser, out io.WriteCloser) error {
	ctx, cancel := context.WithCancel(ctx)
	a := &agent{lifetime: ctx}
	server := grpc.NewServer()
	flight.RegisterFlightServiceServer(server, a)
	conn := pipe.New(in, out)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(conn.Listener()) }()

	var err error
	select {
	case <-ctx.Done():
	case <-conn.Closed():
	case err = <-failed:
	}
	cancel()
	go server.Stop() // which can wait on a read of standard input that nothing interrupts
	a.capturing.Lock()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

type agent struct {
	flight.BaseFlightServer
	lifetime  context.Context
	capturing sync.RWMutex // each capture holds it for reading until it has cleaned up
	stops     sync.Map     // a capture's id to the function that ends it
}

func (a *agent) ListActions(_ *flight.Empty, stream flight.FlightService_ListActionsServer) error {
	return errors.Join(
		stream.Send(&flight.ActionType{Type: actionWorkers, Description: "List the workers, as JSON"}),
		stream.Send(&flight.ActionType{Type: actionStop, Description: "End the capture with this id early"}),
		stream.Send(&flight.ActionType{Type: actionStopEngine, Description: "Stop an engine's profiler that a lost agent left running"}),
	)
}

func (a *agent) DoAction(action *flight.Action, stream flight.FlightService_DoActionServer) error {
	switch action.Type {
	case actionStop:
		if stop, running := a.stops.Load(string(action.Body)); running {
			stop.(context.CancelFunc)()
		}
		return nil
	case actionStopEngine:
		var engine collector.Engine
		if err := json.Unmarshal(action.Body, &engine); err != nil {
			return status.Errorf(codes.InvalidArgument, "malformed request: %v", err)
		}
		return forUser(engine.StopProfile(stream.Context()))
	case actionWorkers:
		var request workersRequest
		if err := json.Unmarshal(action.Body, &request); err != nil && len(action.Body) > 0 {
			return status.Errorf(codes.InvalidArgument, "malformed request: %v", err)
		}
		workers, err := collector.Discover(stream.Context(), request.PIDs)
		if err != nil {
			return forUser(err)
		}
		body, err := json.Marshal(workersReply{append([]collector.Process{}, workers...)})
		if err != nil {
			return err
		}
		return stream.Send(&flight.Result{Body: body})
	}
	return status.Errorf(codes.Unimplemented, "the agent has no action %q", action.Type)
}

func (a *agent) DoGet(raw *flight.Ticket, stream flight.FlightService_DoGetServer) error {
	var t ticket
	if err := json.Unmarshal(raw.Ticket, &t); err != nil || t.DurationNS <= 0 {
		return status.Error(codes.InvalidArgument, "a ticket is JSON with a positive duration_ns")
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(a.lifetime, cancel)()
	f := newFunnel(t.DeviceOnly)
	defer context.AfterFunc(ctx, f.close)()

	a.capturing.RLock()
	run, err := startCapture(ctx, t, f)
	if err != nil {
		a.capturing.RUnlock()
		return forUser(err)
	}
	window, stop := context.WithTimeout(ctx, t.DurationNS)
	defer stop()
	if t.ID != "" {
		a.stops.Store(t.ID, stop)
		defer a.stops.Delete(t.ID)
	}
	finished := make(chan error, 1)
	go func() {
		defer a.capturing.RUnlock()
		finished <- forUser(run(window))
	}()
	defer f.close()
	return relay(f, stream, finished)
}

// forUser marks an error whose text the client should show as it is.
func forUser(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codes.FailedPrecondition, err.Error())
}
