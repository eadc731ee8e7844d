package main

// These helpers start the built-in engine, "kernelight serve", and send it requests. Every tier of tests uses them.

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// server is a running "kernelight serve".
type server struct {
	*process
	url string
}

// oneShotClient opens a connection for each request. The engine closes a connection that has been idle for 5 s, and
// a POST that reuses it at that moment is lost. Closing an httptest server also closes http.DefaultClient's
// connections, whichever test has opened them.
var oneShotClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// readyLine matches the log line in which the engine gives the address that it listens on.
var readyLine = regexp.MustCompile(`engine ready address=(127\.0\.0\.1:\d+)`)

// serve starts the engine with the given number of tensor-parallel ranks, and waits until it is ready.
func serve(t *testing.T, ranks int) server {
	t.Helper()
	return serveWith(t, "--tp "+strconv.Itoa(ranks))
}

// serveWith starts the engine on a free port with space-separated flags, and waits until it is ready.
func serveWith(t *testing.T, flags string) server {
	t.Helper()
	return start(t, append([]string{"serve", "--port", "0"}, strings.Fields(flags)...)...).waitUntilServing()
}

// waitUntilServing waits until a "kernelight serve" process has logged its address, and returns it as a server.
func (p *process) waitUntilServing() server {
	p.t.Helper()
	waitUntil(p.t, "the engine is ready", func() bool {
		exited := p.hasExited()
		ready := readyLine.MatchString(p.stderr.String())
		if exited && !ready {
			p.t.Fatalf("the engine exited before it was ready:\n%s", &p.stderr)
		}
		return ready
	})
	return server{p, "http://" + readyLine.FindStringSubmatch(p.stderr.String())[1]}
}

// post sends a request to /v1/completions, and returns as soon as the response's headers arrive.
func (s server) post(ctx context.Context, body string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/v1/completions", strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	return oneShotClient.Do(request)
}

// complete sends a request to /v1/completions, and reads the whole response.
// If there is no response, it returns status 0 and the error's text.
func (s server) complete(ctx context.Context, body string) (status int, answer string) {
	response, err := s.post(ctx, body)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // A response that is cut short is returned as far as it came.
	return response.StatusCode, string(text)
}

// call sends a request to any route and reads the whole response. It fails the test if there is no response.
func (s server) call(method, path, body string) (status int, answer string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body))
	testenv.Must(s.t, err)
	response, err := oneShotClient.Do(request)
	testenv.Must(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testenv.Must(s.t, err)
	return response.StatusCode, string(text)
}

// waitForMetric waits until /metrics has the given line, which is written without the prefix "kernelight:".
func (s server) waitForMetric(line string) {
	s.t.Helper()
	waitUntil(s.t, "/metrics has "+line, func() bool {
		_, page := s.call(http.MethodGet, "/metrics", "")
		return strings.Contains(page, "\nkernelight:"+line+"\n")
	})
}

// pauseBetweenRequests keeps a loaded engine from taking a whole core, so that many tests can run at once.
// The engine still takes about a hundred steps a second.
const pauseBetweenRequests = 30 * time.Millisecond

// startLoad sends short requests in the background, one after another, until the test ends or a request fails.
func (s server) startLoad() server {
	ctx := s.t.Context()
	var client sync.WaitGroup
	s.t.Cleanup(client.Wait)
	client.Go(func() {
		for {
			status, _ := s.complete(ctx, `{"prompt": "hi", "max_tokens": 4}`)
			if status != http.StatusOK {
				return
			}
			time.Sleep(pauseBetweenRequests)
		}
	})
	return s
}

// wantStillServing fails the test unless the engine answers a request.
func (s server) wantStillServing() {
	s.t.Helper()
	status, answer := s.complete(s.t.Context(), `{"prompt": "", "max_tokens": 1}`)
	if status != http.StatusOK {
		s.t.Fatalf("the engine answered %d %s, want 200", status, answer)
	}
}
