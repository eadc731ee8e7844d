package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/pipe"
)

// Serve is the agent. It serves one client, until that hangs up or ctx ends.
// It then ends its captures, and returns.
func Serve(ctx context.Context, in io.ReadCloser, out io.WriteCloser) error {
	return serve(ctx, new(agent), pipe.New(in, out).Listener())
}

// ServeSent is Serve for an agent that Connect has sent across some hops. It
// first prints the marker that Connect waits for. A link can die without
// closing, so it also gives up on a client that stops answering.
func ServeSent(ctx context.Context, in io.ReadCloser, out io.WriteCloser, marker string) error {
	if _, err := fmt.Fprintln(out, marker); err != nil {
		return err
	}
	return serve(ctx, &agent{sent: true}, pipe.New(in, out).Listener(), grpc.MaxRecvMsgSize(maxMessageSize),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 5 * time.Second, Timeout: silenceLimit}))
}

// ServeSocket is the agent for any number of Flight clients, on a Unix socket
// that only its user can open. It calls ready once that is there.
func ServeSocket(ctx context.Context, path string, ready func()) error {
	listener, err := listenPrivately(ctx, path)
	if err != nil {
		return err
	}
	defer listener.Close()
	ready()
	return serve(ctx, new(agent), listener)
}

func serve(ctx context.Context, a *agent, listener net.Listener, options ...grpc.ServerOption) error {
	ctx, cancel := context.WithCancel(ctx)
	a.lifetime = ctx
	server := grpc.NewServer(options...)
	flight.RegisterFlightServiceServer(server, a)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()

	var err error
	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	cancel()
	go server.Stop() // which can wait on a read of standard input that nothing interrupts
	a.awaitCaptures()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// awaitCaptures waits as long as it takes to stop an engine's profiler. Any other capture gets only a moment, since
// a worker goes dormant by itself when the agent exits.
func (a *agent) awaitCaptures() {
	const cleanupTime = time.Second
	ended := make(chan struct{})
	go func() {
		a.capturing.Lock()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(cleanupTime):
	}
	a.profiling.Lock()
}

type agent struct {
	flight.BaseFlightServer
	lifetime   context.Context
	capturing  sync.RWMutex // each capture holds it for reading until it has cleaned up
	profiling  sync.RWMutex // the same, for captures through an engine's profiler
	interrupts sync.Map     // a capture's id to the function that interrupts it
	stops      sync.Map     // a capture's id to the function that ends it
	demands    sync.Map     // a watch's id to its collector.Watch.Demands
	sent       bool
	sentNVML   atomic.Pointer[string] // its path
}

func (a *agent) ListActions(_ *flight.Empty, stream flight.FlightService_ListActionsServer) error {
	return errors.Join(
		stream.Send(&flight.ActionType{Type: actionWorkers, Description: "List the workers, as JSON"}),
		stream.Send(&flight.ActionType{Type: actionStop, Description: "End the capture with this id early"}),
		stream.Send(
			&flight.ActionType{Type: actionInterrupt, Description: "Like stop, but give up silent workers soon"},
		),
		stream.Send(
			&flight.ActionType{
				Type:        actionDemand,
				Description: "Make the watch with this id record its CUDA workers for a few seconds",
			},
		),
		stream.Send(
			&flight.ActionType{
				Type:        actionStopEngine,
				Description: "Stop an engine's profiler that a lost agent left running",
			},
		),
		stream.Send(&flight.ActionType{Type: actionClock, Description: "Read this host's clock"}),
		stream.Send(&flight.ActionType{Type: actionExamine, Description: "Check what a capture needs"}),
	)
}

func (a *agent) DoAction(action *flight.Action, stream flight.FlightService_DoActionServer) error {
	switch action.Type {
	case actionStop:
		if stop, running := a.stops.Load(string(action.Body)); running {
			stop.(context.CancelFunc)()
		}
		return nil
	case actionInterrupt:
		if interrupt, running := a.interrupts.Load(string(action.Body)); running {
			interrupt.(context.CancelFunc)()
		}
		return nil
	case actionDemand:
		a.demand(stream.Context(), string(action.Body))
		return nil
	case actionStopEngine:
		var engine collector.Engine
		if err := json.Unmarshal(action.Body, &engine); err != nil {
			return status.Errorf(codes.InvalidArgument, "malformed request: %v", err)
		}
		return forUser(engine.StopProfile(stream.Context()))
	case actionWantsNVML, actionTakeNVML:
		if a.sent {
			return a.receiveNVML(action, stream)
		}
	case actionClock:
		return reply(stream, clockReply{time.Now().UnixNano()})
	case actionWorkers, actionExamine:
		var scope collector.Scope
		if err := json.Unmarshal(action.Body, &scope); err != nil && len(action.Body) > 0 {
			return status.Errorf(codes.InvalidArgument, "malformed request: %v", err)
		}
		if action.Type == actionExamine {
			return reply(stream, examineReply{scope.Examine(stream.Context())})
		}
		workers, err := scope.Discover(stream.Context())
		if err != nil {
			return forUser(err)
		}
		return reply(stream, workersReply{append([]collector.Process{}, workers...)})
	}
	return status.Errorf(codes.Unimplemented, "the agent has no action %q", action.Type)
}

// demand returns when a watch's workers have recorded, or ctx has ended.
func (a *agent) demand(ctx context.Context, id string) {
	demands, watching := a.demands.Load(id)
	if !watching {
		return
	}
	done := make(chan struct{})
	select {
	case demands.(chan chan struct{}) <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

func reply(stream flight.FlightService_DoActionServer, result any) error {
	body, err := json.Marshal(result)
	if err != nil {
		return err
	}
	return stream.Send(&flight.Result{Body: body})
}

func (a *agent) DoGet(raw *flight.Ticket, stream flight.FlightService_DoGetServer) error {
	var t ticket
	if err := json.Unmarshal(raw.Ticket, &t); err != nil || t.DurationNS <= 0 {
		return status.Error(codes.InvalidArgument, "a ticket is JSON with a positive duration_ns")
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(a.lifetime, cancel)()
	f := newFunnel()
	defer context.AfterFunc(ctx, f.close)()

	if t.Watch != nil && t.ID != "" {
		t.demands = make(chan chan struct{})
		a.demands.Store(t.ID, t.demands)
		defer a.demands.Delete(t.ID)
	}

	var interrupt context.CancelFunc
	t.interrupted, interrupt = context.WithCancel(ctx)
	defer interrupt()
	if t.ID != "" {
		a.interrupts.Store(t.ID, interrupt)
		defer a.interrupts.Delete(t.ID)
	}

	running := &a.capturing
	if t.Engine != nil {
		running = &a.profiling
	}
	running.RLock()
	run, err := startCapture(ctx, t, f, a.nvmlProgram())
	if err != nil {
		running.RUnlock()
		return forUser(err)
	}
	window, stop := context.WithTimeout(t.interrupted, t.DurationNS)
	defer stop()
	if t.ID != "" {
		a.stops.Store(t.ID, stop)
		defer a.stops.Delete(t.ID)
	}
	finished := make(chan error, 1)
	go func() {
		defer running.RUnlock()
		finished <- forUser(run(window))
	}()
	defer f.close()
	if t.RailsOnly { // a message costs more than the samples in it
		return relay(f, stream, 10*sendInterval, finished)
	}
	return relay(f, stream, sendInterval, finished)
}

// forUser marks an error whose text the client should show as it is.
func forUser(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codes.FailedPrecondition, err.Error())
}
