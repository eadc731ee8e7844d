package rpc

import (
	"context"
	"errors"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/collector/probe"
	"github.com/kernelight/kernelight/rpc/internal/clock"
	"github.com/kernelight/kernelight/trace"
)

const (
	// flushInterval is how often the trace is written to disk, which bounds what a killed capture loses.
	flushInterval = time.Second
	// maxStartWait is how long the targets that have begun to record wait for the rest.
	maxStartWait = 10 * time.Second
)

// RecordOptions says what to record.
type RecordOptions struct {
	// PIDs chooses these processes and their descendants. With none, every worker is recorded.
	PIDs     []int
	Duration time.Duration
	// DeviceOnly records only kernels, copies and memsets, which costs a worker less.
	DeviceOnly bool
	// Engine, if set, records through that engine's built-in profiler, instead of attaching to its workers.
	Engine *collector.Engine
	// Sampling adjusts the counters that are sampled beside the events.
	Sampling collector.Sampling
	// RailsOnly samples the RDMA rails and nothing else. It needs no worker.
	RailsOnly bool
	// Inject loads the probe into CUDA workers that were launched without it. It is experimental.
	Inject bool
	// Collectives matches the names of more kernels that count as collectives.
	Collectives []*regexp.Regexp
	// Trigger, if set, lets the caller of Watch record the workers that are recorded on demand.
	Trigger *Trigger
	// SkipContainerLogs keeps Watch from following each container's log, which takes a second connection.
	SkipContainerLogs bool
	// Adjust, if set, may correct what is known of each worker.
	Adjust func(*trace.Worker)
	// Progress, if set, is called several times a second, starting when recording has begun.
	// No two calls of it or of Adjust overlap.
	Progress func(Progress)
}

// Progress is the state of a capture.
type Progress struct {
	// Workers does not count the entries that only hold a host's counters.
	Workers int
	// Events includes counter samples.
	Events  int64
	Dropped int64
	Elapsed time.Duration
	// Status says what the capture is waiting for, if anything.
	Status string
	// Agents counts the agents that have begun to record.
	Agents int
}

// Record captures workers into a trace, which the caller then closes. Ending ctx ends the capture early, and is not
// an error. If the result counts any workers, the trace holds what arrived, even when there is an error too.
func (c *Client) Record(ctx context.Context, w *trace.Writer, options RecordOptions) (Progress, error) {
	return Cluster{{Client: c}}.Record(ctx, w, options)
}

// Record is Client.Record for all links at once, over the same window of time and on this machine's clock.
// A link that fails leaves a warning in the trace. Record fails only if all links do.
func (c Cluster) Record(ctx context.Context, w *trace.Writer, options RecordOptions) (Progress, error) {
	if len(c) > 1 && options.Engine != nil && !options.Engine.IsOnLoopback() {
		return Progress{}, errors.New("each of these targets would start the profiler of the same engine; " +
			"name only the one that serves it, or give a URL on 127.0.0.1 to record each target's own")
	}
	return newRecording(w, len(c), options).run(ctx, c)
}

// newRecording returns a recording of so many links into a trace.
func newRecording(w *trace.Writer, links int, options RecordOptions) *recording {
	return &recording{
		RecordOptions: options,
		writer:        w,
		flush:         w.Flush,
		sharedWindow:  links > 1,
		startWait:     maxStartWait,
		nextWorkerID:  new(atomic.Int32),
		metricsOwner:  new(atomic.Pointer[receiver]),
	}
}

// eventWriter is where a recording goes: a trace.Writer, or a Watcher.
type eventWriter interface {
	SetWorker(trace.Worker)
	Write(*trace.Batch) error
	Warn(trace.Warning)
}

// recording merges the streams of one or more agents into one trace.
type recording struct {
	RecordOptions
	writer eventWriter
	// flush, if set, writes what has arrived to disk.
	flush func() error
	// The recordings of one Watch share these two. metricsOwner holds the receiver
	// that reads the metrics URLs that every target can reach, or nil.
	nextWorkerID *atomic.Int32
	metricsOwner *atomic.Pointer[receiver]
	// watcher and schedule are set only by Watch.
	watcher  Watcher
	schedule *collector.Schedule

	// probe is the build of the CUDA probe that is sent along with Inject.
	probe     []byte
	receivers []*receiver
	// abort ends the calls to all agents at once.
	abort context.CancelCauseFunc
	// sharedWindow is set if the client times one window for several agents. A single agent times its own.
	sharedWindow bool
	// startWait is maxStartWait, except in tests.
	startWait              time.Duration
	windowStart, windowEnd atomic.Pointer[time.Time]
	// lastFlush is in nanoseconds since windowStart, or 0 before the first flush.
	lastFlush atomic.Int64

	mu       sync.Mutex
	progress Progress
}

// run records from every link, and returns when all of their streams have ended.
func (r *recording) run(ctx context.Context, cluster Cluster) (Progress, error) {
	for _, link := range cluster {
		r.receivers = append(r.receivers, newReceiver(r, link))
	}
	if r.Inject {
		r.probe, _ = probe.ForAMD64(ctx) // Without it an agent builds its own, and says so if it cannot.
	}
	r.prepareRemoteAgents(ctx)
	if err := ctx.Err(); err != nil {
		return Progress{}, err
	}

	// The calls must outlive ctx, to receive the events that the workers still hold.
	var calls context.Context
	calls, r.abort = context.WithCancelCause(context.WithoutCancel(ctx))
	defer r.abort(nil)
	window, closeWindow := context.WithCancel(ctx)
	defer closeWindow()
	begun := make(chan struct{}, len(cluster))
	var receiving, timing sync.WaitGroup
	for _, receiver := range r.receivers {
		receiving.Go(func() { receiver.run(calls, window, begun) })
	}
	if r.sharedWindow {
		timing.Go(func() {
			r.timeSharedWindow(window, begun)
			closeWindow()
		})
	}
	receiving.Wait()
	closeWindow()
	timing.Wait()
	if err := context.Cause(calls); err != nil {
		return r.progress, err
	}
	if r.progress.Agents == 0 && ctx.Err() != nil && r.Engine == nil {
		return r.progress, ctx.Err()
	}
	return r.progress, r.errorIfAllFailed()
}

// prepareRemoteAgents sends each remote agent the NVML program if it wants it, measures its clock,
// and chooses the offset to subtract from its events.
func (r *recording) prepareRemoteAgents(ctx context.Context) {
	var mu sync.Mutex
	var readings []trace.ClockReading
	var measured []*receiver
	var group sync.WaitGroup
	for _, receiver := range r.receivers {
		if receiver.err != nil || !receiver.client.target.isRemote {
			continue
		}
		group.Go(func() {
			if !r.RailsOnly {
				receiver.client.sendNVML(ctx, r.Sampling)
			}
			reading, err := receiver.client.readClock(ctx)
			if err != nil {
				receiver.err = receiver.client.target.wrapError(err)
				return
			}
			mu.Lock()
			defer mu.Unlock()
			readings = append(readings, reading)
			measured = append(measured, receiver)
		})
	}
	group.Wait()
	for i, chosen := range clock.ChooseOffsets(readings) {
		measured[i].clock = &chosen
	}
}

// timeSharedWindow opens the window once every agent records or has failed, or maxStartWait after the first began.
// It returns at the window's end.
func (r *recording) timeSharedWindow(ctx context.Context, begun <-chan struct{}) {
	select {
	case <-begun:
	case <-ctx.Done():
		return
	}
	waiting, cancel := context.WithTimeout(ctx, r.startWait)
	defer cancel()
	for _, receiver := range r.receivers {
		select {
		case <-receiver.begunOrFailed:
		case <-waiting.Done():
		}
	}
	r.openWindow()
	sleep(ctx, r.Duration)
	r.windowEnd.Store(new(time.Now()))
}

// sleep returns after the duration, or as soon as ctx ends.
func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
}

// openWindow notes the present time as the start of the recording, unless it has already started.
func (r *recording) openWindow() { r.windowStart.CompareAndSwap(nil, new(time.Now())) }

// updateProgress applies a change to the progress and, once the window is open, reports it to the caller.
func (r *recording) updateProgress(change func(*Progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.progress)
	start := r.windowStart.Load()
	if start == nil {
		return
	}
	r.progress.Elapsed = time.Since(*start)
	if r.Progress != nil {
		r.Progress(r.progress)
	}
}

// flushIfDue flushes the trace as soon as the window is open, and then once in each flushInterval.
func (r *recording) flushIfDue() error {
	start := r.windowStart.Load()
	if start == nil || r.flush == nil {
		return nil
	}
	last := r.lastFlush.Load()
	now := int64(time.Since(*start)) + 1 // It must not be 0, which means never.
	isDue := last == 0 || now-last >= int64(flushInterval)
	if !isDue || !r.lastFlush.CompareAndSwap(last, now) { // Another receiver may have taken this turn.
		return nil
	}
	return r.flush()
}

// errorIfAllFailed returns every receiver's error, or nil if any receiver succeeded.
func (r *recording) errorIfAllFailed() error {
	var failures []error
	for _, receiver := range r.receivers {
		if receiver.err == nil {
			return nil
		}
		failures = append(failures, receiver.err)
	}
	return errors.Join(failures...)
}
