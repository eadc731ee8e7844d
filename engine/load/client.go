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
	maxKeptBody    = 2000
	controlTimeout = 10 * time.Second
	// maxErrorBody leaves room for a reply that repeats a long prompt before it names the error.
	maxErrorBody = 4 << 20
	// maxComparedAnswer is how much of an answer is kept, to take it out of an error that repeats it.
	maxComparedAnswer = 64 << 10
)

var errTimeout = errors.New("no whole answer within the timeout")

type client struct {
	Options
	base         *url.URL
	metricsPages []*url.URL
	http         *http.Client
	// llama.cpp closes a connection just after a stream, though it has offered to keep it.
	noReuse *atomic.Bool
	// finalUsageOnly is set, during the warm-up, for a server that may refuse continuous_usage_stats.
	finalUsageOnly bool
}

// newClient uses no proxy and follows no redirect, since either would be measured too.
func newClient(o Options) *client {
	base, _ := baseURL(o.URL) // Validate has passed
	metricsPages, _ := o.metricsPages()
	dial := o.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	transport := &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			return withArrivalTimes(conn), err
		},
		DisableCompression: true, TLSHandshakeTimeout: controlTimeout,
		MaxIdleConnsPerHost: maxConcurrency, IdleConnTimeout: cmp.Or(o.IdleTimeout, 2*time.Second),
	}
	noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &client{
		Options: o, base: base, metricsPages: metricsPages, noReuse: new(atomic.Bool),
		http: &http.Client{Transport: transport, CheckRedirect: noRedirect},
	}
}

func (c *client) route() string {
	if c.Completions {
		return "v1/completions"
	}
	return "v1/chat/completions"
}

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
		c.http.CloseIdleConnections() // and this one, once it is idle
	}
	return response, err
}

// get returns the body of a page that answers 200.
func (c *client) get(ctx context.Context, target *url.URL) ([]byte, *Failure) {
	ctx, cancel := context.WithTimeoutCause(ctx, controlTimeout, errTimeout)
	defer cancel()
	response, err := c.do(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, c.transportFailure(ctx, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, c.statusFailure(response, privateContent{})
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxLineSize))
	if err != nil {
		return nil, c.transportFailure(ctx, err)
	}
	return body, nil
}

func (c *client) firstModel(ctx context.Context) (string, *Failure) {
	body, failure := c.get(ctx, c.base.JoinPath("v1/models"))
	name := gjson.GetBytes(body, "data.0.id").String()
	if failure == nil && name == "" {
		failure = &Failure{Kind: "stream", Text: "it lists no model"}
	}
	return name, failure
}

func (c *client) encodeRequest(r request) []byte {
	options := map[string]bool{"include_usage": true}
	if !c.finalUsageOnly { // vLLM and SGLang then say how many tokens the first chunk holds.
		options["continuous_usage_stats"] = true
	}
	fields := map[string]any{
		"model": c.Model, "max_tokens": r.outputTokens, "stream": true, "stream_options": options,
		"messages": r.messages,
	}
	if c.Completions {
		delete(fields, "messages")
		fields["prompt"] = plainText(r.messages)
	}
	if len(c.Workload.Prompts) == 0 { // an answer to random words would end anywhere
		fields["ignore_eos"] = true
	}
	for name, value := range r.fields {
		fields[name] = value
	}
	for name, value := range c.ExtraBody {
		fields[name] = value
		if string(value) == "null" {
			delete(fields, name)
		}
	}
	body, _ := json.Marshal(fields) // all of it was JSON, or is plain
	return body
}

// send times a request from when it was due, or with nil from when it goes out.
func (c *client) send(outer context.Context, r request, body []byte, due *time.Time) (result Result) {
	result.Due = *cmp.Or(due, new(time.Now()))
	result.Sent = time.Since(result.Due)
	ctx, cancel := context.WithTimeoutCause(outer, cmp.Or(c.Timeout, 10*time.Minute), errTimeout)
	defer cancel()
	var got httptrace.GotConnInfo
	var written atomic.Pointer[time.Time]
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn:      func(info httptrace.GotConnInfo) { got = info },
		WroteHeaders: func() { written.Store(new(time.Now())) },
	})

	response, err := c.do(traced, http.MethodPost, c.base.JoinPath(c.route()), body)
	if at := written.Load(); due == nil && got.Reused &&
		at != nil { // our own wait for the processor is not the server's
		result.Due = *at
	}
	switch {
	case err != nil:
		result.Failure = c.transportFailure(ctx, err)
		result.Failure.ReusedConnection = got.Reused && result.Failure.Kind == "connection"
	case response.StatusCode != http.StatusOK:
		result.Failure = c.statusFailure(response, privateContent{request: body, allowlistOnly: c.sendsUsersText()})
	default:
		if secured, ok := got.Conn.(*tls.Conn); ok {
			got.Conn = secured.NetConn()
		}
		s := streamReader{result: &result, conn: got.Conn, maxText: maxComparedAnswer}
		if c.Workload.MaxContext > 0 {
			s.maxText = maxLineSize
		}
		err := s.read(response.Body)
		result.Ended = cmp.Or(result.Ended, time.Since(result.Due))
		s.usage.validateInto(&result, body, c.answerLimit(r))
		result.ID = c.sanitizeID(result.ID)
		if result.Failure != nil && result.Failure.Kind == "stream" {
			answers := []string{s.text.String(), s.reasoning.String(), s.toolCalls.String()}
			sent := privateContent{request: body, answers: answers, allowlistOnly: c.sendsUsersText() || s.mayBeAnswer}
			result.Failure.Text = c.sanitizeErrorText(result.Failure.Text, sent)
		}
		if err != nil && result.Failure == nil {
			result.Failure = c.transportFailure(ctx, err)
		}
		if result.Failure != nil {
			result.Failure.Status = &response.StatusCode
		}
	}
	result.Ended = cmp.Or(result.Ended, time.Since(result.Due))
	result.Interrupted = result.Failure != nil && outer.Err() != nil
	if err == nil {
		// The end of the body is what frees the connection. A server that sends none must not hold us up.
		defer time.AfterFunc(100*time.Millisecond, cancel).Stop()
		_, _ = io.CopyN(io.Discard, response.Body, maxKeptBody)
		_ = response.Body.Close()
	}
	return result
}

// sendsUsersText reports whether the requests hold more than our own made-up words.
func (c *client) sendsUsersText() bool {
	for _, value := range c.ExtraBody {
		if sentence.Match(value) {
			return true
		}
	}
	return len(c.Workload.Prompts) > 0 || c.ExtraBody["messages"] != nil || c.ExtraBody["prompt"] != nil
}

// sentence matches words, as opposed to a setting's value.
var sentence = regexp.MustCompile(`\pL \pL|[^[:ascii:]]|\\u`)

func (c *client) statusFailure(response *http.Response, p privateContent) *Failure {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody)) // Whatever came is worth keeping.
	return &Failure{Kind: "status", Status: &response.StatusCode, Text: c.sanitizeErrorText(string(body), p)}
}

var plainID = regexp.MustCompile(`^[\w.:-]*$`)

// sanitizeID returns "" for an answer's id that is not only an id.
func (c *client) sanitizeID(id string) string {
	if !plainID.MatchString(id) || len(c.APIKey) >= secretFragmentLength && strings.Contains(id, c.APIKey[:secretFragmentLength]) {
		return ""
	}
	return id
}

// Each connection's own port would keep like failures apart.
var localAddress = regexp.MustCompile(`\S+->`)

// Go's errors quote what it could not parse, which may be our own request or an answer.
var quotedReply = regexp.MustCompile(`(?s)(?:"|(malformed [^:"]*: )).*`)

func (c *client) transportFailure(ctx context.Context, err error) *Failure {
	if errors.Is(context.Cause(ctx), errTimeout) {
		return &Failure{Kind: "timeout", Text: errTimeout.Error()}
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	text := quotedReply.ReplaceAllString(localAddress.ReplaceAllString(err.Error(), ""), "${1}"+omission)
	failure := &Failure{Kind: "connection", Text: text}
	if operation, ok := errors.AsType[*net.OpError](err); ok && operation.Op == "dial" {
		failure.Kind = "connect"
	}
	return failure
}

// fatalError is for a failure that would spoil every request.
func (c *client) fatalError(route string, failure *Failure) error {
	advice := ""
	status := failure.status()
	switch denied := status == http.StatusUnauthorized || status == http.StatusForbidden; {
	case denied && c.APIKey == "":
		advice = "; no key was sent: put the server's in KERNELIGHT_API_KEY"
	case denied && c.APIKeyVariable != "":
		advice = "; the key in " + c.APIKeyVariable + " was refused: put this server's in KERNELIGHT_API_KEY"
	case denied:
		advice = "; the key was refused"
	case failure.Kind == "connect":
		advice = "; check that the server has finished starting, and its port"
	case route == "v1/models":
		advice = "; name the model with --model"
	case status == http.StatusNotFound:
		advice = "; check --model, and --api"
	}
	target := c.base.JoinPath(route)
	target.RawQuery, target.Fragment = "", "" // which may hold a key
	return fmt.Errorf("%s: %w%s", target, failure, advice)
}
