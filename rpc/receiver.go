package rpc

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"google.golang.org/grpc"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/rpc/internal/clock"
	"github.com/kernelight/kernelight/rpc/internal/squeeze"
	"github.com/kernelight/kernelight/rpc/internal/watchdog"
	"github.com/kernelight/kernelight/trace"
)

const (
	// startTime is how much longer the agent may take over its first word: profilers start slowly.
	startTime = time.Minute
	// A clock that moves this much during a capture has been set, not merely drifted.
	notableClockStep = 50 * time.Millisecond
	// Work that was launched in the window may start this long after it.
	queuedWorkTime = 100 * time.Millisecond

	maxWorkersOfAgent  = 1 << 12
	maxWarningsOfAgent = 1 << 10
)

var errTooLate = errors.New("its workers had not begun to record when the capture ended")

// receiver writes one agent's stream to the trace. It trusts nothing in it.
type receiver struct {
	*recording
	client  *Client
	clock   *trace.Clock  // nil if it is ours
	settled chan struct{} // closed once the agent records, or has failed
	err     error

	begun      bool
	hasWorkers bool                   // that are processes
	heard      time.Time              // last
	workers    map[int32]trace.Worker // by the agent's id
	warnings   int
	classifier *kernelclass.Classifier
	batch      trace.Batch
}

func (r *receiver) run(calls, window context.Context, begun chan<- struct{}) {
	defer r.releasePages()
	if r.err == nil {
		r.err = r.client.site.blame(r.receive(calls, window, begun))
	}
	switch {
	case !r.begun:
		close(r.settled)
		r.writer.Warn(
			trace.Warning{
				ID:      "host-not-recorded",
				Message: r.err.Error(),
				Advice:  "`kernelight doctor`, with the same flags, tries each step.",
			},
		)
	case calls.Err() != nil:
	case r.watcher != nil && errors.Is(r.err, errSilentAfterInterrupt): // A watch would save a trace for this.
	case r.err != nil:
		var elapsed time.Duration
		if opened := r.opened.Load(); opened != nil {
			elapsed = max(0, r.heard.Sub(*opened))
		}
		r.writer.Warn(
			trace.Warning{
				ID:      "capture-cut-short",
				Message: fmt.Sprintf("the capture broke off after %.1f s: %v", elapsed.Seconds(), r.err),
			},
		)
		if r.Engine != nil && errors.Is(r.err, ErrAgentLost) && r.client.site.redial != nil {
			r.stopEngine(calls)
		}
	case r.clock != nil:
		r.checkClock(calls)
	}
}

func (r *receiver) receive(calls, window context.Context, begun chan<- struct{}) error {
	call, hangUp := context.WithCancelCause(calls)
	defer hangUp(nil)
	var dog watchdog.Dog
	dog.Allow(startTime)
	go dog.Run(call, silenceLimit, func() { hangUp(errSilent) })

	t := r.ticket()
	notTooLate := context.AfterFunc(window, func() {
		if r.shared {
			hangUp(errTooLate)
		}
	})
	hasBegun := r.client.onInterrupt(func() {
		if r.Engine == nil { // Nothing has been recorded, and no profiler needs stopping.
			hangUp(context.Canceled)
		}
	})
	var sinceEvents watchdog.Dog
	defer r.client.onInterrupt(func() { r.hurry(call, t.ID, &sinceEvents, hangUp) })()
	r.client.profiled.Store(r.Engine != nil)
	var memory boundedAllocator
	reader, err := r.client.openCapture(call, t, &memory)
	notTooLate()
	hasBegun()
	if err != nil {
		return r.client.explain(call, err)
	}
	defer reader.Release()
	if r.Trigger != nil {
		defer r.Trigger.add(t.ID, r.client)()
	}
	// If the agent is gone, the capture ends by itself.
	defer context.AfterFunc(window, func() { _, _ = r.client.act(call, actionStop, []byte(t.ID)) })()

	for ; reader.Next(); memory.renew() {
		release := dog.Hold() // a slow disk is not the agent's silence
		r.heard = time.Now()
		releaseEvents := sinceEvents.Hold()
		err := r.take(reader)
		if r.batch.Len() > 0 {
			sinceEvents.Allow(0)
		}
		releaseEvents()
		if errors.Is(err, trace.ErrWrite) {
			r.abort(err)
		}
		if err != nil {
			return err
		}
		if !r.begun {
			r.begun = true
			close(r.settled)
			begun <- struct{}{}
		}
		dog.Allow(0)
		release()
	}
	if err := reader.Err(); err != nil || !r.begun {
		return r.client.explain(call, cmp.Or(err, errors.New("it sent nothing")))
	}
	return nil
}

func (r *receiver) ticket() ticket {
	t := ticket{
		Scope:      r.client.site.scope(r.PIDs),
		DurationNS: r.Duration,
		DeviceOnly: r.DeviceOnly,
		Engine:     r.Engine,
		ID:         rand.Text(),
	}
	t.Sampling, t.RailsOnly = r.sampling(), r.RailsOnly
	t.Inject, t.Probe = r.Inject, r.probe
	if r.schedule != nil {
		t.Watch = new(*r.schedule)
		if r.clock != nil { // so that all hosts record the same seconds
			t.Watch.StartNS += r.clock.OffsetNS
		}
	}
	if r.shared { // we stop it; this only bounds it
		t.DurationNS += min(stragglerTime+silenceLimit, math.MaxInt64-t.DurationNS)
	}
	return t
}

func (c *Client) openCapture(ctx context.Context, t ticket, memory *boundedAllocator) (*flight.Reader, error) {
	body, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	var options []grpc.CallOption
	if c.site.far {
		options = append(options, grpc.UseCompressor(squeeze.Name))
	}
	stream, err := c.flight.DoGet(ctx, &flight.Ticket{Ticket: body}, options...)
	if err != nil {
		return nil, err
	}
	return flight.NewRecordReader(stream, ipc.WithAllocator(memory))
}

func (r *receiver) take(reader *flight.Reader) error {
	var news update
	if err := errors.Join(
		json.Unmarshal(reader.LatestAppMetadata(), &news),
		r.batch.SetRecord(reader.Record()),
	); err != nil {
		return fmt.Errorf("the agent sent a malformed batch: %w", err)
	}
	if !r.shared {
		r.open()
	}
	if err := r.takeNews(news); err != nil {
		return err
	}
	batch, err := r.translate()
	if err == nil {
		err = r.writer.Write(batch)
	}
	if err == nil && r.hasWorkers {
		err = r.flushIfDue()
	}
	if err != nil {
		return err
	}
	r.tellWatcher(news)
	r.report(func(p *Progress) {
		p.Events += int64(batch.Len())
		if news.Status != "" {
			p.Status = r.client.site.prefix() + news.Status
		}
		if !r.begun {
			p.Agents++
		}
	})
	return nil
}

func (r *receiver) takeNews(news update) error {
	r.warnings += len(news.Warnings)
	if r.warnings <= maxWarningsOfAgent || r.watcher != nil { // which forgets the old ones
		for _, warning := range news.Warnings {
			warning.Message = r.client.site.prefix() + warning.Message
			r.writer.Warn(warning)
		}
	}
	if opened := r.opened.Load(); r.shared && !r.begun && opened != nil {
		r.writer.Warn(
			trace.Warning{
				ID: "late-start",
				Message: fmt.Sprintf(
					"%sbegan to record %.1f s after the others",
					r.client.site.prefix(),
					time.Since(*opened).Seconds(),
				),
			},
		)
	}
	slices.SortFunc(news.Workers, func(a, b trace.Worker) int { return cmp.Compare(a.ID, b.ID) })
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, worker := range news.Workers {
		theirID := worker.ID
		known, seen := r.workers[theirID]
		if !seen && len(r.workers) == maxWorkersOfAgent {
			return fmt.Errorf("the agent sent more than the limit of %d workers", maxWorkersOfAgent)
		}
		if !seen {
			known.ID = r.ids.Add(1) - 1
		}
		if !seen && worker.Role != trace.HostRole {
			r.progress.Workers++
			r.hasWorkers = true
		}
		holder, shares := r.workers[int32(worker.SharesProcessWith.Or(-1))]
		worker.ID, worker.Clock, worker.SharesProcessWith = known.ID, r.clock, (trace.Optional{})
		if shares {
			worker.SharesProcessWith = trace.Some(int64(holder.ID))
		}
		r.client.site.describe(&worker)
		r.adjust(&worker)
		r.progress.Dropped += worker.Dropped - known.Dropped
		r.workers[theirID] = worker
		r.writer.SetWorker(worker)
	}
	return nil
}

func (r *receiver) tellWatcher(news update) {
	if r.watcher == nil {
		return
	}
	for name, text := range news.Logs {
		if place := r.client.site.Name; place != "" {
			name = place + ":" + name
		}
		r.watcher.Log(name, text)
	}
	for _, theirID := range news.Gone {
		if worker, known := r.workers[theirID]; known {
			r.watcher.Gone(worker.ID)
		}
	}
}

// adjust lets a worker that only holds counters move to another host, and no more.
func (r *receiver) adjust(worker *trace.Worker) {
	switch {
	case r.Adjust == nil:
	case worker.Role == trace.HostRole:
		trial := *worker
		r.Adjust(&trial)
		worker.Host = trial.Host
	default:
		r.Adjust(worker)
	}
}

// translate gives the batch the trace's worker ids and clock, and leaves out
// what lies outside a shared window.
func (r *receiver) translate() (*trace.Batch, error) {
	batch := &r.batch
	var offset int64
	if r.clock != nil {
		offset = r.clock.OffsetNS
	}
	from, to := int64(math.MinInt64), int64(math.MaxInt64)
	if r.shared && r.Engine == nil { // an engine's files may not count from the epoch
		from = math.MaxInt64
		if r.opened.Load() != nil {
			from = r.opened.Load().UnixNano()
		}
		if closed := r.closed.Load(); closed != nil { // a stalled link hears of it late
			to = closed.Add(queuedWorkTime).UnixNano()
		}
	}
	var theirID, ourID int32
	outside := false
	for row, id := range batch.Worker {
		if row == 0 || id != theirID {
			worker, known := r.workers[id]
			if !known {
				return nil, fmt.Errorf("the agent sent events of a worker %d that it never described", id)
			}
			theirID, ourID = id, worker.ID
		}
		batch.Worker[row] = ourID
		batch.Start[row] -= offset
		outside = outside || batch.Start[row]+batch.Duration[row] < from || batch.Start[row] > to
	}
	if outside {
		batch = within(batch, from, to)
	}
	if len(r.Collectives) > 0 {
		if r.classifier == nil {
			r.classifier = kernelclass.NewClassifier(r.Collectives...)
		}
		batch.MarkCollectives(r.classifier.IsCollective)
	}
	return batch, nil
}

func within(batch *trace.Batch, from, to int64) *trace.Batch {
	kept := new(trace.Batch)
	for row, start := range batch.Start {
		if start+batch.Duration[row] >= from && start <= to {
			kept.Append(new(batch.Event(row)))
		}
	}
	return kept
}

func (r *receiver) checkClock(ctx context.Context) {
	const interruptedLimit = 300 * time.Millisecond // The second reading only confirms the first.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer r.client.onInterrupt(func() { time.AfterFunc(interruptedLimit, cancel) })()
	after, err := r.client.readClock(ctx)
	if err != nil { // the events are all here, and the first reading stands
		return
	}
	finished, step := clock.Finish(*r.clock, after)
	for _, worker := range r.workers {
		worker.Clock = &finished
		r.writer.SetWorker(worker)
	}
	if step >= notableClockStep {
		r.writer.Warn(trace.Warning{
			ID: "clock-step",
			Message: fmt.Sprintf(
				"%sits clock moved by %v against ours during the capture",
				r.client.site.prefix(),
				step.Round(time.Millisecond),
			),
			Advice: "Times across hosts are uncertain by that much. Record again once the clocks have settled.",
		})
	}
}

// stopEngine does what the lost agent would have done.
func (r *receiver) stopEngine(ctx context.Context) {
	client, err := r.client.site.redial(ctx)
	if err == nil {
		defer client.Close()
		err = client.StopEngine(ctx, *r.Engine)
	}
	if err != nil {
		advice := fmt.Errorf("the engine's profiler may still be running; POST to its /stop_profile (%w)", err)
		r.writer.Warn(trace.Warning{ID: "profiler-not-stopped", Message: r.client.site.blame(advice).Error()})
		r.err = fmt.Errorf("%w; %w", r.err, advice)
	}
}
