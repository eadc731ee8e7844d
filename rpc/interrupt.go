package rpc

import (
	"context"
	"fmt"
	"time"

	"github.com/kernelight/kernelight/rpc/internal/watchdog"
)

// A command must end within 2 s of a signal. These limits apply from then on, and leave time to close the trace.
const (
	// interruptedWorkerLimit is how long the agent waits for a silent worker. The probe may wait a second for
	// kernels that are still running.
	interruptedWorkerLimit = 1200 * time.Millisecond
	// interruptedAgentLimit is how long the client waits for an agent that sends no events. It is the longer of the
	// two, so that the agent can name a silent worker first.
	interruptedAgentLimit = 1500 * time.Millisecond
)

var errSilentAfterInterrupt = fmt.Errorf("%w: it has not answered for %v since the interrupt",
	ErrAgentLost, interruptedAgentLimit)

// onInterrupt calls react in a goroutine of its own once ConnectOptions.Interrupt ends, unless cancel comes first.
func (c *Client) onInterrupt(react func()) (cancel func() bool) {
	return context.AfterFunc(c.interruptContext(), react)
}

func (c *Client) interruptContext() context.Context {
	if c.interrupt == nil {
		return context.Background()
	}
	return c.interrupt
}

// hurry tells the agent of an interrupt, and hangs up when its events stop coming. An engine's profile is waited for,
// since all of its events come after the engine's export.
func (r *receiver) hurry(call context.Context, id string, sinceEvents *watchdog.Dog, hangUp func(error)) {
	if r.Engine == nil {
		go sinceEvents.Run(call, interruptedAgentLimit, func() {
			r.client.abandoned.Store(true)
			hangUp(errSilentAfterInterrupt)
		})
	}
	_, _ = r.client.act(call, actionInterrupt, []byte(id)) // If the agent is gone, the capture ends by itself.
}
