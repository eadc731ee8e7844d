package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"

	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

const maxBodySize = 1 << 20

// completionRequest holds the fields of OpenAI's request that matter here.
type completionRequest struct {
	Prompt        json.RawMessage `json:"prompt"`
	MaxTokens     int             `json:"max_tokens"`
	Temperature   float64         `json:"temperature"`
	Seed          int64           `json:"seed"`
	Stream        bool            `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`

	// These would change the answer, so they are refused rather than ignored.
	N    int  `json:"n"`
	Echo bool `json:"echo"`
	Stop any  `json:"stop"`
}

func readRequest(w http.ResponseWriter, r *http.Request) (completionRequest, *apiError) {
	request := completionRequest{MaxTokens: 16, Temperature: 1, N: 1, Seed: rand.Int64()} // OpenAI's defaults
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodySize))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return request, &apiError{http.StatusRequestEntityTooLarge, fmt.Sprintf("the request is over the limit of %d bytes", maxBodySize)}
	}
	if err == nil {
		err = json.Unmarshal(body, &request)
	}
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrongType.Field != "" {
		return request, badRequest("%s cannot be a JSON %s", wrongType.Field, wrongType.Value)
	}
	if err != nil {
		return request, badRequest("the request is not a JSON object: %v", err)
	}
	return request, nil
}

func (c completionRequest) validated() (scheduler.Request, *apiError) {
	prompt, ok := parsePrompt(c.Prompt)
	request := scheduler.Request{Prompt: prompt, MaxTokens: c.MaxTokens, Temperature: c.Temperature, Seed: uint64(c.Seed)}
	stops, isList := c.Stop.([]any)
	switch {
	case !ok:
		return request, badRequest("prompt must be one string, or a list of token ids below %d", model.Vocabulary)
	case c.MaxTokens < 1:
		return request, badRequest("max_tokens must be at least 1")
	case c.MaxTokens > model.MaxContext-len(prompt):
		return request, badRequest("the prompt's %d tokens and max_tokens of %d exceed the context of %d", len(prompt), c.MaxTokens, model.MaxContext)
	case c.Temperature < 0 || c.Temperature > 2:
		return request, badRequest("temperature must be from 0 to 2")
	case c.N != 1, c.Echo, c.Stop != nil && (!isList || len(stops) > 0):
		return request, badRequest("this engine does not support n, echo or stop")
	}
	return request, nil
}

func parsePrompt(raw json.RawMessage) ([]int32, bool) {
	var text *string
	if json.Unmarshal(raw, &text) == nil && text != nil {
		return model.Tokenize(*text), true
	}
	var texts []string
	if json.Unmarshal(raw, &texts) == nil && len(texts) == 1 {
		return model.Tokenize(texts[0]), true
	}
	var ids []int32
	err := json.Unmarshal(raw, &ids)
	return ids, err == nil && len(ids) > 0 && slices.Min(ids) >= 0 && slices.Max(ids) < model.Vocabulary
}
