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

	"github.com/kernelight/kernelight/internal/textio"
)

// These bound the memory that a file of prompts can take.
const (
	maxPromptsSize = 1 << 30
	maxLineSize    = 64 << 20
)

// Prompt is one of the user's own prompts.
type Prompt struct {
	messages []message
	// fields holds the other fields of the prompt's line, which are sent unchanged.
	fields map[string]json.RawMessage
	// outputTokens is 0 if the workload's limit applies.
	outputTokens int
}

// ReadPrompts reads JSON Lines, which may be compressed. Each line is a string, or an object with "prompt" or
// "messages" and any other fields of a request. The object may also be the "body" of OpenAI's batch format.
// encodingName is as for textio.NewReader.
func ReadPrompts(in io.Reader, encodingName string) ([]Prompt, error) {
	text, err := textio.NewReader(in, encodingName)
	if err != nil {
		return nil, err
	}
	defer text.Close()
	limited := &io.LimitedReader{R: text, N: maxPromptsSize + 1}
	lines := bufio.NewScanner(limited)
	lines.Buffer(nil, maxLineSize)
	var prompts []Prompt
	number := 1
	for ; lines.Scan() && limited.N > 0; number++ {
		// Files that were concatenated have a byte order mark at the start of each.
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		prompt, err := parsePrompt(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, cmp.Or(lines.Err(), err)) // A read error cuts a line short.
		}
		prompts = append(prompts, prompt)
	}
	switch err := lines.Err(); {
	case limited.N <= 0:
		return nil, fmt.Errorf("it is over the limit of %d MiB; use fewer prompts", maxPromptsSize>>20)
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("line %d is over the limit of %d MiB", number, maxLineSize>>20)
	case err == nil && len(prompts) == 0:
		return nil, errors.New("it holds no prompt")
	default:
		return prompts, err
	}
}

// promptLine is the fields of one line that we read.
type promptLine struct {
	Prompt              string      `json:"prompt"`
	Messages            []message   `json:"messages"`
	MaxTokens           *float64    `json:"max_tokens"` // It is a float because pandas writes 300.0.
	MaxCompletionTokens *float64    `json:"max_completion_tokens"`
	OutputTokens        *float64    `json:"output_tokens"`
	N                   *float64    `json:"n"`
	Body                *promptLine `json:"body"`
}

// decodePromptLine decodes a line that is a JSON string or object. Its errors say how to correct the file.
func decodePromptLine(line []byte) (fields promptLine, err error) {
	switch {
	case !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0:
		return fields, textio.ErrNotUTF8
	case line[0] == '"':
		err = json.Unmarshal(line, &fields.Prompt)
	case line[0] == '[':
		return fields, errors.New("it begins a JSON array; write one prompt a line, as `jq -c '.[]'` does")
	default:
		err = json.Unmarshal(line, &fields)
	}
	if err == nil {
		return fields, nil
	}
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fields, fmt.Errorf("%s cannot be a JSON %s", cmp.Or(wrongType.Field, "a prompt"), wrongType.Value)
	}
	if bytes.IndexByte(line, '\r') >= 0 {
		return fields, errors.New("it holds a lone CR, which ends no line; save the file with LF or CRLF line endings")
	}
	return fields, fmt.Errorf("it is not one whole JSON value: %w", err)
}

// parsePrompt turns one line of the file into a prompt, and checks that it can be sent and timed.
func parsePrompt(line []byte) (Prompt, error) {
	fields, err := decodePromptLine(line)
	if err != nil {
		return Prompt{}, err
	}
	if fields.Body != nil {
		line = []byte(gjson.GetBytes(line, "body").Raw)
		fields = *fields.Body
	}
	prompt := Prompt{messages: fields.Messages, fields: otherFields(line)}
	if limit := cmp.Or(fields.MaxCompletionTokens, fields.MaxTokens, fields.OutputTokens); limit != nil {
		prompt.outputTokens = int(*limit)
		if !isValidTokenCount(prompt.outputTokens) || float64(prompt.outputTokens) != *limit {
			return prompt, fmt.Errorf("its answer's length, %v, is not a whole number from 1 to %d",
				*limit, maxPromptTokens)
		}
	}
	switch {
	case fields.N != nil && *fields.N != 1:
		return prompt, errors.New(`its "n" must be 1, since only one answer to a request is timed`)
	case (fields.Prompt == "") == (len(fields.Messages) == 0):
		return prompt, errors.New(`it needs either a "prompt" or "messages", which must not be empty`)
	case fields.Prompt != "":
		prompt.messages = []message{newMessage("user", fields.Prompt)}
	case slices.ContainsFunc(fields.Messages, func(m message) bool { return m["role"] == nil }):
		return prompt, errors.New(`each of its messages needs a "role"`)
	}
	return prompt, nil
}

// reservedFields are not passed on from a line, because we read them or must set them ourselves.
// The model in a batch file is seldom this server's.
var reservedFields = []string{
	"prompt", "messages", "max_tokens", "max_completion_tokens", "output_tokens", "model", "stream", "stream_options",
}

// otherFields returns the fields of a line that are sent unchanged. It leaves out nulls, which the export of a table
// writes for the values that a row lacks.
func otherFields(line []byte) (fields map[string]json.RawMessage) {
	gjson.ParseBytes(line).ForEach(func(name, value gjson.Result) bool {
		if name.Str != "" && value.Type != gjson.Null && !slices.Contains(reservedFields, strings.ToLower(name.Str)) {
			if fields == nil {
				fields = map[string]json.RawMessage{}
			}
			fields[strings.Clone(name.Str)] = json.RawMessage(value.Raw)
		}
		return true
	})
	return fields
}

// withPrefix returns a copy of the messages in which the first one's content begins with the prefix.
func withPrefix(messages []message, prefix string) []message {
	first := maps.Clone(messages[0])
	var text string
	var parts []json.RawMessage
	if json.Unmarshal(first["content"], &parts) == nil && parts != nil {
		part, _ := json.Marshal(map[string]string{"type": "text", "text": prefix}) // Strings always encode.
		first["content"], _ = json.Marshal(append([]json.RawMessage{part}, parts...))
	} else {
		_ = json.Unmarshal(first["content"], &text) // The content may be absent.
		first["content"], _ = json.Marshal(prefix + text)
	}
	return append([]message{first}, messages[1:]...)
}

// plainText joins the text of all the messages, for /v1/completions.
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
