package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestBenchRecordsAFailureWithoutItsPrompt(t *testing.T) {
	t.Parallel()
	const wait = 200 * time.Millisecond
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if !strings.Contains(string(body), "Kowalczyk") {
			fmt.Fprint(w, `{"choices": [{"text": "a", "finish_reason": "length"}]}`)
			return
		}
		time.Sleep(wait)
		message := fmt.Sprintf("This model's maximum context length is 8 tokens: %s at %s", body, r.URL)
		http.Error(w, fmt.Sprintf(`{"error": {"message": %q}}`, message), http.StatusBadRequest)
	}))
	t.Cleanup(server.Close)
	directory := t.TempDir()
	worker := serve(t, 1)
	path := filepath.Join(directory, "run.trace")
	prompts := testenv.WriteFile(t, directory, "p.jsonl", []byte(`"Dear Mr Kowalczyk"`))
	client := start(t, "bench", server.URL+"?sig=Xq81hZp0", "--json", "--model", "m", "--prompts", prompts,
		"--attach", "--pid", worker.pid(), "-o", path).wantExit(0)
	events, details := requestsOf(t, path, true)
	if len(events) != 1 {
		t.Fatalf("got %d requests, want 1", len(events))
	}
	if details[0].Outcome != "failed" {
		t.Errorf("got the outcome %q, want failed", details[0].Outcome)
	}
	if got := time.Duration(events[0].Duration); got < wait/2 {
		t.Errorf("got a duration of %v, want about %v", got, wait)
	}
	saved, err := os.ReadFile(filepath.Join(path, "bench.json"))
	testenv.Must(t, err)
	if !json.Valid(saved) || !strings.Contains(string(saved), "context-too-long") {
		t.Errorf("got %s, want a report with the finding context-too-long", saved)
	}
	written := client.stdout.String() + client.stderr.String() + events[0].Attributes + string(saved)
	for _, private := range []string{"Kowalczyk", "Dear", "Xq81hZp0"} {
		if strings.Contains(written, private) {
			t.Errorf("%q is in %s", private, written)
		}
	}
}

func TestBenchNeverReplacesItsInputs(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	input := testenv.WriteFile(t, directory, "run.trace/p.jsonl", []byte(`"one"`))
	link := filepath.Join(directory, "link")
	testenv.Must(t, os.Symlink(input, link))
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	for _, flags := range [][]string{
		{"--prompts", input, "-o", input},
		{"--prompts", input, "-o", input + "/"},
		{"--prompts", input, "-o", link},
		{"--prompts", link, "-o", filepath.Dir(input)},
		{"--sysfs", filepath.Dir(input), "-o", filepath.Dir(input)},
		{"--engine-url", server.URL, "--profile-dir", filepath.Dir(input), "-o", filepath.Dir(input)},
	} {
		arguments := append([]string{"bench", server.URL, "--attach", "--force"}, flags...)
		start(t, arguments...).wantExit(1, "would replace the input")
	}
}

func TestBenchStopsWhileItWaitsForPrompts(t *testing.T) {
	t.Parallel()
	pipe := filepath.Join(t.TempDir(), "prompts")
	testenv.Must(t, syscall.Mkfifo(pipe, 0o600))
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	client := start(t, "bench", server.URL, "--prompts", pipe)
	writer, err := os.OpenFile(pipe, os.O_WRONLY, 0) // This returns once bench has opened the other end.
	testenv.Must(t, err)
	defer writer.Close()
	client.interrupt().wantExit(1, "interrupted")
}
