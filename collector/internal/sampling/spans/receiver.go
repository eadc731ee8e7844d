// Package spans receives the OpenTelemetry spans that an engine exports over OTLP, and adds those that stand for
// whole requests to the capture.
package spans

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/collector/internal/sampling"
	"github.com/kernelight/kernelight/trace"
)

// Receiver is the set of OTLP listeners of one capture. It is not a sampling.Source, because it must keep listening
// after the window has ended: an exporter sends its spans some seconds late.
type Receiver struct {
	sampler *sampling.Sampler
	ctx     context.Context
	cancel  context.CancelFunc
	servers sync.WaitGroup

	listening   atomic.Bool
	windowEndNS atomic.Int64 // 0 until the window ends
	tried       sync.Map     // the engines' endpoints at which we have tried to listen
}

// Listen starts to receive spans at a host and port. With the address "off" it receives none. With "" it listens
// where each of the sampler's engines sends its spans, if that is on loopback and is free.
// The caller must call Close.
func Listen(address string, sampler *sampling.Sampler) (*Receiver, error) {
	r := &Receiver{sampler: sampler}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	switch address {
	case "off":
	case "":
		sampler.ForEachEngine(r.listenForEngine)
	default:
		listener, err := new(net.ListenConfig).Listen(r.ctx, "tcp", address)
		if err != nil {
			r.cancel()
			return nil, fmt.Errorf("--otlp: %w", err)
		}
		r.serve(listener, nil)
	}
	return r, nil
}

// listenForEngine listens at the endpoint that an engine was launched with, or leaves a note that it cannot.
func (r *Receiver) listenForEngine(engine *sampling.Engine) {
	endpoint := engine.Launcher.OTLPEndpoint()
	if endpoint == "" {
		return
	}
	if _, triedBefore := r.tried.LoadOrStore(endpoint, true); triedBefore {
		return
	}
	listener, err := listenOnLoopback(r.ctx, engine.Launcher.PID, endpoint)
	if err != nil {
		r.sampler.NoteMissing("%s sends its requests' spans to %s, where we cannot take them (%v); "+
			"have that collector forward them to --otlp", engine, endpoint, err)
		return
	}
	r.serve(listener, engine)
}

// listenOnLoopback listens at an endpoint in a process's network namespace. It refuses any address but loopback.
func listenOnLoopback(ctx context.Context, pid int, endpoint string) (listener net.Listener, err error) {
	host, port, _ := net.SplitHostPort(endpoint)
	if host == "localhost" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	if !net.ParseIP(host).IsLoopback() {
		return nil, errors.New("that is not on loopback")
	}
	err = proc.InNetwork(pid, func() (err error) {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port))
		return err
	})
	return listener, err
}

// serve adds the requests that arrive on a listener to the capture, if they ended within its window.
// likelySender, which may be nil, gets those whose sender cannot be identified.
func (r *Receiver) serve(listener net.Listener, likelySender *sampling.Engine) {
	r.listening.Store(true)
	r.servers.Go(func() {
		serveOTLP(r.ctx, listener, func(request trace.Event, pid int) {
			end := request.Start + request.Duration
			windowEnd := r.windowEndNS.Load()
			// An exporter first sends the backlog from before anything listened.
			if end < r.sampler.Began.UnixNano() || windowEnd != 0 && end > windowEnd {
				return
			}
			request.Worker = r.sampler.EngineWorker(r.sampler.EngineOfProcess(pid, likelySender))
			r.sampler.Add(&request)
		})
	})
}

// EndWindow makes the receiver ignore requests that end from now on. Only the first call counts.
func (r *Receiver) EndWindow() { r.windowEndNS.CompareAndSwap(0, time.Now().UnixNano()) }

// WaitForLastSpans returns when an exporter has had time to send the spans of the window, or when ctx ends.
// It returns at once if nothing listens.
func (r *Receiver) WaitForLastSpans(ctx context.Context) {
	if !r.listening.Load() {
		return
	}
	due := lastSpansDue(r.sampler.Began, time.Unix(0, r.windowEndNS.Load()))
	select {
	case <-time.After(time.Until(due)):
	case <-ctx.Done():
	}
}

// Close stops listening. The sampler must have been stopped first, so that no listener is added meanwhile.
func (r *Receiver) Close() {
	r.cancel()
	r.servers.Wait()
}

// These are the defaults of OpenTelemetry's exporter.
const (
	// A batch leaves every 5 s. After an outage its first try fails, and the second follows within 1.2 s.
	batchDelay = 7 * time.Second
	// The exporter may spend this long on an older batch that it began before anything listened.
	exportTimeout = 10 * time.Second
)

// lastSpansDue returns when OpenTelemetry's exporter, with its defaults, has sent the spans of a window.
func lastSpansDue(began, ended time.Time) time.Time {
	if exporterFree := began.Add(exportTimeout); exporterFree.After(ended) {
		return exporterFree.Add(batchDelay)
	}
	return ended.Add(batchDelay)
}
