package main

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

type usage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`
	Details    struct {
		Cached int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

type completion struct {
	Choices []struct {
		Text         string
		FinishReason string `json:"finish_reason"`
	}
	Usage usage
}

func TestStreamedAndWholeAnswersAgreeOnAnyNumberOfRanks(t *testing.T) {
	const request = `{"prompt": "héllo", "max_tokens": 12, "seed": 5`
	var whole completion
	_, answer := serve(t, 1).complete(t.Context(), request+"}")
	testenv.Must(t, json.Unmarshal([]byte(answer), &whole))
	if len(whole.Choices[0].Text) != 12 || whole.Usage.Prompt != 7 || whole.Usage.Total != 19 {
		t.Fatalf("answer = %s", answer)
	}

	s := serve(t, 3).load()
	_, answer = s.complete(t.Context(), request+`, "stream": true, "stream_options": {"include_usage": true}}`)
	events := strings.Split(strings.TrimSuffix(answer, "\n\ndata: [DONE]\n\n"), "\n\n")
	var text, reasons string
	var last completion
	for _, event := range events {
		last = completion{}
		testenv.Must(t, json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &last))
		for _, choice := range last.Choices {
			text, reasons = text+choice.Text, reasons+choice.FinishReason
		}
	}
	if text != whole.Choices[0].Text || reasons != "length" || len(events) != 13 || last.Usage.Completion != 12 {
		t.Errorf("streamed %s, want the text %q", answer, whole.Choices[0].Text)
	}

	followers := children(s.Process.Pid)
	testenv.Must(t, s.Process.Signal(syscall.SIGTERM))
	s.exits(0)
	if len(followers) != 2 || running(followers[0]) || running(followers[1]) {
		t.Errorf("followers %v were not all started and stopped", followers)
	}
}

func TestASocketIsTakenOverOnlyFromAServerThatIsGone(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "s")
	first := start(t, "serve", "--socket", path)
	first.waitFor("engine ready")
	start(t, "serve", "--socket", path).exits(1, "in use")
	testenv.Must(t, first.Process.Kill())
	<-first.exited
	start(t, "serve", "--socket", path).waitFor("engine ready")
	start(t, "serve", "--socket", testenv.WriteFile(t, t.TempDir(), "f", nil)).exits(1, "in use")
}

func TestAHangUpStaysIgnoredUnderNohup(t *testing.T) {
	p := startCommand(t, exec.Command("nohup", binary, "serve", "--port", "0")).ready()
	status, err := os.ReadFile("/proc/" + p.pid() + "/status")
	if err != nil || !regexp.MustCompile(`SigIgn:\s*\w*[13579bdf]\n`).Match(status) { // the lowest bit is SIGHUP
		t.Errorf("%v\n%s", err, status)
	}
}

func TestBadRequestsAreRefusedWithTheirCause(t *testing.T) {
	s := serve(t, 1)
	for body, cause := range map[string]string{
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
		if status, answer := s.complete(
			t.Context(),
			body,
		); status/100 != 4 || !strings.Contains(answer, cause) ||
			!strings.HasPrefix(answer, `{"error":{`) {
			t.Errorf("%.50s: %d %s", body, status, answer)
		}
	}
	s.stillServes()
}

func TestWhenARankDiesRequestsFailAndTheEngineExits(t *testing.T) {
	s := serve(t, 3)
	followers := children(s.Process.Pid)
	response, err := s.post(t.Context(), `{"prompt": "a", "max_tokens": 4000, "stream": true}`)
	testenv.Must(t, err)
	defer response.Body.Close()
	testenv.Must(t, syscall.Kill(followers[0], syscall.SIGKILL))
	if rest, _ := io.ReadAll(response.Body); !strings.Contains(string(rest), "the engine has stopped") {
		t.Errorf("the stream ended with %q", rest[max(len(rest)-200, 0):])
	}
	s.exits(1, "(pid "+strconv.Itoa(followers[0])+") died: signal: killed")
	if running(followers[1]) {
		t.Error("a rank outlived the engine")
	}
}
