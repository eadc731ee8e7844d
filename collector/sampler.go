package collector

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/kernelight/kernelight/collector/internal/sysfs"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/counter"
)

// Sampling adjusts what is sampled beside a capture's events. Its zero value takes all that can be found.
type Sampling struct {
	// Sysfs stands in for /sys.
	Sysfs string `json:"sysfs,omitempty"`
	// MetricsURLs name engines that are not found among the workers' processes.
	MetricsURLs []string `json:"metrics_urls,omitempty"`
	// NamedElsewhere says that another agent reads named engines, so that this one looks for none.
	NamedElsewhere bool `json:"named_elsewhere,omitempty"`
	// OTLP is a host and port on which to take engines' spans, or "off". With "", it
	// is the one that an engine was told to use, if that is on loopback and is free.
	OTLP string `json:"otlp,omitempty"`
}

func (s Sampling) namesEngines() bool { return len(s.MetricsURLs) > 0 || s.NamedElsewhere }

func (s Sampling) root() sysfs.Root { return sysfs.Root(cmp.Or(s.Sysfs, "/sys")) }

// Sampler reads rails, GPUs and engines into a capture. It is the Sink for that
// capture's workers too, since it gives each the counters of its own GPU.
type Sampler struct {
	Sink
	options Sampling
	root    sysfs.Root
	ctx     context.Context
	cancel  context.CancelFunc
	group   sync.WaitGroup
	began   time.Time
	spans   spanReceivers
	host    func() int32 // adds the worker that stands for the host, once it is needed

	mu      sync.Mutex
	gpus    map[string]int32 // a worker on each, by UUID
	engines []*sampledEngine
	holders map[string]int32 // by engine
	ports   map[string]bool  // on which we have tried to take spans
	noted   map[string]bool
}

// NewSampler returns one that samples nothing yet. Stop must be called.
func (s Sampling) NewSampler(sink Sink) (*Sampler, error) {
	if info, err := os.Stat(s.Sysfs); s.Sysfs != "" && (err != nil || !info.IsDir()) {
		return nil, fmt.Errorf("--sysfs: there is no folder %s", s.Sysfs)
	}
	sampler := &Sampler{
		Sink: sink, options: s, root: s.root(), began: time.Now(),
		gpus: map[string]int32{}, holders: map[string]int32{}, ports: map[string]bool{}, noted: map[string]bool{},
	}
	sampler.ctx, sampler.cancel = context.WithCancel(context.Background())
	sampler.spans.ctx, sampler.spans.cancel = context.WithCancel(context.Background())
	sampler.host = sync.OnceValue(func() int32 {
		var host trace.Worker
		if places, _ := sampler.root.GPUs(); len(places) > 0 {
			encoded, _ := json.Marshal(places) // they always encode
			host.Details = map[string]json.RawMessage{counter.GPUsDetail: encoded}
		}
		return sampler.addHolder(host)
	})
	return sampler, nil
}

// addHolder adds a worker that only holds counters.
func (s *Sampler) addHolder(w trace.Worker) int32 {
	w.ID, w.Role = s.NewWorkerID(), trace.HostRole
	w.Host, _ = os.Hostname() // stays unknown on failure
	s.Sink.SetWorker(w)
	return w.ID
}

// SetWorker passes the worker on.
func (s *Sampler) SetWorker(w trace.Worker) {
	s.Sink.SetWorker(w)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken := s.gpus[w.DeviceUUID]; !taken && w.DeviceType == "gpu" {
		s.gpus[w.DeviceUUID] = w.ID
	}
}

// release frees the GPU of a worker that has exited, for the next.
func (s *Sampler) release(worker int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.gpus, func(_ string, holder int32) bool { return holder == worker })
}

// EndWindow takes a last sample where that is quick. Spans of the requests that have ended by now are still taken.
func (s *Sampler) EndWindow() {
	s.spans.until.CompareAndSwap(0, time.Now().UnixNano())
	s.cancel()
	s.group.Wait()
}

// Stop ends all sampling, and returns once nothing more can come.
func (s *Sampler) Stop() {
	s.EndWindow()
	s.spans.cancel()
	s.spans.group.Wait()
}

// noteMissing says each thing once.
func (s *Sampler) noteMissing(format string, args ...any) {
	const most = 256
	message := fmt.Sprintf(format, args...)
	s.mu.Lock()
	isNew := !s.noted[message] && len(s.noted) < most
	if isNew {
		s.noted[message] = true
	}
	s.mu.Unlock()
	if isNew {
		s.Warn(trace.Warning{ID: counter.MissingID, Message: message})
	}
}

// wait reports false if sampling ends first.
func (s *Sampler) wait(until <-chan time.Time) bool {
	select {
	case <-until:
		return s.ctx.Err() == nil
	case <-s.ctx.Done():
		return false
	}
}

// samples writes one source's readings, and prepares each name once.
type samples struct {
	sink   Sink
	source counter.Source
	events map[counter.Measure]*trace.Event
}

func (s *Sampler) samplesOf(source counter.Source) *samples {
	return &samples{s.Sink, source, map[counter.Measure]*trace.Event{}}
}

func (s *samples) add(worker int32, at int64, measure counter.Measure, value float64) {
	e := s.events[measure]
	if e == nil {
		e = new(s.source.Event(measure))
		s.events[measure] = e
	}
	e.Worker, e.Start, e.Value = worker, at, value
	s.sink.Add(e)
}
