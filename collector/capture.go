package collector

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// CaptureOptions says what StartCapture records. With RailsOnly, Watch and Engine all unset, it attaches
// to the workers in the Scope.
type CaptureOptions struct {
	Scope    Scope
	Sampling Sampling
	// DeviceOnly leaves out the workers' host-side events, and the counters of engines that were not named.
	DeviceOnly bool
	// RailsOnly samples the RDMA rails and records no worker.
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

// WatchOptions configures a capture that outlives its workers, and takes up those that start later.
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

// StartCapture starts to record into sink. End ctx when nobody wants the events any more. End interrupted
// when the user asks for an early stop: the capture then keeps what it has, and cuts its last waits short.
func StartCapture(ctx, interrupted context.Context, options CaptureOptions, sink Sink) (Capture, error) {
	sampler, err := options.Sampling.NewSampler(sink)
	if err != nil {
		return nil, err
	}
	var run Capture
	err = sampler.SampleNamedEngines()
	switch {
	case err != nil:
	case options.RailsOnly:
		run = func(window context.Context) error { <-window.Done(); return nil }
	case options.Watch != nil:
		run, err = watchAll(ctx, options, sampler)
	case options.Engine != nil:
		run, err = profileEngine(ctx, interrupted, options, sampler)
	default:
		run, err = attachAll(ctx, interrupted, options, sampler)
	}
	if err != nil {
		sampler.Stop()
		return nil, err
	}
	sampler.SampleRails()
	if !options.RailsOnly {
		sampler.SampleGPUs(options.NVMLPath)
	}
	return func(window context.Context) error {
		defer sampler.Stop()
		context.AfterFunc(window, sampler.EndWindow)
		return run(window)
	}, nil
}

// deviceWork is a sink that passes over all other events.
type deviceWork struct{ Sink }

func (s deviceWork) Add(event *trace.Event) {
	if event.Kind.OnDevice() {
		s.Sink.Add(event)
	}
}

func (t CaptureOptions) atItsLevel(sink Sink) Sink {
	if t.DeviceOnly {
		return deviceWork{sink}
	}
	return sink
}

func profileEngine(ctx, interrupted context.Context, t CaptureOptions, sampler *Sampler) (Capture, error) {
	profile, err := t.Engine.StartProfile(interrupted, t.DeviceOnly)
	if err != nil {
		return nil, err
	}
	if !t.DeviceOnly {
		sampler.SampleProfiledEngine(profile)
	}
	return func(window context.Context) error {
		// Counters of the export's pause would mislead. Ending them must not hold up the stop.
		err := profile.Run(ctx, window, t.atItsLevel(sampler), func() { go sampler.EndWindow() })
		if err == nil {
			sampler.AwaitLastSpans(interrupted)
		}
		return err
	}, nil
}

func watchAll(ctx context.Context, t CaptureOptions, sampler *Sampler) (Capture, error) {
	run, err := Watch{
		Scope:      t.Scope,
		Schedule:   t.Watch.Schedule,
		DeviceOnly: t.DeviceOnly,
		Sampler:    sampler,
		Events:     t.atItsLevel(sampler),
		Gone:       t.Watch.OnExit,
		Log:        t.Watch.OnLog,
		Demands:    t.Watch.Demands,
	}.Start(ctx)
	return func(window context.Context) error { run(window); return nil }, err
}

func attachAll(ctx, interrupted context.Context, t CaptureOptions, sampler *Sampler) (Capture, error) {
	f := t.atItsLevel(sampler)
	discover := t.Scope.Discover
	if t.Inject {
		discover = func(ctx context.Context) ([]Process, error) { return t.Scope.Inject(ctx, t.Probe) }
	}
	processes, err := discover(ctx)
	if err != nil {
		return nil, err
	}
	if len(processes) == 0 {
		c := t.Scope.NoWorkers(ctx)
		return nil, errors.New(c.Detail + ". " + c.Fix)
	}
	streams, errs := make([]*Stream, len(processes)), make([]error, len(processes))
	var group sync.WaitGroup
	for i, process := range processes {
		group.Go(func() { streams[i], errs[i] = Attach(ctx, process, t.DeviceOnly) })
	}
	group.Wait()

	var readers []func(window context.Context)
	var attached []Process
	refused := map[string][]string{} // by reason, which ranks tend to share
	for i, process := range processes {
		if errs[i] != nil {
			refused[errs[i].Error()] = append(refused[errs[i].Error()], process.String())
			continue
		}
		process.Worker.ID = f.NewWorkerID()
		f.SetWorker(process.Worker)
		attached = append(attached, process)
		readers = append(readers, func(window context.Context) {
			defer context.AfterFunc(interrupted, func() { streams[i].StopWithin(interruptedWorkerLimit) })()
			read(ctx, window, process, streams[i], f)
		})
	}
	var refusals []string
	for _, reason := range slices.Sorted(maps.Keys(refused)) {
		refusals = append(refusals, "cannot record "+strings.Join(refused[reason], ", ")+": "+reason)
		f.Warn(trace.Warning{ID: finding.WorkerNotRecorded, Message: refusals[len(refusals)-1]})
	}
	if len(readers) == 0 {
		return nil, errors.New(strings.Join(refusals, "; "))
	}
	if !t.DeviceOnly {
		sampler.SampleEnginesOf(attached)
	}
	return func(window context.Context) error {
		for _, reader := range readers {
			group.Go(func() { reader(window) })
		}
		group.Wait()
		return nil
	}, nil
}

func read(ctx, window context.Context, process Process, stream *Stream, f Sink) {
	began := time.Now()
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	defer context.AfterFunc(window, stream.Stop)()
	if err := stream.Run(f, process.Worker.ID); err != nil {
		f.Warn(trace.Warning{
			ID: finding.WorkerLost,
			Message: fmt.Sprintf(
				"lost %s %.1f s into the capture: %v; kept what it had sent",
				process,
				time.Since(began).Seconds(),
				err,
			),
			Advice: "The worker's own log, or the kernel's if it ran out of memory, should say why.",
		})
	}
}

const interruptedWorkerLimit = 1200 * time.Millisecond
