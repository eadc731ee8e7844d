package collector

import (
	"context"
	"errors"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/collector/internal/otlp"
	"github.com/kernelight/kernelight/trace"
)

// spansEndpoint returns the host and port that the engine was told to export its spans to, or "".
func (l launcher) spansEndpoint() string {
	text := l.flag("--otlp-traces-endpoint")
	if parsed, err := url.Parse(text); err == nil && parsed.Host != "" {
		return parsed.Host
	}
	return text
}

// offerSpansPort listens where the engine sends its spans, if nothing else does.
func (s *Sampler) offerSpansPort(e *sampledEngine) {
	address := e.spansEndpoint()
	s.mu.Lock()
	tried := s.ports[address]
	s.ports[address] = true
	s.mu.Unlock()
	if address == "" || tried || s.options.OTLP != "" {
		return
	}
	host, port, _ := net.SplitHostPort(address)
	if ip := net.ParseIP(host); host == "localhost" || ip.IsUnspecified() {
		host = "127.0.0.1"
	}
	var listener net.Listener
	err := errors.New("that is not on loopback")
	if net.ParseIP(host).IsLoopback() {
		err = e.inItsNetwork(func() (err error) {
			listener, err = new(net.ListenConfig).Listen(s.ctx, "tcp", net.JoinHostPort(host, port))
			return err
		})
	}
	if err != nil {
		s.noteMissing(
			"%s sends its requests' spans to %s, where we cannot take them (%v); have that collector forward them to --otlp",
			e,
			address,
			err,
		)
		return
	}
	s.takeSpans(listener, e)
}

// spanReceivers is the state of a Sampler's OTLP listeners.
type spanReceivers struct {
	ctx       context.Context
	cancel    context.CancelFunc
	group     sync.WaitGroup
	listening atomic.Bool
	until     atomic.Int64 // when the window ended, or 0
}

func (s *Sampler) takeSpans(listener net.Listener, likely *sampledEngine) {
	s.spans.listening.Store(true)
	s.spans.group.Go(func() {
		otlp.Serve(s.spans.ctx, listener, func(request trace.Event, pid int) {
			end, until := request.Start+request.Duration, s.spans.until.Load()
			// An exporter first sends what it could not before.
			if end >= s.began.UnixNano() && (until == 0 || end <= until) {
				request.Worker = s.holderOf(s.senderOf(pid, likely))
				s.Add(&request)
			}
		})
	})
}

// AwaitLastSpans returns when an exporter has had time to send the spans of the window, or ctx has ended.
func (s *Sampler) AwaitLastSpans(ctx context.Context) {
	if !s.spans.listening.Load() {
		return
	}
	due := lastSpansDue(s.began, time.Unix(0, s.spans.until.Load()))
	select {
	case <-time.After(time.Until(due)):
	case <-ctx.Done():
	}
}

// lastSpansDue returns when OpenTelemetry's exporter, with its defaults, has sent the spans of a window.
func lastSpansDue(began, ended time.Time) time.Time {
	const (
		// A batch leaves every 5 s. After an outage its first try fails, and the second follows within 1.2 s.
		batchDelay = 7 * time.Second
		// The exporter may spend this long on an older batch that it began before anything listened.
		exportTimeout = 10 * time.Second
	)
	if free := began.Add(exportTimeout); free.After(ended) {
		return free.Add(batchDelay)
	}
	return ended.Add(batchDelay)
}

// senderOf returns nil if it cannot tell which engine a process belongs to.
func (s *Sampler) senderOf(pid int, likely *sampledEngine) *sampledEngine {
	ancestors := lineage(pid)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch i := slices.IndexFunc(s.engines, func(e *sampledEngine) bool { return slices.Contains(ancestors, e.pid) }); {
	case i >= 0:
		return s.engines[i]
	case len(s.engines) == 1:
		return s.engines[0]
	case slices.Contains(s.engines, likely):
		return likely
	}
	return nil
}

// holderOf adds a worker to stand for an engine that has none in the capture.
func (s *Sampler) holderOf(e *sampledEngine) int32 {
	if e == nil {
		return s.host()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.owner.Known() {
		return int32(e.owner.Or(0))
	}
	if _, added := s.holders[e.place]; !added { // one that restarts keeps its holder
		s.holders[e.place] = s.addHolder(trace.Worker{Engine: e.engine, Replica: e.place})
	}
	return s.holders[e.place]
}
