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

// site is where an agent is. The zero value is this machine.
type site struct {
	hop.Site
	far       bool // behind a hop, so that its clock may not be ours
	oneOfMany bool
	program   string                                 // the kernelight here, beside which is what else an agent may need
	redial    func(context.Context) (*Client, error) // nil for a caller's own command
}

func (s site) scope(pids []int) collector.Scope {
	return collector.Scope{
		PIDs:         pids,
		SomePIDs:     s.oneOfMany,
		OwnContainer: s.Container != "",
		HostPIDs:     s.HostPIDs,
		SlurmJob:     s.SlurmJob,
		Name:         s.Name,
	}
}

// describe adds what the agent cannot see: inside a container, even the host's name is hidden.
func (s site) describe(w *trace.Worker) {
	if s.Host == "" && len(s.HostPIDs) > 0 { // it is one of this machine's
		w.Host, _ = os.Hostname() // stays unknown on failure
	}
	w.Host, w.Container, w.Image = cmp.Or(s.Host, w.Host), cmp.Or(s.Container, w.Container), cmp.Or(s.Image, w.Image)
	w.ImageID = cmp.Or(s.ImageID, w.ImageID)
	if s.oneOfMany && w.Role != trace.HostRole {
		w.Replica = cmp.Or(w.Replica, s.Name)
	}
}

func (s site) prefix() string {
	if s.Name == "" {
		return ""
	}
	return s.Name + ": "
}

func (s site) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s%w", s.prefix(), err)
}
