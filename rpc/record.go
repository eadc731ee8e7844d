package rpc

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/collector/probe"
	"github.com/kernelight/kernelight/rpc/internal/clock"
	"github.com/kernelight/kernelight/trace"
)

const (
	// flushInterval bounds what a killed capture loses.
	flushInterval = time.Second
	// stragglerTime is how long hosts that have begun wait for the rest.
	stragglerTime = 10 * time.Second
)

// RecordOptions says what to record.
type RecordOptions struct {
	// PIDs chooses these processes and their descendants; none means every worker.
	PIDs     []int
	Duration time.Duration
	// DeviceOnly records kernels, copies and fills alone, which costs a worker less.
	DeviceOnly bool
	// Engine, if set, records through that engine's own profiler instead of attaching.
	Engine *collector.Engine
	// Sampling adjusts the counters that are sampled beside the events.
	Sampling collector.Sampling
	// RailsOnly samples the RDMA rails and nothing else. It needs no worker.
	RailsOnly bool
	// Inject loads the probe into CUDA workers that were launched without it. It is experimental.
	Inject bool
	// Collectives adds to the known families of collective kernels.
	Collectives []*regexp.Regexp
	// Trigger, if set, lets the caller of Watch record the workers that are recorded on demand.
	Trigger *Trigger
	// Adjust, if set, may correct what is known of each worker.
	Adjust func(*trace.Worker)
	// Progress, if set, is called several times a second, first when recording has begun.
	// No two calls of it or of Adjust overlap.
	Progress func(Progress)
}

// Progress is the state of a capture.
type Progress struct {
	Workers int   // less those that only hold counters
	Events  int64 // with counter samples
	Dropped int64
	Elapsed time.Duration
	Status  string // what the capture is waiting for, if anything
	Agents  int    // that have begun
}

// Record captures workers into a trace, which the caller then closes. Ending
// ctx ends the capture early and is no error. If the result counts any
// workers, the trace holds what arrived, even when there is an error too.
func (c *Client) Record(ctx context.Context, w *trace.Writer, options RecordOptions) (Progress, error) {
	return Cluster{{Client: c}}.Record(ctx, w, options)
}

// Record is Client.Record for all links at once, over the same window and on
// this machine's clock. A link that fails leaves a warning in the trace, and is
// an error only if all do.
func (c Cluster) Record(ctx context.Context, w *trace.Writer, options RecordOptions) (Progress, error) {
	if len(c) > 1 && options.Engine != nil && !options.Engine.IsOnLoopback() {
		return Progress{}, errors.New("each of these places would start the profiler of the same engine; " +
			"name only the one that serves it, or give a URL on 127.0.0.1 to record each place's own")
	}
	r := &recording{RecordOptions: options, writer: w, flush: w.Flush, shared: len(c) > 1, ids: new(atomic.Int32)}
	r.pageReader = new(atomic.Pointer[receiver])
	return r.run(ctx, c)
}

func (r *recording) run(ctx context.Context, c Cluster) (Progress, error) {
	var group sync.WaitGroup
	for _, link := range c {
		source := &receiver{
			recording: r,
			client:    link.Client,
			err:       link.Err(),
			settled:   make(chan struct{}),
			workers:   map[int32]trace.Worker{},
		}
		r.sources = append(r.sources, source)
	}
	if r.Inject {
		r.probe, _ = probe.ForAMD64(ctx) // an agent can build its own, and says so if it cannot
	}
	r.alignClocks(ctx)
	if err := ctx.Err(); err != nil {
		return Progress{}, err
	}

	// The calls must outlive ctx, to take what the workers still hold.
	var calls, window context.Context
	calls, r.abort = context.WithCancelCause(context.WithoutCancel(ctx))
	defer r.abort(nil)
	window, closeWindow := context.WithCancel(ctx)
	defer closeWindow()
	begun := make(chan struct{}, len(c))
	for _, source := range r.sources {
		group.Go(func() { source.run(calls, window, begun) })
	}
	var timing sync.WaitGroup
	if r.shared {
		timing.Go(func() { r.timeWindow(window, begun); closeWindow() })
	}
	group.Wait()
	closeWindow()
	timing.Wait()
	if err := context.Cause(calls); err != nil {
		return r.progress, err
	}
	if r.progress.Agents == 0 && ctx.Err() != nil && r.Engine == nil {
		return r.progress, ctx.Err()
	}
	return r.progress, r.outcome()
}

// recording joins the links' streams in one trace.
type recording struct {
	RecordOptions
	writer interface {
		SetWorker(trace.Worker)
		Write(*trace.Batch) error
		Warn(trace.Warning)
	}
	flush func() error  // may be nil
	ids   *atomic.Int32 // the next worker's
	// pageReader is the receiver that reads the metrics pages that all places share, or holds nil.
	pageReader *atomic.Pointer[receiver]
	// watcher and schedule are set by Watch.
	watcher  Watcher
	schedule *collector.Schedule

	probe   []byte
	sources []*receiver
	abort   context.CancelCauseFunc
	// shared is set if we time the window. A lone agent times its own.
	shared         bool
	opened, closed atomic.Pointer[time.Time] // the window's ends
	flushed        atomic.Int64              // as time since it opened

	mu       sync.Mutex
	progress Progress
}

func (r *recording) alignClocks(ctx context.Context) {
	far := slices.DeleteFunc(
		slices.Clone(r.sources),
		func(s *receiver) bool { return s.err != nil || !s.client.site.far },
	)
	var mu sync.Mutex
	var readings []trace.ClockReading
	var answered []*receiver
	var group sync.WaitGroup
	for _, source := range far {
		group.Go(func() {
			if !r.RailsOnly {
				source.client.sendNVML(ctx, r.Sampling)
			}
			reading, err := source.client.readClock(ctx)
			mu.Lock()
			defer mu.Unlock()
			source.err = source.client.site.blame(err)
			if err == nil {
				readings, answered = append(readings, reading), append(answered, source)
			}
		})
	}
	group.Wait()
	for i, agreed := range clock.Agree(readings) {
		answered[i].clock = &agreed
	}
}

// timeWindow opens the window once every agent records or has failed, and returns at its end.
func (r *recording) timeWindow(ctx context.Context, begun <-chan struct{}) {
	select {
	case <-begun:
	case <-ctx.Done():
		return
	}
	patience, cancel := context.WithTimeout(ctx, stragglerTime)
	defer cancel()
	for _, source := range r.sources {
		select {
		case <-source.settled:
		case <-patience.Done():
		}
	}
	r.open()
	defer func() { r.closed.Store(new(time.Now())) }()
	select {
	case <-time.After(r.Duration):
	case <-ctx.Done():
	}
}

func (r *recording) open() { r.opened.CompareAndSwap(nil, new(time.Now())) }

// report applies a change to the progress, and passes that on once the window is open.
func (r *recording) report(change func(*Progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.progress)
	if opened := r.opened.Load(); opened != nil {
		r.progress.Elapsed = time.Since(*opened)
		if r.Progress != nil {
			r.Progress(r.progress)
		}
	}
}

func (r *recording) flushIfDue() error {
	opened, last := r.opened.Load(), r.flushed.Load()
	if opened == nil || r.flush == nil {
		return nil
	}
	now := int64(time.Since(*opened)) + 1
	if last != 0 && now-last < int64(flushInterval) || !r.flushed.CompareAndSwap(last, now) {
		return nil
	}
	return r.flush()
}

func (r *recording) outcome() error {
	var failures []error
	for _, source := range r.sources {
		if source.err != nil {
			failures = append(failures, source.err)
		}
	}
	if len(failures) < len(r.sources) {
		return nil
	}
	return errors.Join(failures...)
}
