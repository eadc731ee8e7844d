// Package api is the engine's OpenAI-compatible HTTP interface.
package api

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

const modelName = "kernelight-tiny"

// Handler serves the scheduler. Requests fail once stopped is closed.
func Handler(s *scheduler.Scheduler, stopped <-chan struct{}) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.Handle("POST /v1/completions", completions{s, stopped})
	return mux
}

type apiError struct {
	status  int
	message string
}

var errStopped = &apiError{http.StatusServiceUnavailable, "the engine has stopped"}

func badRequest(format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, fmt.Sprintf(format, args...)}
}

func (e *apiError) body() any {
	kind := "invalid_request_error"
	if e.status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return map[string]any{"error": map[string]any{"message": e.message, "type": kind, "param": nil, "code": nil}}
}

type completion struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	Model   string   `json:"model"`
	Choices []choice `json:"choices"`
	Usage   *usage   `json:"usage,omitempty"`
}

type choice struct {
	Index        int     `json:"index"`
	Text         string  `json:"text"`
	Logprobs     any     `json:"logprobs"`
	FinishReason *string `json:"finish_reason"`
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
}

type completions struct {
	scheduler *scheduler.Scheduler
	stopped   <-chan struct{}
}

func (c completions) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	asked, failure := readRequest(w, r)
	var request scheduler.Request
	if failure == nil {
		request, failure = asked.validated()
	}
	if failure != nil {
		writeJSON(w, failure.status, failure.body())
		return
	}
	tokens, err := c.scheduler.Submit(r.Context(), request)
	if err != nil {
		failure = &apiError{http.StatusTooManyRequests, err.Error()}
		writeJSON(w, failure.status, failure.body())
		return
	}

	a := answer{
		completion: completion{ID: "cmpl-" + rand.Text(), Object: "text_completion", Created: time.Now().Unix(), Model: modelName},
		used:       usage{len(request.Prompt), request.MaxTokens, len(request.Prompt) + request.MaxTokens},
		tokens:     tokens, stopped: c.stopped, clientGone: r.Context().Done(),
	}
	if asked.Stream {
		a.stream(w, asked.StreamOptions.IncludeUsage)
	} else {
		a.whole(w)
	}
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has left
}
