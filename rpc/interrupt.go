package rpc

import (
	"context"
	"fmt"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/testhook"
	"github.com/kernelight/kernelight/rpc/internal/watchdog"
	"github.com/kernelight/kernelight/rpc/internal/wire"
)

// lostWorkerReportTime is how long an agent gets to name a silent worker, once it has given that worker up.
var lostWorkerReportTime = testhook.Duration("LAB_LOST_WORKER_REPORT_TIME", 300*time.Millisecond)

// interruptedAgentLimit is how long the client waits, after an interrupt, for an agent that sends no events.
// A command must end within 2 s of a signal, and these 1.5 s leave time to close the trace.
var interruptedAgentLimit = collector.InterruptedStopTimeout() + lostWorkerReportTime

var errSilentAfterInterrupt = fmt.Errorf("%w: it has not answered for %v since the interrupt",
	ErrAgentLost, interruptedAgentLimit)

// onInterrupt calls react in a goroutine of its own once ConnectOptions.Interrupt ends, unless cancel comes first.
func (c *Client) onInterrupt(react func()) (cancel func() bool) {
	return context.AfterFunc(c.interruptContext(), react)
}

// interruptContext returns ConnectOptions.Interrupt, or a context that never ends if that was nil.
func (c *Client) interruptContext() context.Context {
	if c.interrupt == nil {
		return context.Background()
	}
	return c.interrupt
}

// forwardInterrupt tells the agent of an interrupt, and hangs up when its events stop coming. It does not hang up on
// an engine's built-in profiler, since all of those events come only after the engine's export.
func (r *receiver) forwardInterrupt(
	call context.Context, captureID string, noEvents *watchdog.Watchdog, hangUp func(error),
) {
	if r.Engine == nil {
		go noEvents.Run(call, interruptedAgentLimit, func() {
			r.client.abandoned.Store(true)
			hangUp(errSilentAfterInterrupt)
		})
	}
	// If this fails then the agent is gone, and the capture ends by itself.
	_, _ = r.client.doAction(call, wire.ActionInterrupt, []byte(captureID))
}
