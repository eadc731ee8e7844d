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
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/clock"
	"github.com/kernelight/kernelight/rpc/internal/shell"
	"github.com/kernelight/kernelight/trace"
)

// silenceLimit is how long the agent may say nothing before we give it up.
const silenceLimit = 15 * time.Second

// ErrAgentLost is wrapped when the agent, or the way to it, has failed.
var ErrAgentLost = errors.New("lost the agent")

var errSilent = fmt.Errorf("%w: it has not answered for %v", ErrAgentLost, silenceLimit)

// Client talks to one agent.
type Client struct {
	agent  *shell.Process
	conn   *grpc.ClientConn
	flight flight.Client
	site   site

	interrupt context.Context // from ConnectOptions; it may be nil
	abandoned atomic.Bool     // The agent stayed silent after the interrupt.
	profiled  atomic.Bool     // The agent may still have to stop an engine's profiler.
}

// Dial runs a command that ends in `kernelight agent`, here or through any
// hops, and talks to it over the command's standard input and output.
func Dial(command *exec.Cmd) (*Client, error) {
	agent, err := shell.Start(command, shell.Hooks{})
	if err != nil {
		return nil, fmt.Errorf("cannot start the agent: %w", err)
	}
	return newClient(agent, site{}, windowSize)
}

func newClient(agent *shell.Process, at site, window int32) (*Client, error) {
	var dialled atomic.Bool
	conn, err := grpc.NewClient("passthrough:///agent",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if dialled.Swap(true) {
				return nil, io.EOF // a pipe cannot be opened again
			}
			return agent.Conn, nil
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // the hop has already vouched for both ends
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(2*window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageSize)),
	)
	if err != nil {
		agent.Stop()
		return nil, err
	}
	return &Client{agent: agent, conn: conn, flight: flight.NewClientFromConn(conn, nil), site: at}, nil
}

// Close hangs up, and waits for the agent to exit.
func (c *Client) Close() error {
	switch {
	case c.abandoned.Load():
		c.agent.Kill()
	case c.profiled.Load():
		c.agent.Stop()
	default:
		c.agent.StopSoonAfter(c.interruptContext())
	}
	return c.conn.Close()
}

// Workers lists the workers among the given processes and their descendants,
// or with no pids all that the agent can see.
func (c *Client) Workers(ctx context.Context, pids []int) ([]collector.Process, error) {
	var reply workersReply
	if err := c.ask(ctx, actionWorkers, c.site.scope(pids), &reply); err != nil {
		return nil, err
	}
	for i := range reply.Workers {
		process := &reply.Workers[i]
		c.site.describe(&process.Worker)
		process.Container = cmp.Or(process.Worker.Container, process.Container)
	}
	return reply.Workers, nil
}

// Examine checks what a capture of those workers needs, up to the first thing that is missing.
func (c *Client) Examine(ctx context.Context, pids []int) ([]collector.Check, error) {
	var reply examineReply
	err := c.ask(ctx, actionExamine, c.site.scope(pids), &reply)
	return reply.Checks, err
}

// StopEngine stops an engine's profiler, for when the agent that started it is lost.
func (c *Client) StopEngine(ctx context.Context, engine collector.Engine) error {
	body, err := json.Marshal(engine)
	if err != nil {
		return err
	}
	_, err = c.act(ctx, actionStopEngine, body)
	return err
}

func (c *Client) readClock(ctx context.Context) (trace.ClockReading, error) {
	return clock.Measure(func() (int64, error) {
		var reply clockReply
		err := c.ask(ctx, actionClock, nil, &reply)
		if err == nil && reply.NowNS < 0 {
			err = errors.New("its clock is before 1970")
		}
		return reply.NowNS, err
	})
}

// ask runs an action that answers at once, in JSON.
func (c *Client) ask(ctx context.Context, action string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, silenceLimit, errSilent)
	defer cancel()
	body, err = c.act(ctx, action, body)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, reply); err != nil {
		return fmt.Errorf("the agent's answer to %q is malformed: %w", action, err)
	}
	return nil
}

// act returns an action's result, or nothing if it has none.
func (c *Client) act(ctx context.Context, action string, body []byte) ([]byte, error) {
	results, err := c.flight.DoAction(ctx, &flight.Action{Type: action, Body: body})
	var result *flight.Result
	if err == nil {
		result, err = results.Recv()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, c.explain(ctx, err)
	}
	return result.GetBody(), nil
}

// explain turns gRPC's view of a failure into the user's.
func (c *Client) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var failure interface{ GRPCStatus() *status.Status }
	if errors.As(err, &failure) {
		if s := failure.GRPCStatus(); s.Code() == codes.FailedPrecondition || s.Code() == codes.InvalidArgument {
			return errors.New(s.Message())
		}
	}
	err = cmp.Or(c.agent.WhyGone(), err)
	const killed = 128 + 9
	switch status := c.agent.Status(); {
	case status == 0 && c.site.far:
		err = fmt.Errorf("%w; a login script that prints from a background job can cause this", err)
	case status == killed && c.site.Container != "":
		err = fmt.Errorf("%w; its container may have stopped, or run out of memory", err)
	}
	return fmt.Errorf("%w: %w", ErrAgentLost, err)
}
