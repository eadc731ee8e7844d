package rpc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/clock"
	"github.com/kernelight/kernelight/rpc/internal/compress"
	"github.com/kernelight/kernelight/rpc/internal/deliver"
	"github.com/kernelight/kernelight/rpc/internal/shell"
	"github.com/kernelight/kernelight/rpc/internal/wire"
	"github.com/kernelight/kernelight/trace"
)

const (
	// totalFlowWindow is how many bytes may be in flight from all agents together. It lets them keep
	// sending while the client pauses to write a segment of the trace.
	totalFlowWindow = 32 << 20
	// minFlowWindow is the least share of that which one agent gets.
	minFlowWindow = 1 << 20
)

// ErrAgentLost is wrapped by the errors that mean that the agent, or the connection to it, has failed.
var ErrAgentLost = errors.New("lost the agent")

var errAgentSilent = fmt.Errorf("%w: it has not answered for %v", ErrAgentLost, wire.SilenceLimit)

// Client talks to one agent.
type Client struct {
	// agent is the local command that leads to the agent, such as ssh.
	agent  *shell.Process
	conn   *grpc.ClientConn
	flight flight.Client
	target target

	// interrupt is ConnectOptions.Interrupt. It may be nil.
	interrupt context.Context
	// abandoned is set if the agent stayed silent after the interrupt.
	abandoned atomic.Bool
	// usesProfiler is set if the agent may still have to stop an engine's profiler.
	usesProfiler atomic.Bool
}

// Dial runs a command that ends in `kernelight agent`, on this machine or through any hops, and talks to the agent
// over the command's standard input and output.
func Dial(command *exec.Cmd) (*Client, error) {
	agent, err := shell.Start(command, shell.Hooks{})
	if err != nil {
		return nil, fmt.Errorf("cannot start the agent: %w", err)
	}
	return newClient(agent, target{}, totalFlowWindow)
}

// newClient runs gRPC over the streams of an agent's process. If it fails, it stops that process.
func newClient(agent *shell.Process, target target, flowWindow int32) (*Client, error) {
	var dialled atomic.Bool
	dial := func(context.Context, string) (net.Conn, error) {
		if dialled.Swap(true) {
			return nil, io.EOF // A pipe cannot be opened again.
		}
		return agent.Conn, nil
	}
	conn, err := grpc.NewClient("passthrough:///agent",
		grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // The hop has already authenticated both ends.
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(flowWindow),
		grpc.WithStaticConnWindowSize(2*flowWindow),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxMessageSize)),
	)
	if err != nil {
		agent.Stop()
		return nil, err
	}
	return &Client{agent: agent, conn: conn, flight: flight.NewClientFromConn(conn, nil), target: target}, nil
}

// Close hangs up, and waits for the agent to exit.
func (c *Client) Close() error {
	switch {
	case c.abandoned.Load():
		c.agent.Kill()
	case c.usesProfiler.Load():
		c.agent.Stop()
	default:
		c.agent.StopSoonAfter(c.interruptContext())
	}
	return c.conn.Close()
}

// Workers lists the workers among the given processes and their descendants.
// With no pids, it lists all that the agent can see.
func (c *Client) Workers(ctx context.Context, pids []int) ([]collector.Process, error) {
	var reply wire.WorkersReply
	if err := c.query(ctx, wire.ActionWorkers, c.target.scope(pids), &reply); err != nil {
		return nil, err
	}
	for i := range reply.Workers {
		process := &reply.Workers[i]
		c.target.labelWorker(&process.Worker)
		process.Container = cmp.Or(process.Worker.Container, process.Container)
	}
	return reply.Workers, nil
}

// Examine checks what a capture of those workers needs, and stops at the first thing that is missing.
func (c *Client) Examine(ctx context.Context, pids []int) ([]collector.Check, error) {
	var reply wire.ExamineReply
	err := c.query(ctx, wire.ActionExamine, c.target.scope(pids), &reply)
	return reply.Checks, err
}

// stopProfiler stops an engine's built-in profiler, for when the agent that started it is lost.
func (c *Client) stopProfiler(ctx context.Context, engine collector.Engine) error {
	body, err := json.Marshal(engine)
	if err != nil {
		return err
	}
	_, err = c.doAction(ctx, wire.ActionStopEngine, body)
	return err
}

// readClock measures the offset of the agent's clock from ours.
func (c *Client) readClock(ctx context.Context) (trace.ClockReading, error) {
	return clock.Measure(func() (int64, error) {
		var reply wire.ClockReply
		err := c.query(ctx, wire.ActionClock, nil, &reply)
		if err == nil && reply.NowNS < 0 {
			err = errors.New("its clock is before 1970; set that host's time")
		}
		return reply.NowNS, err
	})
}

// sendNVML uploads the program that reads GPU counters, if the agent's host has an NVIDIA GPU.
// It reports no failure, because the agent notes in the trace that it lacks the program.
func (c *Client) sendNVML(ctx context.Context, sampling collector.Sampling) {
	const uploadTimeout = 2 * time.Minute
	if c.target.program == "" {
		return
	}
	var wanted wire.NVMLReply
	if err := c.query(ctx, wire.ActionWantsNVML, sampling, &wanted); err != nil || wanted.Architecture == "" {
		return
	}
	packed, err := deliver.PackedCompanion(c.target.program, collector.NVMLProgram, wanted.Architecture)
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, uploadTimeout)
	defer cancel()
	_, _ = c.doAction(ctx, wire.ActionTakeNVML, packed)
}

// openCapture starts a capture, and returns the reader of its batches once the agent has begun to record.
func (c *Client) openCapture(
	ctx context.Context, ticket wire.Ticket, memory *boundedAllocator,
) (*flight.Reader, error) {
	body, err := json.Marshal(ticket)
	if err != nil {
		return nil, err
	}
	var options []grpc.CallOption
	if c.target.isRemote {
		options = append(options, grpc.UseCompressor(compress.Name))
	}
	stream, err := c.flight.DoGet(ctx, &flight.Ticket{Ticket: body}, options...)
	if err != nil {
		return nil, err
	}
	return flight.NewRecordReader(stream, ipc.WithAllocator(memory))
}

// query runs an action that takes JSON and answers at once in JSON. It gives up after wire.SilenceLimit.
func (c *Client) query(ctx context.Context, action string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, wire.SilenceLimit, errAgentSilent)
	defer cancel()
	body, err = c.doAction(ctx, action, body)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, reply); err != nil {
		return fmt.Errorf("the agent's answer to %q is malformed: %w", action, err)
	}
	return nil
}

// doAction runs a Flight action, and returns the body of its result, or nil if it has no result.
func (c *Client) doAction(ctx context.Context, action string, body []byte) ([]byte, error) {
	results, err := c.flight.DoAction(ctx, &flight.Action{Type: action, Body: body})
	var result *flight.Result
	if err == nil {
		result, err = results.Recv()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, c.explainError(ctx, err)
	}
	return result.GetBody(), nil
}

// explainError turns a gRPC error into one for the user: the cause of a cancellation, the agent's own message,
// or else ErrAgentLost with what is known of how the agent ended.
func (c *Client) explainError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var failure interface{ GRPCStatus() *status.Status }
	if errors.As(err, &failure) {
		if s := failure.GRPCStatus(); s.Code() == codes.FailedPrecondition || s.Code() == codes.InvalidArgument {
			return errors.New(s.Message())
		}
	}
	err = cmp.Or(c.agent.ExitError(), err)
	const killedBySIGKILL = 128 + 9
	switch exitStatus := c.agent.Status(); {
	case exitStatus == 0 && c.target.isRemote:
		err = fmt.Errorf("%w; a login script that prints from a background job can cause this", err)
	case exitStatus == killedBySIGKILL && c.target.Container != "":
		err = fmt.Errorf("%w; its container may have stopped, or run out of memory", err)
	}
	return fmt.Errorf("%w: %w", ErrAgentLost, err)
}
