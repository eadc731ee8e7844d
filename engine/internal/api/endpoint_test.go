package api

import (
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

func TestPromptIsAcceptedInEachOfItsFourForms(t *testing.T) {
	accepted := map[string][]int32{
		`"a"`:      model.Tokenize("a"),
		`["a"]`:    model.Tokenize("a"),
		`[1, 2]`:   {1, 2},
		`[[1, 2]]`: {1, 2},
	}
	for raw, want := range accepted {
		got, ok := parsePrompt([]byte(raw))
		if !ok || !slices.Equal(got, want) {
			t.Errorf("parsePrompt(%s) = %v, %v; want %v, true", raw, got, ok, want)
		}
	}
	for _, raw := range []string{`["a", "b"]`, `[[1], [2]]`, `[[]]`, `[[999]]`} {
		if got, ok := parsePrompt([]byte(raw)); ok {
			t.Errorf("parsePrompt(%s) = %v; want it refused", raw, got)
		}
	}
}

func TestStreamedChunksHaveUsageOnlyWhenAskedFor(t *testing.T) {
	cases := []struct {
		includeUsage         bool
		wantNull, wantFilled int
	}{
		{includeUsage: false},
		{includeUsage: true, wantNull: 3, wantFilled: 1},
	}
	for _, c := range cases {
		tokens := make(chan byte, 2)
		tokens <- 'a'
		tokens <- 'b'
		close(tokens)
		reply := response{
			Output:       &scheduler.Output{Tokens: tokens, Outcome: scheduler.Stop},
			endpoint:     chatEndpoint{},
			releaseLease: func() {},
		}
		recorded := httptest.NewRecorder()
		reply.writeStream(recorded, c.includeUsage)
		text := recorded.Body.String()
		if got := strings.Count(text, `"usage":null`); got != c.wantNull {
			t.Errorf("got %d chunks with null usage, want %d:\n%s", got, c.wantNull, text)
		}
		if got := strings.Count(text, `"usage":{`); got != c.wantFilled {
			t.Errorf("got %d chunks with usage, want %d:\n%s", got, c.wantFilled, text)
		}
	}
}
