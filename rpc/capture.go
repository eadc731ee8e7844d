package rpc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/apache/arrow/go/v17/arrow/ipc"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/trace"
)

// A capture that has begun records until the window closes, and returns once
// all that it recorded is in the funnel.
type capture func(window context.Context) error

// startCapture takes a ctx that ends when nobody wants the events any more.
func startCapture(ctx context.Context, t ticket, f *funnel, nvmlProgram string) (capture, error) {
	sampler, err := t.Sampling.NewSampler(f)
	if err != nil {
		return nil, err
	}
	var run capture
	err = sampler.SampleNamedEngines()
	switch {
	case err != nil:
	case t.RailsOnly:
		run = func(window context.Context) error { <-window.Done(); return nil }
	case t.Watch != nil:
		run, err = watchAll(ctx, t, sampler, f)
	case t.Engine != nil:
		run, err = profileEngine(ctx, t, sampler)
	default:
		run, err = attachAll(ctx, t, sampler)
	}
	if err != nil {
		sampler.Stop()
		return nil, err
	}
	sampler.SampleRails()
	if !t.RailsOnly {
		sampler.SampleGPUs(nvmlProgram)
	}
	return func(window context.Context) error {
		defer sampler.Stop()
		context.AfterFunc(window, sampler.EndWindow)
		return run(window)
	}, nil
}

// deviceWork is a sink that passes over all other events.
type deviceWork struct{ collector.Sink }

func (s deviceWork) Add(event *trace.Event) {
	if event.Kind.OnDevice() {
		s.Sink.Add(event)
	}
}

func (t ticket) atItsLevel(sink collector.Sink) collector.Sink {
	if t.DeviceOnly {
		return deviceWork{sink}
	}
	return sink
}

func profileEngine(ctx context.Context, t ticket, sampler *collector.Sampler) (capture, error) {
	profile, err := t.Engine.StartProfile(t.interrupted, t.DeviceOnly)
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
			sampler.AwaitLastSpans(t.interrupted)
		}
		return err
	}, nil
}

func watchAll(ctx context.Context, t ticket, sampler *collector.Sampler, f *funnel) (capture, error) {
	run, err := collector.Watch{
		Scope:      t.Scope,
		Schedule:   *t.Watch,
		DeviceOnly: t.DeviceOnly,
		Sampler:    sampler,
		Events:     t.atItsLevel(sampler),
		Gone:       f.gone,
		Log:        f.log,
		Demands:    t.demands,
	}.Start(ctx)
	return func(window context.Context) error { run(window); return nil }, err
}

func attachAll(ctx context.Context, t ticket, sampler *collector.Sampler) (capture, error) {
	f := t.atItsLevel(sampler)
	discover := t.Discover
	if t.Inject {
		discover = func(ctx context.Context) ([]collector.Process, error) { return t.Scope.Inject(ctx, t.Probe) }
	}
	processes, err := discover(ctx)
	if err != nil {
		return nil, err
	}
	if len(processes) == 0 {
		return nil, errors.New(explanation(t.NoWorkers(ctx)))
	}
	streams, errs := make([]*collector.Stream, len(processes)), make([]error, len(processes))
	var group sync.WaitGroup
	for i, process := range processes {
		group.Go(func() { streams[i], errs[i] = collector.Attach(ctx, process, t.DeviceOnly) })
	}
	group.Wait()

	var readers []func(window context.Context)
	var attached []collector.Process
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
			defer context.AfterFunc(t.interrupted, func() { streams[i].StopWithin(interruptedWorkerLimit) })()
			read(ctx, window, process, streams[i], f)
		})
	}
	var refusals []string
	for _, reason := range slices.Sorted(maps.Keys(refused)) {
		refusals = append(refusals, "cannot record "+strings.Join(refused[reason], ", ")+": "+reason)
		f.Warn(trace.Warning{ID: "worker-not-recorded", Message: refusals[len(refusals)-1]})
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

func read(ctx, window context.Context, process collector.Process, stream *collector.Stream, f collector.Sink) {
	began := time.Now()
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	defer context.AfterFunc(window, stream.Stop)()
	if err := stream.Run(f, process.Worker.ID); err != nil {
		f.Warn(trace.Warning{
			ID: "worker-lost",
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

// relay sends what gathers in the funnel, until the capture has finished.
func relay(f *funnel, stream flight.DataStreamWriter, interval time.Duration, finished <-chan error) error {
	batch := new(trace.Batch)
	empty := batch.Record()
	defer empty.Release()
	writer := flight.NewRecordWriter(stream, ipc.WithSchema(empty.Schema()))
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var outcome error
	for last := false; ; {
		var news update
		batch, news = f.exchange(batch)
		if err := send(writer, batch, news); err != nil || last {
			return cmp.Or(err, writer.Close(), outcome)
		}
		select {
		case <-ticker.C:
		case <-f.full:
		case outcome = <-finished:
			last = true
		}
	}
}

func send(writer *flight.Writer, batch *trace.Batch, news update) error {
	metadata, err := json.Marshal(news)
	if err != nil {
		return err
	}
	record := batch.Record()
	defer record.Release()
	return writer.WriteWithAppMetadata(record, metadata)
}
