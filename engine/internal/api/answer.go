package api

import (
	"encoding/json"
	"fmt"
	"net/http"
)

// answer sends one request's tokens. The model has no end token, so every
// answer runs to max_tokens.
type answer struct {
	completion
	used                usage
	tokens              <-chan byte
	stopped, clientGone <-chan struct{}
}

func (a *answer) next() (token byte, ok bool) {
	select {
	case token = <-a.tokens:
		return token, true
	case <-a.stopped:
	case <-a.clientGone:
	}
	return 0, false
}

func (a *answer) whole(w http.ResponseWriter) {
	text := make([]byte, a.used.CompletionTokens)
	for i := range text {
		var ok bool
		if text[i], ok = a.next(); !ok {
			writeJSON(w, errStopped.status, errStopped.body())
			return
		}
	}
	a.Choices, a.Usage = []choice{{Text: string(text), FinishReason: new("length")}}, &a.used
	writeJSON(w, http.StatusOK, a.completion)
}

func (a *answer) stream(w http.ResponseWriter, includeUsage bool) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache")
	for left := a.used.CompletionTokens; left > 0; left-- {
		token, ok := a.next()
		if !ok {
			sendEvent(w, errStopped.body())
			return
		}
		a.Choices = []choice{{Text: string(rune(token))}}
		if left == 1 {
			a.Choices[0].FinishReason = new("length")
		}
		sendEvent(w, a.completion)
	}
	if includeUsage {
		a.Choices, a.Usage = []choice{}, &a.used
		sendEvent(w, a.completion)
	}
	fmt.Fprint(w, "data: [DONE]\n\n")
}

// sendEvent needs no error: a client that has left ends the request's context.
func sendEvent(w http.ResponseWriter, body any) {
	text, _ := json.Marshal(body)
	fmt.Fprintf(w, "data: %s\n\n", text)
	_ = http.NewResponseController(w).Flush()
}
