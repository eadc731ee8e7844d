package load_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/kernelight/kernelight/engine/load"
)

// A benchmark is prepared once, and then runs each of its levels.
func Example() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `data: {"choices": [{"text": "Hi", "finish_reason": "length"}]}`, "\n\n")
		fmt.Fprint(w, `data: {"usage": {"prompt_tokens": 50, "completion_tokens": 1}}`, "\n\n")
	}))
	defer server.Close()

	ctx := context.Background()
	session, err := load.Prepare(ctx, load.Options{
		URL:      server.URL,
		Model:    "my-model",
		Workload: load.Workload{OutputTokens: 1, Lengths: []load.Length{{Tokens: 50, Weight: 1}}},
		Levels:   []load.Level{{Concurrency: 1}, {Concurrency: 4}},
		Requests: 8,
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, level := range session.Run(ctx).Levels {
		fmt.Printf("%s: %d requests, %d prompt tokens\n", level.Level(), level.Requests, *level.PromptTokens)
	}
	// Output:
	// concurrency 1: 8 requests, 400 prompt tokens
	// concurrency 4: 8 requests, 400 prompt tokens
}
