package load

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/internal/format"
)

func TestColdHitsAreFoundWhereverTheServerShowsThem(t *testing.T) {
	t.Parallel()
	vllm := func(hitsPerRequest int) func(int) string {
		return func(requests int) string {
			return fmt.Sprintf("vllm:prefix_cache_hits_total %d\nvllm:prefix_cache_queries_total %d",
				70+hitsPerRequest*requests, 900+100*requests)
		}
	}
	gaugeOnly := func(requests int) string { return fmt.Sprint("sglang:cache_hit_rate ", 0.2*float64(requests)) }
	sglang := func(requests int) string { // It shows its counter of cached tokens only after the first hit.
		page := fmt.Sprintf("sglang:cache_hit_rate 0\nsglang:prompt_tokens_total %d\n", 900+100*requests)
		if requests > 0 {
			page += fmt.Sprintln(`sglang:cached_tokens_total{cache_source="device"}`, 20*requests)
			page += fmt.Sprintln(`sglang:cached_tokens_total{cache_source="host"}`, 10*requests)
		}
		return page
	}
	const harmful, harmless = "better than cold", "no harm"
	for name, c := range map[string]struct {
		page                                 func(requests int) string
		cachedTokens, rate, evidence, advice string
	}{
		"vLLM":         {vllm(48), "null", "48.0%", "48.0% of the prompts' tokens, by /metrics", harmful},
		"vLLM, a few":  {vllm(2), "null", "2.0%", "2.0% of the prompts' tokens, by /metrics", harmless},
		"vLLM, none":   {vllm(0), "null", "0.0%", "", ""},
		"usage":        {vllm(0), "60", "60.0%", "2 of 2 answers, by up to 60 tokens and 60.0% in all", harmful},
		"usage, a few": {vllm(0), "1", "1.0%", "2 of 2 answers, by up to 1 token and 1.0% in all", harmless},
		"others' hits": {vllm(48), "0", "0.0%", "", ""},
		"only a gauge": {gaugeOnly, "null", "-", "the hit rate in /metrics rose to 40.0%", harmful},
		"SGLang":       {sglang, "null", "30.0%", "30.0% of the prompts' tokens, by /metrics", harmful},
	} {
		t.Run(name, func(t *testing.T) {
			details := "null"
			if c.cachedTokens != "null" {
				details = `{"cached_tokens": ` + c.cachedTokens + "}"
			}
			const usage = `"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": `
			server := serverWithUsage(usage + details)
			server.metrics = func(requests int) string { return "num_requests_running 0\n" + c.page(requests) }
			report := server.run(t, Options{Requests: 2})
			wantEqual(t, "hit rate", format.OrUnknown(report.Levels[0].CacheHitRate, format.PrecisePercent), c.rate)
			evidence := strings.TrimPrefix(report.evidence("cold-cache-hit"), "concurrency 1: ")
			wantEqual(t, "evidence", evidence, c.evidence)
			wantContains(t, "advice", report.finding("cold-cache-hit").Advice, c.advice)
			wantEqual(t, "evidence of cache-unverified", report.evidence("cache-unverified"), "")
		})
	}
}

func TestLaterTurnsHitsInTheMetricsAreNotColdHits(t *testing.T) {
	t.Parallel()
	server := &mockServer{metrics: func(requests int) string {
		return fmt.Sprintf(`vllm:num_requests_running 0
vllm:prefix_cache_hits_total %d
vllm:prefix_cache_queries_total %d`, 50*requests, 100*requests)
	}}
	report := server.run(t, Options{Requests: 2, Workload: conversationWorkload(7)})
	wantWarnings(t, report)
	wantEqual(t, "evidence", report.evidence("cache-unverified"), "concurrency 1: 1 of 2 answers")
}

func TestAMetricsURLTakesTheSameFormsAsTheServersURL(t *testing.T) {
	t.Parallel()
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
		if err != nil {
			wantContains(t, "the error for "+given, err.Error(), want)
		} else {
			wantEqual(t, "the pages for "+given, fmt.Sprint(pages), "["+want+"]")
		}
	}
}

func TestEveryMetricsURLCounts(t *testing.T) {
	t.Parallel()
	serve := func(page string) string {
		server := httptest.NewServer(&mockServer{metrics: func(int) string { return page }})
		t.Cleanup(server.Close)
		return server.URL
	}
	prefill := serve("sglang:num_running_reqs 0\nsglang:num_queue_reqs 3\nsglang:spec_accept_length 0\n")
	decode := serve("sglang:num_running_reqs 5\nsglang:num_queue_reqs 1\nsglang:spec_accept_length 2.5\n")
	got, err := newClient(Options{URL: "router", MetricsURLs: []string{prefill, decode}}).scrape(t.Context())
	testenv.Must(t, err)
	wantEqual(t, "running", got[engines.RequestsRunning], 5)
	wantEqual(t, "waiting", got[engines.RequestsWaiting], 4)
	wantEqual(t, "acceptance length", got[engines.AcceptanceLength], 2.5)

	without := httptest.NewServer(&mockServer{})
	defer without.Close()
	_, err = newClient(Options{URL: "router", MetricsURLs: []string{prefill, without.URL}}).scrape(t.Context())
	if err == nil || !strings.Contains(err.Error(), without.Listener.Addr().String()) {
		t.Errorf("got %v, want an error that names the server with no page", err)
	}
}
