package load

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/format"
)

func TestEveryQueueCountsAsNotDrained(t *testing.T) {
	for page, want := range map[string]metrics{
		`sglang:num_running_reqs 0
sglang:num_queue_reqs{priority=""} 1
sglang:num_queue_reqs{priority="5"} 1
sglang:num_decode_prealloc_queue_reqs{tp_rank="0"} 2
sglang:num_decode_prealloc_queue_reqs{tp_rank="1"} 2
sglang:num_decode_transfer_queue_reqs 4
sglang:num_prefill_inflight_queue_reqs 8
sglang:num_prefill_bootstrap_queue_reqs 16
sglang:num_prefill_prealloc_queue_reqs 32
sglang:num_grammar_queue_reqs 64`: {running: 0, waiting: 127},
		`num_requests_running{model_name="m"} 3
num_requests_waiting{model_name="m"} 4
num_requests_swapped{model_name="m"} 5
num_requests_running_elsewhere 9
num_requests_running:mean5m 9
router:num_requests_running 9`: {running: 3, waiting: 9},
	} {
		if got, err := parseMetrics([]byte(page)); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%v, %v; want %v", got, err, want)
		}
	}
}

func TestColdHitsAreFoundWhereverTheServerShowsThem(t *testing.T) {
	vllm := func(hits int) func(int) string {
		return func(n int) string {
			return fmt.Sprintf(
				"vllm:prefix_cache_hits_total %d\nvllm:prefix_cache_queries_total %d",
				70+hits*n,
				900+100*n,
			)
		}
	}
	for name, c := range map[string]struct {
		page                   func(requests int) string
		cached                 string
		rate, evidence, advice string
	}{
		"vLLM":          {vllm(48), "", "48.0%", "48.0% of the prompts' tokens, by /metrics", "better than cold"},
		"vLLM, a few":   {vllm(2), "", "2.0%", "2.0% of the prompts' tokens, by /metrics", "no harm"},
		"vLLM, none":    {vllm(0), "", "0.0%", "", ""},
		"usage":         {vllm(0), "60", "60.0%", "2 of 2 answers, by up to 60 tokens and 60.0% in all", "better than cold"},
		"usage, a few":  {vllm(0), "1", "1.0%", "2 of 2 answers, by up to 1 token and 1.0% in all", "no harm"},
		"others' hits":  {vllm(48), "0", "0.0%", "", ""},
		"a gauge alone": {func(n int) string { return fmt.Sprint("sglang:cache_hit_rate ", 0.2*float64(n)) }, "", "-", "the hit rate in /metrics rose to 40.0%", "better than cold"},
		"SGLang's first hits": {func(n int) string {
			page := fmt.Sprintf("sglang:cache_hit_rate 0\nsglang:prompt_tokens_total %d\n", 900+100*n)
			if n > 0 {
				page += fmt.Sprintf("sglang:cached_tokens_total{cache_source=\"device\"} %d\nsglang:cached_tokens_total{cache_source=\"host\"} %d", 20*n, 10*n)
			}
			return page
		}, "", "30.0%", "30.0% of the prompts' tokens, by /metrics", "better than cold"},
	} {
		m := &mockServer{answer: func(w http.ResponseWriter, _ mockRequest, _ int) {
			details := "null"
			if c.cached != "" {
				details = `{"cached_tokens": ` + c.cached + "}"
			}
			writeEvents(
				w,
				textChunk,
				textChunk,
				finishChunk,
				`{"usage": {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": `+details+"}}",
				"[DONE]",
			)
		}}
		m.metrics = func() string {
			m.mu.Lock()
			defer m.mu.Unlock()
			return "num_requests_running 0\n" + c.page(len(m.requests))
		}
		report := m.run(t, Options{Requests: 2})
		found := report.finding("cold-cache-hit")
		if rate := format.OrUnknown(
			report.Levels[0].CacheHitRate,
			format.PrecisePercent,
		); rate != c.rate || strings.TrimPrefix(evidenceText(found), "concurrency 1: ") != c.evidence ||
			!strings.Contains(found.Advice, c.advice) ||
			report.finding("cache-unverified").ID != "" {
			t.Errorf("%s: %s, %+v", name, rate, report.Findings)
		}
	}
}

func TestLaterTurnsHitsInTheMetricsAreNotColdOnes(t *testing.T) {
	m := &mockServer{}
	m.metrics = func() string {
		m.mu.Lock()
		defer m.mu.Unlock()
		return fmt.Sprintf(
			"vllm:num_requests_running 0\nvllm:prefix_cache_hits_total %d\nvllm:prefix_cache_queries_total %d",
			50*len(m.requests),
			100*len(m.requests),
		)
	}
	report := m.run(
		t,
		Options{
			Requests: 2,
			Workload: Workload{OutputTokens: 7, Lengths: []Length{{100, 1}}, TurnTokens: 5, MaxContext: 1000},
		},
	)
	if report.warnings() != nil || evidenceText(report.finding("cache-unverified")) != "concurrency 1: 1 of 2 answers" {
		t.Errorf("%+v", report.Findings)
	}
}

func TestTheMetricsURLTakesTheFormsThatTheServersDoes(t *testing.T) {
	for given, want := range map[string]string{
		"":                       "https://router/llm/metrics",
		"n41:30000":              "http://n41:30000/metrics",
		"http://n41:30000/v1/":   "http://n41:30000/metrics",
		"n41:30000 n41:30000/v1": "http://n41:30000/metrics",
		"n41:30000/metrics":      "http://n41:30000/metrics",
		"https://n41/stats/?x=1": "https://n41/stats/?x=1",
		"ftp://n41":              "the metrics' URL must look like",
		"http://me:pw@n41":       "leave the credentials out of the metrics' URL",
	} {
		pages, err := Options{URL: "https://router/llm/v1", MetricsURLs: strings.Fields(given)}.metricsPages()
		if err != nil && !strings.HasPrefix(err.Error(), want) ||
			err == nil && (len(pages) != 1 || pages[0].String() != want) {
			t.Errorf("%q: %v, %v", given, pages, err)
		}
	}
}

func TestEveryMetricsURLCounts(t *testing.T) {
	serve := func(page string) string {
		server := httptest.NewServer(&mockServer{metrics: func() string { return page }})
		t.Cleanup(server.Close)
		return server.URL
	}
	prefill := serve("sglang:num_running_reqs 0\nsglang:num_queue_reqs 3\nsglang:spec_accept_length 0\n")
	decode := serve("sglang:num_running_reqs 5\nsglang:num_queue_reqs 1\nsglang:spec_accept_length 2.5\n")
	got, err := newClient(Options{URL: "router", MetricsURLs: []string{prefill, decode}}).scrape(t.Context())
	testenv.Must(t, err)
	if want := (metrics{running: 5, waiting: 4, acceptanceLength: 2.5}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	without := httptest.NewServer(&mockServer{})
	defer without.Close()
	_, err = newClient(Options{URL: "router", MetricsURLs: []string{prefill, without.URL}}).scrape(t.Context())
	if err == nil || !strings.Contains(err.Error(), without.Listener.Addr().String()) {
		t.Errorf("got %v, want an error that names the server with no page", err)
	}
}
