package sampling

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/kernelight/kernelight/collector/internal/sink"
	"github.com/kernelight/kernelight/collector/internal/sysfs"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

var countersMissing = finding.Register(counter.MissingID, "capture",
	"Some counters could not be read. Reports show it as a note, because many machines lack some.")

// Options holds the settings that the sources read. collector.Sampling and collector.CaptureOptions document them.
type Options struct {
	Sysfs          string
	MetricsURLs    []string
	NamedElsewhere bool
	NVMLPath       string
}

// SysfsRoot returns /sys, or the directory that stands in for it.
func (o Options) SysfsRoot() sysfs.Root { return sysfs.Root(cmp.Or(o.Sysfs, "/sys")) }

// Sampler runs the counter sources of one capture. The capture's workers must be declared through it, as their
// Sink, so that it can give each worker the counters of its own GPU.
type Sampler struct {
	sink.Sink
	Options Options
	// Began is when the sampler was made.
	Began time.Time

	ctx    context.Context
	cancel context.CancelFunc
	group  sync.WaitGroup

	hostWorker func() int32

	mu              sync.Mutex
	gpuWorkers      map[string]int32 // by the GPU's UUID
	engines         []*Engine
	engineListeners []func(*Engine)
	engineWorkers   map[string]int32 // by address, for the engines that have no recorded worker
	notes           map[string]bool
}

// New returns a sampler that has no sources yet. The caller must call Stop.
func New(options Options, out sink.Sink) (*Sampler, error) {
	if options.Sysfs != "" {
		if info, err := os.Stat(options.Sysfs); err != nil || !info.IsDir() {
			return nil, fmt.Errorf("--sysfs: there is no directory %s", options.Sysfs)
		}
	}
	s := &Sampler{
		Sink: out, Options: options, Began: time.Now(),
		gpuWorkers: map[string]int32{}, engineWorkers: map[string]int32{}, notes: map[string]bool{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.hostWorker = sync.OnceValue(s.addHostWorker)
	if err := s.addNamedEngines(); err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

// Stop ends sampling, and returns once the sources have taken their last samples. It may be called again.
func (s *Sampler) Stop() {
	s.cancel()
	s.group.Wait()
}

// Context returns a context that ends when sampling does.
func (s *Sampler) Context() context.Context { return s.ctx }

// Go runs a source's loop in a goroutine for which Stop waits.
func (s *Sampler) Go(loop func()) { s.group.Go(loop) }

// Wait waits for a tick, and returns false if sampling ends first.
func (s *Sampler) Wait(tick <-chan time.Time) bool {
	select {
	case <-tick:
		return s.ctx.Err() == nil
	case <-s.ctx.Done():
		return false
	}
}

// NoteMissing stores a note in the trace that says which counters cannot be read. It stores each message once.
func (s *Sampler) NoteMissing(format string, args ...any) {
	const maxNotes = 256 // A long watch must not grow without bound.
	message := fmt.Sprintf(format, args...)
	s.mu.Lock()
	isNew := !s.notes[message] && len(s.notes) < maxNotes
	if isNew {
		s.notes[message] = true
	}
	s.mu.Unlock()
	if isNew {
		s.Warn(trace.Warning{ID: countersMissing, Message: message})
	}
}

// HostWorker returns the id of the worker that holds the counters that belong to no recorded process.
// The first call adds that worker to the trace.
func (s *Sampler) HostWorker() int32 { return s.hostWorker() }

// addHostWorker adds the worker that stands for this host, with the position of each of its GPUs.
func (s *Sampler) addHostWorker() int32 {
	var host trace.Worker
	if gpus, _ := s.Options.SysfsRoot().GPUs(); len(gpus) > 0 {
		encoded, _ := json.Marshal(gpus) // They always encode.
		host.Details = map[string]json.RawMessage{counter.GPUsDetail: encoded}
	}
	return s.addCounterWorker(host)
}

// addCounterWorker adds a worker that stands for no process and only holds counters, and returns its id.
func (s *Sampler) addCounterWorker(w trace.Worker) int32 {
	w.ID = s.NewWorkerID()
	w.Role = trace.HostRole
	w.Host, _ = os.Hostname() // It stays unknown on failure.
	s.Sink.SetWorker(w)
	return w.ID
}

// SetWorker passes the worker on. The first worker on each GPU gets that GPU's counters.
func (s *Sampler) SetWorker(w trace.Worker) {
	s.Sink.SetWorker(w)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken := s.gpuWorkers[w.DeviceUUID]; !taken && w.DeviceType == "gpu" {
		s.gpuWorkers[w.DeviceUUID] = w.ID
	}
}

// ReleaseGPU forgets the GPU of a worker that has exited, so that the next worker on it gets its counters.
func (s *Sampler) ReleaseGPU(worker int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.gpuWorkers, func(_ string, id int32) bool { return id == worker })
}

// HasGPUWorkers reports whether any recorded worker runs on a GPU.
func (s *Sampler) HasGPUWorkers() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.gpuWorkers) > 0
}

// GPUWorker returns the id of the recorded worker on a GPU, or HostWorker if there is none.
func (s *Sampler) GPUWorker(uuid string) int32 {
	s.mu.Lock()
	worker, found := s.gpuWorkers[uuid]
	s.mu.Unlock()
	if !found {
		return s.HostWorker()
	}
	return worker
}
