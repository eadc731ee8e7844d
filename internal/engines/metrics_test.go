package engines

import (
	"maps"
	"strings"
	"testing"
)

func TestParseMetrics(t *testing.T) {
	for name, c := range map[string]struct {
		page    string
		want    Metrics
		wantErr string
	}{
		"vLLM with two replicas and a malformed line": {
			page: `# TYPE vllm:kv_cache_usage_perc gauge
vllm:kv_cache_usage_perc{engine="0",model_name="m"} 0.5
vllm:kv_cache_usage_perc{engine="1",model_name="m"} 0.9
vllm:num_requests_running{engine="0",model_name="m"} 3.0
vllm:num_requests_running{engine="1",model_name="m"} 4.0
vllm:num_preemptions_total{engine="0"} 2 1700000000000
vllm:num_requests_waiting{broken 1`,
			want:    Metrics{KVCacheUsage: 0.9, RequestsRunning: 7, Preemptions: 2},
			wantErr: "num_requests_waiting",
		},
		"SGLang, whose ranks and priorities repeat a value": {
			page: `sglang:token_usage{tp_rank="0"} 0.91
sglang:token_usage{tp_rank="1"} 0.91
sglang_num_running_reqs{tp_rank="0",dp_rank="0"} 9
sglang_num_running_reqs{dp_rank="0",tp_rank="1"} 9
sglang_num_running_reqs{tp_rank="2",dp_rank="1"} 2
sglang:num_queue_reqs{priority=""} 3
sglang:num_queue_reqs{priority="1"} 2
sglang:num_decode_prealloc_queue_reqs 4
sglang:cached_tokens_total{cache_source="device"} 10
sglang:cached_tokens_total{cache_source="host"} 5
sglang:generation_tokens_total NaN
sglang_spec_accept_length{dp_rank="0"} 2
sglang_spec_accept_length{dp_rank="1"} 3
sglang_spec_accept_length{dp_rank="2"} 0
sglang:not_needed{broken 1`,
			want: Metrics{
				KVCacheUsage: 0.91, RequestsRunning: 11, RequestsQueued: 7, RequestsWaiting: 7,
				CachedTokens: 15, AcceptanceLength: 2.5,
			},
		},
		"SGLang's queues for disaggregation": {
			page: `sglang:num_running_reqs 0
sglang:num_queue_reqs 1
sglang:num_decode_prealloc_queue_reqs{tp_rank="0"} 2
sglang:num_decode_prealloc_queue_reqs{tp_rank="1"} 2
sglang:num_decode_transfer_queue_reqs 4
sglang:num_prefill_inflight_queue_reqs 8
sglang:num_prefill_bootstrap_queue_reqs 16
sglang:num_prefill_prealloc_queue_reqs 32
sglang:num_grammar_queue_reqs 64`,
			want: Metrics{RequestsRunning: 0, RequestsQueued: 3, RequestsWaiting: 127},
		},
		"MindIE, beside names that only look alike": {
			page: `num_requests_running{model_name="m"} 3
num_requests_waiting{model_name="m"} 4
num_requests_swapped{model_name="m"} 5
num_requests_running_elsewhere 9
num_requests_running:mean5m 9
router:num_requests_running 9`,
			want: Metrics{RequestsRunning: 3, RequestsQueued: 4, RequestsWaiting: 9},
		},
		"llama.cpp": {
			page: "llamacpp:requests_processing 1\nllamacpp:requests_deferred 0\nllamacpp:tokens_predicted_total 12\n",
			want: Metrics{RequestsRunning: 1, RequestsQueued: 0, RequestsWaiting: 0, OutputTokens: 12},
		},
		"an error page": {page: "<html>not found</html>"},
	} {
		for _, page := range []string{c.page, strings.ReplaceAll(c.page, "\n", "\r\n")} {
			got, err := ParseMetrics([]byte(page))
			if !maps.Equal(got, c.want) {
				t.Errorf("%s: got %v, want %v", name, got, c.want)
			}
			if c.wantErr == "" && err != nil {
				t.Errorf("%s: got the error %v, want none", name, err)
			}
			if c.wantErr != "" && (err == nil || strings.Count(err.Error(), c.wantErr) != 1) {
				t.Errorf("%s: got the error %v, want one that names %s once", name, err, c.wantErr)
			}
		}
	}
}

func TestLiveTokenTotalsPreferWhatGrowsInEveryStep(t *testing.T) {
	for page, want := range map[string]Metrics{
		`vllm:prompt_tokens_total{engine="0"} 5
vllm:prefix_cache_queries_total{engine="0"} 1e3
vllm:prefix_cache_hits_total{engine="0"} 950`: {PromptTokens: 1000, CachedTokens: 950},

		`vllm:prompt_tokens_total{engine="0"} 500
vllm:prefix_cache_queries_total{engine="0"} 0.0
vllm:prefix_cache_hits_total{engine="0"} 0.0`: {PromptTokens: 500, CachedTokens: 0},

		`sglang:prompt_tokens_total 6
sglang:generation_tokens_total 8
sglang:realtime_tokens_total{mode="prefill_compute",tp_rank="0"} 100
sglang:realtime_tokens_total{mode="prefill_compute",tp_rank="1"} 100
sglang:realtime_tokens_total{mode="prefill_cache",tp_rank="0"} 20
sglang:realtime_tokens_total{mode="decode",dp_rank="0"} 70
sglang:realtime_tokens_total{mode="decode",dp_rank="1"} 5`: {PromptTokens: 120, CachedTokens: 20, OutputTokens: 75},
	} {
		metrics, err := ParseMetrics([]byte(page))
		if err != nil {
			t.Fatal(err)
		}
		if got := metrics.LiveTokenTotals(); !maps.Equal(got, want) {
			t.Errorf("%.40q: got %v, want %v", page, got, want)
		}
	}
}

func TestCombineServersAddsCountsAndAveragesRatios(t *testing.T) {
	got := CombineServers([]Metrics{
		{RequestsWaiting: 3, AcceptanceLength: 0},
		{RequestsWaiting: 1, AcceptanceLength: 2},
		{RequestsRunning: 5, AcceptanceLength: 3},
	})
	want := Metrics{RequestsRunning: 5, RequestsWaiting: 4, AcceptanceLength: 2.5}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
