package watch

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// These limits keep slow or numerous clients from using up the watch's memory and connections.
const (
	maxConcurrentScrapes = 8
	readHeaderTimeout    = 10 * time.Second
	idleTimeout          = 5 * time.Minute
)

// shutdownTimeout lets a request that waits for the last save get its answer.
const shutdownTimeout = 100 * time.Millisecond

//go:embed dashboard.json
var grafanaDashboard []byte

// startServer serves the metrics, the dashboard and POST /save on s.Listen. It returns the address that it listens on,
// which is empty if s.Listen is, and a function that stops it.
func (s *session) startServer() (address string, stop func(), err error) {
	if s.Listen == "" {
		return "", func() {}, nil
	}
	listener, err := net.Listen("tcp", s.Listen)
	if err != nil {
		return "", nil, fmt.Errorf("cannot serve the metrics: %w; --listen takes another port, or off", err)
	}
	server := &http.Server{Handler: s.routes(), ReadHeaderTimeout: readHeaderTimeout, IdleTimeout: idleTimeout}
	go func() { _ = server.Serve(listener) }() // It returns only when the server is closed.
	stop = func() {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		_ = server.Shutdown(ctx) // Close ends the connections that are left.
		_ = server.Close()
	}
	return listener.Addr().String(), stop, nil
}

// routes returns the handler of all the paths that watch serves.
func (s *session) routes() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metricsCollector{s}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	options := promhttp.HandlerOpts{MaxRequestsInFlight: maxConcurrentScrapes, ErrorHandling: promhttp.ContinueOnError}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, options))
	routes.HandleFunc("GET /dashboard.json", func(reply http.ResponseWriter, _ *http.Request) {
		reply.Header().Set("Content-Type", "application/json")
		_, _ = reply.Write(grafanaDashboard) // It fails only if the client has gone.
	})
	routes.HandleFunc("POST /save", s.handleSave)
	routes.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	return routes
}

// handleSave serves POST /save. It asks for a trace, waits until that is saved, and describes it in JSON.
func (s *session) handleSave(reply http.ResponseWriter, request *http.Request) {
	if err := checkMaySave(request); err != nil {
		http.Error(reply, err.Error(), http.StatusForbidden)
		return
	}
	result := s.alarms.requestSave()
	select {
	case <-result.done:
	case <-request.Context().Done():
		return
	}
	if result.err != nil {
		http.Error(reply, result.err.Error(), http.StatusInternalServerError)
		return
	}
	reply.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(reply).Encode(result.saved) // It fails only if the client has gone.
}
