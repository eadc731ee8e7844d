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
	"slices"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

// A decode engine posts a prompt here. The prefill engine answers with where its
// KV lies, and keeps that for as long as the connection stays open.
const prefillPath = "/kv/prefill"

// Terms must be the same for both engines.
type Terms struct {
	model.Shape
	Rails int
}

type prefillRequest struct {
	ID     string  `json:"id"`
	Terms  Terms   `json:"terms"`
	Prompt []int32 `json:"prompt"`
}

type loan struct {
	Source       model.Source `json:"source"`
	CachedTokens int          `json:"cached_tokens"`
	end          func()
}

// Lender is a prefill engine's side.
type Lender struct {
	Terms  Terms
	Source model.Source // without blocks
}

func (s *Server) prefill(w http.ResponseWriter, r *http.Request) {
	var asked prefillRequest
	failure := readBody(w, r, &asked)
	request := scheduler.Request{
		ID:        fmt.Sprintf("%.64s", asked.ID),
		Prompt:    asked.Prompt,
		MaxTokens: 1,
		Arrived:   time.Now(),
		Hold:      true,
	}
	switch {
	case failure != nil:
	case asked.Terms != s.Lender.Terms:
		failure = badRequest("the engines differ: prefill has %+v, and decode %+v", s.Lender.Terms, asked.Terms)
		failure.status = http.StatusConflict // no fault of the client's
	case !areTokens(asked.Prompt):
		failure = badRequest("prompt must be a list of token ids")
	default:
		failure = checkLength(request, s.Scheduler.MaxContext())
	}
	var a *answer
	if failure == nil {
		a, failure = s.start(r.Context(), request)
	}
	for token := "wait"; failure == nil && token != ""; {
		token, failure = a.next()
	}
	if failure != nil {
		failure.write(w)
		return
	}
	lent := loan{Source: s.Lender.Source, CachedTokens: a.CachedTokens}
	lent.Source.Blocks = a.Blocks
	writeJSON(w, http.StatusOK, lent)
	_ = http.NewResponseController(w).Flush() // a failure ends the context
	select {
	case <-r.Context().Done():
	case <-s.Stopped:
	}
}

// Borrower is a decode engine's side.
type Borrower struct {
	Terms   Terms
	URL     string
	waiting atomic.Int64
}

var prefillClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func (b *Borrower) borrow(ctx context.Context, request scheduler.Request, s *Server) (*loan, *apiError) {
	b.waiting.Add(1)
	defer b.waiting.Add(-1)
	// Once the loan is made, only the answer ends it.
	call, end := context.WithCancelCause(context.WithoutCancel(ctx))
	if !s.KeepAbandoned {
		defer context.AfterFunc(ctx, func() { end(nil) })()
	}
	if !request.Deadline.IsZero() {
		defer time.AfterFunc(time.Until(request.Deadline), func() { end(context.DeadlineExceeded) }).Stop()
	}
	go func() {
		select {
		case <-s.Stopped:
			end(nil)
		case <-call.Done():
		}
	}()
	borrowed, failure := b.call(call, request)
	if failure == nil {
		borrowed.end = func() { end(nil) }
		return borrowed, nil
	}
	defer end(nil)
	switch cause := context.Cause(call); {
	case errors.Is(cause, context.DeadlineExceeded):
		return nil, s.timedOut()
	case cause != nil && ctx.Err() != nil:
		return nil, errClientGone
	case cause != nil:
		return nil, errStopped
	}
	return nil, failure
}

// endedInPrefill accounts for a request that our scheduler will never see.
func (s *Server) endedInPrefill(request scheduler.Request, failure *apiError) {
	switch {
	case failure == errStopped:
	case failure == errClientGone:
		s.Scheduler.Dismiss(request, scheduler.Cancelled)
	case failure.status == http.StatusGatewayTimeout:
		s.Scheduler.Dismiss(request, scheduler.TimedOut, "reason", failure.message)
	case failure.status < http.StatusInternalServerError:
		failure.logRefusal()
	default:
		s.Scheduler.Dismiss(request, scheduler.PrefillFailed, "status", failure.status, "reason", failure.message)
	}
}

func prefillFailed(format string, args ...any) *apiError {
	return &apiError{http.StatusBadGateway, "prefill failed: " + fmt.Sprintf(format, args...), "prefill_failed"}
}

// call leaves the connection open, until ctx ends.
func (b *Borrower) call(ctx context.Context, request scheduler.Request) (*loan, *apiError) {
	body, _ := json.Marshal(prefillRequest{request.ID, b.Terms, request.Prompt}) // these types always encode
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, b.URL+prefillPath, bytes.NewReader(body))
	if err != nil {
		return nil, prefillFailed("%v", err)
	}
	response, err := prefillClient.Do(post)
	if err != nil {
		return nil, prefillFailed("%v", err)
	}
	context.AfterFunc(ctx, func() { _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		return nil, relayed(response)
	}
	var borrowed loan
	if json.NewDecoder(io.LimitReader(response.Body, maxBodySize)).Decode(&borrowed) != nil ||
		!b.fits(borrowed.Source) {
		return nil, prefillFailed("its answer is not a prefill engine's")
	}
	return &borrowed, nil
}

// relayed keeps a status that tells the client to change its request or to wait. Any other is our pair's fault.
func relayed(response *http.Response) *apiError {
	text, _ := io.ReadAll(io.LimitReader(response.Body, 1000))
	var reply struct {
		Error struct{ Message, Code string }
	}
	_ = json.Unmarshal(text, &reply) // some other server may have answered
	message := cmp.Or(reply.Error.Message, string(bytes.TrimSpace(text)))
	switch response.StatusCode {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusTooManyRequests, http.StatusGatewayTimeout:
		return &apiError{response.StatusCode, "the prefill engine says: " + message, reply.Error.Code}
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		return prefillFailed("%s, from an engine that must have --role prefill: %s", response.Status, message)
	}
	return prefillFailed("%s: %s", response.Status, message)
}

// fits keeps a wrong answer from crashing the ranks.
func (b *Borrower) fits(source model.Source) bool {
	layers := 0
	for _, some := range source.Split {
		layers += int(some)
	}
	return source.Tensor > 0 && model.Heads%source.Tensor == 0 && layers == b.Terms.Layers &&
		slices.Min(source.Split) > 0 &&
		len(source.Ports) == int(source.Tensor)*len(source.Split)*b.Terms.Rails
}
