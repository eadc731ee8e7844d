package load

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
)

type mockRequest struct {
	MaxTokens int  `json:"max_tokens"`
	IgnoreEOS bool `json:"ignore_eos"`
	Messages  []struct{ Role, Content string }
}

// tokens has a template of 7, and three characters to a token.
func (a mockRequest) tokens() int {
	size := 0
	for _, m := range a.Messages {
		size += len(m.Content)
	}
	return 7 + size/3
}

// mockServer answers the warm-up itself, and leaves the load to a test.
type mockServer struct {
	answer  func(w http.ResponseWriter, a mockRequest, number int)
	metrics func() string
	warmUp  func()
	server  *httptest.Server
	closed  atomic.Int32

	mu       sync.Mutex
	requests []mockRequest
}

func writeEvents(w http.ResponseWriter, chunks ...string) {
	for _, chunk := range chunks {
		fmt.Fprintf(w, "data: %s\n\n", chunk)
		_ = http.NewResponseController(w).Flush()
	}
}

const textChunk = `{"id": "r", "choices": [{"delta": {"content": "several tokens at once"}}]}`

const finishChunk = `{"choices": [{"delta": {}, "finish_reason": "length"}]}`

func usageChunk(a mockRequest, more string) string {
	return fmt.Sprintf(
		`{"choices": [], "usage": {"prompt_tokens": %d, "completion_tokens": %d%s}}`,
		a.tokens(),
		a.MaxTokens,
		more,
	)
}

func completeAnswer(w http.ResponseWriter, a mockRequest, _ int) {
	writeEvents(w, textChunk, textChunk, finishChunk, usageChunk(a, ""), "[DONE]")
}

func (m *mockServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var a mockRequest
	switch {
	case r.URL.Path == "/v1/models":
		fmt.Fprint(w, `{"data": [{"id": "m"}]}`)
	case r.URL.Path == "/metrics" && m.metrics != nil:
		fmt.Fprint(w, m.metrics())
	case r.URL.Path != "/v1/chat/completions" || json.NewDecoder(r.Body).Decode(&a) != nil:
		http.NotFound(w, r)
	case a.MaxTokens == 1:
		if m.warmUp != nil {
			m.warmUp()
		}
		completeAnswer(w, a, 0)
	default:
		m.mu.Lock()
		m.requests = append(m.requests, a)
		number := len(m.requests)
		m.mu.Unlock()
		m.answer(w, a, number)
	}
}

func (m *mockServer) run(t *testing.T, o Options) *Report {
	t.Helper()
	return m.runUntil(t.Context(), t, o)
}

func (m *mockServer) runUntil(ctx context.Context, t *testing.T, o Options) *Report {
	t.Helper()
	if m.answer == nil {
		m.answer = completeAnswer
	}
	m.server = httptest.NewUnstartedServer(m)
	m.server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			m.closed.Add(1)
		}
	}
	m.server.Start()
	defer m.server.Close()
	o.URL = m.server.URL + "/v1/"
	if o.Levels == nil {
		o.Levels = []Level{{Concurrency: 1}}
	}
	if o.Workload.OutputTokens == 0 {
		o.Workload = Workload{OutputTokens: 20, Lengths: []Length{{100, 1}}}
	}
	session, err := Prepare(ctx, o)
	testenv.Must(t, err)
	return session.Run(ctx)
}

func (r *Report) finding(id string) finding.Finding {
	if i := slices.IndexFunc(r.Findings, func(f finding.Finding) bool { return f.ID == id }); i >= 0 {
		return r.Findings[i]
	}
	return finding.Finding{}
}

func (r *Report) warnings() (ids []string) {
	for _, f := range r.Findings {
		// A busy machine can cause the one, and the mock's answers come at once.
		if f.Severity != "info" && f.ID != "client-lag" && f.ID != "unstreamed-answers" {
			ids = append(ids, f.ID)
		}
	}
	return ids
}

func TestTheColdMixKeepsItsSizesAndWeightsAndSharesNoPrefix(t *testing.T) {
	m := &mockServer{}
	report := m.run(
		t,
		Options{
			Requests: 20,
			Levels:   []Level{{Concurrency: 3}},
			Workload: Workload{OutputTokens: 20, Lengths: []Length{{400, 60}, {3200, 30}, {13500, 10}}},
		},
	)
	sizes, prefixes := map[int]int{}, map[string]bool{}
	for _, a := range m.requests {
		for _, size := range []int{400, 3200, 13500} {
			if a.tokens() > size*98/100 && a.tokens() < size*102/100 && a.IgnoreEOS {
				sizes[size]++
			}
		}
		prefixes[a.Messages[0].Content[:12]] = true
	}
	l := report.Levels[0]
	if fmt.Sprint(sizes) != "map[400:12 3200:6 13500:2]" || len(prefixes) != 20 || *l.OutputTokens != 400 ||
		l.CacheHitRate != nil ||
		l.Drained != nil ||
		report.warnings() != nil {
		t.Errorf("sizes %v, %d prefixes, %+v", sizes, len(prefixes), report)
	}
}

func TestAConversationGrowsByItsAnswersUntilTheContextIsFull(t *testing.T) {
	m := &mockServer{answer: func(w http.ResponseWriter, a mockRequest, _ int) {
		cached := ""
		if len(a.Messages) > 1 { // as vLLM, it leaves out a count of 0
			cached = `, "prompt_tokens_details": {"cached_tokens": 1000}`
		}
		writeEvents(w, textChunk, finishChunk, usageChunk(a, cached), "[DONE]")
	}}
	report := m.run(
		t,
		Options{
			Requests: 8,
			Workload: Workload{
				OutputTokens: 7,
				Lengths:      []Length{{1000, 1}},
				TurnTokens:   200,
				MaxContext:   1700,
				Pause:        time.Millisecond,
			},
		},
	)
	var turns []int
	total := 0
	for _, a := range m.requests {
		turns, total = append(turns, len(a.Messages)), total+a.tokens()
	}
	l, last := report.Levels[0], m.requests[3].Messages
	if !slices.Equal(turns, []int{1, 3, 5, 7, 1, 3, 5, 7}) || last[0] != m.requests[0].Messages[0] || last[5].Content != "several tokens at once" ||
		l.FirstTurnTTFT.Count != 2 ||
		l.LaterTurnTTFT.Count != 6 ||
		*l.CacheHitRate != 6000/float64(total) ||
		report.warnings() != nil {
		t.Errorf("turns %v, %+v", turns, report)
	}
}

func TestEveryWayToFailIsKeptWithItsWords(t *testing.T) {
	t.Parallel()
	raw := func(text string) func(http.ResponseWriter) {
		return func(w http.ResponseWriter) { _, _ = io.WriteString(w, text) }
	}
	begun := "data: " + textChunk + "\n\n"
	for want, answer := range map[string]func(http.ResponseWriter){
		"HTTP 500: prefill failed for ***": func(w http.ResponseWriter) {
			http.Error(w, "prefill failed for hunter2", http.StatusInternalServerError)
		},
		"HTTP 307: ": func(w http.ResponseWriter) {
			w.Header().Set("Location", "/")
			w.WriteHeader(http.StatusTemporaryRedirect)
		},
		"stream: Engine callback timeout: e2e": raw(begun + "Engine callback timeout: e2e"),
		"stream: e2eTimeout":                   raw(begun + "data: e2eTimeout\n\ndata: [DONE]\n\n"),
		"stream: OOM":                          raw(begun + `data: {"error": {"message": "OOM"}}` + "\n\ndata: [DONE]\n\n"),
		"stream: JSON with no error message":   raw(`data: {"object": "error"}` + "\n\n"),
		"stream: busy":                         raw(`{"error": "busy"}`),
		"stream: the finish_reason is abort":   raw(`data: {"choices": [{"finish_reason": "abort"}]}` + "\n\n"),
		"stream: upstream exploded": raw(
			begun + "event: error\ndata: upstream exploded\n\ndata: " + finishChunk + "\n\ndata: [DONE]\n\n"),
		"stream: overloaded (529)": raw(
			begun + "data: " + finishChunk + "\n\nevent:error\ndata: {\"message\": \"overloaded\", \"code\": 529}"),
		"stream: an error event with no data": raw(begun + "event: error\n\ndata: [DONE]\n\n"),
		"stream: the finish_reason is timeout": raw(
			begun + `data: {"choices": [{"finish_reason": "timeout"}]}` + "\n\n"),
		"stream: a chunk is not valid JSON": raw(begun + "data: " + textChunk[:60]),
		"truncated: the stream ended with no finish_reason": raw(
			begun + "data: " + usageChunk(mockRequest{MaxTokens: 20}, "") + "\n\ndata: [DONE]\n\n"),
		"truncated: the stream ended with no finish": raw(`{"choices": [{"message": {"content": "a"}}]}`),
		"stream: <html>":                          raw("<html>\n<p>a proxy</p>"),
		"stream: a line is over the limit":        raw(strings.Repeat("x", 5<<20)),
		"truncated: the stream ended with no fin": raw(begun),
		"truncated: the stream ended with no ans": raw("data: [DONE]\n\n"),
		"connection: unexpected EOF":              func(w http.ResponseWriter) { writeEvents(w, textChunk); panic(http.ErrAbortHandler) },
		"timeout: ":                               func(http.ResponseWriter) { time.Sleep(2500 * time.Millisecond) },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			report := (&mockServer{answer: func(w http.ResponseWriter, a mockRequest, number int) {
				if number%5 == 0 {
					answer(w)
				} else {
					completeAnswer(w, a, 0)
				}
			}}).run(t, Options{Requests: 5, APIKey: "hunter2", Timeout: 2 * time.Second})
			l := report.Levels[0]
			if l.Requests != 5 || l.Failed != 1 || *l.OutputTokens != 80 ||
				!strings.HasPrefix(l.Errors[0].Error(), want) ||
				l.EndToEnd.P50NS == nil ||
				l.EndToEnd.P90NS != nil ||
				!slices.Equal(report.warnings(), []string{"requests-failed"}) {
				t.Errorf("%+v", report)
			}
		})
	}
}

func TestEveryFormOfAWholeAnswerIsTaken(t *testing.T) {
	const usage = `"usage": {"prompt_tokens": 100, "completion_tokens": 20}`
	const end = "\n\ndata: " + finishChunk + "\n\ndata: [DONE]"
	for name, text := range map[string]string{
		"CRLF, comments, no space": ": ping\r\nevent: message\r\ndata:" + textChunk + "\r\n\r\ndata:{" + usage + "}\r\n\r\ndata:" + finishChunk + "\r\n\r\ndata:[DONE]\r\n\r\n",
		"data on several lines":    "data: {\"choices\": [{\"text\":\ndata: \"a\"}], \"error\": null,\ndata: " + usage + "}" + end,
		"no DONE":                  `data: {"choices": [{"text": "a", "finish_reason": "length"}], ` + usage + "}\n\n",
		"reasoning alone":          `data: {"choices": [{"delta": {"content": null, "reasoning_content": "hm"}}], ` + usage + "}" + end,
		"a tool call":              `data: {"choices": [{"delta": {"tool_calls": [{"index": 0}]}}], ` + usage + "}" + end,
		"a refusal":                `data: {"choices": [{"delta": {"content": null, "refusal": "no"}}], ` + usage + "}" + end,
		"not streamed":             "{\n  \"choices\": [{\"message\": {\"content\": \"a\"}, \"finish_reason\": \"stop\"}],\n  " + usage + "\n}",
	} {
		report := (&mockServer{answer: func(w http.ResponseWriter, _ mockRequest, _ int) { _, _ = io.WriteString(w, text) }}).run(
			t,
			Options{Requests: 1},
		)
		if l := report.Levels[0]; report.warnings() != nil || *l.OutputTokens != 20 || l.FirstTurnTTFT.P50NS == nil {
			t.Errorf("%s: %+v", name, report)
		}
	}
}

func TestChunksThatLookAlikeAreStillReadRightly(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	for range 200 {
		var sent bytes.Buffer
		var want string
		for range 1 + random.IntN(20) {
			piece := []string{"a", "", "名", `"`, `\`, "\n", `"}}]}`, " x "}[random.IntN(8)]
			field := []string{"content", "content", "content", "reasoning", "role"}[random.IntN(5)]
			chunk, _ := json.Marshal(
				map[string]any{"id": "a", "choices": []any{map[string]any{"delta": map[string]string{field: piece}}}},
			)
			fmt.Fprintf(&sent, "data: %s\n\n", chunk)
			if field == "content" {
				want += piece
			}
		}
		s := streamReader{result: &Result{}, maxText: maxLineSize}
		if err := s.read(bytes.NewReader(sent.Bytes())); err != nil || s.text.String() != want {
			t.Fatalf("got %q, want %q, from\n%s", s.text.String(), want, &sent)
		}
	}
	s := streamReader{result: &Result{}}
	s.readChunk(textChunk)
	if piece, _, ok := s.template.match(
		[]byte(strings.Replace(textChunk, "several", "other", 1)),
	); !ok ||
		piece != "other tokens at once" {
		t.Errorf("the template gives %q, %v", piece, ok)
	}
}

func TestTheFirstTokenIsNotTheRoleAndTokensAreNotChunks(t *testing.T) {
	const gap = 50 * time.Millisecond
	var results []Result
	l := (&mockServer{answer: func(w http.ResponseWriter, a mockRequest, _ int) {
		writeEvents(w, `{"choices": [{"delta": {"role": "assistant", "content": ""}}]}`)
		last := strings.Replace(textChunk, "}}]", `}, "finish_reason": "length"}]`, 1)
		for _, chunk := range []string{`{"choices": [{"delta": {"reasoning": "hm"}}]}`, last} {
			time.Sleep(gap)
			writeEvents(w, chunk)
		}
		writeEvents(w, usageChunk(a, ""), "[DONE]")
	}}).run(t, Options{Requests: 1, Finished: func(r Result) { results = append(results, r) }}).Levels[0]
	if r := results[0]; r.FirstToken < gap || r.LastToken < 2*gap || r.FirstToken == r.LastToken ||
		*l.TimePerToken.P50NS != int64(r.LastToken-r.FirstToken)/19 {
		t.Errorf("%+v, %+v", r, l)
	}
}

func TestAnOpenLoopKeepsItsScheduleWhileTheServerStalls(t *testing.T) {
	const requests = 40
	allHere := make(chan struct{})
	var results []Result
	(&mockServer{answer: func(w http.ResponseWriter, a mockRequest, number int) {
		if number == requests {
			close(allHere)
		}
		<-allHere
		completeAnswer(w, a, 0)
	}}).run(t, Options{Requests: requests, Levels: []Level{{Rate: 100_000}}, Timeout: time.Minute, Finished: func(r Result) { results = append(results, r) }})
	slices.SortFunc(results, func(a, b Result) int { return a.Due.Compare(b.Due) })
	// No client keeps up with that rate, and yet the times count from the schedule.
	last := results[requests-1]
	if span := last.Due.Sub(
		results[0].Due,
	); span < 200*time.Microsecond || span > 600*time.Microsecond || last.Failure != nil ||
		last.FirstToken <= last.Sent {
		t.Errorf("due over %v; the last: %+v", span, last)
	}
}

func TestPercentilesAreMeasuredTimes(t *testing.T) {
	for failed, want := range map[int]string{0: "50 90 99", 1: "50 90 99", 2: "50 90 -", 11: "50 - -", 51: "- - -"} {
		var l Latency
		for i := 100; i > 0; i-- {
			l.add(time.Duration(i), i > 100-failed)
		}
		l.computePercentiles()
		var got []string
		for _, ns := range []*int64{l.P50NS, l.P90NS, l.P99NS} {
			got = append(got, "-")
			if ns != nil {
				got[len(got)-1] = fmt.Sprint(*ns)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("with %d failed: %v, want %s", failed, got, want)
		}
	}
}

func TestItSaysWhenItsFiguresMislead(t *testing.T) {
	for want, usage := range map[string]string{
		"cold-cache-hit": `{"usage": {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 5}}}`,
		"short-answers":  `{"usage": {"prompt_tokens": 100, "completion_tokens": 19}}`,
		"prompt-size":    `{"usage": {"prompt_tokens": 64, "completion_tokens": 20}}`,
		"usage-missing":  `{"usage": null}`,
	} {
		report := (&mockServer{answer: func(w http.ResponseWriter, _ mockRequest, _ int) {
			writeEvents(w, textChunk, textChunk, finishChunk, usage, "[DONE]")
		}}).run(
			t,
			Options{Requests: 2},
		)
		if !slices.Equal(report.warnings(), []string{want}) ||
			(report.Levels[0].OutputTokensPerSecond == nil) != (want == "usage-missing") {
			t.Errorf("want %s: %+v", want, report)
		}
	}
}

func TestEachLevelWaitsForTheServerToDrain(t *testing.T) {
	t.Parallel()
	var scrapes atomic.Int32
	m := &mockServer{}
	m.metrics = func() string {
		m.mu.Lock()
		defer m.mu.Unlock()
		busy := max(0, 3-int(scrapes.Add(1)))
		if len(m.requests) > 0 {
			busy = 4 // and so it stays
		}
		return fmt.Sprintf(
			"# TYPE nonsense\nvllm:num_requests_running{engine=\"0\"} %d\nvllm:num_requests_running{engine=\"1\"} %[1]d\n"+
				"vllm:spec_decode_num_drafts_total %d\nvllm:spec_decode_num_accepted_tokens_total %d",
			busy,
			500+10*len(m.requests),
			7+13*len(m.requests),
		)
	}
	report := m.run(
		t,
		Options{Requests: 2, Levels: []Level{{Concurrency: 1}, {Concurrency: 2}}, DrainTimeout: 2 * time.Second},
	)
	if !*report.Levels[0].Drained || *report.Levels[1].Drained || *report.Levels[1].AcceptanceLength != 2.3 ||
		!slices.Equal(
			report.warnings(),
			[]string{"not-drained"},
		) || !strings.HasPrefix(evidenceText(report.Findings[0]), "concurrency 2: 8 running") {
		t.Errorf("%+v", report)
	}
}

func TestRanksThatRepeatAGaugeAreCountedOnce(t *testing.T) {
	got, err := parseMetrics([]byte(`sglang:num_running_reqs{dp_rank="0",tp_rank="0"} 3
sglang:num_running_reqs{dp_rank="0",tp_rank="1"} 3
sglang:num_running_reqs{dp_rank="1",tp_rank="0"} 2
sglang_spec_accept_length{dp_rank="0"} 2
sglang_spec_accept_length{dp_rank="1"} 3
llamacpp:requests_deferred 0
`))
	if want := (metrics{running: 5, acceptanceLength: 2.5, waiting: 0}); err != nil ||
		fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%v, %v", got, err)
	}
}

func TestAnIdleConnectionIsClosedBeforeTheServersFiveSeconds(t *testing.T) {
	t.Parallel()
	m := &mockServer{}
	m.answer = func(w http.ResponseWriter, a mockRequest, number int) {
		if want := int32(number - 1); m.closed.Load() != want {
			t.Errorf("before request %d, %d connections had closed", number, m.closed.Load())
		}
		completeAnswer(w, a, 0)
	}
	m.run(
		t,
		Options{
			Requests: 2,
			Workload: Workload{
				OutputTokens: 2,
				Lengths:      []Length{{50, 1}},
				TurnTokens:   5,
				MaxContext:   1000,
				Pause:        4500 * time.Millisecond,
			},
		},
	)
}

func TestAServersWordsStayTextInEveryFormat(t *testing.T) {
	report := (&mockServer{answer: func(w http.ResponseWriter, _ mockRequest, _ int) {
		http.Error(w, "\x1b[2J\n\n# <script>\xff", http.StatusBadGateway)
	}}).run(t, Options{Requests: 1, Model: "<b>|\x1b"})
	var text, markdown bytes.Buffer
	testenv.Must(t, report.WriteText(&text))
	testenv.Must(t, report.WriteMarkdown(&markdown))
	if strings.Contains(text.String()+markdown.String(), "\x1b") ||
		!strings.HasPrefix(markdown.String(), `## \<b\>\|`) ||
		!strings.Contains(markdown.String(), "\n\n    concurrency 1: 1 × HTTP 502: \\x1b[2J # <script>\ufffd") ||
		!strings.Contains(markdown.String(), "|  | end-to-end | failed |") {
		t.Errorf("%s\n%s", &text, &markdown)
	}
}

func TestTheUsersPrompts(t *testing.T) {
	const file = `{"prompt": "一", "max_tokens": 5.0}

"two"
{"body": {"messages": [{"role": "system", "content": "three"}, {"role": "user", "content": "?"}]}}
`
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
	testenv.Must(t, err)
	for _, saved := range []string{file, "\ufeff" + strings.ReplaceAll(file, "\n", "\r\n"), utf16} {
		prompts, err := ReadPrompts(strings.NewReader(saved))
		testenv.Must(t, err)
		m := &mockServer{}
		report := m.run(t, Options{Requests: 4, Workload: Workload{OutputTokens: 9, Prompts: prompts}})
		if got := fmt.Sprint(
			m.requests,
		); got != "[{5 false [{user 一}]} {9 false [{user two}]} {9 false [{system three} {user ?}]} {5 false [{user 一}]}]" ||
			!slices.Equal(report.warnings(), []string{"prompts-repeated"}) {
			t.Errorf("%s: %v", got, report.warnings())
		}
		m = &mockServer{}
		report = m.run(
			t,
			Options{Requests: 4, Workload: Workload{OutputTokens: 9, Prompts: prompts, ColdPrompts: true}},
		)
		if report.warnings() != nil ||
			m.requests[0].Messages[0] == m.requests[3].Messages[0] || m.requests[3].Messages[0].Content[13:] != "一" {
			t.Errorf("cold: %v, %v", m.requests, report.warnings())
		}
	}
	for text, want := range map[string]string{
		"\n":                                 "no prompt",
		"\"a\"\n{\"prompt\": \"b\"":          "line 2: it is not one whole JSON value",
		`[{"prompt": "a"}]`:                  "JSON array",
		`{"question": "a"}`:                  `either a "prompt" or "messages"`,
		`{"prompt": 5}`:                      "prompt cannot be a JSON number",
		`{"prompt": "a", "max_tokens": 0.5}`: "not a whole number",
		"\"a\"\r\"b\"\r":                     "line 1: it holds a lone CR",
		`{"prompt": "a", "n": 2}`:            `"n" must be 1`,
		"\"caf\xe9\"":                        "not UTF-8",
	} {
		if _, err := ReadPrompts(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %s", text, err, want)
		}
	}
}

// evidenceText joins all the evidence of a finding.
func evidenceText(f finding.Finding) string {
	var texts []string
	for _, evidence := range f.Evidence {
		texts = append(texts, evidence.Text)
	}
	return strings.Join(texts, "; ")
}
