package api

import (
	"fmt"
	"log/slog"
	"net/http"
)

// apiError is a failure as the client sees it: an HTTP status and an error object in OpenAI's form.
type apiError struct {
	status  int
	message string
	// code is empty if the failure has no machine-readable code.
	code string
}

var (
	errStopped = &apiError{status: http.StatusServiceUnavailable, message: "the engine has stopped"}
	// errClientGone only ends the handler, since no client is left to read it.
	errClientGone     = &apiError{status: http.StatusServiceUnavailable, message: "the client has left"}
	errTransferFailed = &apiError{
		status:  http.StatusBadGateway,
		message: "the KV transfer from the prefill engine failed",
		code:    "kv_transfer_failed",
	}
)

func (s *Server) timeoutError() *apiError {
	return &apiError{
		status:  http.StatusGatewayTimeout,
		message: fmt.Sprintf("the request did not finish within the e2eTimeout of %v", s.E2ETimeout),
		code:    "e2e_timeout",
	}
}

func badRequest(format string, args ...any) *apiError {
	return &apiError{status: http.StatusBadRequest, message: fmt.Sprintf(format, args...)}
}

func (e *apiError) logRefusal() {
	slog.Warn("request refused", "status", e.status, "reason", e.message)
}

// body returns the error as the JSON object that OpenAI's API sends.
func (e *apiError) body() any {
	details := map[string]any{"message": e.message, "type": "invalid_request_error", "param": nil, "code": nil}
	if e.status >= http.StatusInternalServerError {
		details["type"] = "server_error"
	}
	if e.code != "" {
		details["code"] = e.code
	}
	return map[string]any{"error": details}
}

func (e *apiError) write(w http.ResponseWriter) { writeJSON(w, e.status, e.body()) }
