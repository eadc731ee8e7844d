package profiler

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/collector/internal/enginehttp"
	"github.com/kernelight/kernelight/internal/engines"
)

const (
	// queryTimeout applies to a GET, which the engine's HTTP process answers alone.
	queryTimeout = 10 * time.Second
	// startTimeout leaves room for every rank to load CUPTI.
	startTimeout = 45 * time.Second
	// stopTimeout is long, because the engine answers only once it has exported the profile.
	stopTimeout = 30 * time.Minute
)

// client sends requests to one engine.
type client struct {
	Options
	http *http.Client
}

// newClient returns a client that opens a connection for each request. Both engines close an idle connection
// after 5 s, and a POST that races with that is lost.
func newClient(options Options) client {
	return client{options, enginehttp.NewClient(&http.Transport{DisableKeepAlives: true})}
}

// newSingleConnectionClient returns a client that sends all its requests over one connection, so that they
// all reach the same one of the engine's HTTP processes.
func newSingleConnectionClient(options Options) client {
	return client{options, enginehttp.NewClient(newSingleConnectionTransport(new(net.Dialer).DialContext))}
}

// get returns the body of one of the engine's pages.
func (c client) get(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return c.request(ctx, http.MethodGet, path, c.APIKey, nil)
}

// post sends a request to one of the profiler's routes, with the admin key if there is one.
func (c client) post(ctx context.Context, timeout time.Duration, path string, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := c.request(ctx, http.MethodPost, path, cmp.Or(c.AdminKey, c.APIKey), body)
	return err
}

// request returns the body of the engine's answer, or an enginehttp.StatusError. No error holds the key.
func (c client) request(ctx context.Context, method, path, key string, body []byte) ([]byte, error) {
	base, err := enginehttp.ParseURL(c.URL)
	if err != nil {
		return nil, err
	}
	target := base.JoinPath(path)
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	// The other parts of the URL may hold a key.
	safeURL := &url.URL{Scheme: target.Scheme, Host: target.Host, Path: target.Path}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("no answer from the engine at %s: %w", safeURL, enginehttp.WithoutURL(err))
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, enginehttp.MaxResponseSize))
	if response.StatusCode == http.StatusOK {
		return answer, err
	}
	explanation := string(bytes.TrimSpace(answer))
	if key != "" {
		explanation = strings.ReplaceAll(explanation, key, "***")
	}
	return nil, &enginehttp.StatusError{
		Status:  response.StatusCode,
		Message: fmt.Sprintf("%s answered %s: %.200s", safeURL, response.Status, explanation),
	}
}

// identifyEngine returns engines.VLLM or engines.SGLang, or "" if it cannot tell. It goes by how the server
// answers, because a version number says little about a fork.
func (c client) identifyEngine(ctx context.Context) (string, error) {
	models, err := c.get(ctx, "v1/models")
	if isUnauthorized(err) {
		return c.identifyEngineWithoutKey(ctx), nil
	}
	if err != nil && !enginehttp.HasStatus(err, http.StatusNotFound) {
		return "", err
	}
	if owner := gjson.GetBytes(models, "data.0.owned_by").Str; owner == engines.VLLM || owner == engines.SGLang {
		return owner, nil
	}
	if c.sglangServerInfo(ctx) != nil {
		return engines.SGLang, nil
	}
	return "", nil
}

// identifyEngineWithoutKey returns engines.VLLM or engines.SGLang for a server that has refused /v1/models, as it
// does when the user has only the key to the profiler's routes. It goes by the local process if there is one, and
// otherwise by /version: vLLM guards only /v1 and a few other prefixes, while SGLang guards everything but its
// health and metrics.
func (c client) identifyEngineWithoutKey(ctx context.Context) string {
	if local := c.findLauncher(); local.Found() {
		return local.Engine
	}
	if _, err := c.get(ctx, "version"); err == nil {
		return engines.VLLM
	}
	return engines.SGLang
}

// sglangServerInfo returns SGLang's settings as JSON, or nil if the server has no such page.
func (c client) sglangServerInfo(ctx context.Context) []byte {
	for _, path := range []string{"server_info", "get_server_info"} {
		if answer, err := c.get(ctx, path); err == nil {
			return answer
		}
	}
	return nil
}

// isAnswer reports whether the error is an HTTP status, which means that the engine or a proxy did answer.
func isAnswer(err error) bool { return enginehttp.Status(err) != 0 }

// isServerError reports whether the engine, or a proxy in front of it, answered with a 5xx status.
func isServerError(err error) bool { return enginehttp.Status(err) >= http.StatusInternalServerError }

// isUnauthorized reports whether the engine wants a key, or another key.
func isUnauthorized(err error) bool {
	return enginehttp.HasStatus(err, http.StatusUnauthorized, http.StatusForbidden)
}

// mayNotHaveArrived reports whether the connection broke, or a proxy could not reach the engine.
func mayNotHaveArrived(err error) bool {
	if isAnswer(err) {
		return enginehttp.HasStatus(err, http.StatusBadGateway, http.StatusServiceUnavailable)
	}
	gaveUpWaiting := errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	return err != nil && !gaveUpWaiting
}

// withGracePeriod returns a context that ends some time after its parent does.
func withGracePeriod(parent context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stopFollowing := context.AfterFunc(parent, func() { time.AfterFunc(grace, cancel) })
	return ctx, func() {
		stopFollowing()
		cancel()
	}
}
