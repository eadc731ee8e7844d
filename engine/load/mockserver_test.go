package load

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/test/bufconn"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
)

const (
	textChunk   = `{"id": "r", "choices": [{"delta": {"content": "several tokens at once"}}]}`
	finishChunk = `{"choices": [{"delta": {}, "finish_reason": "length"}]}`
)

// mockRequest is what the mock server reads of a request.
type mockRequest struct {
	MaxTokens int  `json:"max_tokens"`
	IgnoreEOS bool `json:"ignore_eos"`
	Messages  []struct{ Role, Content string }
}

// tokens counts the prompt as a server would that has a template of 7 tokens, and three characters to a token.
func (r mockRequest) tokens() int {
	size := 0
	for _, message := range r.Messages {
		size += len(message.Content)
	}
	return 7 + size/3
}

// mockServer is an OpenAI-compatible server. It answers the warm-up itself, and leaves the load to a test.
type mockServer struct {
	// answer replies to the load's requests, which are numbered from 1. The default is completeAnswer.
	answer func(w http.ResponseWriter, r mockRequest, number int)
	// metrics, if set, returns the /metrics page after so many of the load's requests.
	metrics func(requests int) string
	// warmUp, if set, is called before each answer of the warm-up.
	warmUp func()
	// inMemory serves over in-memory connections instead of TCP, so that the test can use synctest's fake clock.
	inMemory bool

	closedConnections atomic.Int32
	mu                sync.Mutex
	requests          []mockRequest
}

// serverSending returns a server that answers each request of the load with exactly this body.
func serverSending(body string) *mockServer {
	return &mockServer{answer: func(w http.ResponseWriter, _ mockRequest, _ int) { _, _ = io.WriteString(w, body) }}
}

// serverWithUsage returns a server whose answers end with a usage object that has the given members.
func serverWithUsage(members string) *mockServer {
	return &mockServer{answer: func(w http.ResponseWriter, _ mockRequest, _ int) {
		writeEvents(w, textChunk, finishChunk, `{"usage": {`+members+`}}`, "[DONE]")
	}}
}

// writeEvents sends each chunk as a server-sent event of its own.
func writeEvents(w http.ResponseWriter, chunks ...string) {
	for _, chunk := range chunks {
		fmt.Fprintf(w, "data: %s\n\n", chunk)
		_ = http.NewResponseController(w).Flush()
	}
}

// usageChunk returns the true usage of a request, followed by any more members.
func usageChunk(r mockRequest, more string) string {
	return fmt.Sprintf(`{"choices": [], "usage": {"prompt_tokens": %d, "completion_tokens": %d%s}}`,
		r.tokens(), r.MaxTokens, more)
}

func completeAnswer(w http.ResponseWriter, r mockRequest, _ int) {
	writeEvents(w, textChunk, textChunk, finishChunk, usageChunk(r, ""), "[DONE]")
}

func (m *mockServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request mockRequest
	switch {
	case r.URL.Path == "/v1/models":
		fmt.Fprint(w, `{"data": [{"id": "m"}]}`)
	case r.URL.Path == "/metrics" && m.metrics != nil:
		m.mu.Lock()
		defer m.mu.Unlock()
		fmt.Fprint(w, m.metrics(len(m.requests)))
	case r.URL.Path != "/v1/chat/completions" || json.NewDecoder(r.Body).Decode(&request) != nil:
		http.NotFound(w, r)
	case request.MaxTokens == 1:
		if m.warmUp != nil {
			m.warmUp()
		}
		completeAnswer(w, request, 0)
	default:
		m.mu.Lock()
		m.requests = append(m.requests, request)
		number := len(m.requests)
		m.mu.Unlock()
		m.answer(w, request, number)
	}
}

// run starts the server, and benchmarks it.
// By default that is one client, with prompts of 100 tokens and answers of 20.
func (m *mockServer) run(t *testing.T, options Options) *Report {
	t.Helper()
	return m.runUntil(t.Context(), t, options)
}

// runUntil is run with a context that can interrupt the benchmark.
func (m *mockServer) runUntil(ctx context.Context, t *testing.T, options Options) *Report {
	t.Helper()
	if m.answer == nil {
		m.answer = completeAnswer
	}
	server := httptest.NewUnstartedServer(m)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			m.closedConnections.Add(1)
		}
	}
	if m.inMemory {
		testenv.Must(t, server.Listener.Close())
		const bufferBytes = 64 << 10
		listener := bufconn.Listen(bufferBytes)
		server.Listener = listener
		options.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) }
	}
	server.Start()
	defer server.Close()
	options.URL = server.URL + "/v1/"
	if options.Levels == nil {
		options.Levels = []Level{{Concurrency: 1}}
	}
	if options.Workload.OutputTokens == 0 {
		options.Workload = fixedWorkload(100, 20)
	}
	session, err := Prepare(ctx, options)
	testenv.Must(t, err)
	return session.Run(ctx)
}

func fixedWorkload(promptTokens, outputTokens int) Workload {
	return Workload{OutputTokens: outputTokens, Lengths: []Length{{promptTokens, 1}}}
}

// conversationWorkload returns conversations that begin with 100 tokens, and grow by small turns up to 1,000.
func conversationWorkload(outputTokens int) Workload {
	workload := fixedWorkload(100, outputTokens)
	workload.TurnTokens = 5
	workload.MaxContext = 1000
	return workload
}

// promptsWorkload returns a workload of the prompts in a text of JSON Lines.
func promptsWorkload(t *testing.T, lines string, outputTokens int) Workload {
	t.Helper()
	prompts, err := ReadPrompts(strings.NewReader(lines), "")
	testenv.Must(t, err)
	return Workload{OutputTokens: outputTokens, Prompts: prompts}
}

// finding returns the finding with the id, or the zero value if there is none.
func (r *Report) finding(id string) finding.Finding {
	if i := slices.IndexFunc(r.Findings, func(f finding.Finding) bool { return f.ID == id }); i >= 0 {
		return r.Findings[i]
	}
	return finding.Finding{}
}

// evidence joins all the evidence of the finding with the id. It returns "" if there is no such finding.
func (r *Report) evidence(id string) string {
	var texts []string
	for _, evidence := range r.finding(id).Evidence {
		texts = append(texts, evidence.Text)
	}
	return strings.Join(texts, "; ")
}

// warnings returns the ids of the findings above info. It leaves out client-lag, which
// a busy machine can cause, and unstreamed-answers, since the mock's answers come at once.
func (r *Report) warnings() []string {
	var ids []string
	for _, f := range r.Findings {
		if f.Severity != finding.Info && f.ID != clientLag && f.ID != unstreamedAnswers {
			ids = append(ids, f.ID)
		}
	}
	return ids
}

func wantWarnings(t *testing.T, report *Report, want ...string) {
	t.Helper()
	if got := report.warnings(); !slices.Equal(got, want) {
		t.Errorf("got the warnings %v, want %v; all findings: %+v", got, want, report.Findings)
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantContains(t *testing.T, what, got, part string) {
	t.Helper()
	if !strings.Contains(got, part) {
		t.Errorf("%s: got %q, want %q in it", what, got, part)
	}
}
