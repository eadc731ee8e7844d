package main

// These tests check the HTTP API and the life cycle of the built-in engine, "kernelight serve".

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

const (
	shortRequest = `{"prompt": "hello", "max_tokens": 2}`
	// longStreamRequest runs for far longer than any test waits.
	longStreamRequest = `{"prompt": "a", "max_tokens": 4000, "stream": true}`
	// streamWithUsage holds the fields that make a response a stream that ends with token counts.
	streamWithUsage = `"stream": true, "stream_options": {"include_usage": true}`
	// streamEnd is the end of every complete stream.
	streamEnd = "\n\ndata: [DONE]\n\n"
)

// completionResponse is a whole response of /v1/completions or /v1/chat/completions, or one event of a stream.
type completionResponse struct {
	Object  string
	Choices []struct {
		Text         string
		Message      struct{ Role, Content string }
		FinishReason string `json:"finish_reason"`
	}
	Usage struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
		Total      int `json:"total_tokens"`
		Details    struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

// parseCompletion parses a whole response, and fails the test unless it has status 200 and exactly one choice.
func parseCompletion(t *testing.T, status int, body string) (response completionResponse) {
	t.Helper()
	if status != http.StatusOK {
		t.Fatalf("got %d %s, want status 200", status, body)
	}
	testenv.Must(t, json.Unmarshal([]byte(body), &response))
	if len(response.Choices) != 1 {
		t.Fatalf("got %s, want one choice", body)
	}
	return response
}

// completeOK sends a request to /v1/completions that must succeed, and returns the parsed response.
func (s server) completeOK(t *testing.T, request string) completionResponse {
	t.Helper()
	status, body := s.complete(t.Context(), request)
	return parseCompletion(t, status, body)
}

// wantRequestFails sends a request to /v1/completions, and checks the response's status and a phrase in its body.
func (s server) wantRequestFails(request string, wantStatus int, phrase string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), waitTimeout)
	defer cancel()
	status, body := s.complete(ctx, request)
	if status != wantStatus {
		s.t.Errorf("got %d %s, want status %d", status, body, wantStatus)
	}
	wantPhrases(s.t, "the response", body, phrase)
}

// wantErrorObject checks that a response's body is an OpenAI-style error that holds the phrase.
func wantErrorObject(t *testing.T, request, body, phrase string) {
	t.Helper()
	if !strings.HasPrefix(body, `{"error":{`) {
		t.Errorf("%.60s: got %s, want an error object", request, body)
	}
	wantPhrases(t, fmt.Sprintf("the response to %.60s", request), body, phrase)
}

// wantStreamSaysEngineStopped reads the rest of a stream, and checks that it tells the client why it ended.
func wantStreamSaysEngineStopped(t *testing.T, stream io.Reader) {
	t.Helper()
	rest, _ := io.ReadAll(stream) // The connection may be reset after the last event.
	if !strings.Contains(string(rest), "the engine has stopped") {
		t.Errorf("the stream ended with %q, want it to say that the engine has stopped", rest[max(len(rest)-200, 0):])
	}
}

func TestStreamedAndWholeAnswersAgreeOnAnyNumberOfRanks(t *testing.T) {
	t.Parallel()
	const fields = `"prompt": "héllo", "max_tokens": 12, "seed": 5`
	whole := serve(t, 1).completeOK(t, "{"+fields+"}")
	wantText := whole.Choices[0].Text
	if len(wantText) != 12 {
		t.Fatalf("the answer is %q, want 12 bytes", wantText)
	}
	if whole.Usage.Prompt != 7 || whole.Usage.Total != 19 {
		t.Fatalf("the usage is %+v, want 7 prompt tokens and 19 in all", whole.Usage)
	}

	s := serve(t, 3).startLoad()
	_, stream := s.complete(t.Context(), "{"+fields+", "+streamWithUsage+"}")
	events := strings.Split(strings.TrimSuffix(stream, streamEnd), "\n\n")
	if len(events) != 13 {
		t.Errorf("got %d events, want one for each of 12 tokens and one for the usage:\n%s", len(events), stream)
	}
	var text, finishReasons string
	var last completionResponse
	for _, event := range events {
		last = completionResponse{}
		testenv.Must(t, json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &last))
		for _, choice := range last.Choices {
			text += choice.Text
			finishReasons += choice.FinishReason
		}
	}
	if text != wantText {
		t.Errorf("three ranks streamed %q, want %q as from one rank", text, wantText)
	}
	if finishReasons != "length" {
		t.Errorf("the finish reasons are %q, want only length", finishReasons)
	}
	if last.Usage.Completion != 12 {
		t.Errorf("the last event counts %d tokens, want 12", last.Usage.Completion)
	}

	otherRanks := childPIDs(s.Process.Pid)
	if len(otherRanks) != 2 {
		t.Fatalf("the engine has the child processes %v, want two", otherRanks)
	}
	testenv.Must(t, s.Process.Signal(syscall.SIGTERM))
	s.wantExit(0)
	if slices.ContainsFunc(otherRanks, isRunning) {
		t.Errorf("one of the ranks %v outlived the engine", otherRanks)
	}
}

func TestChatAnswersWholeStreamedAndPastItsEnd(t *testing.T) {
	t.Parallel()
	s := serve(t, 1)
	const route = "/v1/chat/completions"
	const fields = `"messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}], "seed": 1`

	status, body := s.call(http.MethodPost, route, "{"+fields+"}")
	whole := parseCompletion(t, status, body)
	choice := whole.Choices[0]
	if whole.Object != "chat.completion" {
		t.Errorf("the object is %q, want chat.completion", whole.Object)
	}
	if choice.Message.Role != "assistant" {
		t.Errorf("the role is %q, want assistant", choice.Message.Role)
	}
	if choice.FinishReason != "stop" {
		t.Errorf("the finish reason is %q, want stop", choice.FinishReason)
	}
	if whole.Usage.Completion != len(choice.Message.Content) {
		t.Errorf("%q counts as %d tokens, want one for each byte", choice.Message.Content, whole.Usage.Completion)
	}
	if whole.Usage.Prompt != 19 {
		t.Errorf("the prompt counts as %d tokens, want 19", whole.Usage.Prompt)
	}

	_, stream := s.call(http.MethodPost, route, "{"+fields+", "+streamWithUsage+"}")
	if got, want := strings.Count(stream, `"delta":{`), whole.Usage.Completion+1; got != want {
		t.Errorf("the stream has %d deltas, want %d:\n%s", got, want, stream)
	}
	if got := strings.Count(stream, `"role":"assistant"`); got != 1 {
		t.Errorf("the stream gives the role %d times, want once:\n%s", got, stream)
	}
	wantPhrases(t, "the stream", stream, `"finish_reason":"stop"`)
	if !strings.HasSuffix(stream, `{"cached_tokens":16}}}`+streamEnd) {
		t.Errorf("want the stream to end with a usage of 16 cached tokens, got:\n%s", stream)
	}

	moreTokens := whole.Usage.Completion + 3
	request := fmt.Sprintf(`{%s, "ignore_eos": true, "max_completion_tokens": %d}`, fields, moreTokens)
	_, body = s.call(http.MethodPost, route, request)
	wantPhrases(t, "the answer with ignore_eos", body, fmt.Sprintf(`"completion_tokens":%d`, moreTokens), `"length"`)
}

func TestBadChatRequestsAndRoutesAreRefusedWithTheirCause(t *testing.T) {
	t.Parallel()
	s := serve(t, 1)
	const chat = "POST /v1/chat/completions"
	tooLong := strings.Repeat("a", 5000)
	for _, c := range []struct {
		route, request string
		status         int
		cause          string
	}{
		{chat, `{"messages": []}`, 400, "at least one"},
		{chat, `{"messages": "hi"}`, 400, "messages cannot be"},
		{chat, `{"messages": [{"role": "cat", "content": ""}]}`, 400, "messages[0].role"},
		{chat, `{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`, 400, "messages[0].content"},
		{chat, `{"messages": [{"role": "user", "content": "` + tooLong + `"}]}`, 400, "context_length_exceeded"},
		{"GET /v1/completions", "", 405, "takes POST"},
		{"POST /kv/prefill", "{}", 404, "no route"},
	} {
		method, path, _ := strings.Cut(c.route, " ")
		status, body := s.call(method, path, c.request)
		if status != c.status {
			t.Errorf("%s %.60s: got %d %s, want status %d", c.route, c.request, status, body, c.status)
		}
		wantErrorObject(t, c.route+" "+c.request, body, c.cause)
	}
}

func TestBadRequestsAreRefusedWithTheirCause(t *testing.T) {
	t.Parallel()
	s := serve(t, 1)
	for request, cause := range map[string]string{
		``:                                          "not a JSON object",
		`{}`:                                        "prompt must be",
		`{"prompt": [1, 999]}`:                      "prompt must be",
		`{"prompt": "a", "max_tokens": 0}`:          "at least 1",
		`{"prompt": "a", "max_tokens": "many"}`:     "max_tokens cannot be a JSON string",
		`{"prompt": "a", "max_tokens": 4095}`:       "exceed the context",
		`{"prompt": "a", "temperature": -1}`:        "temperature",
		`{"prompt": "a", "stop": "x"}`:              "does not support",
		`{"prompt": "` + strings.Repeat("a", 1<<20): "over the limit",
	} {
		status, body := s.complete(t.Context(), request)
		if status/100 != 4 {
			t.Errorf("%.60s: got %d %s, want a 4xx status", request, status, body)
		}
		wantErrorObject(t, request, body, cause)
	}
	s.wantStillServing()
}

// abandonLongRequest starts a long stream, and disconnects as soon as it has begun.
func (s server) abandonLongRequest() {
	s.t.Helper()
	ctx, disconnect := context.WithCancel(s.t.Context())
	defer disconnect()
	response, err := s.post(ctx, longStreamRequest)
	testenv.Must(s.t, err)
	testenv.Must(s.t, response.Body.Close())
}

func TestARequestIsCancelledWhenItsClientDisconnects(t *testing.T) {
	t.Parallel()
	s := serveWith(t, "--pp 2")
	s.abandonLongRequest()
	s.waitForMetric(`requests_finished_total{outcome="cancelled"} 1`)
	s.waitForMetric("num_requests_running 0")
}

func TestWithNoCancelARequestOutlivesItsClient(t *testing.T) {
	t.Parallel()
	s := serveWith(t, "--no-cancel")
	s.abandonLongRequest()
	s.waitForStderr("the request goes on")
	s.waitForMetric("num_requests_running 1")
}

func TestTheE2ETimeoutEndsALongRequest(t *testing.T) {
	t.Parallel()
	s := serveWith(t, "--e2e-timeout 50ms")
	s.wantRequestFails(`{"prompt": "a", "max_tokens": 4000}`, http.StatusGatewayTimeout, "e2eTimeout of 50ms")
	s.waitForStderr("request timed out")
}

func TestTheE2ETimeoutFiresWhileARankIsStuck(t *testing.T) {
	t.Parallel()
	s := serveWith(t, "--tp 2 --e2e-timeout 200ms")
	stuckRank := childPIDs(s.Process.Pid)[0]
	freezeProcess(t, stuckRank)
	// The first request times out in the stuck step, and the second in the queue behind it.
	for range 2 {
		s.wantRequestFails(`{"prompt": "a", "max_tokens": 1}`, http.StatusGatewayTimeout, "e2e_timeout")
	}
	s.waitForStderr("a rank may be stuck")
	testenv.Must(t, syscall.Kill(stuckRank, syscall.SIGCONT))
	s.waitForMetric(`requests_finished_total{outcome="timeout"} 2`)
	s.waitForMetric("kv_cache_usage_perc 0")
}

func TestOnlyADeadServersSocketIsTakenOver(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	first := start(t, "serve", "--socket", socket)
	first.waitForStderr("engine ready")
	start(t, "serve", "--socket", socket).wantExit(1, "in use")

	testenv.Must(t, first.Process.Kill())
	first.waitForExit()
	start(t, "serve", "--socket", socket).waitForStderr("engine ready")

	plainFile := testenv.WriteFile(t, t.TempDir(), "f", nil)
	start(t, "serve", "--socket", plainFile).wantExit(1, "in use")
}

func TestSIGHUPStaysIgnoredUnderNohup(t *testing.T) {
	t.Parallel()
	s := startCommand(t, exec.Command("nohup", binary, "serve", "--port", "0")).waitUntilServing()
	status, err := os.ReadFile("/proc/" + s.pid() + "/status")
	testenv.Must(t, err)
	// SigIgn is a hexadecimal mask whose lowest bit is SIGHUP, so its last digit must be odd.
	if !regexp.MustCompile(`SigIgn:\s*\w*[13579bdf]\n`).Match(status) {
		t.Errorf("want SIGHUP among the ignored signals, got:\n%s", status)
	}
}

func TestWhenARankDiesRequestsFailAndTheEngineExits(t *testing.T) {
	t.Parallel()
	s := serve(t, 3)
	otherRanks := childPIDs(s.Process.Pid)
	response, err := s.post(t.Context(), longStreamRequest)
	testenv.Must(t, err)
	defer response.Body.Close()
	testenv.Must(t, syscall.Kill(otherRanks[0], syscall.SIGKILL))
	wantStreamSaysEngineStopped(t, response.Body)
	s.wantExit(1, fmt.Sprintf("(pid %d) died: signal: killed", otherRanks[0]))
	if isRunning(otherRanks[1]) {
		t.Error("a rank outlived the engine")
	}
}
