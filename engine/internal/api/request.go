package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

const (
	maxBodySize = 1 << 20
	bodyTimeout = 30 * time.Second
)

// completionRequest holds the fields of OpenAI's requests that matter here.
type completionRequest struct {
	Prompt   json.RawMessage `json:"prompt"`
	Messages []struct {
		Role    string          `json:"role"`
		Content json.RawMessage `json:"content"`
	} `json:"messages"`
	MaxTokens           *int    `json:"max_tokens"`
	MaxCompletionTokens *int    `json:"max_completion_tokens"`
	IgnoreEOS           bool    `json:"ignore_eos"`
	Temperature         float64 `json:"temperature"`
	Seed                int64   `json:"seed"`
	Stream              bool    `json:"stream"`
	StreamOptions       struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	// These would change the answer, so they are refused rather than ignored.
	N    int  `json:"n"`
	Echo bool `json:"echo"`
	Stop any  `json:"stop"`
}

// newCompletionRequest returns a request that holds OpenAI's defaults.
func newCompletionRequest() completionRequest {
	return completionRequest{Temperature: 1, N: 1, Seed: rand.Int64()}
}

// readBody decodes a request's JSON body, within the limits on its size and on the time to read it.
func readBody(w http.ResponseWriter, r *http.Request, into any) *apiError {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout)) // This fails only if the client has disconnected.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodySize))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return &apiError{
			status:  http.StatusRequestEntityTooLarge,
			message: fmt.Sprintf("the request is over the limit of %d bytes", maxBodySize),
		}
	}
	if err == nil {
		_ = control.SetReadDeadline(time.Time{})
		err = json.Unmarshal(body, into)
	}
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrongType.Field != "" {
		return badRequest("%s cannot be a JSON %.40s", wrongType.Field, wrongType.Value)
	}
	if err != nil {
		return badRequest("the request is not a JSON object: %v", err)
	}
	return nil
}

// toSchedulerRequest validates the request, and converts it into the scheduler's form.
func (c completionRequest) toSchedulerRequest(e endpoint, maxContext int) (scheduler.Request, *apiError) {
	request, failure := e.parse(c, maxContext)
	if failure != nil {
		return request, failure
	}
	if c.Temperature < 0 || c.Temperature > 2 {
		return request, badRequest("temperature must be from 0 to 2")
	}
	if c.N != 1 || c.Echo || c.hasStopSequences() {
		return request, badRequest("this engine does not support n, echo or stop")
	}
	request.Temperature = c.Temperature
	request.Seed = uint64(c.Seed)
	return request, checkLength(request, maxContext)
}

// hasStopSequences reports whether stop is anything but null or an empty list.
func (c completionRequest) hasStopSequences() bool {
	if list, isList := c.Stop.([]any); isList {
		return len(list) > 0
	}
	return c.Stop != nil
}

// checkLength refuses a request whose prompt and answer together would not fit in the context.
func checkLength(request scheduler.Request, maxContext int) *apiError {
	if request.MaxTokens < 1 {
		return badRequest("max_tokens must be at least 1")
	}
	if request.MaxTokens > maxContext-len(request.Prompt) {
		failure := badRequest("the prompt's %d tokens and max_tokens of %d exceed the context of %d",
			len(request.Prompt), request.MaxTokens, maxContext)
		failure.code = "context_length_exceeded"
		return failure
	}
	return nil
}
