package api

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

// stepGrace is how long after a request's deadline the handler waits for the scheduler, which ends late requests
// between steps. After that the handler reports the timeout itself.
const stepGrace = 100 * time.Millisecond

// completion is a reply, or one chunk of a streamed reply, in OpenAI's form.
type completion struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	Model   string   `json:"model"`
	Choices []choice `json:"choices"`
	Usage   any      `json:"usage,omitempty"` // A nil *usage is written as null.
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

// response writes one request's tokens to its client.
type response struct {
	*scheduler.Output
	server      *Server
	endpoint    endpoint
	request     scheduler.Request
	clientGone  <-chan struct{}
	stepOverdue <-chan time.Time // It is nil if the request has no deadline.
	received    int

	// releaseLease lets the prefill engine free the prompt's KV blocks.
	releaseLease func()
	// remoteCachedTokens is the prefill engine's count of cached tokens, or nil if the prompt was computed here.
	remoteCachedTokens *int
}

// nextToken waits for the next token. It returns "" and no failure once the request has finished normally.
func (r *response) nextToken() (token string, failure *apiError) {
	// Tokens that are ready come first, so that a slow client does not lose an answer that finished in time.
	select {
	case token, more := <-r.Tokens:
		return r.handleToken(token, more)
	default:
	}
	select {
	case token, more := <-r.Tokens:
		return r.handleToken(token, more)
	case <-r.stepOverdue:
		slog.Info("a request's deadline passed during a step", "id", r.request.ID)
		return "", r.server.timeoutError()
	case <-r.server.Stopped:
		return "", errStopped
	case <-r.clientGone:
		return "", errClientGone
	}
}

// handleToken interprets one receive from the Tokens channel. Any receive means that the KV transfer is over.
func (r *response) handleToken(token byte, more bool) (string, *apiError) {
	r.releaseLease()
	if more {
		r.received++
		return string(rune(token)), nil
	}
	switch r.Outcome {
	case scheduler.TimedOut:
		return "", r.server.timeoutError()
	case scheduler.TransferFailed:
		return "", errTransferFailed
	case scheduler.Cancelled:
		return "", errClientGone
	}
	return "", nil
}

// releaseLeaseAfterTransfer releases the lease once the scheduler has finished reading the remote KV blocks. A
// client may disconnect or time out during the transfer. Releasing at once would let the prefill engine reuse the
// blocks, and this engine would then cache wrong values.
func (r *response) releaseLeaseAfterTransfer() {
	if r.remoteCachedTokens == nil {
		return
	}
	go func() {
		select {
		case <-r.Tokens:
		case <-r.server.Stopped:
		}
		r.releaseLease()
	}()
}

// completion builds a reply or a chunk that holds the text. An empty finish leaves finish_reason null.
func (r *response) completion(text string, streamed, first bool, finish scheduler.Outcome) completion {
	var only choice
	r.endpoint.fill(&only, text, streamed, first)
	if finish != "" {
		only.FinishReason = new(string(finish))
	}
	return completion{
		ID:      r.request.ID,
		Object:  r.endpoint.object(streamed),
		Created: r.request.Arrived.Unix(),
		Model:   modelName,
		Choices: []choice{only},
	}
}

func (r *response) usage() *usage {
	u := &usage{
		PromptTokens:     len(r.request.Prompt),
		CompletionTokens: r.received,
		TotalTokens:      len(r.request.Prompt) + r.received,
	}
	u.PromptDetails.CachedTokens = r.CachedTokens
	if r.remoteCachedTokens != nil {
		u.PromptDetails.CachedTokens = *r.remoteCachedTokens
	}
	return u
}

// writeWhole waits for every token, and writes them as one JSON reply.
func (r *response) writeWhole(w http.ResponseWriter) {
	var text []byte
	for {
		token, failure := r.nextToken()
		if failure != nil {
			failure.write(w)
			return
		}
		if token == "" {
			break
		}
		text = append(text, token...)
	}
	reply := r.completion(string(text), false, true, r.Outcome)
	reply.Usage = r.usage()
	writeJSON(w, http.StatusOK, reply)
}

// writeStream writes each token as a server-sent event. It sends no header before the first token, so that an early
// failure gets its own HTTP status.
func (r *response) writeStream(w http.ResponseWriter, includeUsage bool) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache")
	for first := true; ; first = false {
		token, failure := r.nextToken()
		send := func(finish scheduler.Outcome) {
			chunk := r.completion(token, true, first, finish)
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
			if r.Outcome == scheduler.Stop {
				send(scheduler.Stop)
			}
			r.endStream(w, includeUsage)
			return
		case r.received == r.request.MaxTokens:
			send(scheduler.Length)
		default:
			send("")
		}
	}
}

// endStream writes the usage chunk, if it was asked for, and the end marker.
func (r *response) endStream(w http.ResponseWriter, includeUsage bool) {
	if includeUsage {
		last := r.completion("", true, false, "")
		last.Choices = []choice{}
		last.Usage = r.usage()
		sendEvent(w, last)
	}
	fmt.Fprint(w, "data: [DONE]\n\n")
}

// sendEvent writes and flushes one server-sent event. It ignores write errors, because a disconnected client also
// ends the request's context.
func sendEvent(w http.ResponseWriter, body any) {
	text, _ := json.Marshal(body)
	fmt.Fprintf(w, "data: %s\n\n", text)
	_ = http.NewResponseController(w).Flush()
}
