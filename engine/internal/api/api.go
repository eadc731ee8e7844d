// Package api is the engine's OpenAI-compatible HTTP interface.
package api

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

const modelName = "kernelight-tiny"

// Server answers HTTP requests with the tokens that a scheduler generates.
type Server struct {
	Scheduler *scheduler.Scheduler
	// Stopped is closed when the engine fails or ends. Requests then fail.
	Stopped    <-chan struct{}
	E2ETimeout time.Duration // Zero means no limit.
	// KeepAbandoned goes on with a request whose client has disconnected.
	KeepAbandoned bool
	// Producer is set on a prefill engine, and Consumer on a decode engine.
	Producer *KVProducer
	Consumer *KVConsumer
}

// Handler returns the handler for all of the engine's routes.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	route := func(method, path string, handler http.HandlerFunc) {
		mux.Handle(method+" "+path, handler)
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Allow", method)
			failure := apiError{status: http.StatusMethodNotAllowed, message: path + " takes " + method}
			failure.write(w)
		})
	}
	route(http.MethodGet, "/health", func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-s.Stopped:
			errStopped.write(w)
		default:
		}
	})
	route(http.MethodGet, "/metrics", s.metricsHandler().ServeHTTP)
	route(http.MethodGet, "/v1/models", s.modelsHandler(time.Now()))
	route(http.MethodPost, "/v1/completions", s.completionsHandler(textEndpoint{}))
	route(http.MethodPost, "/v1/chat/completions", s.completionsHandler(chatEndpoint{}))
	if s.Producer != nil {
		route(http.MethodPost, prefillPath, s.handlePrefill)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		failure := apiError{status: http.StatusNotFound, message: fmt.Sprintf("there is no route %.100q", r.URL.Path)}
		failure.write(w)
	})
	return mux
}

// modelsHandler returns the handler that lists the engine's one model.
func (s *Server) modelsHandler(started time.Time) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, map[string]any{"object": "list", "data": []any{
			map[string]any{
				"id":            modelName,
				"object":        "model",
				"created":       started.Unix(),
				"owned_by":      "kernelight",
				"max_model_len": s.Scheduler.MaxContext(),
			},
		}})
	}
}

// completionsHandler returns the handler that parses a request for the endpoint, runs it and writes its tokens.
func (s *Server) completionsHandler(e endpoint) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		arrived := time.Now()
		body := newCompletionRequest()
		failure := readBody(w, r, &body)
		var request scheduler.Request
		if failure == nil {
			request, failure = body.toSchedulerRequest(e, s.Scheduler.MaxContext())
		}
		if failure != nil {
			failure.logRefusal()
			failure.write(w)
			return
		}
		request.ID = e.idPrefix() + rand.Text()
		request.Arrived = arrived
		w.Header().Set("X-Request-Id", request.ID)
		reply, failure := s.submit(r.Context(), request)
		if failure != nil {
			failure.write(w)
			return
		}
		defer reply.releaseLeaseAfterTransfer()
		reply.endpoint = e
		if body.Stream {
			reply.writeStream(w, body.StreamOptions.IncludeUsage)
		} else {
			reply.writeWhole(w)
		}
	}
}

// submit hands a request to the scheduler. A decode engine first has its prefill engine compute the prompt.
func (s *Server) submit(ctx context.Context, request scheduler.Request) (*response, *apiError) {
	reply := &response{server: s, clientGone: ctx.Done(), releaseLease: func() {}}
	if s.E2ETimeout > 0 {
		request.Deadline = request.Arrived.Add(s.E2ETimeout)
		reply.stepOverdue = time.After(time.Until(request.Deadline.Add(stepGrace)))
	}
	if s.Consumer != nil {
		lease, failure := s.Consumer.acquireLease(ctx, request, s)
		request.PrefillTime = time.Since(request.Arrived)
		if failure != nil {
			s.recordPrefillFailure(request, failure)
			return nil, failure
		}
		request.RemoteKV = &lease.RemoteKV
		reply.releaseLease = lease.release
		reply.remoteCachedTokens = &lease.CachedTokens
	}
	output, err := s.Scheduler.Submit(ctx, request)
	if err != nil {
		reply.releaseLease()
		failure := &apiError{status: http.StatusTooManyRequests, message: err.Error()}
		failure.logRefusal()
		return nil, failure
	}
	reply.Output = output
	reply.request = request
	return reply, nil
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // This fails only if the client has disconnected.
}
