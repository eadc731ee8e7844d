// Package api is the engine's OpenAI-compatible HTTP interface.
package api

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

const modelName = "kernelight-tiny"

// Server serves a scheduler.
type Server struct {
	Scheduler *scheduler.Scheduler
	// Stopped is closed when the engine fails or ends. Requests then fail.
	Stopped       <-chan struct{}
	E2ETimeout    time.Duration // 0 for none
	KeepAbandoned bool
	// At most one of these is set, by the engine's role.
	Lender   *Lender
	Borrower *Borrower
}

// Handler returns the routes.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	route := func(method, path string, handler http.HandlerFunc) {
		mux.Handle(method+" "+path, handler)
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Allow", method)
			(&apiError{status: http.StatusMethodNotAllowed, message: path + " takes " + method}).write(w)
		})
	}
	route(http.MethodGet, "/health", func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-s.Stopped:
			errStopped.write(w)
		default:
		}
	})
	route(http.MethodGet, "/metrics", s.metrics().ServeHTTP)
	route(http.MethodGet, "/v1/models", s.models(time.Now()))
	route(http.MethodPost, "/v1/completions", s.completions(textFormat{}))
	route(http.MethodPost, "/v1/chat/completions", s.completions(chatFormat{}))
	if s.Lender != nil {
		route(http.MethodPost, prefillPath, s.prefill)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		(&apiError{status: http.StatusNotFound, message: fmt.Sprintf("there is no route %.100q", r.URL.Path)}).write(w)
	})
	return mux
}

func (s *Server) models(started time.Time) http.HandlerFunc {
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

func (s *Server) completions(f format) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		arrived := time.Now()
		asked := newCompletionRequest()
		failure := readBody(w, r, &asked)
		var request scheduler.Request
		if failure == nil {
			request, failure = asked.validated(f, s.Scheduler.MaxContext())
		}
		if failure != nil {
			failure.logRefusal()
			failure.write(w)
			return
		}
		request.ID, request.Arrived = f.idPrefix()+rand.Text(), arrived
		w.Header().Set("X-Request-Id", request.ID)
		a, failure := s.start(r.Context(), request)
		if failure != nil {
			failure.write(w)
			return
		}
		defer a.endLoanLater()
		a.format = f
		if asked.Stream {
			a.stream(w, asked.StreamOptions.IncludeUsage)
		} else {
			a.whole(w)
		}
	}
}

func (s *Server) start(ctx context.Context, request scheduler.Request) (*answer, *apiError) {
	a := &answer{server: s, clientGone: ctx.Done(), endLoan: func() {}}
	if s.E2ETimeout > 0 {
		request.Deadline = request.Arrived.Add(s.E2ETimeout)
		a.stuck = time.After(time.Until(request.Deadline.Add(stepGrace)))
	}
	if s.Borrower != nil {
		borrowed, failure := s.Borrower.borrow(ctx, request, s)
		request.PrefillTime = time.Since(request.Arrived)
		if failure != nil {
			s.endedInPrefill(request, failure)
			return nil, failure
		}
		request.Source = &borrowed.Source
		a.endLoan, a.remoteCached = borrowed.end, &borrowed.CachedTokens
	}
	var err error
	a.Answer, err = s.Scheduler.Submit(ctx, request)
	if err != nil {
		a.endLoan()
		failure := &apiError{status: http.StatusTooManyRequests, message: err.Error()}
		failure.logRefusal()
		return nil, failure
	}
	a.request = request
	return a, nil
}

type apiError struct {
	status        int
	message, code string
}

var (
	errStopped    = &apiError{status: http.StatusServiceUnavailable, message: "the engine has stopped"}
	errClientGone = &apiError{
		status:  http.StatusServiceUnavailable,
		message: "the client has left",
	} // which nobody reads
)

func (e *apiError) logRefusal() {
	slog.Warn("request refused", "status", e.status, "reason", e.message)
}

func (s *Server) timedOut() *apiError {
	return &apiError{
		http.StatusGatewayTimeout,
		fmt.Sprintf("the request did not finish within the e2eTimeout of %v", s.E2ETimeout),
		"e2e_timeout",
	}
}

func badRequest(format string, args ...any) *apiError {
	return &apiError{status: http.StatusBadRequest, message: fmt.Sprintf(format, args...)}
}

func (e *apiError) body() any {
	kind, code := "invalid_request_error", any(nil)
	if e.status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	if e.code != "" {
		code = e.code
	}
	return map[string]any{"error": map[string]any{"message": e.message, "type": kind, "param": nil, "code": code}}
}

func (e *apiError) write(w http.ResponseWriter) { writeJSON(w, e.status, e.body()) }

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has left
}
