package main

// These tests check how the built-in decode engine handles a prefill engine that is slow, fails or dies.

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// startSilentPrefill starts a stand-in for a prefill engine that never answers.
// The channel receives a value when a request has arrived.
func startSilentPrefill(t *testing.T) (url string, requested <-chan struct{}) {
	arrivals := make(chan struct{}, 1)
	prefill := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // The server notices a disconnect only after it has read the body.
		arrivals <- struct{}{}
		<-r.Context().Done()
	}))
	t.Cleanup(prefill.Close)
	return prefill.URL, arrivals
}

// completeInBackground sends a request to /v1/completions. The channel receives the status, or 0 if there is none.
func (s server) completeInBackground(ctx context.Context, request string) <-chan int {
	result := make(chan int, 1)
	go func() {
		status, _ := s.complete(ctx, request)
		result <- status
	}()
	return result
}

func TestAClientThatDisconnectsDuringPrefillCountsAsCancelled(t *testing.T) {
	t.Parallel()
	prefillURL, requested := startSilentPrefill(t)
	decode := serveWith(t, "--role decode --prefill-url "+prefillURL)
	ctx, disconnect := context.WithCancel(t.Context())
	go func() {
		<-requested
		disconnect()
	}()
	decode.complete(ctx, shortRequest)
	decode.waitForMetric(`requests_finished_total{outcome="cancelled"} 1`)
	decode.waitForStderr("INFO client disconnected")
	if strings.Contains(decode.stderr.String(), " ERROR ") { // A request's random id may hold the same letters.
		t.Errorf("want no error in the log, got:\n%s", &decode.stderr)
	}
}

func TestTheE2ETimeoutFiresDuringPrefill(t *testing.T) {
	t.Parallel()
	prefillURL, _ := startSilentPrefill(t)
	decode := serveWith(t, "--e2e-timeout 50ms --role decode --prefill-url "+prefillURL)
	decode.wantRequestFails(shortRequest, http.StatusGatewayTimeout, "e2eTimeout of 50ms")
	decode.waitForMetric(`requests_finished_total{outcome="timeout"} 1`)
}

func TestADecodeEngineRelaysAndCountsPrefillErrors(t *testing.T) {
	t.Parallel()
	var prefillStatus atomic.Int32
	prefill := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		http.Error(w, `{"error": {"message": "prefill's message", "code": "prefill_code"}}`, int(prefillStatus.Load()))
	}))
	t.Cleanup(prefill.Close)
	decode := serveWith(t, "--role decode --prefill-url "+prefill.URL)

	for _, c := range []struct {
		prefillStatus, wantStatus int
		wantCode                  bool // The prefill engine's error code is passed on.
		wantRoleAdvice            bool // The error suggests that the other engine lacks --role prefill.
	}{
		{prefillStatus: 400, wantStatus: 400, wantCode: true},
		{prefillStatus: 429, wantStatus: 429, wantCode: true},
		{prefillStatus: 504, wantStatus: 504, wantCode: true},
		{prefillStatus: 404, wantStatus: 502, wantRoleAdvice: true},
		{prefillStatus: 500, wantStatus: 502},
	} {
		prefillStatus.Store(int32(c.prefillStatus))
		status, body := decode.complete(t.Context(), shortRequest)
		if status != c.wantStatus {
			t.Errorf("for %d from prefill: got %d %s, want status %d", c.prefillStatus, status, body, c.wantStatus)
		}
		wantPhrases(t, "the decode engine's error", body, "prefill's message")
		if strings.Contains(body, "prefill_code") != c.wantCode {
			t.Errorf("for %d from prefill: got %s, want its code: %v", c.prefillStatus, body, c.wantCode)
		}
		if strings.Contains(body, "--role prefill") != c.wantRoleAdvice {
			t.Errorf("for %d from prefill: got %s, want advice on --role: %v", c.prefillStatus, body, c.wantRoleAdvice)
		}
	}
	decode.waitForMetric(`requests_finished_total{outcome="timeout"} 1`)
	decode.waitForMetric(`requests_finished_total{outcome="prefill_failed"} 2`)
}

func TestWithNoCancelARequestOutlivesItsClientDuringPrefill(t *testing.T) {
	t.Parallel()
	prefill := serveWith(t, "--role prefill")
	decode := serveWith(t, "--no-cancel --role decode --prefill-url "+prefill.url)
	freezeProcess(t, prefill.Process.Pid)
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	result := decode.completeInBackground(ctx, shortRequest)
	decode.waitForMetric("num_requests_waiting 1")
	disconnect()
	<-result
	testenv.Must(t, prefill.Process.Signal(syscall.SIGCONT))
	decode.waitForMetric(`requests_finished_total{outcome="length"} 1`)
	prefill.waitForMetric("kv_cache_usage_perc 0")
}

func TestADecodeEngineRefusesAPrefillEngineWithOtherWeights(t *testing.T) {
	t.Parallel()
	prefill := serveWith(t, "--role prefill")
	decode := serveWith(t, "--seed 1 --role decode --prefill-url "+prefill.url)
	decode.wantRequestFails(shortRequest, http.StatusBadGateway, "the engines differ")
}

func TestADecodeEngineOutlivesItsPrefillEngine(t *testing.T) {
	t.Parallel()
	prefill := serveWith(t, "--role prefill")
	decode := serveWith(t, "--max-running 1 --role decode --prefill-url "+prefill.url)

	// A long request takes the only slot, so that the next one is prefilled but cannot fetch its KV cache yet.
	ctx, endLongRequest := context.WithCancel(t.Context())
	defer endLongRequest()
	longResponse, err := decode.post(ctx, longStreamRequest)
	testenv.Must(t, err)
	defer longResponse.Body.Close()
	queued := decode.completeInBackground(t.Context(), shortRequest)
	prefill.waitForMetric(`requests_finished_total{outcome="length"} 2`)

	testenv.Must(t, prefill.Process.Kill())
	prefill.waitForExit()
	endLongRequest()
	if status := <-queued; status != http.StatusBadGateway {
		t.Errorf("the queued request got status %d, want 502; the engine said:\n%s", status, &decode.stderr)
	}
	decode.wantRequestFails(shortRequest, http.StatusBadGateway, "prefill failed")
}
