//go:build integration

package main

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// startLlamaCpp starts llama.cpp's server on a tiny random model, with the key, and returns its URL.
func startLlamaCpp(t *testing.T, key string) string {
	t.Helper()
	testenv.UseTools(t, "KERNELIGHT_TEST_LLAMA")
	program := testenv.Program(t, "llama-server")
	model := filepath.Join(t.TempDir(), "tiny.gguf")
	startCommand(t, exec.Command(testenv.Python(t, "gguf"), testenv.Fixture("llama/make_model.py"), model)).wantExit(0)
	port := strconv.Itoa(unusedPort(t))
	command := exec.Command(program, "-m", model, "--host", "127.0.0.1", "--port", port,
		"--offline", "--metrics", "-t", "1", "-np", "2", "-c", "4096")
	command.Env = append(os.Environ(), "LLAMA_API_KEY="+key)
	llama := startCommand(t, command)
	url := "http://127.0.0.1:" + port
	waitUntil(t, "llama.cpp is ready", func() bool {
		if llama.hasExited() {
			t.Fatalf("llama.cpp ended with %v:\n%s", llama.ProcessState, &llama.stderr)
		}
		response, err := http.Get(url + "/health")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
	return url
}

func TestBenchAgainstLlamaCpp(t *testing.T) {
	url := startLlamaCpp(t, "hunter2")
	t.Setenv("OPENAI_API_KEY", "")
	start(t, "bench", url).wantExit(1, "401", "no key was sent")
	t.Setenv("KERNELIGHT_API_KEY", "hunter2")

	for _, api := range []string{"chat", "completions"} {
		report := runBench(t, url, "-c 1,4 -n 8 --input-tokens 600 --output-tokens 16 --api "+api)
		// It finds even a single token in its cache, such as the one that begins every prompt.
		wantBenchFindings(t, report, "cold-cache-hit")
		wantStreamed(t, report)
		for _, level := range report.Levels {
			wantFigure(t, api+": failed requests", level.Failed, 0)
			wantFigure(t, api+": output tokens", *level.OutputTokens, 8*16)
			wantFigure(t, api+": drained", *level.Drained, true)
			if got := *level.PromptTokens; got < 8*570 || got > 8*630 {
				t.Errorf("%s: got %d prompt tokens, want within 5%% of %d", api, got, 8*600)
			}
			if got := *level.CacheHitRate; got > 0.05 {
				t.Errorf("%s: got a cache hit rate of %v, want at most 0.05", api, got)
			}
		}
	}

	const conversation = "--workload agent --input-tokens 600 --turn-tokens 50 --output-tokens 8 --pause 1ms -n 4"
	level := runBench(t, url, conversation).Levels[0]
	wantFigure(t, "later turns", level.LaterTurnTTFT.Count, 3)
	if got := *level.CacheHitRate; got < 0.6 {
		t.Errorf("a conversation got a cache hit rate of %v, want at least 0.6", got)
	}

	level = runBench(t, url, "--mix 100:1,5K:1 -n 2 --output-tokens 4").Levels[0]
	if level.Failed != 1 {
		t.Fatalf("got %d failures, want the long prompt's", level.Failed)
	}
	wantPhrases(t, "the long prompt's error", level.Errors[0].Error(), "HTTP 400", "context size")
}
