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

// Serve is the agent. It serves one client, and returns when that hangs up or
// ctx ends. Its captures end with it.
func Serve(ctx context.Context, in io.ReadCloser, out io.WriteCloser) error {
	server := grpc.NewServer()
	flight.RegisterFlightServiceServer(server, &agent{})
	conn := pipe.New(in, out)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(conn.Listener()) }()
	// Stop can wait on a read of standard input, which nothing interrupts.
	defer func() { go server.Stop() }()
	select {
	case <-ctx.Done():
	case <-conn.Closed():
	case err := <-failed:
		if !errors.Is(err, net.ErrClosed) {
			return err
		}
	}
	return nil
}

type agent struct {
	flight.BaseFlightServer
	stops sync.Map // a capture's id to the function that ends it
}

func (a *agent) ListActions(_ *flight.Empty, stream flight.FlightService_ListActionsServer) error {
	return errors.Join(
		stream.Send(&flight.ActionType{Type: actionWorkers, Description: "List the workers, as JSON"}),
		stream.Send(&flight.ActionType{Type: actionStop, Description: "End the capture with this id early"}),
	)
}

func (a *agent) DoAction(action *flight.Action, stream flight.FlightService_DoActionServer) error {
	switch action.Type {
	case actionStop:
		if stop, running := a.stops.Load(string(action.Body)); running {
			stop.(context.CancelFunc)()
		}
		return nil
	case actionWorkers:
		var request workersRequest
		if err := json.Unmarshal(action.Body, &request); err != nil && len(action.Body) > 0 {
			return status.Errorf(codes.InvalidArgument, "malformed request: %v", err)
		}
		workers, err := collector.Discover(stream.Context(), request.PIDs)
		if err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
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
	c, err := startCapture(stream.Context(), t.PIDs)
	if err != nil {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	defer c.close()
	window, stop := context.WithTimeout(stream.Context(), t.DurationNS)
	defer stop()
	if t.ID != "" {
		a.stops.Store(t.ID, stop)
		defer a.stops.Delete(t.ID)
	}
	return c.run(window, stream)
}
