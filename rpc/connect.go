package rpc

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/hop"
	"github.com/kernelight/kernelight/rpc/internal/shell"
)

const (
	// defaultParallel stays under the 10 pending logins at which sshd starts to drop connections.
	defaultParallel    = 8
	defaultStepTimeout = 20 * time.Second
)

// ConnectOptions adjusts Connect. Only Program is required.
type ConnectOptions struct {
	// Program is the path of a kernelight binary. That binary is the agent, unless one that suits
	// the target better is in a directory linux_GOARCH beside it.
	Program string
	// AgentFolder, if set, is the directory on the target in which to keep the agent.
	AgentFolder string
	// Parallel is how many connections are set up at once. 0 means 8.
	Parallel int
	// Timeout is how long one step of a connection may stay silent. 0 means 20 s.
	Timeout time.Duration
	// Note, if set, is given a message for the user about each step that takes time. It may be called concurrently.
	Note func(string)
	// Interrupt, if set, ends when the user wants the program to stop. From then on, a capture gives up a worker or
	// an agent that is silent for a second or so, and Close does not wait for an agent that is slow to exit.
	Interrupt context.Context
	// OnTerminalFree, if set, is for a caller of Watch that draws on the terminal. It is called once every target has
	// been tried and at least one is recording. After that, Watch asks for no password and confirms no host key.
	OnTerminalFree func()
}

// applyTo returns the plan with these options, or their defaults, filled in.
func (o ConnectOptions) applyTo(plan hop.Plan) hop.Plan {
	plan.Program = o.Program
	plan.AgentDirectory = o.AgentFolder
	plan.Parallel = cmp.Or(max(o.Parallel, 0), defaultParallel)
	plan.StepTimeout = cmp.Or(o.Timeout, defaultStepTimeout)
	plan.Note = o.Note
	if plan.Note == nil {
		plan.Note = func(string) {}
	}
	return plan
}

// Link is the connection to one target's agent, or the record of why there is none.
type Link struct {
	// Name is the host, node, pod or container, and "" for this machine.
	Name string
	// Checks are the steps that were tried, in order.
	Checks []collector.Check
	// Client is nil if the last step failed.
	Client *Client

	// These are as in hop.Connection.
	leftovers    []*os.Process
	followLog    hop.LogFollower
	loginRefused bool
}

// Err returns nil if the link has a client, and otherwise the cause of the failure and its fix.
func (l Link) Err() error {
	if l.Client != nil {
		return nil
	}
	last := l.lastCheck()
	err := errors.New(strings.TrimSpace(last.Detail + ". " + last.Fix))
	return target{Target: hop.Target{Name: l.Name}}.wrapError(err)
}

// lastCheck returns the last step that was tried.
func (l Link) lastCheck() collector.Check { return l.Checks[len(l.Checks)-1] }

// Cluster holds the link to each target that a Where names.
type Cluster []Link

// Close hangs up on every agent.
func (c Cluster) Close() {
	var group sync.WaitGroup
	for _, link := range c {
		if link.Client != nil {
			group.Go(func() { _ = link.Client.Close() }) // The agent has gone, even after an error.
		}
	}
	group.Wait()
	for _, link := range c {
		hop.KillAll(link.leftovers)
	}
}

// Connect starts an agent on each target, through the user's own ssh and other client programs.
// A target that cannot be reached gives a link with no client, and is not an error.
func Connect(ctx context.Context, where Where, options ConnectOptions) (Cluster, error) {
	plan, err := where.plan()
	if err != nil {
		return nil, err
	}
	if where.IsLocal() {
		client, err := dialLocal(options)
		if err != nil {
			return nil, err
		}
		check := collector.Check{Name: "agent", Status: "ok", Detail: "runs on this machine"}
		return Cluster{{Client: client, Checks: []collector.Check{check}}}, nil
	}
	connections := options.applyTo(plan).ConnectAll(ctx)
	var cluster Cluster
	for _, connection := range connections {
		cluster = append(cluster, newLink(connection, len(connections), options))
	}
	if err := ctx.Err(); err != nil {
		cluster.Close()
		return nil, err
	}
	return cluster, nil
}

// dialLocal starts an agent on this machine, as a process of its own.
func dialLocal(options ConnectOptions) (*Client, error) {
	client, err := Dial(shell.Detached(options.Program, "agent"))
	if err != nil {
		return nil, err
	}
	client.interrupt = options.Interrupt
	client.target.reconnect = func(context.Context) (*Client, error) { return dialLocal(options) }
	return client, nil
}

// newLink makes the link for one of targetCount connections. It has a client if the connection reached an agent.
func newLink(connection hop.Connection, targetCount int, options ConnectOptions) Link {
	link := Link{
		Name:         connection.Name,
		Checks:       connection.Checks,
		leftovers:    connection.Leftovers,
		followLog:    connection.FollowLog,
		loginRefused: connection.LoginRefused,
	}
	if connection.Agent == nil {
		return link
	}
	remote := target{Target: connection.Target, isRemote: true, isOneOfMany: targetCount > 1, program: options.Program}
	remote.reconnect = func(ctx context.Context) (*Client, error) {
		second := newLink(connection.Reconnect(ctx), targetCount, options)
		if second.Client == nil {
			hop.KillAll(second.leftovers)
		}
		return second.Client, second.Err()
	}
	client, err := newClient(connection.Agent, remote, int32(max(totalFlowWindow/targetCount, minFlowWindow)))
	if err != nil {
		link.Checks = append(link.Checks, agentFailure(err))
		return link
	}
	client.interrupt = options.Interrupt
	client.conn.Connect() // The agent can notice a dead link only after gRPC's handshake, so do not put that off.
	link.Client = client
	return link
}

// agentFailure returns the check that says why an agent could not be started.
func agentFailure(err error) collector.Check {
	return collector.Check{Name: "agent", Status: "failed", Detail: err.Error()}
}
