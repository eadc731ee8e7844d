package api

import (
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/engine/internal/model"
	"github.com/kernelight/kernelight/engine/internal/scheduler"
)

func TestOnePromptIsTakenInEachOfItsFourForms(t *testing.T) {
	for raw, want := range map[string][]int32{
		`"a"`: model.Tokenize("a"), `["a"]`: model.Tokenize("a"), `[1, 2]`: {1, 2}, `[[1, 2]]`: {1, 2},
		`["a", "b"]`: nil, `[[1], [2]]`: nil, `[[]]`: nil, `[[999]]`: nil,
	} {
		if got, ok := parsePrompt([]byte(raw)); ok != (want != nil) || ok && !slices.Equal(got, want) {
			t.Errorf("%s: %v, %v", raw, got, ok)
		}
	}
}

func TestEveryChunkHasUsageOnlyIfThatIsAskedFor(t *testing.T) {
	for includeUsage, want := range map[bool][2]int{false: {0, 0}, true: {3, 1}} {
		tokens := make(chan byte, 2)
		tokens <- 'a'
		tokens <- 'b'
		close(tokens)
		a := answer{
			Answer:  &scheduler.Answer{Tokens: tokens, Outcome: scheduler.Stop},
			format:  chatFormat{},
			endLoan: func() {},
		}
		reply := httptest.NewRecorder()
		a.stream(reply, includeUsage)
		if text := reply.Body.String(); [2]int{
			strings.Count(text, `"usage":null`),
			strings.Count(text, `"usage":{`),
		} != want {
			t.Error(text)
		}
	}
}
