// Package hop connects to each target and starts its agent: through ssh, then srun, then sudo, then kubectl, Docker
// or Podman. It records each step as a check, so that any command can say which step failed and how to fix it.
package hop

import (
	"context"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/hostlist"
	"github.com/kernelight/kernelight/rpc/internal/deliver"
	"github.com/kernelight/kernelight/rpc/internal/prompt"
	"github.com/kernelight/kernelight/rpc/internal/shell"
)

// Plan says which targets to connect to, and how. Its fields are as in rpc.Where and rpc.ConnectOptions,
// after validation and with defaults filled in.
type Plan struct {
	Hosts     []hostlist.Host
	SSHConfig string
	SlurmJob  string

	Pods                         []string
	Selector, Namespace, Context string

	Containers []string
	Runtime    string
	Sudo       bool

	Program        string
	AgentDirectory string
	Parallel       int
	StepTimeout    time.Duration
	Note           func(string)

	// ReadLog, if set, is given each target's log, one at a time, and no agent is started.
	ReadLog func(name string, log io.Reader) error
}

// HostsOrLocal returns the plan's SSH hosts or, if it has none, the empty host that stands for this machine.
func (p Plan) HostsOrLocal() []hostlist.Host {
	if len(p.Hosts) == 0 {
		return []hostlist.Host{{}}
	}
	return p.Hosts
}

// ConnectAll connects to every target, Parallel at a time, and returns the results in the order of the plan.
func (p Plan) ConnectAll(ctx context.Context) []Connection {
	connector := NewConnector(p)
	defer connector.Close()
	hosts := p.HostsOrLocal()
	byHost := make([][]Connection, len(hosts))
	skipNone := func(string) bool { return false }
	var group sync.WaitGroup
	for i, host := range hosts {
		group.Go(func() { byHost[i] = connector.ConnectHost(ctx, host, skipNone) })
	}
	group.Wait()
	return slices.Concat(byHost...)
}

// Connection is the result of one attempt to reach a target.
type Connection struct {
	Target
	// Checks are the steps that were tried, in order.
	Checks []collector.Check
	// Agent is nil if the last check failed, or if only a log was wanted.
	Agent *shell.Process
	// LoginRefused is set if ssh or sudo turned down a password or a key.
	LoginRefused bool
	// Leftovers are the ssh processes of a failed attempt, which other connections may share through ControlMaster.
	// The caller must kill them once those connections have closed.
	Leftovers []*os.Process
	// Reconnect starts another agent on the same target. It is set only if Agent is.
	Reconnect func(context.Context) Connection
	// FollowLog is set if Agent is, and the target is a container. It must be used before the Connector is closed.
	FollowLog LogFollower
}

// LogFollower makes a second connection to a target, and passes its log's new lines to read until the log or ctx ends.
type LogFollower func(ctx context.Context, read func(name string, log io.Reader) error) Connection

// Target is what the hops have shown of a host, container or pod, and its agent cannot see for itself.
type Target struct {
	// Name is what messages call the target.
	Name           string
	Host           string
	Container      string
	Image, ImageID string
	SlurmJob       string
	// HostPIDs maps each pid in the container to the same process's pid on the host.
	HostPIDs map[int]int
}

// KillAll kills the Leftovers of a connection.
func KillAll(processes []*os.Process) {
	for _, process := range processes {
		_ = process.Kill() // Most have already exited.
	}
}

// Connector holds what the connection attempts of one plan share. It remembers passwords until it is closed.
type Connector struct {
	Plan
	binaries *deliver.Binaries
	// terminal is nil if there is no terminal at which to ask for a password.
	terminal *prompt.Terminal
	// slots holds one value for each attempt that is under way.
	slots chan struct{}
	// logMu makes the calls of ReadLog take turns.
	logMu sync.Mutex
}

// NewConnector returns a connector for the plan, which the caller must close.
func NewConnector(plan Plan) *Connector {
	return &Connector{
		Plan:     plan,
		binaries: &deliver.Binaries{Program: plan.Program},
		terminal: prompt.Open(),
		slots:    make(chan struct{}, plan.Parallel),
	}
}

// Close forgets the passwords, and releases the terminal. The connections stay open.
func (c *Connector) Close() {
	if c.terminal != nil {
		c.terminal.Close()
	}
}

// ReleaseTerminal makes later attempts ask the user nothing. They still use the passwords that have worked.
// It first waits for any question that is open, or until ctx ends.
func (c *Connector) ReleaseTerminal(ctx context.Context) {
	if c.terminal != nil {
		c.terminal.Release(ctx)
	}
}

// ConnectHost connects to each target behind one host, except for those whose names skip accepts.
// The login that lists the targets goes on to the first of them, so that a single target takes a single password.
func (c *Connector) ConnectHost(ctx context.Context, host hostlist.Host, skip func(name string) bool) []Connection {
	first := c.newAttempt(ctx, host)
	var destinations []destination
	if first.logIn() {
		destinations = first.listDestinations()
	}
	if len(destinations) == 0 {
		return []Connection{first.finish(nil)}
	}
	isSkipped := func(to destination) bool { return skip(c.newTarget(host, to).Name) }
	destinations = slices.DeleteFunc(destinations, isSkipped)
	if len(destinations) == 0 {
		// The skipped targets were connected before this login, so none of them shares it.
		KillAll(first.finish(nil).Leftovers)
		return nil
	}
	connections := make([]Connection, len(destinations))
	var group sync.WaitGroup
	for i := 1; i < len(destinations); i++ {
		group.Go(func() { connections[i] = c.newAttempt(ctx, host).logInAndConnect(destinations[i]) })
	}
	connections[0] = first.connectTo(destinations[0])
	group.Wait()
	return connections
}
