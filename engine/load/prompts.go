package load

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxPromptsSize = 1 << 30
	maxLineSize    = 64 << 20
)

// Prompt is one of the user's own.
type Prompt struct {
	messages     []message
	fields       map[string]json.RawMessage // the rest of its line
	outputTokens int                        // 0 for the workload's
}

// ReadPrompts reads JSON Lines. Each is a string, or an object with "prompt" or
// "messages" and any other fields of a request, alone or as the "body" of OpenAI's batch format.
func ReadPrompts(in io.Reader) (prompts []Prompt, err error) {
	limited := &io.LimitedReader{R: in, N: maxPromptsSize + 1}
	lines := bufio.NewScanner(transform.NewReader(limited, unicode.BOMOverride(encoding.Nop.NewDecoder())))
	lines.Buffer(nil, maxLineSize)
	number := 1
	for ; lines.Scan() && limited.N > 0; number++ {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff"))) // files get joined, marks and all
		if len(line) == 0 {
			continue
		}
		prompt, err := parsePrompt(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		prompts = append(prompts, prompt)
	}
	switch err := lines.Err(); {
	case limited.N <= 0:
		return nil, fmt.Errorf("it is over the limit of %d MiB", maxPromptsSize>>20)
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("line %d is over the limit of %d MiB", number, maxLineSize>>20)
	case err == nil && len(prompts) == 0:
		return nil, errors.New("it holds no prompt")
	default:
		return prompts, err
	}
}

type promptLine struct {
	Prompt              string      `json:"prompt"`
	Messages            []message   `json:"messages"`
	MaxTokens           *float64    `json:"max_tokens"` // pandas writes 300.0
	MaxCompletionTokens *float64    `json:"max_completion_tokens"`
	OutputTokens        *float64    `json:"output_tokens"`
	N                   *float64    `json:"n"`
	Body                *promptLine `json:"body"`
}

func parsePrompt(line []byte) (Prompt, error) {
	var fields promptLine
	var err error
	switch {
	case !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0:
		return Prompt{}, errors.New("it is not UTF-8; save the file as that")
	case line[0] == '"':
		err = json.Unmarshal(line, &fields.Prompt)
	case line[0] == '[':
		return Prompt{}, errors.New("it begins a JSON array; write one prompt a line, as `jq -c '.[]'` does")
	default:
		err = json.Unmarshal(line, &fields)
	}
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return Prompt{}, fmt.Errorf("%s cannot be a JSON %s", cmp.Or(wrongType.Field, "a prompt"), wrongType.Value)
	}
	if err != nil && bytes.IndexByte(line, '\r') >= 0 {
		return Prompt{}, errors.New(
			"it holds a lone CR, which ends no line; save the file with LF or CRLF line endings",
		)
	}
	if err != nil {
		return Prompt{}, fmt.Errorf("it is not one whole JSON value: %w", err)
	}
	if fields.Body != nil {
		line, fields = []byte(gjson.GetBytes(line, "body").Raw), *fields.Body
	}
	prompt := Prompt{messages: fields.Messages, fields: otherFields(line)}
	if limit := cmp.Or(fields.MaxCompletionTokens, fields.MaxTokens, fields.OutputTokens); limit != nil {
		prompt.outputTokens = int(*limit)
		if *limit < 1 || *limit > maxPromptTokens || float64(prompt.outputTokens) != *limit {
			return prompt, fmt.Errorf(
				"its answer's length, %v, is not a whole number from 1 to %d",
				*limit,
				maxPromptTokens,
			)
		}
	}
	switch {
	case fields.N != nil && *fields.N != 1:
		return prompt, errors.New(`its "n" must be 1, since one answer to a request is timed`)
	case (fields.Prompt == "") == (len(fields.Messages) == 0):
		return prompt, errors.New(`it needs either a "prompt" or "messages", and not empty`)
	case fields.Prompt != "":
		prompt.messages = []message{newMessage("user", fields.Prompt)}
	case slices.ContainsFunc(fields.Messages, func(m message) bool { return m["role"] == nil }):
		return prompt, errors.New(`each of its messages needs a "role"`)
	}
	return prompt, nil
}

// ownFields are those that we read, or must set. A batch file's model is seldom this server's.
var ownFields = []string{
	"prompt",
	"messages",
	"max_tokens",
	"max_completion_tokens",
	"output_tokens",
	"model",
	"stream",
	"stream_options",
}

// otherFields passes over nulls, which a table's export writes for what a row lacks.
func otherFields(line []byte) (fields map[string]json.RawMessage) {
	gjson.ParseBytes(line).ForEach(func(name, value gjson.Result) bool {
		if name.Str != "" && value.Type != gjson.Null && !slices.Contains(ownFields, strings.ToLower(name.Str)) {
			if fields == nil {
				fields = map[string]json.RawMessage{}
			}
			fields[strings.Clone(name.Str)] = json.RawMessage(value.Raw)
		}
		return true
	})
	return fields
}

// withPrefix leaves the prompt's own messages as they are.
func withPrefix(messages []message, prefix string) []message {
	first := maps.Clone(messages[0])
	var text string
	var parts []json.RawMessage
	if json.Unmarshal(first["content"], &parts) == nil && parts != nil {
		part, _ := json.Marshal(map[string]string{"type": "text", "text": prefix}) // these always encode
		first["content"], _ = json.Marshal(append([]json.RawMessage{part}, parts...))
	} else {
		_ = json.Unmarshal(first["content"], &text) // it may be absent
		first["content"], _ = json.Marshal(prefix + text)
	}
	return append([]message{first}, messages[1:]...)
}

// plainText is a conversation as /v1/completions takes it.
func plainText(messages []message) string {
	var whole bytes.Buffer
	for _, m := range messages {
		var text string
		var parts []struct{ Text string }
		if json.Unmarshal(m["content"], &text) != nil && json.Unmarshal(m["content"], &parts) == nil {
			for _, part := range parts {
				text += part.Text
			}
		}
		whole.WriteString(text)
	}
	return whole.String()
}
