package main

// These tests run the built-in engine as several processes: with tensor, pipeline and expert parallelism,
// and with prefill and decode disaggregated.

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// The requests of completeConcurrently share their first KV-cache block, which holds 16 tokens.
const (
	concurrentRequests = 4
	sharedPrefixTokens = 16
)

// completeConcurrently sends several requests with a common prefix at once. It returns each one's text and
// finish reason, and the total number of prompt tokens that came from the prefix cache.
func (s server) completeConcurrently() (answers []string, cachedTokens int) {
	s.t.Helper()
	var statuses [concurrentRequests]int
	var bodies [concurrentRequests]string
	var clients sync.WaitGroup
	for i := range concurrentRequests {
		request := fmt.Sprintf(`{"prompt": "The same sixteen, then %d", "max_tokens": 14, "seed": %[1]d}`, i)
		clients.Go(func() { statuses[i], bodies[i] = s.complete(s.t.Context(), request) })
	}
	clients.Wait()
	for i := range concurrentRequests {
		response := parseCompletion(s.t, statuses[i], bodies[i])
		choice := response.Choices[0]
		answers = append(answers, choice.Text+" "+choice.FinishReason)
		cachedTokens += response.Usage.Details.Cached
	}
	return answers, cachedTokens
}

func TestEveryLayoutOfRealProcessesGivesTheSameAnswers(t *testing.T) {
	t.Parallel()
	const modelFlags = "--experts 4 --layers 3 "
	want, _ := serveWith(t, modelFlags+"--no-prefix-cache --max-running 1").completeConcurrently()
	for _, c := range []struct {
		name, flags    string
		prefillFlags   string // If there are any, a second engine does the prefill.
		wantPreemption bool
	}{
		{name: "expert parallelism in a pipeline", flags: "--tp 2 --ep --layer-split 1,2"},
		{name: "three stages with chunked prefill", flags: "--pp 3 --max-step-tokens 7"},
		{name: "a KV cache that is too small", flags: "--tp 2 --kv-tokens 80", wantPreemption: true},
		{name: "disaggregated prefill", flags: "--tp 2 --role decode", prefillFlags: "--role prefill --pp 2"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var engines []server
			flags := modelFlags + c.flags
			if c.prefillFlags != "" {
				prefill := serveWith(t, modelFlags+c.prefillFlags)
				engines = append(engines, prefill)
				flags += " --prefill-url " + prefill.url
			}
			s := serveWith(t, flags)
			engines = append(engines, s)

			if got, _ := s.completeConcurrently(); !slices.Equal(got, want) {
				t.Errorf("with an empty prefix cache the answers are %q, want %q", got, want)
			}
			got, cachedTokens := s.completeConcurrently()
			if !slices.Equal(got, want) {
				t.Errorf("with a warm prefix cache the answers are %q, want %q", got, want)
			}
			if wantCached := concurrentRequests * sharedPrefixTokens; cachedTokens != wantCached {
				t.Errorf("%d tokens came from the prefix cache, want %d", cachedTokens, wantCached)
			}
			if preempted := strings.Contains(s.stderr.String(), "preempted"); preempted != c.wantPreemption {
				t.Errorf("a request was preempted: got %v, want %v\n%s", preempted, c.wantPreemption, &s.stderr)
			}
			for _, engine := range engines {
				engine.waitForMetric("kv_cache_usage_perc 0")
			}
		})
	}
}

func TestWhenAnyRankOfAPipelineDiesEveryProcessExits(t *testing.T) {
	t.Parallel()
	const rankCount = 4
	for victim := range rankCount {
		s := serveWith(t, "--tp 2 --pp 2")
		// Rank 0 is the server itself.
		pids := append([]int{s.Process.Pid}, slices.Sorted(slices.Values(childPIDs(s.Process.Pid)))...)
		if len(pids) != rankCount {
			t.Fatalf("the engine has the processes %v, want %d", pids, rankCount)
		}
		response, err := s.post(t.Context(), longStreamRequest)
		testenv.Must(t, err)
		testenv.Must(t, syscall.Kill(pids[victim], syscall.SIGKILL))
		if victim > 0 {
			wantStreamSaysEngineStopped(t, response.Body)
			s.wantExit(1, "died")
		}
		_ = response.Body.Close()
		waitUntil(t, "every rank exits", func() bool { return !slices.ContainsFunc(pids, isRunning) })
	}
}
