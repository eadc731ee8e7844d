package collector

import (
	"context"
	"errors"
	"time"

	"github.com/kernelight/kernelight/collector/internal/attach"
	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/profiler"
	"github.com/kernelight/kernelight/collector/internal/sampling"
	"github.com/kernelight/kernelight/collector/internal/sampling/enginemetrics"
	"github.com/kernelight/kernelight/collector/internal/sampling/rails"
	"github.com/kernelight/kernelight/collector/internal/sampling/spans"
	"github.com/kernelight/kernelight/collector/internal/sink"
	"github.com/kernelight/kernelight/collector/internal/watch"
	"github.com/kernelight/kernelight/trace"
)

// InterruptedStopTimeout returns how long a capture waits for a silent worker after the user's interrupt.
func InterruptedStopTimeout() time.Duration { return attach.InterruptedStopTimeout }

// Sink receives everything that a capture records. It must be safe for concurrent use.
type Sink interface {
	// NewWorkerID returns an id that the capture has not used.
	NewWorkerID() int32
	// SetWorker adds a worker, or replaces the description of the one with the same id.
	SetWorker(trace.Worker)
	// Add takes one event. It may block, and must copy what it keeps.
	Add(*trace.Event)
	// Warn stores a warning in the trace.
	Warn(trace.Warning)
	// SetStatus tells the user what the capture is waiting for.
	SetStatus(string)
}

// CaptureOptions says what StartCapture records. With RailsOnly, Watch and Engine all unset, it attaches
// to the workers in the Scope.
type CaptureOptions struct {
	Scope    Scope
	Sampling Sampling
	// DeviceOnly leaves out the workers' host-side events. Outside a watch, it also leaves out the counters of
	// engines that Sampling does not name.
	DeviceOnly bool
	// RailsOnly records no worker. It samples only the RDMA rails, and any engines that Sampling names.
	RailsOnly bool
	// Watch, if set, keeps the capture going while workers exit and start.
	Watch *WatchOptions
	// Engine, if set, records through that engine's built-in profiler.
	Engine *Engine
	// Inject loads the probe into CUDA processes that lack it.
	Inject bool
	// Probe is the content of a probe library for Inject to try before this machine's own. It may be nil.
	Probe []byte
	// NVMLPath is the path of a copy of NVMLProgram, or "" if there is none.
	NVMLPath string
}

// WatchOptions configures a capture that outlives its workers, and also records those that start later.
type WatchOptions struct {
	Schedule Schedule
	// Demands asks the on-demand workers to record for DemandTime. Each channel received is closed when they have.
	Demands <-chan chan struct{}
	// OnExit is called with the id of each worker whose process has exited.
	OnExit func(worker int32)
	// OnLog is called with what the workers and their servers print, where that output goes to a file.
	OnLog func(name string, text []byte)
}

// Capture is a capture that has started. Calling it records until window ends, and returns once the sink
// has everything that was recorded. It must be called exactly once.
type Capture func(window context.Context) error

// StartCapture starts to record into out. End ctx when nobody wants the events any more. End interrupted
// when the user asks for an early stop: the capture then keeps what it has, and cuts its last waits short.
func StartCapture(ctx, interrupted context.Context, options CaptureOptions, out Sink) (Capture, error) {
	sources := counterSources
	if options.RailsOnly {
		sources = []sampling.Source{rails.Source{}, enginemetrics.Source{}}
	}
	return startCapture(ctx, interrupted, options, out, sources)
}

// captureState holds what all kinds of capture share.
type captureState struct {
	CaptureOptions
	ctx, interrupted context.Context
	sampler          *sampling.Sampler
	spans            *spans.Receiver
	// workerSink takes the workers' events. It leads to the sampler, through a filter if only device work is wanted.
	workerSink sink.Sink
}

// startCapture is StartCapture with the given counter sources.
func startCapture(
	ctx, interrupted context.Context, options CaptureOptions, out Sink, sources []sampling.Source,
) (Capture, error) {
	sampler, err := sampling.New(sampling.Options{
		Sysfs:          options.Sampling.Sysfs,
		MetricsURLs:    options.Sampling.MetricsURLs,
		NamedElsewhere: options.Sampling.NamedElsewhere,
		NVMLPath:       options.NVMLPath,
	}, out)
	if err != nil {
		return nil, err
	}
	c := &captureState{
		CaptureOptions: options,
		ctx:            ctx,
		interrupted:    interrupted,
		sampler:        sampler,
		workerSink:     sampler,
	}
	if options.DeviceOnly {
		c.workerSink = sink.DeviceOnly{Sink: sampler}
	}
	c.spans, err = spans.Listen(options.Sampling.OTLP, sampler)
	if err != nil {
		sampler.Stop()
		return nil, err
	}
	record, err := c.startRecording()
	if err != nil {
		c.close()
		return nil, err
	}
	sampler.Start(sources...)
	return func(window context.Context) error {
		defer c.close()
		context.AfterFunc(window, c.endSampling)
		return record(window)
	}, nil
}

// endSampling stops the counter sources. Spans of the requests that have ended by now are still received.
func (c *captureState) endSampling() {
	c.spans.EndWindow()
	c.sampler.Stop()
}

// close ends sampling and the receipt of spans, and returns once neither can add anything to the sink.
func (c *captureState) close() {
	c.endSampling()
	c.spans.Close()
}

// startRecording starts to record the workers, in the way that the options ask for.
func (c *captureState) startRecording() (Capture, error) {
	switch {
	case c.RailsOnly:
		return func(window context.Context) error {
			<-window.Done()
			return nil
		}, nil
	case c.Watch != nil:
		return c.startWatch()
	case c.Engine != nil:
		return c.startEngineProfiler()
	}
	return c.attachToWorkers()
}

// startWatch starts a capture that outlives its workers.
func (c *captureState) startWatch() (Capture, error) {
	watcher, err := watch.New(c.ctx, watch.Options{
		Scope:        discovery.Scope(c.Scope),
		DeviceOnly:   c.DeviceOnly,
		Sampler:      c.sampler,
		Sink:         c.workerSink,
		IsOnDemand:   c.Watch.Schedule.IsOnDemand,
		DemandLength: DemandTime,
		Schedule:     c.Watch.Schedule.remainingAt,
		Demands:      c.Watch.Demands,
		OnExit:       c.Watch.OnExit,
		OnLog:        c.Watch.OnLog,
	})
	if err != nil {
		return nil, err
	}
	return func(window context.Context) error {
		watcher.Run(window)
		return nil
	}, nil
}

// startEngineProfiler starts a capture through the engine's built-in profiler.
func (c *captureState) startEngineProfiler() (Capture, error) {
	profile, err := profiler.Start(c.interrupted, profiler.Options(*c.Engine), c.DeviceOnly)
	if err != nil {
		return nil, err
	}
	if !c.DeviceOnly {
		c.sampler.AddProfiledEngine(c.Engine.URL, profile.Launcher())
	}
	return func(window context.Context) error {
		// Counters from the pause in which the engine exports would mislead. Ending them must not hold up the stop.
		onEnd := func() { go c.endSampling() }
		if err := profile.Run(c.ctx, window, c.workerSink, onEnd); err != nil {
			return err
		}
		c.spans.WaitForLastSpans(c.interrupted)
		return nil
	}, nil
}

// attachToWorkers starts a capture of the workers that exist now, through their probes and recorders.
func (c *captureState) attachToWorkers() (Capture, error) {
	processes, err := c.findWorkers()
	if err != nil {
		return nil, err
	}
	if len(processes) == 0 {
		check := c.Scope.ExplainNoWorkers(c.ctx)
		return nil, errors.New(check.Detail + ". " + check.Fix)
	}
	group, err := attach.StartAll(c.ctx, processes, c.DeviceOnly, c.workerSink)
	if err != nil {
		return nil, err
	}
	if !c.DeviceOnly {
		c.sampler.AddEnginesOf(group.Processes)
	}
	return func(window context.Context) error {
		group.Run(c.ctx, c.interrupted, window)
		return nil
	}, nil
}

// findWorkers lists the workers in the scope, having first injected the probe if the options ask for that.
func (c *captureState) findWorkers() ([]discovery.Process, error) {
	if c.Inject {
		return discovery.Scope(c.Scope).Inject(c.ctx, discovery.InjectOptions{Library: c.Probe})
	}
	return discovery.Scope(c.Scope).Discover(c.ctx)
}
