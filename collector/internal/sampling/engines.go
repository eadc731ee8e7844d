package sampling

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"

	"github.com/kernelight/kernelight/collector/internal/discovery"
	"github.com/kernelight/kernelight/collector/internal/enginehttp"
	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/trace"
)

// Engine is a server whose metrics and request spans belong in the capture.
type Engine struct {
	// Launcher is the zero value for an engine that is known only by its URL.
	Launcher launcher.Launcher
	// URL is nil for an engine that is known only by its process.
	URL *url.URL
	// NamedByUser is set for an engine from --metrics-url. The user must then hear of a failure to read it.
	NamedByUser bool

	// worker is the recorded worker that holds the engine's counters, if there is one. Sampler.mu guards it.
	worker trace.Optional
}

// String names the engine in a message.
func (e *Engine) String() string {
	if e.URL != nil {
		return "the engine at " + e.URL.Host
	}
	return fmt.Sprintf("the engine with pid %d", e.Launcher.PID)
}

// usesNamedEngines reports whether the user has named the engines to sample, so that no others are looked for.
func (o Options) usesNamedEngines() bool { return len(o.MetricsURLs) > 0 || o.NamedElsewhere }

// addNamedEngines adds the engines of Options.MetricsURLs.
func (s *Sampler) addNamedEngines() error {
	for _, text := range s.Options.MetricsURLs {
		address, err := enginehttp.ParseURL(text)
		if err != nil {
			return fmt.Errorf("--metrics-url: %w", err)
		}
		s.addEngine(&Engine{URL: address, NamedByUser: true})
	}
	return nil
}

// AddProfiledEngine adds the engine whose built-in profiler is recording, unless the user has named engines.
func (s *Sampler) AddProfiledEngine(engineURL string, l launcher.Launcher) {
	if address, err := enginehttp.ParseURL(engineURL); err == nil && !s.Options.usesNamedEngines() {
		s.addEngine(&Engine{URL: address, Launcher: l})
	}
}

// AddEnginesOf adds the engines to which the workers belong, unless the user has named engines.
// The first worker of each engine then holds its counters.
func (s *Sampler) AddEnginesOf(workers []discovery.Process) {
	if s.Options.usesNamedEngines() {
		return
	}
	added := map[int]bool{}
	for _, p := range workers {
		if server := launcher.ServerOf(p.PID()); server.Found() && !added[server.PID] {
			added[server.PID] = true
			s.addEngine(&Engine{Launcher: server, worker: trace.Some(int64(p.Worker.ID))})
		}
	}
}

// addEngine tells the listeners of a new engine. For a process that is known already, it only updates the worker.
func (s *Sampler) addEngine(e *Engine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, existing := range s.engines {
		if e.Launcher.Found() && existing.Launcher.PID == e.Launcher.PID {
			existing.worker = cmp.Or(e.worker, existing.worker)
			return
		}
	}
	s.engines = append(s.engines, e)
	for _, listener := range s.engineListeners {
		s.Go(func() { listener(e) })
	}
}

// ForEachEngine calls listener for each engine that has been added, and for each that is added later.
// Each call has a goroutine of its own, as with Go.
func (s *Sampler) ForEachEngine(listener func(*Engine)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.engineListeners = append(s.engineListeners, listener)
	for _, e := range s.engines {
		s.Go(func() { listener(e) })
	}
}

// RemoveEngine forgets an engine whose process has exited.
func (s *Sampler) RemoveEngine(e *Engine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.engines = slices.DeleteFunc(s.engines, func(other *Engine) bool { return other == e })
}

// EngineOfProcess returns the engine from which a process descends. Failing that, it returns the only engine,
// or else the fallback if that is still running, or else nil.
func (s *Sampler) EngineOfProcess(pid int, fallback *Engine) *Engine {
	lineage := proc.Lineage(pid)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.engines {
		if slices.Contains(lineage, e.Launcher.PID) {
			return e
		}
	}
	if len(s.engines) == 1 {
		return s.engines[0]
	}
	if slices.Contains(s.engines, fallback) {
		return fallback
	}
	return nil
}

// EngineWorker returns the id of the worker that holds an engine's counters and spans, or HostWorker for nil.
// If none of the engine's workers is recorded, it adds one that stands for the engine.
func (s *Sampler) EngineWorker(e *Engine) int32 {
	if e == nil {
		return s.HostWorker()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.worker.Known() {
		return int32(e.worker.Or(0))
	}
	// An engine with no recorded worker has a URL. If it restarts behind that URL, it keeps its worker.
	address := e.URL.Host
	if _, added := s.engineWorkers[address]; !added {
		s.engineWorkers[address] = s.addCounterWorker(trace.Worker{Engine: e.Launcher.Engine, Replica: address})
	}
	return s.engineWorkers[address]
}
