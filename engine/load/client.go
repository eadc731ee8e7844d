package load

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"
)

const (
	// controlTimeout limits what is not part of the load: a TLS handshake, /v1/models and /metrics.
	controlTimeout        = 10 * time.Second
	defaultRequestTimeout = 10 * time.Minute
	// defaultIdleTimeout closes an unused connection well before vLLM and SGLang do, at 5 s.
	defaultIdleTimeout = 2 * time.Second
	// maxErrorBody leaves room for a reply that repeats a long prompt before it names the error.
	maxErrorBody = 4 << 20
	// maxComparedAnswer is how much of an answer is kept, to remove it from an error that repeats it.
	maxComparedAnswer = 64 << 10

	modelsRoute = "v1/models"
)

var errTimeout = errors.New("no complete answer within the timeout")

// client sends requests to one OpenAI-compatible server, and times the answers.
type client struct {
	Options
	base         *url.URL
	metricsPages []*url.URL
	http         *http.Client
	// noReuse is set for llama.cpp, which closes a connection just after a stream though it has offered to keep it.
	noReuse *atomic.Bool
	// finalUsageOnly is set, during the warm-up, for a server that may refuse continuous_usage_stats.
	finalUsageOnly bool
}

// newClient returns a client for options that have passed Validate.
// It uses no proxy and follows no redirect, since either would be measured too.
func newClient(options Options) *client {
	base, _ := baseURL(options.URL)
	metricsPages, _ := options.metricsPages()
	dial := options.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	transport := &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			return withArrivalTimes(conn), err
		},
		DisableCompression:  true,
		TLSHandshakeTimeout: controlTimeout,
		MaxIdleConnsPerHost: maxConcurrency,
		IdleConnTimeout:     cmp.Or(options.IdleTimeout, defaultIdleTimeout),
	}
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &client{
		Options:      options,
		base:         base,
		metricsPages: metricsPages,
		http:         &http.Client{Transport: transport, CheckRedirect: noRedirect},
		noReuse:      new(atomic.Bool),
	}
}

// route returns the path, under the base URL, to which the load goes.
func (c *client) route() string {
	if c.Completions {
		return "v1/completions"
	}
	return "v1/chat/completions"
}

// do sends one HTTP request. It adds the API key only for the server itself, and never for another host's metrics.
func (c *client) do(ctx context.Context, method string, target *url.URL, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.APIKey != "" && target.Host == c.base.Host && target.Scheme == c.base.Scheme {
		request.Header.Set("Authorization", "Bearer "+c.APIKey)
	}
	request.Close = c.noReuse.Load()
	response, err := c.http.Do(request)
	if err == nil && response.Header.Get("Server") == "llama.cpp" && !c.noReuse.Swap(true) {
		c.http.CloseIdleConnections() // This also closes the present connection, once it is idle.
	}
	return response, err
}

// get returns the body of a page. Any status but 200 is a failure.
func (c *client) get(ctx context.Context, target *url.URL) ([]byte, *Failure) {
	ctx, cancel := context.WithTimeoutCause(ctx, controlTimeout, errTimeout)
	defer cancel()
	response, err := c.do(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, transportFailure(ctx, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, c.statusFailure(response, privateContent{})
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxLineSize))
	if err != nil {
		return nil, transportFailure(ctx, err)
	}
	return body, nil
}

// firstModel returns the name of the first model that the server lists.
func (c *client) firstModel(ctx context.Context) (string, *Failure) {
	body, failure := c.get(ctx, c.base.JoinPath(modelsRoute))
	name := gjson.GetBytes(body, "data.0.id").String()
	if failure == nil && name == "" {
		failure = &Failure{Kind: failedStream, Text: "it lists no model"}
	}
	return name, failure
}

// encodeRequest returns a request's JSON body. A prompt's own fields override ours, and ExtraBody overrides both.
func (c *client) encodeRequest(r request) []byte {
	streamOptions := map[string]bool{"include_usage": true}
	if !c.finalUsageOnly { // With this, vLLM and SGLang say how many tokens the first chunk holds.
		streamOptions["continuous_usage_stats"] = true
	}
	fields := map[string]any{
		"model":          c.Model,
		"max_tokens":     r.outputTokens,
		"stream":         true,
		"stream_options": streamOptions,
	}
	if c.Completions {
		fields["prompt"] = plainText(r.messages)
	} else {
		fields["messages"] = r.messages
	}
	if len(c.Workload.Prompts) == 0 { // An answer to random words could end anywhere.
		fields["ignore_eos"] = true
	}
	for name, value := range r.fields {
		fields[name] = value
	}
	for name, value := range c.ExtraBody {
		fields[name] = value
	}
	maps.DeleteFunc(fields, func(name string, _ any) bool { return string(c.ExtraBody[name]) == "null" })
	body, _ := json.Marshal(fields) // Every value is valid JSON already, or is of a plain type.
	return body
}

// send sends one request and reads its answer. The times in the result count from due or,
// if that is nil, from when the request goes out.
func (c *client) send(ctx context.Context, r request, body []byte, due *time.Time) (result Result) {
	result.Due = *cmp.Or(due, new(time.Now()))
	result.Sent = time.Since(result.Due)
	limited, cancel := context.WithTimeoutCause(ctx, cmp.Or(c.Timeout, defaultRequestTimeout), errTimeout)
	defer cancel()
	var connection httptrace.GotConnInfo
	var writtenAt atomic.Pointer[time.Time]
	traced := httptrace.WithClientTrace(limited, &httptrace.ClientTrace{
		GotConn:      func(info httptrace.GotConnInfo) { connection = info },
		WroteHeaders: func() { writtenAt.Store(new(time.Now())) },
	})

	response, err := c.do(traced, http.MethodPost, c.base.JoinPath(c.route()), body)
	if written := writtenAt.Load(); due == nil && connection.Reused && written != nil {
		result.Due = *written // Our own wait for a processor is not the server's latency.
	}
	switch {
	case err != nil:
		result.Failure = transportFailure(limited, err)
		result.Failure.ReusedConnection = connection.Reused && result.Failure.Kind == failedConnection
	case response.StatusCode != http.StatusOK:
		result.Failure = c.statusFailure(response, privateContent{request: body, allowlistOnly: c.sendsUsersText()})
	default:
		reader := c.newStreamReader(&result, connection.Conn)
		readErr := reader.read(response.Body)
		result.Ended = cmp.Or(result.Ended, time.Since(result.Due))
		reader.usage.validateInto(&result, body, c.answerLimit(r))
		c.sanitizeResult(reader, body)
		if readErr != nil && result.Failure == nil {
			result.Failure = transportFailure(limited, readErr)
		}
		if result.Failure != nil {
			result.Failure.Status = &response.StatusCode
		}
	}
	result.Ended = cmp.Or(result.Ended, time.Since(result.Due))
	result.Interrupted = result.Failure != nil && ctx.Err() != nil
	if err == nil {
		// Only reading to the end frees the connection for reuse. A server that never ends must not hold us up.
		const maxDrainTime, maxDrainBytes = 100 * time.Millisecond, 2000
		defer time.AfterFunc(maxDrainTime, cancel).Stop()
		_, _ = io.CopyN(io.Discard, response.Body, maxDrainBytes)
		_ = response.Body.Close()
	}
	return result
}

// newStreamReader returns a reader for an answer that comes over conn. It keeps the whole text only in a conversation.
func (c *client) newStreamReader(result *Result, conn net.Conn) *streamReader {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	reader := &streamReader{result: result, conn: conn, maxText: maxComparedAnswer}
	if c.Workload.MaxContext > 0 {
		reader.maxText = maxLineSize
	}
	return reader
}

// sanitizeResult removes prompts, answers and keys from the id and the error that a stream gave.
func (c *client) sanitizeResult(reader *streamReader, requestBody []byte) {
	result := reader.result
	result.ID = c.sanitizeID(result.ID)
	if result.Failure == nil || result.Failure.Kind != failedStream {
		return
	}
	result.Failure.Text = c.sanitizeErrorText(result.Failure.Text, privateContent{
		request:       requestBody,
		answers:       []string{reader.text.String(), reader.reasoning.String(), reader.toolCalls.String()},
		allowlistOnly: c.sendsUsersText() || reader.mayBeAnswer,
	})
}

// prose matches JSON that holds words of a language, and not just a setting's value.
var prose = regexp.MustCompile(`\pL \pL|[^[:ascii:]]|\\u`)

// sendsUsersText reports whether the requests hold any text of the user's, beyond our own random words.
func (c *client) sendsUsersText() bool {
	for _, value := range c.ExtraBody {
		if prose.Match(value) {
			return true
		}
	}
	return len(c.Workload.Prompts) > 0 || c.ExtraBody["messages"] != nil || c.ExtraBody["prompt"] != nil
}

// statusFailure returns the failure for a response whose status is not 200, with the sanitized text of its body.
func (c *client) statusFailure(response *http.Response, private privateContent) *Failure {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody)) // Even part of the body is worth keeping.
	return &Failure{Kind: failedStatus, Status: &response.StatusCode, Text: c.sanitizeErrorText(string(body), private)}
}

var plainID = regexp.MustCompile(`^[\w.:-]*$`)

// sanitizeID returns an answer's id, or "" if it holds anything but an id, such as text or part of the key.
func (c *client) sanitizeID(id string) string {
	holdsKey := len(c.APIKey) >= secretFragmentLength && strings.Contains(id, c.APIKey[:secretFragmentLength])
	if holdsKey || !plainID.MatchString(id) {
		return ""
	}
	return id
}

var (
	// localAddress matches our end of a connection in Go's errors. Its port would keep similar failures apart.
	localAddress = regexp.MustCompile(`\S+->`)
	// quotedReply matches where Go's errors quote what they could not parse, which may be a prompt or an answer.
	quotedReply = regexp.MustCompile(`(?s)(?:"|(malformed [^:"]*: )).*`)
)

// transportFailure classifies an error of the HTTP client as a timeout, a failure to connect or a broken connection.
func transportFailure(ctx context.Context, err error) *Failure {
	if errors.Is(context.Cause(ctx), errTimeout) {
		return &Failure{Kind: failedTimeout, Text: errTimeout.Error()}
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	text := localAddress.ReplaceAllString(err.Error(), "")
	text = quotedReply.ReplaceAllString(text, "${1}"+omission)
	if operation, ok := errors.AsType[*net.OpError](err); ok && operation.Op == "dial" {
		return &Failure{Kind: failedToConnect, Text: text}
	}
	return &Failure{Kind: failedConnection, Text: text}
}

// fatalError returns the error, with its fix, for a failure on a route that every request would meet.
func (c *client) fatalError(route string, failure *Failure) error {
	status := failure.status()
	denied := status == http.StatusUnauthorized || status == http.StatusForbidden
	advice := ""
	switch {
	case denied && c.APIKey == "" && c.APIKeyVariable != "":
		advice = "; no key was sent, because the one in " + c.APIKeyVariable + " is for an OpenAI account, " +
			"and goes only to OpenAI over https://; put any other server's key in KERNELIGHT_API_KEY"
	case denied && c.APIKey == "":
		advice = "; no key was sent: put the server's key in KERNELIGHT_API_KEY"
	case denied && c.APIKeyVariable != "":
		advice = "; the key in " + c.APIKeyVariable + " was refused: put this server's key in KERNELIGHT_API_KEY"
	case denied:
		advice = "; the key was refused"
	case failure.Kind == failedToConnect:
		advice = "; check the port, and that the server has finished starting"
	case route == modelsRoute:
		advice = "; name the model with --model"
	case status == http.StatusNotFound:
		advice = "; check --model and --api"
	}
	// The query and the fragment may hold a key.
	target := c.base.JoinPath(route)
	target.RawQuery = ""
	target.Fragment = ""
	return fmt.Errorf("%s: %w%s", target, failure, advice)
}
