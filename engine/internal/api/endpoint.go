package api

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

// endpoint holds what differs between /v1/completions and /v1/chat/completions.
type endpoint interface {
	// parse reads the prompt and the token limit from a request's body.
	parse(c completionRequest, maxContext int) (scheduler.Request, *apiError)
	idPrefix() string
	// object returns the value of a reply's "object" field.
	object(streamed bool) string
	// fill puts generated text into the field of a choice that the endpoint uses.
	fill(c *choice, text string, streamed, first bool)
}

type choice struct {
	Index        int      `json:"index"`
	Text         *string  `json:"text,omitempty"`
	Message      *message `json:"message,omitempty"`
	Delta        *message `json:"delta,omitempty"`
	Logprobs     any      `json:"logprobs"`
	FinishReason *string  `json:"finish_reason"`
}

type message struct {
	Role    string `json:"role,omitempty"`
	Content string `json:"content"`
}

// textEndpoint is /v1/completions. It has no turns, so every answer runs to max_tokens.
type textEndpoint struct{}

func (textEndpoint) idPrefix() string                       { return "cmpl-" }
func (textEndpoint) object(bool) string                     { return "text_completion" }
func (textEndpoint) fill(c *choice, text string, _, _ bool) { c.Text = &text }

func (textEndpoint) parse(c completionRequest, _ int) (scheduler.Request, *apiError) {
	prompt, ok := parsePrompt(c.Prompt)
	if !ok {
		return scheduler.Request{}, badRequest("prompt must be one string, or a list of token ids below %d",
			model.VocabularySize)
	}
	const defaultMaxTokens = 16 // This is OpenAI's default.
	return scheduler.Request{Prompt: prompt, MaxTokens: *cmp.Or(c.MaxTokens, new(defaultMaxTokens))}, nil
}

// parsePrompt accepts a string or a list of token ids, alone or as the only item of a list.
func parsePrompt(raw json.RawMessage) ([]int32, bool) {
	var text *string
	if json.Unmarshal(raw, &text) == nil && text != nil {
		return model.Tokenize(*text), true
	}
	var texts []string
	if json.Unmarshal(raw, &texts) == nil && len(texts) == 1 {
		return model.Tokenize(texts[0]), true
	}
	var lists [][]int32
	if json.Unmarshal(raw, &lists) == nil && len(lists) == 1 {
		return lists[0], validTokenIDs(lists[0])
	}
	var ids []int32
	err := json.Unmarshal(raw, &ids)
	return ids, err == nil && validTokenIDs(ids)
}

func validTokenIDs(ids []int32) bool {
	return len(ids) > 0 && slices.Min(ids) >= 0 && slices.Max(ids) < model.VocabularySize
}

// chatEndpoint is /v1/chat/completions.
type chatEndpoint struct{}

func (chatEndpoint) idPrefix() string { return "chatcmpl-" }

func (chatEndpoint) object(streamed bool) string {
	if streamed {
		return "chat.completion.chunk"
	}
	return "chat.completion"
}

func (chatEndpoint) fill(c *choice, text string, streamed, first bool) {
	m := &message{Content: text}
	if first {
		m.Role = "assistant"
	}
	if streamed {
		c.Delta = m
	} else {
		c.Message = m
	}
}

// parse applies the chat template: each turn is BeginToken, the role, a colon and the text. A conversation's next
// prompt therefore begins with its last prompt and answer, and can reuse their KV cache.
func (chatEndpoint) parse(c completionRequest, maxContext int) (request scheduler.Request, failure *apiError) {
	if len(c.Messages) == 0 {
		return request, badRequest("messages must be a list of at least one")
	}
	for i, m := range c.Messages {
		text, ok := parseContent(m.Content)
		if !slices.Contains([]string{"system", "developer", "user", "assistant", "tool"}, m.Role) {
			return request, badRequest("messages[%d].role must be system, developer, user, assistant or tool", i)
		}
		if !ok || m.Content == nil && m.Role != "assistant" {
			return request, badRequest("messages[%d].content must be a string, or a list of text parts", i)
		}
		request.Prompt = append(request.Prompt, model.Tokenize(m.Role+":"+text)...)
	}
	request.Prompt = append(request.Prompt, model.Tokenize("assistant:")...)
	request.MayEnd = !c.IgnoreEOS
	remainingContext := max(1, maxContext-len(request.Prompt))
	request.MaxTokens = *cmp.Or(c.MaxCompletionTokens, c.MaxTokens, &remainingContext)
	return request, nil
}

// parseContent returns the text of a message's content, which is a string or a list of text parts.
func parseContent(raw json.RawMessage) (text string, ok bool) {
	if raw == nil || json.Unmarshal(raw, &text) == nil {
		return text, true
	}
	var parts []struct{ Type, Text string }
	if json.Unmarshal(raw, &parts) != nil {
		return "", false
	}
	var joined strings.Builder
	for _, part := range parts {
		if part.Type != "text" {
			return "", false
		}
		joined.WriteString(part.Text)
	}
	return joined.String(), true
}
