package api

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

// The scheduler ends a late request between steps. It gets this long to, before the client is told without it.
const stepGrace = 100 * time.Millisecond

type completion struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	Model   string   `json:"model"`
	Choices []choice `json:"choices"`
	Usage   any      `json:"usage,omitempty"` // a nil *usage is written, as null
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

// answer sends one request's tokens.
type answer struct {
	*scheduler.Answer
	server     *Server
	format     format
	request    scheduler.Request
	clientGone <-chan struct{}
	stuck      <-chan time.Time // nil with no deadline
	received   int

	endLoan      func() // lets a prefill engine free the prompt's KV
	remoteCached *int
}

// next returns "" once the request has ended well.
func (a *answer) next() (token string, failure *apiError) {
	select {
	case token, more := <-a.Tokens: // first, so that a slow client does not lose an answer that was in time
		return a.take(token, more)
	default:
	}
	select {
	case token, more := <-a.Tokens:
		return a.take(token, more)
	case <-a.stuck:
		slog.Warn("a step has outlasted a request's e2eTimeout; a rank may be stuck", "id", a.request.ID)
		return "", a.server.timedOut()
	case <-a.server.Stopped:
		return "", errStopped
	case <-a.clientGone:
		return "", errClientGone
	}
}

func (a *answer) take(token byte, more bool) (string, *apiError) {
	a.endLoan()
	if more {
		a.received++
		return string(rune(token)), nil
	}
	switch a.Outcome {
	case scheduler.TimedOut:
		return "", a.server.timedOut()
	case scheduler.TransferFailed:
		return "", &apiError{
			http.StatusBadGateway,
			"the KV transfer from the prefill engine failed",
			"kv_transfer_failed",
		}
	case scheduler.Cancelled:
		return "", errClientGone
	}
	return "", nil
}

// endLoanLater is for a client that has left or timed out. Its KV may be on its way, and would
// be taken for good if the prefill engine had reused the blocks meanwhile.
func (a *answer) endLoanLater() {
	if a.remoteCached == nil {
		return
	}
	go func() {
		select {
		case <-a.Tokens:
		case <-a.server.Stopped:
		}
		a.endLoan()
	}()
}

func (a *answer) completion(text string, streamed, first bool, finish scheduler.Outcome) completion {
	var only choice
	a.format.fill(&only, text, streamed, first)
	if finish != "" {
		only.FinishReason = new(string(finish))
	}
	return completion{
		ID:      a.request.ID,
		Object:  a.format.object(streamed),
		Created: a.request.Arrived.Unix(),
		Model:   modelName,
		Choices: []choice{only},
	}
}

func (a *answer) usage() *usage {
	u := &usage{
		PromptTokens:     len(a.request.Prompt),
		CompletionTokens: a.received,
		TotalTokens:      len(a.request.Prompt) + a.received,
	}
	u.PromptDetails.CachedTokens = a.CachedTokens
	if a.remoteCached != nil { // where the prompt was computed
		u.PromptDetails.CachedTokens = *a.remoteCached
	}
	return u
}

func (a *answer) whole(w http.ResponseWriter) {
	var text []byte
	for {
		token, failure := a.next()
		if failure != nil {
			failure.write(w)
			return
		}
		if token == "" {
			break
		}
		text = append(text, token...)
	}
	reply := a.completion(string(text), false, true, a.Outcome)
	reply.Usage = a.usage()
	writeJSON(w, http.StatusOK, reply)
}

// stream holds back its header until the first token, so that an early failure gets its own status.
func (a *answer) stream(w http.ResponseWriter, includeUsage bool) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache")
	for first := true; ; first = false {
		token, failure := a.next()
		send := func(finish scheduler.Outcome) {
			chunk := a.completion(token, true, first, finish)
			if includeUsage {
				chunk.Usage = (*usage)(nil)
			}
			sendEvent(w, chunk)
		}
		switch {
		case failure != nil && first:
			failure.write(w)
			return
		case failure != nil:
			sendEvent(w, failure.body())
			return
		case token == "":
			if a.Outcome == scheduler.Stop {
				send(scheduler.Stop)
			}
			a.endStream(w, includeUsage)
			return
		case a.received == a.request.MaxTokens:
			send(scheduler.Length)
		default:
			send("")
		}
	}
}

func (a *answer) endStream(w http.ResponseWriter, includeUsage bool) {
	if includeUsage {
		last := a.completion("", true, false, "")
		last.Choices, last.Usage = []choice{}, a.usage()
		sendEvent(w, last)
	}
	fmt.Fprint(w, "data: [DONE]\n\n")
}

// sendEvent needs no error: a client that has left ends the request's context.
func sendEvent(w http.ResponseWriter, body any) {
	text, _ := json.Marshal(body)
	fmt.Fprintf(w, "data: %s\n\n", text)
	_ = http.NewResponseController(w).Flush()
}
