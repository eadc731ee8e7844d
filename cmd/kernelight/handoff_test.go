package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

const shortRequest = `{"prompt": "hello", "max_tokens": 2}`

func TestADecodeEngineRelaysAndCountsWhatHappensInPrefill(t *testing.T) {
	t.Parallel()
	var status atomic.Int32 // 0 never answers
	asked := make(chan struct{}, 1)
	prefill := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if status.Load() == 0 {
			asked <- struct{}{}
			<-r.Context().Done()
			return
		}
		http.Error(w, `{"error": {"message": "its words", "code": "its_code"}}`, int(status.Load()))
	}))
	t.Cleanup(prefill.Close)
	decode := serveWith(t, "--role decode --prefill-url "+prefill.URL)

	ctx, leave := context.WithCancel(t.Context())
	go func() { <-asked; leave() }()
	decode.complete(ctx, shortRequest)
	decode.waitForMetric(`requests_finished_total{outcome="cancelled"} 1`)
	decode.waitFor("INFO client disconnected")
	if strings.Contains(decode.stderr.String(), "ERROR") {
		t.Error(&decode.stderr)
	}

	for theirs, ours := range map[int32]int{400: 400, 429: 429, 504: 504, 404: 502, 500: 502} {
		status.Store(theirs)
		got, answer := decode.complete(t.Context(), shortRequest)
		if got != ours || !strings.Contains(answer, "its words") ||
			strings.Contains(answer, "its_code") != (ours != 502) ||
			strings.Contains(answer, "--role prefill") != (theirs == 404) {
			t.Errorf("for %d: %d %s", theirs, got, answer)
		}
	}
	decode.waitForMetric(`requests_finished_total{outcome="timeout"} 1`)
	decode.waitForMetric(`requests_finished_total{outcome="prefill_failed"} 2`)

	status.Store(0)
	decode = serveWith(t, "--e2e-timeout 50ms --role decode --prefill-url "+prefill.URL)
	if got, answer := decode.complete(
		t.Context(),
		shortRequest,
	); got != http.StatusGatewayTimeout ||
		!strings.Contains(answer, "e2eTimeout of 50ms") {
		t.Errorf("%d %s", got, answer)
	}
	decode.waitForMetric(`requests_finished_total{outcome="timeout"} 1`)
}

func TestWithCancellingOffARequestOutlivesItsClientInPrefillToo(t *testing.T) {
	t.Parallel()
	prefill := serveWith(t, "--role prefill")
	decode := serveWith(t, "--no-cancel --role decode --prefill-url "+prefill.url)
	testenv.Must(t, prefill.Process.Signal(syscall.SIGSTOP))
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	left := make(chan string)
	go func() { left <- fmt.Sprint(decode.complete(ctx, shortRequest)) }()
	decode.waitForMetric("num_requests_waiting 1")
	leave()
	<-left
	testenv.Must(t, prefill.Process.Signal(syscall.SIGCONT))
	decode.waitForMetric(`requests_finished_total{outcome="length"} 1`)
	prefill.waitForMetric("kv_cache_usage_perc 0")
}

func TestTheE2ETimeoutFiresWhileARankIsStuck(t *testing.T) {
	t.Parallel()
	s := serveWith(t, "--tp 2 --e2e-timeout 200ms")
	follower := children(s.Process.Pid)[0]
	testenv.Must(t, syscall.Kill(follower, syscall.SIGSTOP))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for range 2 { // the first is in the step, and the second behind it
		if status, answer := s.complete(
			ctx,
			`{"prompt": "a", "max_tokens": 1}`,
		); status != http.StatusGatewayTimeout ||
			!strings.Contains(answer, "e2e_timeout") {
			t.Errorf("%d %s", status, answer)
		}
	}
	testenv.Must(t, syscall.Kill(follower, syscall.SIGCONT))
	s.waitFor("a rank may be stuck")
	s.waitForMetric(`requests_finished_total{outcome="timeout"} 2`)
	s.waitForMetric("kv_cache_usage_perc 0")
}
