package rpc

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/hop"
	"github.com/kernelight/kernelight/trace"
)

// target is the host, container or pod in which an agent runs. The zero value is this machine.
type target struct {
	hop.Target
	// isRemote is set if the agent is behind a hop, so that its clock may differ from ours.
	isRemote bool
	// isOneOfMany is set if the command has other targets too.
	isOneOfMany bool
	// program is the path of the local kernelight binary. The other programs that an agent may need are beside it.
	program string
	// reconnect starts a new agent on the same target. It is nil for a client from Dial.
	reconnect func(context.Context) (*Client, error)
}

// scope tells the agent which processes to look at, and what the client has learned of their target.
func (t target) scope(pids []int) collector.Scope {
	return collector.Scope{
		PIDs:         pids,
		SomePIDs:     t.isOneOfMany,
		OwnContainer: t.Container != "",
		HostPIDs:     t.HostPIDs,
		SlurmJob:     t.SlurmJob,
		Name:         t.Name,
	}
}

// labelWorker adds to a worker what its agent cannot see: inside a container, even the host's name is hidden.
func (t target) labelWorker(worker *trace.Worker) {
	if isLocalContainer := t.Host == "" && len(t.HostPIDs) > 0; isLocalContainer {
		worker.Host, _ = os.Hostname() // On failure the host stays unknown.
	}
	worker.Host = cmp.Or(t.Host, worker.Host)
	worker.Container = cmp.Or(t.Container, worker.Container)
	worker.Image = cmp.Or(t.Image, worker.Image)
	worker.ImageID = cmp.Or(t.ImageID, worker.ImageID)
	if t.isOneOfMany && worker.Role != trace.HostRole {
		worker.Replica = cmp.Or(worker.Replica, t.Name)
	}
}

// messagePrefix returns "NAME: " for messages about the target, or "" for this machine.
func (t target) messagePrefix() string {
	if t.Name == "" {
		return ""
	}
	return t.Name + ": "
}

// wrapError puts the target's name before an error. It returns nil for nil.
func (t target) wrapError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s%w", t.messagePrefix(), err)
}
