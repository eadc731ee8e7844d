package load

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestImpossibleUsageEntersNoFigure(t *testing.T) {
	t.Parallel()
	const cached = `"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": `
	for usage, unknown := range map[string]string{
		`"prompt_tokens": 100, "completion_tokens": 200`:                   "output",
		`"prompt_tokens": 100, "completion_tokens": -1`:                    "output",
		`"prompt_tokens": 100, "completion_tokens": 0`:                     "output",
		`"prompt_tokens": 100, "completion_tokens": 7.5`:                   "output",
		`"prompt_tokens": 100, "completion_tokens": "many"`:                "output",
		`"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 9`: "output",
		`"prompt_tokens": 0, "completion_tokens": 20`:                      "prompt",
		`"prompt_tokens": 1e6, "completion_tokens": 20`:                    "prompt",
		`"prompt_tokens": 1e300, "completion_tokens": 20`:                  "prompt",
		cached + "300}": "cached",
		cached + "-5}":  "cached",
	} {
		report := serverWithUsage(usage).run(t, Options{Requests: 2})
		if got := report.warnings(); !slices.Equal(got, []string{"usage-impossible"}) {
			t.Errorf("%s: got %v, want usage-impossible", usage, got)
		}
		level := report.Levels[0]
		figures := map[string]*float64{
			"output": level.OutputTokensPerSecond, "prompt": level.PromptTokensPerSecond, "cached": level.CacheHitRate,
		}
		if got := figures[unknown]; got != nil {
			t.Errorf("%s: got %v for the %s tokens, want null", usage, *got, unknown)
		}
	}
}

func TestTheLimitOfAnAnswerIsTheOneThatWasSent(t *testing.T) {
	t.Parallel()
	for extra, want := range map[string][]string{
		`{"max_tokens": 40}`: nil, `{"max_completion_tokens": 40}`: nil, `{"max_tokens": null}`: nil, `{"n": 2}`: nil,
		`{"max_tokens": 39}`: {"usage-impossible"},
	} {
		options := Options{Requests: 1}
		testenv.Must(t, json.Unmarshal([]byte(extra), &options.ExtraBody))
		got := serverWithUsage(`"prompt_tokens": 100, "completion_tokens": 40`).run(t, options).warnings()
		got = slices.DeleteFunc(got, func(id string) bool { return id == "prompt-size" })
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", extra, got, want)
		}
	}
}

func TestARunningCountThatStopsEarlyIsNoTotal(t *testing.T) {
	t.Parallel()
	m := &mockServer{answer: func(w http.ResponseWriter, _ mockRequest, _ int) {
		const counted = `{"choices": [{"text": "a"}], "usage": {"prompt_tokens": 100, "completion_tokens": 1}}`
		writeEvents(w, counted, textChunk, finishChunk)
	}}
	if got := m.run(t, Options{Requests: 1}).warnings(); !slices.Equal(got, []string{"usage-missing"}) {
		t.Errorf("got %v, want usage-missing", got)
	}
}

func TestAStrictServerIsNotSentTheRunningCountOption(t *testing.T) {
	t.Parallel()
	lenient := &mockServer{answer: completeAnswer}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if bytes.Contains(body, []byte("continuous_usage_stats")) {
			http.Error(w, "extra fields not permitted", http.StatusUnprocessableEntity)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		lenient.ServeHTTP(w, r)
	}))
	defer server.Close()
	session, err := Prepare(t.Context(), Options{
		URL: server.URL, Requests: 2, Levels: []Level{{Concurrency: 1}},
		Workload: fixedWorkload(100, 20),
	})
	testenv.Must(t, err)
	if got := session.Run(t.Context()).warnings(); got != nil {
		t.Errorf("got %v, want no warning", got)
	}
}

func TestAProblemThatAffectsUnderFivePercentIsOnlyInfo(t *testing.T) {
	t.Parallel()
	const whole = `"prompt_tokens": 100, "completion_tokens": 20`
	repeated := promptsWorkload(t, `"one"`, 20)
	for _, c := range []struct {
		id, usage, want string
		workload        Workload
	}{
		{"cold-cache-hit", whole + `, "prompt_tokens_details": {"cached_tokens": 4}`, "info", Workload{}},
		{"cold-cache-hit", whole + `, "prompt_tokens_details": {"cached_tokens": 5}`, "warning", Workload{}},
		{"prompts-repeated", whole + `, "prompt_tokens_details": {"cached_tokens": 0}`, "info", repeated},
		{"prompts-repeated", whole + `, "prompt_tokens_details": {"cached_tokens": 96}`, "warning", repeated},
		{"short-answers", whole, "info", fixedWorkload(100, 21)},
		{"short-answers", whole, "warning", fixedWorkload(100, 22)},
	} {
		report := serverWithUsage(c.usage).run(t, Options{Requests: 2, Workload: c.workload})
		if got := report.finding(c.id).Severity; string(got) != c.want {
			t.Errorf("%s with %s: got %q, want %s", c.id, c.usage, got, c.want)
		}
	}
}

func TestAShortPromptMayMissItsSizeByAFewTokens(t *testing.T) {
	t.Parallel()
	workload := fixedWorkload(32, 20)
	server := serverWithUsage(`"prompt_tokens": 38, "completion_tokens": 20`)
	report := server.run(t, Options{Requests: 2, Workload: workload})
	if got := report.warnings(); got != nil {
		t.Errorf("got %v, want no warning", got)
	}
}
