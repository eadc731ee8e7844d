package rpc

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/internal/testhook"
	"github.com/kernelight/kernelight/rpc/internal/clock"
	"github.com/kernelight/kernelight/rpc/internal/watchdog"
	"github.com/kernelight/kernelight/rpc/internal/wire"
	"github.com/kernelight/kernelight/trace"
)

const (
	// firstBatchGrace is how much longer than usual the agent may be silent at first, since profilers start slowly.
	firstBatchGrace = time.Minute
	// minClockStep is the least movement during a capture that shows that a clock was set, and did not just drift.
	minClockStep = 50 * time.Millisecond
)

// recheckLimit is how long the second reading of a clock may take after an interrupt. It is short because that
// reading only confirms the first.
var recheckLimit = testhook.Duration("LAB_RECHECK_LIMIT", 300*time.Millisecond)

var errNeverBegan = errors.New("its workers had not begun to record when the capture ended")

// receiver reads one agent's stream, and writes it to the recording. It trusts nothing in that stream.
type receiver struct {
	*recording
	client *Client
	// clock is nil if the agent shares our clock.
	clock *trace.Clock
	// begunOrFailed is closed once the agent's first batch has come, or the agent has failed.
	begunOrFailed chan struct{}
	err           error

	begun bool
	// hasProcesses is set once the agent has described a worker that is a process, and not just a host's counters.
	hasProcesses bool
	lastBatchAt  time.Time
	// workers is keyed by the agent's ids. Its values have the trace's ids.
	workers      map[int32]trace.Worker
	warningCount int
	classifier   *kernelclass.Classifier
	batch        trace.Batch
}

// newReceiver returns the receiver for one link. If the link failed, the receiver only reports that.
func newReceiver(r *recording, link Link) *receiver {
	return &receiver{
		recording:     r,
		client:        link.Client,
		err:           link.Err(),
		begunOrFailed: make(chan struct{}),
		workers:       map[int32]trace.Worker{},
	}
}

// run receives the agent's whole stream, and leaves a warning in the trace if that fails. The agent is told to stop
// when window ends, and is cut off when calls ends. run sends on begun after the first batch.
func (r *receiver) run(calls, window context.Context, begun chan<- struct{}) {
	defer r.releaseMetricsURLs()
	if r.err == nil {
		r.err = r.client.target.wrapError(r.receive(calls, window, begun))
	}
	switch {
	case !r.begun:
		close(r.begunOrFailed)
		r.writer.Warn(trace.Warning{
			ID:      HostNotRecorded,
			Message: r.err.Error(),
			Advice:  "`kernelight doctor`, with the same flags, tries each step.",
		})
	case calls.Err() != nil:
		// The whole recording was aborted, and its caller reports why.
	case r.watcher != nil && errors.Is(r.err, errSilentAfterInterrupt):
		// A warning would make a watch save a trace while it is exiting.
	case r.err != nil:
		r.warnCutShort()
		if r.Engine != nil && errors.Is(r.err, ErrAgentLost) && r.client.target.reconnect != nil {
			r.stopOrphanedProfiler(calls)
		}
	case r.clock != nil:
		r.recheckClock(calls)
	}
}

// warnCutShort notes in the trace when and why the agent's stream broke off.
func (r *receiver) warnCutShort() {
	var elapsed time.Duration
	if start := r.windowStart.Load(); start != nil {
		elapsed = max(0, r.lastBatchAt.Sub(*start))
	}
	r.writer.Warn(trace.Warning{
		ID:      CaptureCutShort,
		Message: fmt.Sprintf("the capture broke off after %.1f s: %v", elapsed.Seconds(), r.err),
	})
}

// receive starts the agent's capture, and stores each batch until the stream ends or the agent falls silent.
func (r *receiver) receive(calls, window context.Context, begun chan<- struct{}) error {
	call, hangUp := context.WithCancelCause(calls)
	defer hangUp(nil)
	// noBatches always runs. noEvents runs only after an interrupt, and an empty batch does not reset it.
	var noBatches, noEvents watchdog.Watchdog
	noBatches.Reset(firstBatchGrace)
	go noBatches.Run(call, wire.SilenceLimit, func() { hangUp(errAgentSilent) })

	ticket := r.newTicket()
	defer r.client.onInterrupt(func() { r.forwardInterrupt(call, ticket.ID, &noEvents, hangUp) })()
	r.client.usesProfiler.Store(r.Engine != nil)
	var memory boundedAllocator
	started := r.hangUpIfEndedBeforeStart(window, hangUp)
	reader, err := r.client.openCapture(call, ticket, &memory)
	started()
	if err != nil {
		return r.client.explainError(call, err)
	}
	defer reader.Release()
	if r.Trigger != nil {
		defer r.Trigger.register(ticket.ID, r.client)()
	}
	// If this action fails then the agent is gone, and the capture ends by itself.
	defer context.AfterFunc(window, func() { _, _ = r.client.doAction(call, wire.ActionStop, []byte(ticket.ID)) })()

	for reader.Next() {
		// The time that our own disk takes is not the agent's silence.
		resumeBatches, resumeEvents := noBatches.Pause(), noEvents.Pause()
		r.lastBatchAt = time.Now()
		err := r.storeBatch(reader)
		if r.batch.Len() > 0 {
			noEvents.Reset(0)
		}
		resumeEvents()
		if errors.Is(err, trace.ErrWrite) {
			r.abort(err)
		}
		if err != nil {
			return err
		}
		if !r.begun {
			r.begun = true
			close(r.begunOrFailed)
			begun <- struct{}{}
		}
		noBatches.Reset(0)
		resumeBatches()
		memory.reset()
	}
	if err := reader.Err(); err != nil || !r.begun {
		return r.client.explainError(call, cmp.Or(err, errors.New("it sent nothing")))
	}
	return nil
}

// hangUpIfEndedBeforeStart gives up the agent if a shared window ends, or the user interrupts,
// before the caller calls started.
func (r *receiver) hangUpIfEndedBeforeStart(window context.Context, hangUp func(error)) (started func()) {
	ignoreWindow := context.AfterFunc(window, func() {
		if r.sharedWindow {
			hangUp(errNeverBegan)
		}
	})
	ignoreInterrupt := r.client.onInterrupt(func() {
		if r.Engine == nil { // Nothing has been recorded, and no profiler needs stopping.
			hangUp(context.Canceled)
		}
	})
	return func() {
		ignoreWindow()
		ignoreInterrupt()
	}
}

// newTicket returns the request for this agent's capture, with a random id.
func (r *receiver) newTicket() wire.Ticket {
	ticket := wire.Ticket{
		ID:         rand.Text(),
		Scope:      r.client.target.scope(r.PIDs),
		DurationNS: r.Duration,
		DeviceOnly: r.DeviceOnly,
		Engine:     r.Engine,
		Sampling:   r.claimSampling(),
		RailsOnly:  r.RailsOnly,
		Inject:     r.Inject,
		Probe:      r.probe,
	}
	if r.schedule != nil {
		ticket.Watch = new(*r.schedule)
		if r.clock != nil { // All hosts must record their bursts in the same seconds.
			ticket.Watch.StartNS += r.clock.OffsetNS
		}
	}
	if r.sharedWindow { // The client stops the capture, so this duration is only a bound.
		ticket.DurationNS += min(maxStartWait+wire.SilenceLimit, math.MaxInt64-ticket.DurationNS)
	}
	return ticket
}

// recheckClock measures the agent's clock again after the capture. It stores the reading
// with each worker, and warns if the clock was set meanwhile.
func (r *receiver) recheckClock(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer r.client.onInterrupt(func() { time.AfterFunc(recheckLimit, cancel) })()
	after, err := r.client.readClock(ctx)
	if err != nil { // The events have all arrived, and the first reading stands.
		return
	}
	final, step := clock.AddFinalReading(*r.clock, after)
	for _, worker := range r.workers {
		worker.Clock = &final
		r.writer.SetWorker(worker)
	}
	if step >= minClockStep {
		r.writer.Warn(trace.Warning{
			ID: clockStep,
			Message: fmt.Sprintf("%sits clock moved by %v against ours during the capture",
				r.client.target.messagePrefix(), step.Round(time.Millisecond)),
			Advice: "Times across hosts are uncertain by that much. Record again once the clocks have settled.",
		})
	}
}

// stopOrphanedProfiler starts a new agent to stop the engine's profiler, which the lost agent left running.
// If that fails, it tells the user how to stop it.
func (r *receiver) stopOrphanedProfiler(ctx context.Context) {
	client, err := r.client.target.reconnect(ctx)
	if err == nil {
		defer client.Close()
		err = client.stopProfiler(ctx, *r.Engine)
	}
	if err != nil {
		advice := fmt.Errorf("the engine's profiler may still be running; POST to its /stop_profile (%w)", err)
		r.writer.Warn(trace.Warning{ID: finding.ProfilerNotStopped, Message: r.client.target.wrapError(advice).Error()})
		r.err = fmt.Errorf("%w; %w", r.err, advice)
	}
}
