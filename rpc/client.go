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
)

// silenceLimit is how long the agent may say nothing before we give it up.
const silenceLimit = 15 * time.Second

// ErrAgentLost is wrapped when the agent, or the way to it, has failed.
var ErrAgentLost = errors.New("lost the agent")

var errSilent = fmt.Errorf("%w: it has not answered for %v", ErrAgentLost, silenceLimit)

// Client talks to one agent.
type Client struct {
	agent  *agentProcess
	conn   *grpc.ClientConn
	flight flight.Client
}

// Dial runs a command that ends in `kernelight agent`, here or through any
// hops, and talks to it over the command's standard input and output.
func Dial(command *exec.Cmd) (*Client, error) {
	agent, err := startAgent(command)
	if err != nil {
		return nil, fmt.Errorf("cannot start the agent: %w", err)
	}
	var dialled atomic.Bool
	conn, err := grpc.NewClient("passthrough:///agent",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if dialled.Swap(true) {
				return nil, io.EOF // a pipe cannot be opened again
			}
			return agent.conn, nil
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // the hop has already vouched for both ends
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(windowSize), grpc.WithStaticConnWindowSize(2*windowSize),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageSize)),
	)
	if err != nil {
		agent.stop()
		return nil, err
	}
	return &Client{agent: agent, conn: conn, flight: flight.NewClientFromConn(conn, nil)}, nil
}

// Close hangs up, and waits for the agent to exit.
func (c *Client) Close() error {
	c.agent.stop()
	return c.conn.Close()
}

// Workers lists the workers among the given processes and their descendants,
// or with no pids all that the agent can see.
func (c *Client) Workers(ctx context.Context, pids []int) ([]collector.Process, error) {
	request, err := json.Marshal(workersRequest{pids})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, silenceLimit, errSilent)
	defer cancel()
	results, err := c.flight.DoAction(ctx, &flight.Action{Type: actionWorkers, Body: request})
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	result, err := results.Recv()
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	var reply workersReply
	if err := json.Unmarshal(result.Body, &reply); err != nil {
		return nil, fmt.Errorf("the agent's list of workers is malformed: %w", err)
	}
	return reply.Workers, nil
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
	return fmt.Errorf("%w: %w", ErrAgentLost, cmp.Or(c.agent.whyGone(), err))
}
