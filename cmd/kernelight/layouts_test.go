package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// answers sends four requests at once, which share their first block.
func (s server) answers() (texts []string, cached int) {
	s.t.Helper()
	results := make([]completion, 4)
	var clients sync.WaitGroup
	for i := range results {
		clients.Go(func() {
			_, answer := s.complete(
				s.t.Context(),
				fmt.Sprintf(`{"prompt": "The same sixteen, then %d", "max_tokens": 14, "seed": %[1]d}`, i),
			)
			if json.Unmarshal([]byte(answer), &results[i]) != nil || len(results[i].Choices) == 0 {
				s.t.Error(answer)
			}
		})
	}
	clients.Wait()
	for _, result := range results {
		texts, cached = append(texts, fmt.Sprint(result.Choices)), cached+result.Usage.Details.Cached
	}
	return texts, cached
}

func TestEveryLayoutOfRealProcessesGivesTheSameAnswers(t *testing.T) {
	const model = "--experts 4 --layers 3 "
	want, _ := serveWith(t, model+"--no-prefix-cache --max-running 1").answers()
	for name, flags := range map[string]string{
		"experts placed, in a pipeline": "--tp 2 --ep --layer-split 1,2",
		"three stages, chunked":         "--pp 3 --max-step-tokens 7",
		"preempted":                     "--tp 2 --kv-tokens 80",
		"apart":                         "--tp 2 --role decode --prefill-url ",
	} {
		t.Run(name, func(t *testing.T) {
			var prefill server
			if name == "apart" {
				prefill = serveWith(t, model+"--role prefill --pp 2")
				flags += prefill.url
			}
			s := serveWith(t, model+flags)
			first, _ := s.answers()
			again, cached := s.answers()
			if !slices.Equal(first, want) || !slices.Equal(again, want) || cached != 4*16 ||
				strings.Contains(s.stderr.String(), "preempted") != (name == "preempted") {
				t.Errorf("got %q, then %q with %d cached; want %q\n%s", first, again, cached, want, &s.stderr)
			}
			s.waitForMetric("kv_cache_usage_perc 0")
			if name == "apart" {
				prefill.waitForMetric("kv_cache_usage_perc 0")
			}
		})
	}
}

func TestChat(t *testing.T) {
	s := serve(t, 1)
	var reply struct {
		Object  string
		Choices []struct {
			Message      struct{ Role, Content string }
			FinishReason string `json:"finish_reason"`
		}
		Usage usage
	}
	const request = `{"messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}], "seed": 1`
	_, answer := s.call(http.MethodPost, "/v1/chat/completions", request+"}")
	testenv.Must(t, json.Unmarshal([]byte(answer), &reply))
	said := reply.Choices[0]
	if reply.Object != "chat.completion" || said.Message.Role != "assistant" || said.FinishReason != "stop" ||
		reply.Usage.Completion != len(said.Message.Content) ||
		reply.Usage.Prompt != 19 {
		t.Fatal(answer)
	}
	_, answer = s.call(
		http.MethodPost,
		"/v1/chat/completions",
		request+`, "stream": true, "stream_options": {"include_usage": true}}`,
	)
	if strings.Count(answer, `"delta":{`) != reply.Usage.Completion+1 ||
		strings.Count(answer, `"role":"assistant"`) != 1 ||
		!strings.Contains(answer, `"finish_reason":"stop"`) ||
		!strings.HasSuffix(answer, `{"cached_tokens":16}}}`+"\n\ndata: [DONE]\n\n") {
		t.Error(answer)
	}
	longer := reply.Usage.Completion + 3
	_, answer = s.call(
		http.MethodPost,
		"/v1/chat/completions",
		fmt.Sprintf(`%s, "ignore_eos": true, "max_completion_tokens": %d}`, request, longer),
	)
	if !strings.Contains(answer, fmt.Sprintf(`"completion_tokens":%d`, longer)) ||
		!strings.Contains(answer, `"length"`) {
		t.Error(answer)
	}

	for _, bad := range [][3]string{
		{"POST /v1/chat/completions", `{"messages": []}`, "400 at least one"},
		{"POST /v1/chat/completions", `{"messages": "hi"}`, "400 messages cannot be"},
		{"POST /v1/chat/completions", `{"messages": [{"role": "cat", "content": ""}]}`, "400 messages[0].role"},
		{"POST /v1/chat/completions", `{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`, "400 messages[0].content"},
		{"POST /v1/chat/completions", `{"messages": [{"role": "user", "content": "` + strings.Repeat("a", 5000) + `"}]}`, "400 context_length_exceeded"},
		{"GET /v1/completions", "", "405 takes POST"},
		{"POST /kv/prefill", "{}", "404 no route"},
	} {
		method, path, _ := strings.Cut(bad[0], " ")
		if status, answer := s.call(
			method,
			path,
			bad[1],
		); fmt.Sprint(status) != bad[2][:3] || !strings.Contains(answer, bad[2][4:]) ||
			!strings.HasPrefix(answer, `{"error":{`) {
			t.Errorf("%s %.60s: %d %s", bad[0], bad[1], status, answer)
		}
	}
}

const endless = `{"prompt": "a", "max_tokens": 4000, "stream": true}`

func TestARequestEndsWithItsClientOrItsTime(t *testing.T) {
	abandon := func(s server) {
		ctx, leave := context.WithCancel(t.Context())
		response, err := s.post(ctx, endless)
		testenv.Must(t, err)
		leave()
		_ = response.Body.Close()
	}
	s := serveWith(t, "--pp 2")
	abandon(s)
	s.waitForMetric(`requests_finished_total{outcome="cancelled"} 1`)
	s.waitForMetric("num_requests_running 0")

	s = serveWith(t, "--no-cancel")
	abandon(s)
	s.waitFor("the request goes on")
	s.waitForMetric("num_requests_running 1")

	s = serveWith(t, "--e2e-timeout 50ms")
	if status, answer := s.complete(
		t.Context(),
		`{"prompt": "a", "max_tokens": 4000}`,
	); status != http.StatusGatewayTimeout ||
		!strings.Contains(answer, "e2eTimeout of 50ms") {
		t.Errorf("%d %s", status, answer)
	}
	s.waitFor("request timed out")
}

func TestWhenAnyRankOfAPipelineDiesEveryProcessExits(t *testing.T) {
	for victim := range 4 {
		s := serveWith(t, "--tp 2 --pp 2")
		ranks := append([]int{s.Process.Pid}, slices.Sorted(slices.Values(children(s.Process.Pid)))...)
		response, err := s.post(t.Context(), endless)
		testenv.Must(t, err)
		testenv.Must(t, syscall.Kill(ranks[victim], syscall.SIGKILL))
		rest, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if victim > 0 {
			s.exits(1, "died")
			if !strings.Contains(string(rest), "the engine has stopped") {
				t.Errorf("the stream ended with %q", rest[max(len(rest)-200, 0):])
			}
		}
		eventually(t, "every rank exits", func() bool { return !slices.ContainsFunc(ranks, running) })
	}
}

func TestADecodeEngineOutlivesAPrefillEngineThatFailsOrDiffers(t *testing.T) {
	prefill := serveWith(t, "--role prefill")
	const request = `{"prompt": "hello", "max_tokens": 2}`
	if status, answer := serveWith(
		t,
		"--seed 1 --role decode --prefill-url "+prefill.url,
	).complete(
		t.Context(),
		request,
	); status != 502 ||
		!strings.Contains(answer, "the engines differ") {
		t.Errorf("%d %s", status, answer)
	}

	// The prefill engine dies while its loan waits behind another request.
	decode := serveWith(t, "--max-running 1 --role decode --prefill-url "+prefill.url)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	blocker, err := decode.post(ctx, endless)
	testenv.Must(t, err)
	defer blocker.Body.Close()
	answered := make(chan string)
	go func() { answered <- fmt.Sprint(decode.complete(t.Context(), request)) }()
	prefill.waitForMetric(`requests_finished_total{outcome="length"} 2`)
	testenv.Must(t, prefill.Process.Kill())
	<-prefill.exited
	leave()
	if !strings.HasPrefix(<-answered, "502") {
		t.Error(&decode.stderr)
	}
	if status, answer := decode.complete(
		t.Context(),
		request,
	); status != 502 ||
		!strings.Contains(answer, "prefill failed") {
		t.Errorf("%d %s", status, answer)
	}
}

func TestLayoutsThatCannotBeAreWrongUsage(t *testing.T) {
	for flags, phrase := range map[string]string{
		"--tp 4 --pp 3": "limit of 8", "--pp 3 --layers 2": "cannot fill", "--pp 3 --layer-split 2,2": "contradict", "--layer-split 2,0": "as in 3,1",
		"--experts 1": "from 2", "--tp 4 --ep --experts 2": "cannot be placed", "--role decode": "URL", "--rails 2": "has rails", "--kv-tokens 3": "from 16",
	} {
		start(t, append([]string{"serve"}, strings.Fields(flags)...)...).exits(2, phrase)
	}
}
