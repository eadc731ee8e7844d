package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

// prefillPath is the route to which a decode engine posts a prompt. The prefill engine replies with the location of
// the prompt's KV blocks, and keeps them for as long as the connection stays open.
const prefillPath = "/kv/prefill"

// TransferSpec holds the settings on which a prefill and a decode engine must agree.
type TransferSpec struct {
	model.Spec
	Rails int
}

type prefillRequest struct {
	ID     string       `json:"id"`
	Spec   TransferSpec `json:"terms"`
	Prompt []int32      `json:"prompt"`
}

// lease gives a decode engine the use of a prompt's KV blocks on the prefill engine, until it calls release.
type lease struct {
	RemoteKV     model.RemoteKV `json:"source"`
	CachedTokens int            `json:"cached_tokens"`
	release      func()
}

// KVProducer is a prefill engine's side of the KV transfer.
type KVProducer struct {
	Spec     TransferSpec
	RemoteKV model.RemoteKV // Its Blocks are filled in for each lease.
}

// handlePrefill computes a decode engine's prompt, replies with a lease, and holds the KV blocks until the
// decode engine closes the connection.
func (s *Server) handlePrefill(w http.ResponseWriter, r *http.Request) {
	output, failure := s.computePrefill(w, r)
	if failure != nil {
		failure.write(w)
		return
	}
	granted := lease{RemoteKV: s.Producer.RemoteKV, CachedTokens: output.CachedTokens}
	granted.RemoteKV.Blocks = output.Blocks
	writeJSON(w, http.StatusOK, granted)
	_ = http.NewResponseController(w).Flush() // A failure ends the request's context.
	select {
	case <-r.Context().Done():
	case <-s.Stopped:
	}
}

// computePrefill validates a prefill request, and waits until its prompt is in the KV cache.
func (s *Server) computePrefill(w http.ResponseWriter, r *http.Request) (*scheduler.Output, *apiError) {
	var body prefillRequest
	if failure := readBody(w, r, &body); failure != nil {
		return nil, failure
	}
	if body.Spec != s.Producer.Spec {
		// The status is not 400, which the decode engine would pass on as its client's fault.
		message := fmt.Sprintf("the engines differ: prefill has %+v, and decode %+v", s.Producer.Spec, body.Spec)
		return nil, &apiError{status: http.StatusConflict, message: message}
	}
	if !validTokenIDs(body.Prompt) {
		return nil, badRequest("prompt must be a list of token ids")
	}
	request := scheduler.Request{
		ID:        fmt.Sprintf("%.64s", body.ID),
		Prompt:    body.Prompt,
		MaxTokens: 1,
		Arrived:   time.Now(),
		HoldKV:    true,
	}
	if failure := checkLength(request, s.Scheduler.MaxContext()); failure != nil {
		return nil, failure
	}
	reply, failure := s.submit(r.Context(), request)
	if failure != nil {
		return nil, failure
	}
	for {
		token, failure := reply.nextToken()
		if token == "" {
			return reply.Output, failure
		}
	}
}

// KVConsumer is a decode engine's side of the KV transfer.
type KVConsumer struct {
	Spec TransferSpec
	// URL is the prefill engine's base URL.
	URL string
	// waiting counts the requests whose prompts the prefill engine is still computing.
	waiting atomic.Int64
}

// prefillClient uses one connection for each request, because closing the connection releases the lease.
var prefillClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// acquireLease has the prefill engine compute the request's prompt. It gives up if the deadline passes, the engine
// stops, or the client disconnects.
func (c *KVConsumer) acquireLease(ctx context.Context, request scheduler.Request, s *Server) (*lease, *apiError) {
	c.waiting.Add(1)
	defer c.waiting.Add(-1)
	// The call outlives ctx, because only the response may release a lease that has been granted.
	call, end := context.WithCancelCause(context.WithoutCancel(ctx))
	if !s.KeepAbandoned {
		stopWatching := context.AfterFunc(ctx, func() { end(nil) })
		defer stopWatching()
	}
	if !request.Deadline.IsZero() {
		timer := time.AfterFunc(time.Until(request.Deadline), func() { end(context.DeadlineExceeded) })
		defer timer.Stop()
	}
	go func() {
		select {
		case <-s.Stopped:
			end(nil)
		case <-call.Done():
		}
	}()
	lease, failure := c.requestPrefill(call, request)
	if failure == nil {
		lease.release = func() { end(nil) }
		return lease, nil
	}
	defer end(nil)
	switch cause := context.Cause(call); {
	case errors.Is(cause, context.DeadlineExceeded):
		return nil, s.timeoutError()
	case cause != nil && ctx.Err() != nil:
		return nil, errClientGone
	case cause != nil:
		return nil, errStopped
	}
	return nil, failure
}

// recordPrefillFailure logs and counts a request that ended in the prefill engine, and so never reaches this
// engine's scheduler.
func (s *Server) recordPrefillFailure(request scheduler.Request, failure *apiError) {
	switch {
	case failure == errStopped:
	case failure == errClientGone:
		s.Scheduler.RecordPrefillEnd(request, scheduler.Cancelled)
	case failure.status == http.StatusGatewayTimeout:
		s.Scheduler.RecordPrefillEnd(request, scheduler.TimedOut, "reason", failure.message)
	case failure.status < http.StatusInternalServerError:
		failure.logRefusal()
	default:
		s.Scheduler.RecordPrefillEnd(request, scheduler.PrefillFailed,
			"status", failure.status, "reason", failure.message)
	}
}

func prefillFailed(format string, args ...any) *apiError {
	return &apiError{http.StatusBadGateway, "prefill failed: " + fmt.Sprintf(format, args...), "prefill_failed"}
}

// requestPrefill posts the prompt to the prefill engine and reads the lease. It leaves the connection open until
// ctx ends.
func (c *KVConsumer) requestPrefill(ctx context.Context, request scheduler.Request) (*lease, *apiError) {
	body, _ := json.Marshal(prefillRequest{request.ID, c.Spec, request.Prompt}) // These types always encode.
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+prefillPath, bytes.NewReader(body))
	if err != nil {
		return nil, prefillFailed("%v", err)
	}
	response, err := prefillClient.Do(post)
	if err != nil {
		return nil, prefillFailed("%v", err)
	}
	context.AfterFunc(ctx, func() { _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		return nil, prefillError(response)
	}
	var granted lease
	err = json.NewDecoder(io.LimitReader(response.Body, maxBodySize)).Decode(&granted)
	if err != nil || !c.isValid(granted.RemoteKV) {
		return nil, prefillFailed("its answer is not a prefill engine's")
	}
	return &granted, nil
}

// prefillError converts a prefill engine's error reply. It keeps a status that tells the client to change its
// request or to wait, and turns any other into 502.
func prefillError(response *http.Response) *apiError {
	const maxQuotedBytes = 1000
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxQuotedBytes))
	var reply struct {
		Error struct{ Message, Code string }
	}
	_ = json.Unmarshal(text, &reply) // A server that is not ours may reply with anything.
	message := cmp.Or(reply.Error.Message, string(bytes.TrimSpace(text)))
	switch response.StatusCode {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusTooManyRequests, http.StatusGatewayTimeout:
		return &apiError{response.StatusCode, "the prefill engine says: " + message, reply.Error.Code}
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		return prefillFailed("%s, from an engine that must have --role prefill: %s", response.Status, message)
	}
	return prefillFailed("%s: %s", response.Status, message)
}

// isValid reports whether a prefill engine's description of its KV cache fits this model.
// An invalid one would crash the ranks that read from it.
func (c *KVConsumer) isValid(remote model.RemoteKV) bool {
	if remote.TensorParallel <= 0 || model.Heads%remote.TensorParallel != 0 {
		return false
	}
	layers := 0
	for _, stageLayers := range remote.StageLayers {
		if stageLayers <= 0 {
			return false
		}
		layers += int(stageLayers)
	}
	return layers == c.Spec.Layers && len(remote.Ports) == remote.Ranks()*c.Spec.Rails
}
