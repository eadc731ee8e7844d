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

//go:embed dashboard.json
var dashboard []byte

func (w *watch) serve() (address string, stop func(), err error) {
	if w.Listen == "" {
		return "", func() {}, nil
	}
	listener, err := net.Listen("tcp", w.Listen)
	if err != nil {
		return "", nil, fmt.Errorf("cannot serve the metrics: %w; --listen takes another port, or off", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(exporter{w}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	routes.Handle(
		"GET /metrics",
		promhttp.HandlerFor(
			registry,
			promhttp.HandlerOpts{MaxRequestsInFlight: 8, ErrorHandling: promhttp.ContinueOnError},
		),
	)
	routes.HandleFunc("GET /dashboard.json", func(reply http.ResponseWriter, _ *http.Request) {
		reply.Header().Set("Content-Type", "application/json")
		_, _ = reply.Write(dashboard)
	})
	routes.HandleFunc("POST /save", w.saveOnRequest)
	routes.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	go func() { _ = server.Serve(listener) }() // it ends only when it is closed
	return listener.Addr().String(), func() {
		const replyTime = 100 * time.Millisecond // The last save may have a request waiting for its answer.
		ctx, cancel := context.WithTimeout(context.Background(), replyTime)
		defer cancel()
		_ = server.Shutdown(ctx) // Close ends what is left.
		_ = server.Close()
	}, nil
}

func (w *watch) saveOnRequest(reply http.ResponseWriter, request *http.Request) {
	if err := checkMaySave(request); err != nil {
		http.Error(reply, err.Error(), http.StatusForbidden)
		return
	}
	outcome := w.alarms.ask()
	select {
	case <-outcome.known:
	case <-request.Context().Done():
		return
	}
	if outcome.err != nil {
		http.Error(reply, outcome.err.Error(), http.StatusInternalServerError)
		return
	}
	reply.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(reply).Encode(outcome.saved) // it fails only if the user has gone
}
