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
	"github.com/kernelight/kernelight/rpc/internal/deliver"
	"github.com/kernelight/kernelight/rpc/internal/hop"
	"github.com/kernelight/kernelight/rpc/internal/prompt"
	"github.com/kernelight/kernelight/rpc/internal/shell"
)

// ConnectOptions adjusts Connect. Only Program is needed.
type ConnectOptions struct {
	// Program is the path of a kernelight binary. It is the agent, unless one that
	// suits the far side better is in a folder linux_GOARCH beside it.
	Program string
	// AgentFolder, if set, is where the far side keeps the agent.
	AgentFolder string
	// Parallel is how many connections are set up at once. 0 means 8, which
	// stays under the 10 at which sshd starts to drop them.
	Parallel int
	// Timeout is how long one step of a connection may stay silent; 0 means 20 s.
	Timeout time.Duration
	// Note, if set, is told of what takes time. It may be called concurrently.
	Note func(string)
	// Interrupt, if set, ends when the user wants the program to stop. From then on, a capture gives up a worker or
	// an agent that is silent for a second or so, and Close does not wait for an agent that is slow to exit.
	Interrupt context.Context
}

func (o ConnectOptions) apply(plan hop.Plan) hop.Plan {
	plan.Program, plan.AgentFolder, plan.Note = o.Program, o.AgentFolder, o.Note
	plan.Parallel, plan.Patience = cmp.Or(max(o.Parallel, 0), 8), cmp.Or(o.Timeout, 20*time.Second)
	if plan.Note == nil {
		plan.Note = func(string) {}
	}
	return plan
}

// Link is the way to one agent.
type Link struct {
	// Name is the host, node, pod or container, and "" for this machine.
	Name string
	// Checks are the steps that were tried, in order.
	Checks []collector.Check
	// Client is nil if the last of them failed.
	Client *Client

	leftovers []*os.Process
	followLog hop.LogFollower
	refused   bool
}

// Err returns the cause and the fix if the link failed.
func (l Link) Err() error {
	if l.Client != nil {
		return nil
	}
	return site{Site: hop.Site{Name: l.Name}}.blame(errors.New(explanation(l.Checks[len(l.Checks)-1])))
}

func explanation(c collector.Check) string { return strings.TrimSpace(c.Detail + ". " + c.Fix) }

// Cluster is every link that a Where leads to.
type Cluster []Link

// Close hangs up on every agent.
func (c Cluster) Close() {
	var group sync.WaitGroup
	for _, link := range c {
		if link.Client != nil {
			group.Go(func() { _ = link.Client.Close() }) // the agent has gone either way
		}
	}
	group.Wait()
	for _, link := range c {
		for _, process := range link.leftovers {
			_ = process.Kill() // most have exited
		}
	}
}

// Connect starts an agent in each place, with the user's own ssh and other
// clients. A place that cannot be reached is a link with no client, not an error.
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
		return Cluster{
			{Client: client, Checks: []collector.Check{{Name: "agent", Status: "ok", Detail: "runs on this machine"}}},
		}, nil
	}
	arrivals := options.apply(plan).Walk(ctx)
	var cluster Cluster
	for _, arrival := range arrivals {
		cluster = append(cluster, newLink(arrival, len(arrivals), options))
	}
	if err := ctx.Err(); err != nil {
		cluster.Close()
		return nil, err
	}
	return cluster, nil
}

func dialLocal(options ConnectOptions) (*Client, error) {
	client, err := Dial(shell.Detached(options.Program, "agent"))
	if err == nil {
		client.interrupt = options.Interrupt
		client.site.redial = func(context.Context) (*Client, error) { return dialLocal(options) }
	}
	return client, err
}

func newLink(arrival hop.Arrival, among int, options ConnectOptions) Link {
	link := Link{
		Name:      arrival.Name,
		Checks:    arrival.Checks,
		leftovers: arrival.Leftovers,
		followLog: arrival.FollowLog,
		refused:   arrival.Refused,
	}
	if arrival.Agent == nil {
		return link
	}
	at := site{Site: arrival.Site, far: true, oneOfMany: among > 1, program: options.Program}
	at.redial = func(ctx context.Context) (*Client, error) {
		again := newLink(arrival.Again(ctx), among, options)
		if again.Client == nil {
			Cluster{again}.Close()
		}
		return again.Client, again.Err()
	}
	var err error
	link.Client, err = newClient(arrival.Agent, at, int32(max(windowSize/among, leastWindowSize)))
	if err != nil {
		link.Checks = append(link.Checks, collector.Check{Name: "agent", Status: "failed", Detail: err.Error()})
	} else {
		link.Client.interrupt = options.Interrupt
		link.Client.conn.Connect() // now, since the agent notices a dead link only once it is greeted
	}
	return link
}

// RelayPrompt must be called first by the program that ConnectOptions names, with
// its arguments: ssh runs that program to ask for a password. If it reports
// true, that has been done, and the program must exit.
func RelayPrompt(arguments []string) (bool, error) { return prompt.Relay(arguments) }

// OwnHash returns this program's SHA-256, for a far side that has no tool to check it with.
func OwnHash() (string, error) {
	hash, _, err := deliver.Hash("/proc/self/exe")
	return hash, err
}
